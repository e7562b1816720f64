"""/proc/cpuinfo, whole or only its flags."""

from syscost.readers.mitigations import fields, host_report, x86_flags
from syscost.readers.report import Report
from syscost.readers.text import Text


def read(text: Text) -> Report | None:
    if not text.has("processor", "flags"):
        return None
    processors, flags, lists_bugs = set(), None, False
    for name, parts in fields(text):
        if name == "processor" and parts[0].isdigit():
            processors.add(parts[0])
        elif name == "flags":
            flags = flags or x86_flags(parts)
        lists_bugs |= name == "bugs"
    if not processors and not flags:
        return None
    values = {"cpus": len(processors)} if processors else {}
    return host_report("/proc/cpuinfo", values, flags, None, lists_bugs)
