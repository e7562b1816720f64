"""The files of /sys/devices/system/cpu/vulnerabilities, as grep, tail or cat prints them."""

import itertools
import re

from syscost.readers.mitigations import host_report
from syscost.readers.report import Report
from syscost.readers.text import Text

_STATUS = "(?:Not affected|Vulnerable|Mitigation|Unknown).*"
_NAMED = re.compile(rf"(?:\S*/)?meltdown ?[: ] ?({_STATUS})")


def read(text: Text) -> Report | None:
    if not text.has("meltdown", "Mitigation:", "/vulnerabilities/"):
        return None
    for line, following in itertools.pairwise([*text.lines, ""]):
        named = _NAMED.fullmatch(line) if "meltdown" in line[:200] else None
        heads = line.removesuffix(" <==").endswith("meltdown") and re.fullmatch(_STATUS, following)
        if named or heads or line == "Mitigation: PTI":
            status = named[1] if named else following if heads else line
            return host_report("vulnerabilities", {}, None, status, lists_bugs=True)
    if text.has("/vulnerabilities/") and text.has("Mitigation:", "Not affected"):
        raise ValueError("it lacks the line for meltdown, which is the one that tells of PTI")
    return None
