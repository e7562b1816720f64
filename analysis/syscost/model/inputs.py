"""Makes a workload from what files say and what the user set, and keeps where each came from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from syscost.errors import SyscostError
from syscost.model.workload import SETTINGS, Workload, parse_workload
from syscost.parameters import parse_single_settings
from syscost.readers.combined import Combined
from syscost.readers.report import EVENTS

GIVEN = "given"
# Each setting's name in a reading, where a rate `_per_s` is by the clock.
_READ_AS = {name: name for name in SETTINGS} | {f"{e}_per_s": f"{e}_per_cpu_s" for e in EVENTS}
_HOW_TO_COUNT = "count them with strace -f -c, or perf stat -e raw_syscalls:sys_enter,task-clock"


class Inputs(NamedTuple):
    workload: Workload
    # For each setting that is known, `GIVEN` or the tools that it was read from.
    sources: dict[str, str]
    warnings: list[str]


def _no_syscall_rate(evidence: Combined) -> SyscostError:
    why = evidence.unknown.get("syscalls_per_cpu_s", _HOW_TO_COUNT)
    return SyscostError(
        f"A prediction needs syscalls_per_s, and the output of {' and '.join(evidence.tools)} "
        f"does not give it: {why}. Or set it yourself, per CPU-second."
    )


def gather(evidence: Combined | None, settings: Mapping[str, object]) -> Inputs:
    given = parse_single_settings(SETTINGS, settings)
    if evidence is None:
        return Inputs(parse_workload(given), dict.fromkeys(given, GIVEN), [])
    read: dict[str, Any] = {
        name: evidence.values[key] for name, key in _READ_AS.items() if key in evidence.values
    }
    if "syscalls_per_s" not in read | given:
        raise _no_syscall_rate(evidence)
    sources = {name: evidence.sources[_READ_AS[name]] for name in read}
    warnings = list(evidence.warnings)
    warnings += [
        f"The setting {name} replaces what was read from {sources[name]}."
        for name in read
        if name in given and given[name] != read[name]
    ]
    for event in EVENTS[1:]:
        counted = event in evidence.values or f"{event}_per_s" in evidence.values
        if counted and f"{event}_per_s" not in read | given:
            why = evidence.unknown[f"{event}_per_cpu_s"]
            warnings.append(f"The {event.replace('_', ' ')} are left out: {why}.")
    if read.get("pti") and "syscalls_per_s" not in given:
        warnings.append(
            "The host runs PTI, so its CPU time already holds the overhead. The rates are lower "
            "than they would be without it, and the prediction is too."
        )
    return Inputs(parse_workload(read | given), sources | dict.fromkeys(given, GIVEN), warnings)
