"""`boots`: the same runs under several kernel command lines, in guests."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from syscost.api.comparing import Comparison, compare
from syscost.api.fleets import runs_under
from syscost.api.measurement import Measurement
from syscost.display.boot_cards import boots_card, boots_source
from syscost.display.card import Card, Shown
from syscost.display.progress import progress_bar
from syscost.errors import SyscostError, unknown_name
from syscost.experiments.catalog import make_request
from syscost.files import PathLike, as_path, claim
from syscost.guests.machines import ACCELERATORS, plan_machine
from syscost.guests.presets import DEFAULT_RUNS, choose_runs
from syscost.guests.rotation import Rotation
from syscost.host.boot_state import CONFIGURATIONS
from syscost.host.description import Host
from syscost.parameters import between, one_of, parse_named
from syscost.resources import REFERENCE_BOOTS
from syscost.run import Run
from syscost.sampling.stopping import Attempt, keeping_rounds
from syscost.stats.boots import Boot, boot_json, mitigation_share, state_warnings
from syscost.stats.estimate import MIN_ROUNDS, Estimate
from syscost.stats.fleet import Member, cross_section, fleet_table, gathered_warnings
from syscost.units import parse_count, parse_number

if TYPE_CHECKING:
    from syscost.charts.style import Chart


class _Booted(NamedTuple):
    cmdline: str
    runs: Mapping[str, Run]
    paths: dict[str, Path]


class Boots(Shown):
    """Ordinary runs, for each of several command lines. Made by `boots` and `load_boots`."""

    def __init__(self, booted: Sequence[_Booted], notes: Sequence[str], complete: bool) -> None:
        self._notes, self.complete = notes, complete
        self._runs = {b.cmdline: {n: Measurement(r) for n, r in b.runs.items()} for b in booted}
        self._boots = list(map(self._boot, booted))

    def _boot(self, booted: _Booted) -> Boot:
        runs, host = self._runs[booted.cmdline], next(iter(booted.runs.values())).host
        return Boot(booted.cmdline, host, list(runs), lambda n: runs[n]._summary, booted.paths)

    @property
    def hosts(self) -> dict[str, Host]:
        """What each command line's guest reported of itself."""
        return {boot.cmdline: copy.deepcopy(boot.host) for boot in self._boots}

    @property
    def provenance(self) -> str:
        """`measured` under KVM, and `simulated` under QEMU's own emulation."""
        return self._boots[0].provenance

    def run(self, cmdline: str, name: str | None = None) -> Measurement:
        """Returns one run of one command line.

        Args:
            cmdline: The command line, as it was given.
            name: The run's name. The default is the first.

        Example:
            >>> sc.load_boots("reference").run("nopti", "syscall").experiment
            'syscall'
        """
        if cmdline not in self._runs:
            raise unknown_name("cmdline", cmdline, self._runs)
        runs = self._runs[cmdline]
        if name is not None and name not in runs:
            raise unknown_name("run", name, runs)
        return runs[name or next(iter(runs))]

    def compare(self, name: str | None = None, baseline: str | None = None) -> Comparison:
        """Compares every other command line with one of them.

        Args:
            name: The name of the run to compare. The default is the first.
            baseline: The command line to compare with. The default is the first.

        Example:
            >>> added = sc.load_boots("reference").compare("syscall", baseline="nopti")
        """
        baseline = self._boots[0].cmdline if baseline is None else baseline
        others = (boot for boot in self._boots if boot.cmdline != baseline)
        return compare(
            self.run(baseline, name), {b.label: self.run(b.cmdline, name) for b in others}
        )

    @property
    def mitigation_shares(self) -> dict[str, Estimate]:
        """For each command line, the part of a getpid's time that mitigations=off removes."""
        return {boot.cmdline: mitigation_share(boot, self._boots)[0] for boot in self._boots}

    def _members(self, only: str | None = None) -> list[Member]:
        return [
            Member(boot.label, name, boot.summary(name))
            for boot in self._boots
            for name in boot.names
            if only in (None, name)
        ]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each point of each run, with its `cmdline` and its guest's state."""
        return fleet_table(self._members()).rename(columns={"host": "cmdline"})

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt the boots or their runs."""
        of_runs = {f"{m.name} with {m.host}": m.summary.warnings for m in self._members()}
        return [*self._notes, *state_warnings(self._boots), *gathered_warnings(of_runs)]

    def chart(self, y: str = "ns", run: str | None = None, **where: object) -> "Chart":
        """Returns a chart with a bar for each command line.

        Args:
            y: The estimate to draw.
            run: The name of one of each boot's runs.
            where: Settings that choose the point. The default is the first, or getpid.

        Example:
            >>> chart = sc.load_boots("reference").chart(call="getpid")
        """
        from syscost.charts.fleet import fleet_chart

        chosen = {"host" if name == "cmdline" else name: value for name, value in where.items()}
        if run is not None and run not in self._boots[0].names:
            raise unknown_name("run", run, self._boots[0].names)
        section = cross_section(self._members(run), y, chosen)
        return fleet_chart(section, y, "Cost by boot", boots_source(self._boots))

    def to_json(self) -> dict[str, Any]:
        """What `syscost boots --json` prints."""
        return {
            "boots": [boot_json(boot, self._boots) for boot in self._boots],
            "complete": self.complete,
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        rounds = max(len(run._run.rounds) for runs in self._runs.values() for run in runs.values())
        return boots_card(self._boots, rounds, self.warnings)


def _listed(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(map(str, texts))


def boots(
    kernel: PathLike,
    /,
    *,
    cmdlines: str | Sequence[str] = (),
    defaults: bool = True,
    experiments: str | Sequence[str] = DEFAULT_RUNS,
    settings: Mapping[str, object] | None = None,
    accel: str = "auto",
    rounds: int = MIN_ROUNDS,
    budget: float = 0.25,
    timeout: float = 40,
    cpu: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Boots:
    """Boots a kernel image in QEMU once for each command line and round, and measures inside.

    An interrupt returns the boots that finished.

    Args:
        kernel: The path of the image.
        cmdlines: Command lines to add to nopti, pti=on, pti=on nopcid and mitigations=off.
        defaults: If false, only `cmdlines` are booted.
        experiments: What to measure in each boot.
        settings: Each goes to every experiment that takes it, or as `sweep.call` to one.
        accel: `kvm`, `tcg`, or `auto` for the best that works.
        rounds: How often each command line is booted.
        budget: Each experiment's seconds of sampling in each boot.
        timeout: The seconds after which a guest counts as hung.
        cpu: The CPU that the guest runs on.
        out: A folder in which to keep the runs.
        resume: Whether to keep the rounds that are in `out` already.
        progress: Whether to show a progress bar.

    Example:
        >>> sc.boots("/boot/vmlinuz", experiments="syscall", out="boots").chart()
    """
    chosen = [*(CONFIGURATIONS["x86_64"] if defaults else ()), *_listed(cmdlines)]
    chosen = list(dict.fromkeys(cmdline.strip() for cmdline in chosen))
    if not chosen:
        raise SyscostError("Without the default command lines, give at least one of your own.")
    if resume and out is None:
        raise SyscostError("Resuming needs out: the folder that the stopped boots were given.")
    accel = parse_named("accel", one_of(*ACCELERATORS), accel)
    timeout = parse_named("timeout", between(parse_number, 1, 3600), timeout)
    rounds = parse_named("rounds", between(parse_count, 1, 200), rounds)
    budget = parse_named("budget", between(parse_number, 0, 3600 // rounds), budget)
    requests = {
        name: make_request(experiment, own, budget * rounds, rounds, cpu)
        for name, (experiment, own) in choose_runs(_listed(experiments), settings or {}).items()
    }
    machine = plan_machine(as_path(kernel), chosen, list(requests.values()), accel, timeout)
    folder = None if out is None else as_path(out)
    with claim(folder) if folder else nullcontext():
        return _rotate(Rotation(machine, chosen, requests, folder, resume), out, progress)


def _rotate(rotation: Rotation, out: PathLike | None, progress: bool) -> Boots:
    kept = "" if out is None else f"The boots that finished are in {out}; resume to finish."

    @Attempt
    def attempt() -> None:
        with progress_bar("Booting", progress) as report:
            rotation.run(report)

    def so_far() -> Boots | None:
        stopped = attempt.interrupted or attempt.failed
        if stopped and not rotation.has_rounds:
            return None
        why = "Stopped by an error." if attempt.failed else f"Stopped early. {kept}".strip()
        # Closing the rotation fills in these paths.
        booted = [_Booted(c.cmdline, c.runs, c.paths) for c in rotation.configurations if c.runs]
        return Boots(booted, [why] * stopped + rotation.notes, complete=not stopped)

    try:
        return keeping_rounds(attempt, so_far, lambda _boots: rotation.close())
    except SyscostError as error:
        if error.run:
            where = kept or "The boots that finished are in this error's `run`."
            error.args = (f"{error}\n{where}",)
        raise


def load_boots(folder: PathLike, /) -> Boots:
    """Opens the runs that `boots` saved.

    Args:
        folder: Its `out`, or "reference" for the boots that ship with syscost.

    Example:
        >>> "nopti" in str(sc.load_boots("reference"))
        True
    """
    found, notes = runs_under(REFERENCE_BOOTS if folder == "reference" else as_path(folder))
    records = {path: run.plan["boot"] for path, run in found.items() if "boot" in run.plan}
    if not records:
        raise SyscostError(f"No run in {folder} came from boots. Open other runs with fleet.")
    latest = max(record["started"] for record in records.values())
    paths = [path for path, record in records.items() if record["started"] == latest]
    if others := len(found) - len(paths):
        notes.append(f"Left out: {others} of the runs are not of the folder's latest boots.")

    by_folder: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in sorted(paths, key=lambda path: records[path]["order"]):
        by_folder[path.parent][records[path]["name"]] = path
    booted: list[_Booted] = []
    for own, named in by_folder.items():
        cmdline = records[next(iter(named.values()))]["cmdline"]
        # Command lines that differed only in a path read the same without it.
        if any(cmdline == earlier.cmdline for earlier in booted):
            cmdline += f" ({own.name})"
        booted.append(_Booted(cmdline, {name: found[p] for name, p in named.items()}, named))
    return Boots(booted, notes, all(found[path].complete for path in paths if found[path].rounds))
