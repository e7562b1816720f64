"""Checks a probe's prediction with a trial of a filter, where the shim cannot reach the calls."""

import math
import statistics
from dataclasses import replace

from syscost.display.progress import progress_bar, tell
from syscost.errors import SyscostError
from syscost.extension import require_extension
from syscost.notices import Kind, of_kind
from syscost.programs.launch.run import Program
from syscost.programs.probe.calibration import filter_ns
from syscost.programs.probe.findings import EFFECTS, ProbeResults
from syscost.programs.probe.runs import Probing
from syscost.programs.probe.treatment import judge, predict_in_program, taxed
from syscost.programs.trial.analysis import TWINS, findings_of, round_figures
from syscost.programs.trial.changes import filtered
from syscost.programs.trial.schedule import Schedule
from syscost.stats.estimate import MIN_ROUNDS
from syscost.treatments.profiles import INSTRUCTION_BYTES

# A trial has this many runs before its rounds, and as many in each.
_RUNS = 3
# What each of those takes besides the command's own life.
_RUN_EXTRA_S = 0.02
_MOST_INSTRUCTIONS = 4096
_ASK = "give --twins (twins=True in Python)."


def affordable_rounds(results: ProbeResults, probing: Probing, left_s: float) -> int:
    """Returns the rounds of twins that are needed and fit in that time, and notes if too few do."""
    found, count = results.found, len(probing.rounds)
    if not (found.tax and found.predicted.value and of_kind(Kind.UNAVAILABLE, found.warnings)):
        return 0
    if any(done.life.stopped for done in probing.rounds):
        found.warnings.append(
            f"Twins under a filter can check the prediction if the command or its load ends: {_ASK}"
        )
        return 0
    life_s = statistics.median(done.life.elapsed_s for done in probing.rounds)
    round_s = _RUNS * (life_s + _RUN_EXTRA_S) + life_s * found.predicted.value
    # A command that changes things is run no more often than the user was told.
    rounds = 0 if probing.changes_things else min(max(math.floor(left_s / round_s) - 1, 0), count)
    if rounds < MIN_ROUNDS:
        found.warnings.append(
            f"Twins under a filter would check the prediction in about {round_s * (count + 1):.0f} "
            f"s more: {_ASK}"
        )
    return rounds


def check_with_twins(
    results: ProbeResults, program: Program, steps: int, cpu: int, rounds: int, progress: bool
) -> ProbeResults:
    """Returns the results with the twins' effects in place of the shim's, or with a warning."""
    extension, room = require_extension(), bytearray(_MOST_INSTRUCTIONS * INSTRUCTION_BYTES)
    length = extension.lib.sc_write_tax(extension.ffi.from_buffer(room), steps)
    found, tax = results.found, bytes(room[: length * INSTRUCTION_BYTES])
    whole_life = replace(program, warm_up_s=program.warm_up_s if program.load else 0)
    trial = Schedule(whole_life, [filtered("tax", tax)], rounds=rounds)
    try:
        if (ns := filter_ns(tax, results.host, cpu)) is None:
            raise SyscostError("A filter could not be installed.")
        if progress:
            tell(f"{found.name} will now run about {_RUNS * (rounds + 1)} times more, as a trial.")
        with progress_bar("Checking with twins", progress) as report:
            trial.conduct(report)
        (finding,) = findings_of(trial.run).changes
        if trial.run.samples.empty:
            raise SyscostError(finding.evidence)
    except SyscostError as error:
        cause = getattr(error, "cause", error)
        found.warnings.append(f"Twins could not check the prediction. {cause}")
        return results
    predicted = predict_in_program(taxed(ns), found.counts["syscalls_per_s"].estimate)
    effects, table = round_figures(trial.run.samples).reset_index(drop=True), results.rounds.copy()
    table[[*EFFECTS, *table.filter(like="_change").columns]] = math.nan
    table[["overhead", "a_a"]] = effects[["overhead", "a_a"]]
    how = "twins that shared a CPU" if finding.method == TWINS else "runs one after the other"
    untreated = of_kind(Kind.UNAVAILABLE, found.warnings) + of_kind(Kind.TREATMENT, found.warnings)
    notes = [text for text in found.warnings if text not in untreated]
    if found.warm_up_s and not program.load:
        notes.append("The twins ran its whole life, and the rates are for only a part of it.")
    checked = replace(
        found,
        predicted=predicted,
        verdict=judge(table, predicted),
        twins=f"{how}, one under the filter and two with none. It adds {ns:,.0f} ns in a loop",
        warnings=notes,
    )
    return ProbeResults(checked, results.host, table)
