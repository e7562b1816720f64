"""The published costs of mitigations, on the CPUs that have them."""

import pandas as pd

from syscost.host.description import Host
from syscost.host.generations import cpu_number, generation
from syscost.host.mitigations import Mitigation
from syscost.readers.published import published_table

CYCLES = "mitigation-cycles"
# The published table's rows. It parts Intel's desktops from its servers, by these models.
_ROWS = {name: name for name in ("Broadwell", "Cascade Lake", "Zen 2", "Zen 3")} | {"Zen 1": "Zen"}
_ROWS_BY_MODEL = {
    "Skylake": dict.fromkeys((0x4E, 0x5E), "Skylake client"),
    "Ice Lake": dict.fromkeys((0x7D, 0x7E), "Ice Lake client")
    | dict.fromkeys((0x6A, 0x6C), "Ice Lake server"),
}


def published_cpu(host: Host) -> str | None:
    name = generation(host) or ""
    return _ROWS.get(name) or _ROWS_BY_MODEL.get(name, {}).get(cpu_number(host, "model"))


def published_cycles(mitigation: Mitigation, host: Host) -> float | None:
    if not (mitigation.column and (cpu := published_cpu(host))):
        return None
    cycles = published_table(CYCLES).set_index("cpu")[mitigation.column][cpu]
    return None if pd.isna(cycles) else float(cycles) * mitigation.times
