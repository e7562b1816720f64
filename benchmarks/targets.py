"""Measures syscost against its targets, and prints a Markdown table. Run nothing else meanwhile.

Usage: targets.py [NAME...]
"""

import sys
import time
import traceback
from collections.abc import Iterator

import accounts
import anomalies
import as_root
import boots
import cold_calls
import diagnosis
import experiments
import findings
import hosts
import installs
import intervals
import own_kernels
import peers
import sampler
import scale
import servers
import sharing
import simulation
import soft_dirty
import study
import trials
import validation
import waiting
import working_set
from common import Result

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        peers.peers,
        peers.against_perf,
        sharing.counters_on,
        sharing.four_at_once,
        peers.start_up,
        intervals.intervals,
        sampler.null_syscall,
        sampler.gregg_sweep,
        sampler.quiet_runs,
        sampler.spinner,
        sampler.interrupt,
        experiments.default_times,
        experiments.switch_against_perf,
        experiments.additivity,
        own_kernels.known_slope,
        own_kernels.shootdown,
        validation.validation,
        *cold_calls.BENCHMARKS,
        *diagnosis.BENCHMARKS,
        *accounts.BENCHMARKS,
        soft_dirty.soft_dirty,
        boots.emulated_boots,
        as_root.as_root,
        study.study,
        study.replay,
        findings.findings,
        findings.quiet_is_true,
        waiting.tour_start,
        waiting.long_log,
        anomalies.gregg_model,
        anomalies.coefficient_coverage,
        anomalies.long_line,
        anomalies.live_jump,
        anomalies.false_alarms,
        working_set.jump_and_cause,
        working_set.cached_share,
        working_set.wss_times,
        simulation.cachegrind,
        simulation.notebook_simulation,
        scale.scale,
        *hosts.BENCHMARKS,
        *trials.BENCHMARKS,
        *servers.BENCHMARKS,
        installs.install_wheel,
        installs.install_git,
        installs.install_conda,
        installs.install_lower_bounds,
        installs.install_without_compiler,
    )
}


def results(name: str) -> Iterator[Result]:
    """A benchmark that fails is a miss, and must not cost the hours of those after it."""
    started = time.monotonic()
    try:
        yield from BENCHMARKS[name]()
    except Exception as error:
        traceback.print_exc()
        yield Result("It did not finish", type(error).__name__, "finishes", False)
    print(f"{name} took {time.monotonic() - started:.0f} s.", file=sys.stderr)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown: {', '.join(sorted(unknown))}. Choose from: {', '.join(BENCHMARKS)}.")
    print("| Benchmark | What | Measured | Target | Met |\n|---|---|---|---|---|")
    missed = False
    for name in names or BENCHMARKS:
        for result in results(name):
            verdict = {True: "yes", False: "**no**", None: ""}[result.met]
            print(
                f"| `{name}` | {result.what} | {result.figure} | {result.target} | {verdict} |",
                flush=True,
            )
            missed |= result.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
