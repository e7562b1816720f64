"""What each guest measures: the runs by name, with settings that suit a short boot."""

from collections.abc import Mapping, Sequence

from syscost.errors import SyscostError, unknown_name
from syscost.experiments.catalog import EXPERIMENTS

DEFAULT_RUNS = ("sweep", "syscall")
# A run's experiment, and the settings in which it departs from that experiment's defaults.
_PRESETS: dict[str, tuple[str, dict[str, object]]] = {
    **{name: (name, {}) for name in EXPERIMENTS},
    # The boot is the treatment, so these need no stand-in.
    "sweep": (
        "sweep",
        {"treatment": "none", "wss": "40MiB", "reads": [0, *(16 << 2 * n for n in range(7))]},
    ),
    "mixed": ("mixed", {"treatment": "none"}),
    # Shows whether the kernel has flushed already.
    "flush": ("sweep", {"treatment": "flush", "reads": 0}),
}


def _takes(run: str, parameter: str) -> bool:
    return any(known.name == parameter for known in EXPERIMENTS[_PRESETS[run][0]].parameters)


def choose_runs(
    names: Sequence[str], settings: Mapping[str, object]
) -> dict[str, tuple[str, dict[str, object]]]:
    """A setting goes to every experiment that takes it, or as `run.name` to that run alone."""
    if not names:
        raise SyscostError("Boots need at least one experiment.")
    for name in names:
        if not isinstance(name, str) or name not in _PRESETS:
            raise unknown_name("experiment", name, _PRESETS)
    given: dict[str, dict[str, object]] = {name: {} for name in names}
    shared = [name for name in given if name in EXPERIMENTS] or list(given)
    for key, value in sorted(settings.items(), key=lambda item: "." in item[0]):
        run, dot, parameter = key.rpartition(".")
        if dot and run not in given:
            raise unknown_name("run", run, given)
        takers = [run] if dot else [name for name in shared if _takes(name, parameter)]
        if not takers:
            known = (p.name for name in shared for p in EXPERIMENTS[_PRESETS[name][0]].parameters)
            raise unknown_name("parameter", parameter, dict.fromkeys(known))
        for name in takers:
            given[name][parameter] = value

    runs = {}
    for name, own in given.items():
        experiment, preset = _PRESETS[name]
        kept = {k: v for k, v in preset.items() if not (k == "reads" and "rate" in own)}
        runs[name] = experiment, kept | own
    return runs
