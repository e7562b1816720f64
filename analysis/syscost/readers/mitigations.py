"""Whether a host runs PTI and has PCID, from its CPU flags and what it says of Meltdown."""

import re
from collections.abc import Iterator

from syscost.host.mitigations import PTI, reported
from syscost.readers.report import Report, Values
from syscost.readers.text import Text

_FLAGS = re.compile(r"[a-z0-9_ ]++")


def fields(text: Text) -> Iterator[tuple[str, list[str]]]:
    """Each `name: value` line's name, with its value and the lines of flags folded after it."""
    name, parts = None, list[str]()
    for line in text.lines:
        key, colon, value = line.partition(":")
        if not colon and name is not None and _FLAGS.fullmatch(line):
            parts.append(line)
            continue
        if name is not None:
            yield name, parts
        name, parts = key.strip() if colon else None, [value.strip()]
    if name is not None:
        yield name, parts


def x86_flags(parts: list[str]) -> set[str] | None:
    """A terminal may fold the list between two flags or inside one, so both are tried."""
    flags = {*" ".join(parts).split(), *"".join(parts).split()}
    return flags if {"fpu", "tsc"} <= flags or {"fpu", "vme"} <= flags else None


def _pti(flags: set[str] | None, meltdown: str | None, lists_bugs: bool) -> bool | str:
    """Returns whether PTI is on, or else why that is unknown."""
    if (flags and flags & {"pti", "kaiser"}) or PTI in reported("meltdown", meltdown):
        return True
    if (meltdown or "").lower().startswith(("vulnerable", "unknown (xen")):
        return False
    if flags is not None and not is_cut(flags):
        return False if lists_bugs else "old kernels can run PTI with no flag to show it"
    if meltdown:
        return "PTI can be on where Meltdown is not a threat; only x86's flags would show it"
    return "there is no whole list of x86 flags, and no line about Meltdown"


def is_cut(flags: set[str]) -> bool:
    return any(flag.endswith(("...", "…", ">")) for flag in flags)


def host_report(
    tool: str, values: Values, flags: set[str] | None, meltdown: str | None, lists_bugs: bool
) -> Report:
    answers = {"pti": _pti(flags, meltdown, lists_bugs)}
    for flag in ("pcid", "invpcid"):
        known = flags is not None and (flag in flags or not is_cut(flags))
        answers[flag] = flag in (flags or ()) if known else "there is no whole list of x86 flags"
    unknown = {name: answer for name, answer in answers.items() if isinstance(answer, str)}
    found = {name: answer for name, answer in answers.items() if name not in unknown}
    return Report(tool, values | found, unknown, scope="host")
