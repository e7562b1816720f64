"""`Kernel`: a user's own C, the experiment that it makes, and how a stored run gives it back."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from syscost.core.errors import Notice, SyscostError
from syscost.core.parameters import OneOf, Parameter, between, make_grid, parse_named
from syscost.core.quantities import Quantity, count, size
from syscost.core.run import BLOCK_COLUMNS, Params, Run
from syscost.core.schemas import Host, Plan
from syscost.core.units import SIZE_SETTINGS, counted, parse_count, parse_size
from syscost.experiments.compiler import FLAGS, METRIC_PREFIX, Source, compile_kernel
from syscost.experiments.shootdown import HELPERS, choose_cores, helper_args, recall_cores
from syscost.sampling.declaration import Experiment
from syscost.sampling.plan import Args, Arm, Group
from syscost.sampling.request import Request
from syscost.sampling.worker import Records, WorkerError, run_worker
from syscost.stats.counters import COUNTER_QUANTITIES
from syscost.stats.rounds import PerRound
from syscost.stats.summarising import stated_quantities
from syscost.stats.summary import (
    Bars,
    ChartChoice,
    ChartRequest,
    Curves,
    Derived,
    Quantities,
    Row,
    Summary,
    Timed,
)
from syscost.treatments.catalog import treated_arms, treatment_of, with_treatments
from syscost.treatments.treatment import Loop

# What the run of a kernel is called if it was given no name.
DEFAULT_NAME = "own"
DEFAULT_TIME_LIMIT_S = 5
# A step that is timed alone is off by some tens of cycles, which matters below this.
_SHORT_STEP_NS = 200
_LOOP = Loop(works_in_kernel=True)
# kernels_c/own.c takes this many settings, and as many metrics.
_MOST_VARIABLES = 16
# A setting or a metric becomes a column of the run's tables and charts, beside these.
_TAKEN = re.compile(
    "|".join(BLOCK_COLUMNS)
    + "|treatment|role|rounds|provenance|conditions|position|khz|preemptions|step_result"
    + "|threads_sharing_cpu|helper_calls|quantity|value|low|high|series|label|end|pcid"
    + "|overhead|throughput_loss|syscalls_per_s|bytes_between_calls|(added_)?cycles|ns"
    + "|(added|treated|shared|refill|tax|elapsed|hot|stalled|canary|resolution)_ns"
    + "|helper(_cpu|_span)?_ns|rival_runnable"
    + rf"|(sc_|{METRIC_PREFIX})\w*|\w+_(low|high)"
)
# The settings that belong to a treatment, and so do not become C variables.
_TREATMENT_SETTINGS = ("treatment", "tax_ns")
# A run's file must have numbers under these names.
_NEVER_WORDS = (*SIZE_SETTINGS, "rate", "hot_pages", "helpers")
# The sources that this process was asked to compile, which its user has therefore chosen to run.
_compiled: set[str] = set()


def _why_unusable(kind: str, name: object) -> str | None:
    """Returns why a setting or metric cannot be both a C variable and a column, or None."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII):
        return f"The {kind} {name!r} cannot be the name of a C variable."
    if _TAKEN.fullmatch(name) or (kind == "metric" and name in COUNTER_QUANTITIES):
        return f"syscost uses the name {name} itself. Call the {kind} something else."
    return None


def _check_names(kind: str, names: Sequence[str]) -> None:
    if len(names) > _MOST_VARIABLES:
        raise SyscostError(f"A kernel takes at most {_MOST_VARIABLES} {kind}s of its own.")
    for name in names:
        if reason := _why_unusable(kind, name):
            raise SyscostError(reason)


def _units_by_name(metrics: object) -> dict[str, str]:
    if not isinstance(metrics, Iterable):
        raise SyscostError('Give metrics as names and their units, such as {"copied": "bytes"}.')
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    _check_names("metric", names)
    units = dict(metrics) if isinstance(metrics, Mapping) else dict.fromkeys(names, "")
    for name, unit in units.items():
        if not isinstance(unit, str) or not re.fullmatch(r"[\w %/.-]{0,20}", unit):
            raise SyscostError(f"The unit of {name} must be a short word such as bytes: {unit!r}.")
    return units


class Kernel:
    """An experiment of your own, written in C. Give it to `measure`, `explore` or `repeat`.

    The code must define `long step(void)`, which is timed. It may also define:

    - `void setup(void)` and `void cleanup(void)`, which run around each visit to a point;
    - `void prepare(void)`, which runs untimed before each step;
    - `void helper(long index)`, which each of `helpers` threads calls over and over, on other
      cores.

    Each setting that you give to `measure` becomes a `long` variable. A setting such as
    `op=["fork", "mmap"]` takes the words that the code tests it for, as in `IS(op, fork)`.
    The code is compiled when it is measured, and runs only in workers, with your permissions.

    Args:
        name: What its runs are called. Only runs of the same name can be compared.
        source: The C code.
        metrics: The names of `long` variables that the code adds to, with their units. They are
            declared for you, and each is reported per step, with an interval.
        time_limit: The seconds after which the code is taken to be looping for ever.

    Example:
        >>> source = '''
        ... char buffer[1 << 20];
        ... void prepare(void) { memset(buffer, 0, size); }
        ... long step(void) { filled += size; memset(buffer, 1, size); return buffer[0]; }
        ... '''
        >>> fill = sc.Kernel("fill", source, metrics={"filled": "bytes"})
        >>> sc.measure(fill, size=["4KiB", "64KiB", "1MiB"]).chart()
    """

    def __init__(
        self,
        name: str,
        source: str | Source,
        *,
        metrics: Mapping[str, str] | Iterable[str] = (),
        time_limit: int = DEFAULT_TIME_LIMIT_S,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w .-]{0,39}", name):
            raise SyscostError(
                "A kernel's name comes first, and is up to 40 letters, digits, spaces and dashes: "
                'Kernel("unmap", source).'
            )
        if not isinstance(source, str | Source):
            raise SyscostError(
                f"A kernel's source is the text of its C code, not {type(source).__name__}. "
                "For a file, use Path(name).read_text()."
            )
        self.name = name
        self._source = Source(source) if isinstance(source, str) else source
        self.metrics = _units_by_name(metrics)
        self.time_limit: int = parse_named("time limit", between(parse_count, 1, 3600), time_limit)

    @property
    def source(self) -> str:
        """The C code, as it was given."""
        return self._source.text

    def __repr__(self) -> str:
        return f"<Kernel {self.name}: {len(self.source.strip().splitlines())} lines of C>"


@dataclass(frozen=True)
class _Variant(OneOf):
    """Accepts only the words that the code tests for, so that a misspelt one measures nothing."""

    setting: str

    def __call__(self, value: object) -> str:
        if (word := str(value).strip()) not in self.choices:
            raise SyscostError(
                f"the code never tests IS({self.setting}, {word}). Add that test, or choose from: "
                + ", ".join(self.choices)
            )
        return word


def _variable_names(kernel: Kernel, given: Iterable[str]) -> list[str]:
    """Returns the settings that become C variables: those given, and any the code implies."""
    source = kernel._source
    implied = [*source.variants, *(["helpers"] if source.helps else [])]
    names = [name for name in dict.fromkeys([*given, *implied]) if name not in _TREATMENT_SETTINGS]
    _check_names("setting", names)
    if both := set(names) & set(kernel.metrics):
        raise SyscostError(f"{min(both)} cannot be both a setting and a metric.")
    if worded := set(source.variants) & {*_NEVER_WORDS, *_TREATMENT_SETTINGS}:
        raise SyscostError(
            f"IS() cannot test a setting named {min(worded)}. Call that setting something else."
        )
    if "helpers" in names and not source.helps and not source.mentions("helpers"):
        raise SyscostError(
            "The setting helpers needs a function for the threads to call, which the code does not "
            "call itself: void helper(long index) {{ ... }}"
        )
    return names


def _parameter(kernel: Kernel, name: str) -> Parameter:
    def parse_number(value: object) -> float:
        if isinstance(value, str) and re.fullmatch(r"[A-Za-z_]\w*", value):
            raise SyscostError(
                f"{value!r} is not a number, and the code never tests IS({name}, {value})"
            )
        return parse_size(value)

    if words := kernel._source.variants.get(name):
        return Parameter(name, _Variant(tuple(words), name), words, ", ".join(words))
    if name == "helpers" and kernel._source.helps:
        return HELPERS
    return Parameter(name, between(parse_number, 0, 1 << 53), [], "your own")


def _ratio(timed: Timed, ns: PerRound, total: str, per: str) -> PerRound:
    """Returns the ratio of two sums over each round's plain blocks.

    A median would miss whatever is rare.
    """
    samples = timed.run.samples
    columns = ["point", "round", "preemptions", total, per]
    blocks = samples[samples["arm"] == "plain"].reindex(columns=columns).dropna(subset=[total, per])
    preempted = blocks["preemptions"] > 0
    unavoidable = preempted.groupby([blocks["point"], blocks["round"]]).transform("all")
    sums = blocks[~preempted | unavoidable].groupby(["point", "round"]).sum()
    values = sums[total] / sums[per].where(sums[per] > 0)
    return PerRound(pd.DataFrame({"value": values}).join(ns.table["grade"], how="inner"))


def _doubts(kernel: Kernel, run: Run, rows: Sequence[Row]) -> Iterator[str]:
    """Yields a warning for each way in which the code may not measure what was meant."""
    source = kernel._source
    if "threads_sharing_cpu" in run.samples:
        usual = run.samples.groupby("point")["threads_sharing_cpu"].median()
        if usual.max() >= 1:
            yield (
                f"The code started {counted(int(usual.max()), 'thread')} that inherited the one "
                "CPU that the timed code is pinned to. Such a thread takes turns with step() and "
                "never runs beside it, so the cost of other cores, such as a TLB shootdown, is "
                "missing. Put the thread's work in void helper(long index), and give helpers=1 or "
                "more."
            )
    if source.defines("prepare") and not source.prepares:
        yield (
            "The code calls prepare itself, so syscost did not call prepare before each step. To "
            "have it run untimed before each step, remove your own call."
        )
    if source.defines_helper and not source.helps and "helpers" in run.points[0].params:
        yield (
            "The code refers to helper itself, so syscost started no threads to call it. To have "
            "those threads, remove your own reference to helper."
        )
    short = sum((row.estimates["ns"].value or _SHORT_STEP_NS) < _SHORT_STEP_NS for row in rows)
    if source.prepares and short:
        yield (
            "Because the code defines prepare, each step is timed alone, which can be off by about "
            f"10 ns. At {counted(short, 'point')} a step takes under {_SHORT_STEP_NS} ns, so that "
            "error matters. For a more accurate figure, do more work in each step."
        )


def _chart(asked: ChartRequest) -> ChartChoice:
    """Chooses curves if a setting's values all fit on a log axis, and bars otherwise."""
    table = asked.table
    positive = [name for name in table.select_dtypes("number") if table[name].gt(0).all()]
    x = asked.across(*(n for n in asked.settings if n in positive and n not in _TREATMENT_SETTINGS))
    y = asked.height("added_ns" if table["treatment"].isin(["flush", "seccomp"]).any() else "ns")
    return Curves(x, y) if x and x in positive else Bars(y, settings=asked.settings)


def _quantities(kernel: Kernel, names: Sequence[str]) -> dict[str, Quantity]:
    """Returns the titles of a kernel's settings and metrics.

    A user's setting has no meaning but its name, even where a built-in one shares that.
    """
    found = {
        "added_ns": Quantity("Added time per step (ns)"),
        "helper_ns": Quantity(
            "Time per call of helper (ns)", why_unknown="no helper finished a call"
        ),
    }
    for name in names:
        legend = "{}" if name in kernel._source.variants else f"{name} {{}}"
        found[name] = (size if name in SIZE_SETTINGS else count)(name)._replace(legend=legend)
    for name, unit in kernel.metrics.items():
        title = f"{name} per step" + (f" ({unit})" if unit else "")
        found |= {name: Quantity(title), f"added_{name}": Quantity(f"Added {title}")}
    return found


def _declare(kernel: Kernel, names: Sequence[str]) -> Experiment:
    """Returns the kernel's experiment, where `names` are the settings that become variables."""
    source, metrics = kernel._source, kernel.metrics
    variants, helps = source.variants, source.helps

    def grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
        if "seccomp" in settings.get("treatment", []) and not source.calls_syscall():
            raise SyscostError(
                "The seccomp treatment can slow only the calls made through syscall(), and this "
                "code has none. For example, write syscall(SYS_getppid) in place of getppid()."
            )
        if blank := [p.name for p in parameters if not settings.get(p.name, p.default)]:
            raise SyscostError(f"Give {blank[0]} at least one value.")
        return make_grid(parameters, settings)

    def groups(params: Params, host: Host) -> list[Group]:
        """Returns the plain loop in a group of its own, to run before any seccomp filter."""
        values = (variants[n].index(params[n]) if n in variants else params[n] for n in names)
        args: Args = {f"setting{number}": value for number, value in enumerate(values)}
        args |= {"time_limit_s": kernel.time_limit, **(helper_args(params) if helps else {})}
        treated = treated_arms(params, host, _LOOP)
        return [
            Group((Arm("plain", "own", args),)),
            Group(
                tuple(Arm(name, "own", args | extra) for name, extra in treated.items()),
                stage=treatment_of(params).stage,
            ),
        ]

    def measure(timed: Timed, common: Quantities) -> Quantities:
        ns = common["ns"]
        found = {name: _ratio(timed, ns, METRIC_PREFIX + name, "iterations") for name in metrics}
        if "helper_calls" in timed.run.samples:
            threads = {n: point.params.get("helpers", 1) for n, point in timed.run.results.items()}
            found["helper_ns"] = _ratio(timed, ns, "helper_span_ns", "helper_calls").times(threads)
        return found

    def state_units(_summary: Summary) -> Derived:
        said = [
            f"The metric {name} is in {unit} per step." for name, unit in metrics.items() if unit
        ]
        return Derived(sentences=said, details={"metrics": dict(metrics)})

    untreated = Experiment(
        name=kernel.name,
        summary="your own C",
        parameters=[_parameter(kernel, name) for name in names],
        groups=groups,
        grid=grid,
        calibrate=choose_cores,
        recall=recall_cores,
        seconds_per_round=1.2,
        item="step",
        quantities=_quantities(kernel, names),
        measure=measure,
        notices=lambda run, rows, _checks: map(Notice, _doubts(kernel, run, rows)),
        compared=list(metrics),
        derive=state_units if metrics else None,
        columns=["ns", "cycles", *metrics, "helper_ns"],
        chart=_chart,
    )
    return with_treatments(untreated, _LOOP, "none")


def own_experiment(kernel: Kernel, settings: Iterable[str]) -> Experiment:
    """Returns the kernel's experiment, which has a parameter for each of the named settings."""
    return _declare(kernel, _variable_names(kernel, settings))


def has_own_code(run: Run) -> bool:
    """Returns whether the run is of a user's kernel.

    One that was read from a table has lost its source, and has the default name.
    """
    return "source" in run.plan or run.experiment == DEFAULT_NAME


def stored_kernel(run: Run) -> Kernel:
    """Returns the kernel that a run was measured with, as far as its file holds it."""
    arms = (arm for group in run.plan.get("groups", []) for arm in group["arms"])
    limit = next((arm["args"].get("time_limit_s") for arm in arms), None) or DEFAULT_TIME_LIMIT_S
    # A table names its metrics only in its columns, and has lost their units.
    stated = [name for name in stated_quantities(run.samples) if not _why_unusable("metric", name)]
    source, metrics = run.plan.get("source", ""), run.plan.get("metrics") or stated
    return Kernel(run.experiment, source, metrics=metrics, time_limit=limit)


def was_compiled_here(kernel: Kernel) -> bool:
    """Returns whether this process has already been asked to compile the kernel's source."""
    return kernel.source in _compiled


def stored_experiment(run: Run) -> Experiment:
    """Returns what it takes to analyse a stored run of a user's code, which it does not compile."""
    names = [name for name in run.points[0].params if name not in _TREATMENT_SETTINGS]
    return _declare(stored_kernel(run), names)


def with_compiled_code(request: Request, kernel: Kernel) -> Request:
    """Compiles the kernel, and returns a request whose workers load it. It runs nowhere else."""
    names = [p.name for p in request.experiment.parameters if p.name not in _TREATMENT_SETTINGS]
    built = compile_kernel(kernel._source, names, list(kernel.metrics))
    _compiled.add(kernel.source)

    def worker(*args: Any, **options: Any) -> Records:
        with tempfile.TemporaryDirectory(prefix="syscost-") as folder:
            library = Path(folder) / "own_kernel.so"
            library.write_bytes(built.library)
            options["own_kernel"] = library
            try:
                return run_worker(*args, **options)
            except WorkerError as error:
                if built.warnings:
                    error.args = (f"{error}\nThe compiler had warned:\n{built.warnings}\n",)
                raise

    recorded: Plan = {
        "source": kernel.source,
        "source_flags": " ".join(FLAGS),
        "metrics": kernel.metrics,
        "assembly": built.assembly,
        "compiler_warnings": built.warnings,
    }
    # Counters would count the preparation too, or share a column with a setting such as branches.
    uncounted = kernel._source.prepares or any(name in COUNTER_QUANTITIES for name in names)
    events = None if uncounted else request.events
    return replace(request, worker=worker, recorded=recorded, events=events)
