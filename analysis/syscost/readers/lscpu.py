"""`lscpu`, plain or as JSON. Its labels are translated, so lines are known by their values."""

import re

from syscost.readers.mitigations import fields, host_report, x86_flags
from syscost.readers.report import Report, Values
from syscost.readers.text import Text

_ARCHITECTURE = re.compile(r"x86_64|i[3-6]86|aarch64|armv\w+|ppc\w*|s390x?|riscv\d+|loongarch64")
_CPU_COUNTS = ("cpu(s)", "cpus", "cpu", "processeur(s)", "процессоры")
_JSON_FIELD = re.compile(r'"field": ?"([^"]{1,80})", ?"data": ?"([^"]*+)"')


def read(text: Text) -> Report | None:
    if text.has('"lscpu"'):
        pairs = _JSON_FIELD.findall(" ".join(text.lines))
        text = Text(text.name, "\n".join(f"{name} {value}" for name, value in pairs))
    values: Values = {}
    flags = meltdown = None
    for name, parts in fields(text):
        if _ARCHITECTURE.fullmatch(parts[0]):
            values.setdefault("arch", parts[0])
        elif name.lower() in _CPU_COUNTS and re.fullmatch("[1-9][0-9]{0,5}", parts[0]):
            values.setdefault("cpus", int(parts[0]))
        elif "meltdown" in name.lower().split() and " " in name:
            meltdown = parts[0]
        elif name != "flags":  # which is /proc/cpuinfo's
            flags = flags or x86_flags(parts)
    if not (flags or meltdown or len(values) == 2 or ("cpus" in values and text.has("CPU(s):"))):
        return None
    return host_report("lscpu", values, flags, meltdown, lists_bugs=meltdown is not None)
