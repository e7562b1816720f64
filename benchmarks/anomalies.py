"""Does the model predict points that it has not seen, and does `explain` find only real steps?"""

import importlib
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import GREGG_READS, Result, listed, sets, syscost
from syscost.core.units import MIB, format_size
from syscost.host.description import cache_bytes

_BASELINE = ("--baseline", "published:gregg-nopti")


def gregg_model() -> Iterator[Result]:
    for boot in ("pcid", "nopcid"):
        validation = syscost("fit", f"published:gregg-{boot}", *_BASELINE)[0]["validation"]
        right, simple = validation["within_tolerance"], validation["one_term"]["within_tolerance"]
        figure = f"{right} of {validation['points']}; one term gets {simple}"
        yield Result(f"Gregg's {boot} points within tolerance, held out", figure, "30", right >= 30)

    found = syscost("explain", "published:gregg-nopcid", *_BASELINE)[0]["anomalies"]
    step = max(found, key=lambda anomaly: anomaly["end"]["ns"] - anomaly["start"]["ns"])
    figure = (
        f"{format_size(step['low_bytes'])} to {format_size(step['high_bytes'])}, {step['cause']}"
    )
    met = (step["low_bytes"], step["high_bytes"], step["cause"]) == (MIB, 1.5 * MIB, "l2")
    yield Result("His largest no-PCID step", figure, "1 to 1.5 MiB, l2", met)


def coefficient_coverage() -> Iterator[Result]:
    """On made-up sweeps, since only there is every coefficient known."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    known = importlib.import_module("known_models")
    for make, (name, noise) in itertools.product(known.TRUTHS, known.NOISES.items()):
        shares = known.coverage(make, [noise], trials=400, seed=2)
        figure = ", ".join(f"{term} {share:.1%}" for term, share in shares.items())
        met = all(0.9 <= share <= 0.99 for share in shares.values())
        yield Result(f"{make.__name__}, with noise {name}", figure, "90% to 99%", met)


def long_line() -> Iterator[Result]:
    """Times `explain` on a made-up line with one step, at the most points that a grid allows."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (500, 5000):
            rows = [
                f"{16 * n},{1 << 30},{80 * n},{400 + 2000 * (n > 99)}" for n in range(1, count + 1)
            ]
            path = Path(folder) / "line.csv"
            path.write_text("\n".join(["reads,wss,ns,added_ns", *rows]))
            seconds.append(syscost("explain", path)[1])
    figure = f"{listed(seconds, '.1f')} s"
    yield Result("Explaining 500 and 5,000 points", figure, "10×", seconds[1] <= 10 * seconds[0])


def finds_l2(report: dict[str, Any], l2: int) -> bool:
    return any(
        (a["direction"], a["cause"]) == ("up", "l2")
        and l2 / 2 <= a["low_bytes"]
        and a["high_bytes"] <= 2 * l2
        for a in report["anomalies"]
    )


def live_jump() -> Iterator[Result]:
    errors, hits = [], 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.parquet"
        for _ in range(10):
            host = syscost("measure", "sweep", "--out", path)[0]["host"]
            hits += finds_l2(syscost("explain", path)[0], cache_bytes(host)["l2"])
            errors.append(syscost("fit", path)[0]["validation"]["median_error"])
    yield Result("Default sweeps whose step is found at L2", f"{hits} of 10", "9", hits >= 9)
    yield Result(
        "Their median held-out error above 1% overhead",
        listed(errors, ".1%"),
        "10%",
        max(errors) <= 0.1,
    )


def false_alarms() -> Iterator[Result]:
    """Half of the sweeps have no hot pages, so that both of the searched quantities are tried."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{number}.parquet" for number in range(20)]
        for number, path in enumerate(paths):
            settings = sets(treatment="none", reads=GREGG_READS[:28], hot_pages=64 * (number % 2))
            syscost("measure", "sweep", *settings, "--budget", 9, "--out", path)
        paired = sum(bool(syscost("explain", path)[0]["anomalies"]) for path in paths)
        apart = [
            bool(syscost("explain", later, "--baseline", earlier)[0]["anomalies"])
            for earlier, later in zip(paths, paths[2:], strict=False)
        ]
    yield Result("A/A sweeps with an anomaly", f"{paired} of {len(paths)}", "1", paired <= 1)
    yield Result("Pairs of them, compared as two runs", f"{sum(apart)} of {len(apart)}")
