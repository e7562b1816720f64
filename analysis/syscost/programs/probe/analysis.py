"""Turns what a probe measured into its findings: its account, the verdict and warnings."""

import math
import shlex
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from syscost.core.errors import Kind, Notice
from syscost.core.units import counted
from syscost.programs.launch.run import Program
from syscost.programs.launch.secrets import mask_words
from syscost.programs.probe import memory, treatment
from syscost.programs.probe.account import Account, draw_up_account, kernel_share, tick_s
from syscost.programs.probe.advice import Adviser
from syscost.programs.probe.calibration import EMPTY_LOOP, FlushCurve
from syscost.programs.probe.calls import STARTING, CallPricer
from syscost.programs.probe.findings import (
    EFFECTS,
    UNRESOLVED,
    ProbedValue,
    ProbeFindings,
    ProbeResults,
    Tip,
    Verdict,
)
from syscost.programs.probe.rate import COMPLETE, SyscallRate, find_rate
from syscost.programs.probe.runs import Probing, Round
from syscost.programs.probe.shim import ShimCost, Tally, is_go, why_unseen
from syscost.programs.probe.tracer import Trace
from syscost.programs.probe.treatment import ADAPTS, UNTREATED, predict_in_program
from syscost.stats.estimate import Estimate, across_rounds

# The cost of treating a smaller share of its calls says nothing about a program.
_LEAST_TREATED = 0.05
# If threads besides the first make more than this share of the calls, a flush is overstated.
_MANY_SIBLING_CALLS = 0.1
# Of processes that last this many ticks on average, a good share may see none.
_FEW_TICKS = 1.5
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
        yield (
            "The program does not wait for its child processes, and syscost is not permitted to "
            "count their CPU time with perf_event_open. Figures that need the program's CPU time "
            "are therefore unknown."
        )
    if difference := _how_rounds_differ(rounds):
        yield (
            f"The rounds did different work: {difference}. The figures are medians, and may not "
            "be for the work that you meant. Give a command that restores the starting state "
            "before each run, with --prepare (prepare= in Python)."
        )
    # The stretches of one run share the very same totals.
    if (runs := len({id(done.totals) for done in rounds})) < len(rounds):
        yield (
            f"The program is slow to start or end, so the {len(rounds)} rounds are stretches of "
            f"{counted(runs, 'run')}, and the confidence intervals may be too narrow. Give "
            "--rounds (rounds= in Python) for a fresh run in each round."
        )
    if program.load:
        return
    start_s = program.warm_up_s + rounds[0].settling_s
    part = f"the {probing.seconds:.2g} s from " + (
        f"{start_s:.2g} s after its start" if start_s else "its start"
    )
    if ended := sum(done.totals.stopped for done in rounds):
        yield f"The command was ended by syscost {when(ended)}, so the figures cover only {part}."
    if finished := sum(done.outlasted and not done.totals.stopped for done in rounds):
        yield f"The command was left to finish {when(finished)}, but the figures cover only {part}."
    if ended and probing.effects and program.end_writers:
        yield (
            f"The program {probing.effects}. It was ended early, as --end-writers allows, so its "
            "work may be half done."
        )


def _hot_pages(rounds: pd.DataFrame, costs: FlushCurve | None, verdict: Verdict) -> ProbedValue:
    """Returns how many hot pages make a loop pay as much for a flush as the program did."""
    if costs is None:
        return ProbedValue(Estimate(), "measuring this needs treatment=flush")
    if verdict.verdict in (ADAPTS, UNRESOLVED):
        return ProbedValue(Estimate(), "the flush's cost could not be measured")
    pages = map(costs.pages_costing, rounds["overhead"] / rounds["calls"] * 1e9)
    estimate = across_rounds(math.nan if count is None else round(count) for count in pages)
    if estimate.value is None:
        return ProbedValue(
            estimate,
            "the flush cost the program more than it costs a test loop with any number of hot "
            "pages",
        )
    return ProbedValue(
        estimate, "inferred: a test loop that revisits this many pages pays as much for each flush"
    )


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
        yield Notice(
            f"The probe could not slow the program's calls to test them: {why}.",
            Kind.UNAVAILABLE,
        )
    elif share is not None and share < COMPLETE:
        yield Notice(
            f"The probe could slow only {share:.0%} of the program's calls: {why}. "
            "The prediction and the measurement are both for those calls alone.",
            Kind.TREATMENT,
        )
    if probing.treatment == "flush" and table["sibling_share"].median() > _MANY_SIBLING_CALLS:
        yield (
            "Several threads make calls. Unlike KPTI's flush, the emulated TLB flush also "
            "interrupts and flushes the program's other running threads, so the measured cost is "
            "too high."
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
        reason = f"the probe could not set up the slowing of the calls ({refused})"
        return predicted, Verdict(UNRESOLVED, reason, "Try the other treatment, flush or seccomp")
    if treated.value and not _is_out_of_reach(probing.program, rate.seen_share):
        return predicted, treatment.judge(table, predicted)
    table[EFFECTS] = math.nan
    if rate.per_cpu_s.value == 0:
        return Estimate(), Verdict(
            UNTREATED, "the program made no system calls while it was measured"
        )
    if probing.pid:
        return Estimate(), Verdict(UNTREATED, "a running process is only observed")
    step = "Check a filter on whole runs, with treatment=seccomp and --twins (twins=True in Python)"
    if (rate.seen_share or 0) >= _LEAST_TREATED:
        why, step = (
            "the program made too few calls while it was measured",
            "Give the program more work to do",
        )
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


def _own_cost(probing: Probing, seen_share: float | None) -> ShimCost:
    """Returns what the shim and the launcher's watch added to the program's average call."""
    rounds = probing.rounds
    watch_ns = (probing.loops.any_filter_ns or 0) if rounds[-1].was_watched else 0
    if not all(done.programs for done in rounds):
        return ShimCost(0, watch_ns)
    wrapper_ns, filter_ns = probing.shim
    return ShimCost(wrapper_ns * (1 if seen_share is None else seen_share), watch_ns + filter_ns)


def _account(
    probing: Probing,
    untreated: Sequence[Round],
    rate: SyscallRate,
    touched: memory.TouchedPages,
    faults: Estimate,
    switches: Estimate,
) -> tuple[Account, float | None]:
    """Returns the account, and how much costlier the work between calls makes a loop's price."""
    per_cpu_s, ours, coldness = rate.per_cpu_s.value, _own_cost(probing, rate.seen_share), None
    added = ((per_cpu_s or 0) * ns / 1e9 for ns in ours)
    kernel = kernel_share([done.usage for done in untreated], *added)
    if per_cpu_s and len(touched.each) and (curve := probing.loops.cold):
        coldness = curve.coldness(list(touched.each["bytes"]), 1e9 / per_cpu_s)
    tally = sum((done.tally for done in untreated), Tally())
    pricer = CallPricer(probing.loops, tally, probing.trace, coldness or 1, ours.filter_ns)
    calls = pricer.rank(rate.shares, per_cpu_s)
    return draw_up_account(kernel, pricer, calls, rate.per_cpu_s, faults, switches), coldness


def _account_warnings(
    rounds: Sequence[Round], rate: SyscallRate, account: Account
) -> Iterator[str]:
    """Yields the warnings about a kernel share that is too low, and calls that were not counted."""
    per_cpu_s, starting = rate.per_cpu_s.value, sum(rate.shares.get(name, 0) for name in STARTING)
    lives_s = [done.totals.usage.cpu_s / done.programs for done in rounds if done.programs]
    if starting:
        lives_s.append(1 / (starting * per_cpu_s) if per_cpu_s else 0)
    if account.parts["user"].value and min(lives_s, default=math.inf) < _FEW_TICKS * tick_s():
        yield (
            "The program may have processes that end before a timer tick, which comes every "
            f"{tick_s() * 1000:g} ms. The kernel counts all of such a process's time as user time, "
            "so the program's share in the kernel may be far higher than this probe, or time(1), "
            "says."
        )
    if per_cpu_s is None and account.parts["calls"].value:
        yield (
            "The program's system calls could not be counted, so they are charged with all of the "
            "kernel time that page faults and context switches do not explain. Their share may be "
            "too high."
        )


def _advice(probing: Probing, account: Account, faults: Estimate) -> list[Tip]:
    if not (trace := probing.trace):
        return []
    program = probing.program
    totals = probing.rounds[-1].totals if program else None
    uses_libc = bool(program and probing.rounds[-1].programs and not is_go(program.command))
    return Adviser(
        account, trace.calls, probing.loops, faults.value or 0, totals, uses_libc
    ).advice()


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
    touched = memory.TouchedPages(
        Estimate(), pd.DataFrame(), None, "the program was not traced" if program else why
    )
    if trace:
        few = (
            "the program made too few calls, or syscost may not clear the referenced bits of its "
            "pages"
        )
        touched = memory.touched_pages(trace.samples, few)
    switches, faults = (across_rounds(table[name]) for name in ("switches", "faults"))
    mix = find_rate(rounds, treated, switches, trace, why).shares
    flush_ns = memory.flush_cost(loops, touched, mix)
    per_call_ns = _cost_per_call(probing, flush_ns)

    # The rate leaves out the time of the treatment, the shim, and a filter that does no work.
    plain = [
        treatment.without_treatment(r, probing.treatment, per_call_ns.value or 0) for r in rounds
    ]
    empty_ns = loops.call_ns.get(EMPTY_LOOP, 0)
    rate = find_rate(plain, treated, switches, trace, why, empty_ns)
    rate = rate.without(sum(_own_cost(probing, rate.seen_share)))
    predicted, verdict = _check_prediction(probing, table, rate, per_call_ns, treated, why)
    busy = statistics.median(done.usage.cpu_s / done.seconds for done in rounds)
    its_memory = memory.assess_memory(probing.footprints, probing.host, loops, busy)
    flush = predict_in_program(flush_ns, rate.per_cpu_s)
    if unsettled := _unsettled(rounds):
        its_memory = replace(
            its_memory, tlb_bound=memory.UNKNOWN, reason=unsettled.reason, miss_share=Estimate()
        )
        flush, verdict = Estimate(), unsettled
    account, coldness = _account(probing, plain, rate, touched, faults, switches)

    outlasted = any(done.outlasted for done in rounds)
    wss = ProbedValue(Estimate(), its_memory.reason)
    if windows := its_memory.windows:
        method = f"pages referenced in {windows[-1].seconds * 1000:g} ms; shared pages count for "
        method += "each process, and huge ones whole"
        if not all(footprint.flushed for footprint in probing.footprints):
            method += ". Pages whose entries stayed in the TLB are missed, so this is a lower bound"
        wss = ProbedValue(windows[-1].wss, method)
    counts = {
        "syscalls_per_s": ProbedValue(rate.per_cpu_s, rate.method),
        "context_switches_per_s": ProbedValue(switches, _FROM_PROC if outlasted else _FROM_RUSAGE),
        "page_faults_per_s": ProbedValue(faults, _FROM_RUSAGE),
        "wss": wss,
        "touched_pages": ProbedValue(touched.pages, touched.method),
        "hot_pages": _hot_pages(
            table, loops.chase if probing.treatment == "flush" else None, verdict
        ),
    }
    doubts = [*probing.notes, *(_round_warnings(probing, program) if program else ())]
    doubts += _account_warnings(rounds, rate, account)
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
        calls=account.calls,
        advice=_advice(probing, account, faults),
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
        account=account.parts,
        priced_share=account.priced,
        coldness=coldness,
        trial_arguments=_trial_arguments(program) if program else "-- COMMAND",
    )
    return ProbeResults(findings, probing.host, table)
