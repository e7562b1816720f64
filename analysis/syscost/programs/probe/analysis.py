"""Turns what a probe measured into its findings: the syscall rate, the verdict and warnings."""

import math
import shlex
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from syscost.core.errors import Kind, Notice
from syscost.core.units import counted
from syscost.programs.launch.run import Program
from syscost.programs.launch.secrets import mask_words
from syscost.programs.probe import memory, treatment
from syscost.programs.probe.calibration import CALLS_BY_LOOP, EMPTY_LOOP, FlushCurve
from syscost.programs.probe.calls import (
    TRACING_NOISE,
    EmptyTrace,
    advice_on_calls,
    rank_calls,
    steady_mean,
)
from syscost.programs.probe.findings import (
    EFFECTS,
    UNRESOLVED,
    ProbedValue,
    ProbeFindings,
    ProbeResults,
    Verdict,
)
from syscost.programs.probe.runs import Probing, Round
from syscost.programs.probe.shim import Tally, is_go, why_unseen
from syscost.programs.probe.tracer import Trace
from syscost.programs.probe.treatment import ADAPTS, UNTREATED, predict_in_program
from syscost.stats.estimate import Estimate, across_rounds

# The calls that /proc/PID/io counts, once each.
_COUNTED_IN_PROC_IO = {*CALLS_BY_LOOP["read"], *CALLS_BY_LOOP["write"]}
_SLEEPS = ("nanosleep", "clock_nanosleep")
# One to sleep and one to wake. More than the untraced runs' switches allow are the tracer's doing.
_FUTEXES_PER_SWITCH = 2
# A count that holds this share of the calls is nearly complete.
_COMPLETE = 0.9
# A count is scaled up to the whole only from at least this share of it.
_ENOUGH_TO_SCALE = 0.25
# The kernel's count of reads and writes is exact, so less of a share will do, in a long trace.
_ENOUGH_IO, _FEWEST_IO = 0.05, 50
# A rate from the trace's own times is given only if its bounds are within this factor.
_WIDEST = 2.0
# Less time than this without a call does not show that a program makes none.
_LEAST_CPU_S = 0.05
# The cost of treating a smaller share of its calls says nothing about a program.
_LEAST_TREATED = 0.05
# If threads besides the first make more than this share of the calls, a flush is overstated.
_MANY_SIBLING_CALLS = 0.1
_FROM_RUSAGE = "the kernel's own count for every thread and child; complete"
_FROM_PROC = "the kernel's own count; a lower bound if threads or children ended meanwhile"


class _Tolerance(NamedTuple):
    """Runs did different work if one has over `factor` times another's amount, plus `slack`."""

    factor: float
    slack: float

    def is_exceeded(self, amounts: Sequence[float]) -> bool:
        return max(amounts) > self.factor * min(amounts) + self.slack


_READS_AND_WRITES, _CALLS, _PROGRAMS = _Tolerance(1.5, 50), _Tolerance(2, 200), _Tolerance(1.5, 0)
# A busy neighbour alone can double a program's CPU time, and so halve its rate.
_CPU_MS, _RATE = _Tolerance(4, 100), _Tolerance(4, 2e3)


class SyscallRate(NamedTuple):
    """A program's system calls per CPU-second, their mix, and how they were counted."""

    per_cpu_s: Estimate
    # Each call's share of them all, most frequent first.
    shares: dict[str, float]
    # The share that the shim saw, and so could treat; None if no trace could check it.
    seen_share: float | None
    # How the rate was obtained or, if it is unknown, why.
    method: str

    def without(self, ns: float) -> "SyscallRate":
        """Returns the rate if each call took `ns` less. At most half the time is taken off."""
        return self._replace(per_cpu_s=self.per_cpu_s.map(lambda r: r / max(1 - r * ns / 1e9, 0.5)))


def _shares(counts: Counter[str]) -> dict[str, float]:
    total = counts.total()
    return {name: count / total for name, count in counts.most_common()}


def _without_waiting(traced: Counter[str], seen: Counter[str], switches: float) -> Counter[str]:
    """Returns the traced counts, without the futex calls and sleeps that tracing added.

    Under a trace, threads queue for their locks, and one that wakes by the clock does so more often
    for the same work. `switches` are those that the same work takes untraced.
    """
    most = {"futex": _FUTEXES_PER_SWITCH * switches} | dict.fromkeys(_SLEEPS, switches)
    capped = {name: min(traced[name], seen[name] + round(count)) for name, count in most.items()}
    return +Counter({**traced, **capped})


def _from_traced_times(trace: Trace, empty: EmptyTrace | None, empty_ns: float) -> Estimate:
    """Returns one over the CPU time from each call to the next, less what tracing adds."""
    times = trace.calls[["call_ns", "gap_ns"]]
    if not (empty and trace.usage and times.ge(0).any().all()):
        return Estimate()
    traced_ns, added_ns = sum(steady_mean(times[name]) for name in times), sum(empty)
    # Threads that make no calls run on at full speed, so their share cannot be known.
    if traced_ns * trace.traced.total() < 0.5 * trace.usage.cpu_s * 1e9:
        return Estimate()
    ns, doubt = traced_ns - added_ns + empty_ns, TRACING_NOISE * added_ns
    if ns + doubt > _WIDEST * (ns - doubt):
        return Estimate()
    return Estimate(1e9 / ns, 1e9 / (ns + doubt), 1e9 / (ns - doubt))


def find_rate(
    rounds: Sequence[Round],
    seen_per_cpu_s: Estimate,
    switches_per_cpu_s: Estimate,
    trace: Trace | None,
    why: str,
    empty: EmptyTrace | None = None,
    empty_ns: float = 0.0,
) -> SyscallRate:
    """Returns the best rate that the counts allow.

    `why` is the reason that the shim would miss calls, and `empty_ns` an empty call's time.
    """
    seen = sum((done.tally.calls for done in rounds), Counter[str]())
    usages = [done.usage for done in rounds if done.usage.cpu_s]
    rates = [u.reads_and_writes / u.cpu_s for u in usages if u.reads_and_writes]
    if trace is None or not trace.traced:
        if trace and trace.usage and trace.usage.cpu_s > _LEAST_CPU_S and not (seen or rates):
            method = f"it made no calls in {trace.usage.cpu_s:.2g} s of CPU time under ptrace"
            return SyscallRate(Estimate(0.0), {}, None, method)
        if not seen_per_cpu_s.value:
            least = across_rounds(rates).value
            known = f". Its reads and writes alone are {least:,.0f}" if least else ""
            return SyscallRate(Estimate(), {}, None, f"{why}, and no call was traced{known}")
        method = "counted in libc's wrappers: a lower bound, since no trace could check it"
        return SyscallRate(seen_per_cpu_s, _shares(seen), None, method)

    traced, also_seen = trace.traced, trace.seen
    in_io = sum(traced[name] for name in _COUNTED_IN_PROC_IO)
    # The untraced CPU time of the traced work, from whichever count both kinds of run have.
    counts = [(also_seen.total(), seen_per_cpu_s.value), (in_io, across_rounds(rates).value)]
    count, per_cpu_s = max(counts, key=lambda pair: pair[0] if pair[1] else 0)
    if count and per_cpu_s:
        switches = (switches_per_cpu_s.value or 0) * count / per_cpu_s
        traced = _without_waiting(traced, also_seen, switches)
    share = min(also_seen.total() / traced.total(), 1)
    # Tracing changes the mix, so the shim's own is used where it is nearly whole.
    shares = _shares(seen if share >= _COMPLETE else traced)
    if share >= _COMPLETE or (share >= _ENOUGH_TO_SCALE and not trace.whole):
        method = (
            f"counted in libc's wrappers, which saw {share:.1%} of the calls in bursts under "
            "ptrace, and scaled up by that; the lower bound is not scaled"
        )
        rate = replace(seen_per_cpu_s.map(lambda rate: rate / share), low=seen_per_cpu_s.low)
        return SyscallRate(rate, shares, share, method)

    if trace.whole and usages:
        rate = across_rounds(traced.total() / usage.cpu_s for usage in usages)
        method = "all counted by ptrace in one run, over the CPU time of the untraced runs"
        return SyscallRate(rate, shares, share, method)

    by_io = in_io / traced.total()
    if rates and by_io >= (_ENOUGH_IO if in_io >= _FEWEST_IO else _ENOUGH_TO_SCALE):
        method = (
            f"reads and writes from /proc/PID/io, scaled up since they were {by_io:.0%} of the "
            "calls under ptrace; a rough figure if tracing changes the mix"
        )
        return SyscallRate(across_rounds(rate / by_io for rate in rates), shares, share, method)
    if (rate := _from_traced_times(trace, empty, empty_ns)).value:
        method = "from the CPU time between its calls under ptrace, less what tracing adds; rough"
        return SyscallRate(rate, shares, share, method)
    unknown = f"its calls come too fast to time under ptrace, few are reads or writes, and {why}"
    return SyscallRate(Estimate(), shares, share, unknown)


def _how_rounds_differ(rounds: Sequence[Round]) -> str | None:
    """Returns how the rounds did different work, if they did.

    Where a run was ended early, only their rates can be compared.
    """
    used, calls = [done.totals.usage for done in rounds], [r.tally.calls.total() for r in rounds]
    measures: dict[str, tuple[Sequence[float], _Tolerance]] = {
        "reads and writes": ([each.reads_and_writes for each in used], _READS_AND_WRITES),
        "programs started": ([done.programs for done in rounds], _PROGRAMS),
        "milliseconds of CPU time": ([each.cpu_s * 1000 for each in used], _CPU_MS),
    }
    if any(done.totals.stopped for done in rounds):
        usages = zip(calls, (done.usage for done in rounds), strict=True)
        rates = [max(n, each.reads_and_writes) / (each.cpu_s or math.inf) for n, each in usages]
        measures = {"calls per CPU-second": (rates, _RATE)}
    elif not any(done.outlasted for done in rounds):
        measures["calls to libc's wrappers"] = calls, _CALLS
    for words, (amounts, tolerance) in measures.items():
        if tolerance.is_exceeded(amounts):
            most, least = (
                f"round {amounts.index(n) + 1} had {n:,.0f}" for n in (max(amounts), min(amounts))
            )
            return f"{most} {words}, and {least}"
    return None


def is_like_a_round(trace: Trace, rounds: Sequence[Round]) -> bool:
    """Returns whether a traced run did the rounds' work. If not, its count says nothing of them."""
    traced = trace.usage.reads_and_writes if trace.usage else 0
    counts = (done.totals.usage.reads_and_writes for done in rounds)
    return any(not _READS_AND_WRITES.is_exceeded((traced, count)) for count in counts)


def _unsettled(rounds: Sequence[Round]) -> Verdict | None:
    """Returns why the rounds are not of a steady state, if at least half of them are not."""
    reasons = [done.unsettled for done in rounds if done.unsettled]
    return reasons[0] if 2 * len(reasons) >= len(rounds) else None


def _round_warnings(probing: Probing, program: Program) -> Iterator[str]:
    """Yields the warnings about how the rounds ran and ended."""
    rounds = probing.rounds

    def when(count: int) -> str:
        every = "in every round" if count > 1 else "in its one round"
        return every if count == len(rounds) else f"in {count} of {len(rounds)} rounds"

    if why := _unsettled(rounds):
        yield f"These figures are not those of a steady state, since {why.reason}. {why.next_step}."
    if math.isnan(rounds[0].usage.cpu_s):
        yield "It does not wait for its children, and perf_event_open may not count their CPU time."
    if difference := _how_rounds_differ(rounds):
        yield (
            f"The rounds did different work: {difference}. The figures are medians, and may not "
            "be for the work that you meant. Give a command that restores the starting state "
            "before each run, with --prepare (prepare= in Python)."
        )
    # The stretches of one run share the very same totals.
    if (runs := len({id(done.totals) for done in rounds})) < len(rounds):
        yield (
            f"It is slow to start or end, so the {len(rounds)} rounds are stretches of "
            f"{counted(runs, 'run')}, and the intervals may be too narrow. Give --rounds (rounds= "
            "in Python) for a fresh run in each."
        )
    if program.load:
        return
    start_s = program.warm_up_s + rounds[0].settling_s
    part = f"{probing.seconds:.2g} s from " + (f"{start_s:.2g} s in" if start_s else "its start")
    if ended := sum(done.totals.stopped for done in rounds):
        yield f"The command was ended {when(ended)}, and the figures are for {part}."
    if finished := sum(done.outlasted and not done.totals.stopped for done in rounds):
        yield f"The command was left to finish {when(finished)}, and the figures are for {part}."
    if ended and probing.effects and program.end_writers:
        yield f"It {probing.effects}. It was ended as you allowed, so its work may be half done."


def _hot_pages(rounds: pd.DataFrame, costs: FlushCurve | None, verdict: Verdict) -> ProbedValue:
    """Returns how many hot pages make a loop pay as much for a flush as the program did."""
    if costs is None:
        return ProbedValue(Estimate(), "it takes treatment=flush")
    if verdict.verdict in (ADAPTS, UNRESOLVED):
        return ProbedValue(Estimate(), "the flush's cost could not be measured")
    pages = map(costs.pages_costing, rounds["overhead"] / rounds["calls"] * 1e9)
    estimate = across_rounds(math.nan if count is None else round(count) for count in pages)
    if estimate.value is None:
        return ProbedValue(estimate, "the flush cost more than it does any loop of hot pages")
    return ProbedValue(estimate, "inferred: a loop with this many pays as much for each flush")


def _is_out_of_reach(program: Program | None, seen_share: float | None) -> bool:
    """Returns whether the shim sees too few of the program's calls to treat them."""
    if program is None:
        return True
    return is_go(program.command) if seen_share is None else seen_share < _LEAST_TREATED


def _treatment_warnings(
    probing: Probing, rate: SyscallRate, table: pd.DataFrame, why: str
) -> Iterator[str]:
    """Yields the warnings about calls that could not be treated, or were treated unfairly."""
    share = rate.seen_share
    if probing.treatment == "none" or rate.per_cpu_s.value == 0:
        return
    if _is_out_of_reach(probing.program, share) or not table["calls"].gt(0).any():
        yield Notice(f"Its calls could not be treated: {why}.", Kind.UNAVAILABLE)
    elif share is not None and share < _COMPLETE:
        yield Notice(
            f"Only {share:.0%} of the calls could be treated: {why}. The prediction and the "
            "measurement are both for those calls alone.",
            Kind.TREATMENT,
        )
    if probing.treatment == "flush" and table["sibling_share"].median() > _MANY_SIBLING_CALLS:
        yield (
            "Several threads make calls. Unlike KPTI's, this flush also interrupts and flushes any "
            "others that are running, which overstates the cost."
        )


def _cost_per_call(probing: Probing, flush_ns: Estimate) -> Estimate:
    """Returns the ns that the probe's treatment is predicted to add to each call."""
    if probing.treatment == "seccomp":
        return treatment.filter_cost(probing.loops.tax_ns or 0)
    if probing.treatment == "none":
        return Estimate(0.0, 0.0, 0.0)
    if probing.hot_pages is None or not probing.loops.chase:
        return flush_ns
    ns = max(probing.loops.chase.at(probing.hot_pages), 0)
    return Estimate(ns, ns / 2, ns * 1.5) if ns else Estimate()


def _check_prediction(
    probing: Probing,
    table: pd.DataFrame,
    rate: SyscallRate,
    ns: Estimate,
    treated: Estimate,
    why: str,
) -> tuple[Estimate, Verdict]:
    """Returns the prediction and its verdict, and blanks the effects that mean nothing.

    `treated` is the rate of the calls which could be treated.
    """
    predicted = predict_in_program(ns, treated)
    if refused := next((done.why_untreated for done in probing.rounds if done.why_untreated), None):
        table[EFFECTS[:2]] = math.nan
        reason = f"the treatment could not be set up in it ({refused})"
        return predicted, Verdict(UNRESOLVED, reason, "Set another treatment")
    if treated.value and not _is_out_of_reach(probing.program, rate.seen_share):
        return predicted, treatment.judge(table, predicted)
    table[EFFECTS] = math.nan
    if rate.per_cpu_s.value == 0:
        return Estimate(), Verdict(UNTREATED, "it made no system calls while it was measured")
    if probing.pid:
        return Estimate(), Verdict(UNTREATED, "a running process is only observed")
    step = "Check a filter on whole runs, with treatment=seccomp and --twins (twins=True in Python)"
    if (rate.seen_share or 0) >= _LEAST_TREATED:
        why, step = "it made too few calls while it was measured", "Give it more work to do"
    whole = predict_in_program(ns, rate.per_cpu_s) if ns.value else Estimate()
    return whole, Verdict(UNRESOLVED, why, step)


def _trial_arguments(program: Program) -> str:
    """Returns the arguments with which `syscost trial` runs the program in the same way."""
    options = {
        "--load": program.load and program.load.text,
        "--prepare": program.prepare and program.prepare.text,
        "--stdin": program.stdin.given,
        "--warm-up": program.load and program.warm_up_s and f"{program.warm_up_s:g}",
        "--ok-status": ",".join(map(str, program.ok_status)),
    }
    given = (f"{name} {shlex.quote(str(value))}" for name, value in options.items() if value)
    return " ".join([*given, "--", program.command.text])


def gather_results(probing: Probing) -> ProbeResults:
    """Returns the findings that follow from the rounds, the trace and the working sets."""
    loops, rounds, trace, program = probing.loops, probing.rounds, probing.trace, probing.program
    table = pd.DataFrame(treatment.effects_in_round(done, probing.treatment) for done in rounds)
    why = "a running process is only traced with --trace (trace=True in Python)"
    if program:
        why = why_unseen(program.command, any(done.programs for done in rounds))
    elif trace:
        why = "no library can be loaded into a running process"
    treated = across_rounds(table["calls"]) if table["calls"].gt(0).any() else Estimate()
    if _is_out_of_reach(program, None) and not (trace and trace.traced):
        treated = Estimate()
    touched = memory.TouchedPages(Estimate(), [], None, "it was not traced" if program else why)
    if trace:
        few = "it made too few calls, or syscost may not clear the referenced bits of its pages"
        touched = memory.touched_pages(trace.samples, few)
    flush_ns, switches = memory.flush_cost(loops, touched), across_rounds(table["switches"])
    per_call_ns = _cost_per_call(probing, flush_ns)

    # The rate leaves out the time of the treatment, and of a filter that does no work.
    plain = [
        treatment.without_treatment(r, probing.treatment, per_call_ns.value or 0) for r in rounds
    ]
    empty_ns = loops.call_ns.get(EMPTY_LOOP, 0)
    rate = find_rate(plain, treated, switches, trace, why, probing.empty, empty_ns)
    if loops.short_path_ns and all(done.programs and not done.why_untreated for done in rounds):
        rate = rate.without(loops.short_path_ns)
    elif rounds[-1].was_watched:
        rate = rate.without(loops.any_filter_ns or 0)
    predicted, verdict = _check_prediction(probing, table, rate, per_call_ns, treated, why)
    busy = statistics.median(done.usage.cpu_s / done.seconds for done in rounds)
    its_memory = memory.assess_memory(probing.footprints, probing.host, loops, busy)
    flush = predict_in_program(flush_ns, rate.per_cpu_s)
    if unsettled := _unsettled(rounds):
        its_memory = replace(
            its_memory, tlb_bound=memory.UNKNOWN, reason=unsettled.reason, miss_share=Estimate()
        )
        flush, verdict = Estimate(), unsettled
    tally = sum((done.tally for done in rounds), Tally())
    calls = rank_calls(
        rate.shares, rate.per_cpu_s.value, tally, trace, probing.empty, loops.call_ns
    )

    outlasted = any(done.outlasted for done in rounds)
    wss = ProbedValue(Estimate(), its_memory.reason)
    if windows := its_memory.windows:
        method = f"pages referenced in {windows[-1].seconds * 1000:g} ms; shared pages count for "
        method += "each process, and huge ones whole"
        if not all(footprint.flushed for footprint in probing.footprints):
            method += ". Those that stayed in the TLB are missed, so it is a lower bound"
        wss = ProbedValue(windows[-1].wss, method)
    counts = {
        "syscalls_per_s": ProbedValue(rate.per_cpu_s, rate.method),
        "context_switches_per_s": ProbedValue(switches, _FROM_PROC if outlasted else _FROM_RUSAGE),
        "page_faults_per_s": ProbedValue(across_rounds(table["faults"]), _FROM_RUSAGE),
        "wss": wss,
        "touched_pages": ProbedValue(touched.pages, touched.method),
        "hot_pages": _hot_pages(
            table, loops.chase if probing.treatment == "flush" else None, verdict
        ),
    }
    doubts = [*probing.notes, *(_round_warnings(probing, program) if program else ())]
    doubts += _treatment_warnings(probing, rate, table, why)
    findings = ProbeFindings(
        command=mask_words(program.command.words) if program else [probing.name],
        pid=probing.pid,
        cpu=probing.cpu,
        treatment=probing.treatment,
        tax=probing.tax,
        traced=trace is not None,
        warm_up_s=(program.warm_up_s if program else 0) + rounds[0].settling_s,
        counts=counts,
        seen_share=rate.seen_share,
        calls=calls,
        advice=advice_on_calls(calls, trace, loops.call_ns),
        memory=its_memory,
        flush_ns=flush_ns,
        flush=flush,
        walk_ns={"overlapped": loops.overlapped_ns, "dependent": loops.dependent_ns},
        code_pages=touched.code,
        ghz=loops.ghz,
        predicted=predicted,
        verdict=verdict,
        warnings=doubts,
        is_settled=not unsettled,
        outlasted=outlasted,
        trial_arguments=_trial_arguments(program) if program else "-- COMMAND",
    )
    return ProbeResults(findings, probing.host, table)
