"""Does `cold` agree with the hot loop, find L2, and price the calls of a real program?"""

import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import syscost as sc
from common import Result, listed, pin_to_workers_cpu, syscost
from programs import account_subject
from syscost.core.units import KIB, MIB, format_size

_RUNS, _MOST_SECONDS = 10, 20
# The next call is flat if it rises by less than this share of the first call's step.
_FLAT = 0.15


def cold_steps() -> Iterator[Result]:
    """Default runs in fresh processes, each beside a run of the hot loop."""
    ratios, seconds, found, quiet = [], [], 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for number in range(_RUNS):
            seconds.append(
                syscost("measure", "cold", "--out", path := f"{folder}/{number}.parquet")[1]
            )
            run, hot = (
                sc.load(path),
                sc.measure("syscall", call="getppid", budget=2, progress=False),
            )
            ratios.append(
                float(run.estimate("ns", bytes_between_calls=0)) / float(hot.estimate("ns"))
            )
            quiet += not any("neighbour" in text or "shared" in text for text in run.warnings)
            for step in (step for step in sc.explain(run).anomalies if step.cause == "l2"):
                before, after = (
                    float(run.estimate("warm_ns", bytes_between_calls=end["bytes"]))
                    for end in (step.start, step.end)
                )
                found += after - before < _FLAT * (step.end["ns"] - step.start["ns"])
                break
    near = all(abs(ratio - 1) <= 0.1 for ratio in ratios)
    yield Result("With no work, over `syscall`", listed(ratios, ".2f"), "10%", near)
    figure = f"{found} of {_RUNS}; {quiet} had no warning of a neighbour"
    yield Result("A step at L2, with the next call flat", figure, "9", found >= 9)
    yield Result(
        "A default run", f"{max(seconds):.1f} s at most", "20 s", max(seconds) <= _MOST_SECONDS
    )


def cold_prices() -> Iterator[Result]:
    """A static program's calls get a loop's price. The truth is its own timing of them."""
    with tempfile.TemporaryDirectory() as folder:
        static, dynamic = (account_subject(Path(folder), *flags) for flags in (["-static"], []))
        for call in ("getppid", "stat"):
            hot = float(sc.measure("syscall", call=call, budget=2, progress=False).estimate("ns"))
            for size in (0, 256 * KIB, 2 * MIB, 8 * MIB):
                count = str(int(4e10 / (size + 100 * KIB)))
                own = [static, f"cold_{call}", count, str(size)]
                runs = (
                    subprocess.check_output(own, preexec_fn=pin_to_workers_cpu) for _ in range(3)
                )
                truth = statistics.median(map(float, runs))
                priced, timed = (
                    sc.probe(
                        [program, f"cold_{call}", f"{count}000", str(size)],
                        treatment="none",
                        rounds=3,
                        seconds=0.3,
                        progress=False,
                    ).costs.iloc[0]
                    for program in (static, dynamic)
                )
                error = priced["ns"] / truth - 1
                yield Result(
                    f"{call} after {format_size(size)}, which takes {truth:,.0f} ns",
                    f"{error:+.0%} {priced['method']}; the hot price {hot / truth - 1:+.0%}; "
                    f"{timed['method']} {timed['ns'] / truth - 1:+.0%}",
                    "25%",
                    abs(error) <= 0.25,
                )


BENCHMARKS = (cold_steps, cold_prices)
