"""Is the jump found and its cause shown, and is the cached share right where it is known?"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from anomalies import finds_l2
from common import Result, listed, sets, syscost
from syscost.core.units import MIB
from syscost.host.description import cache_bytes

_RUNS = 10


def _caches() -> dict[str, int]:
    return cache_bytes(syscost("doctor")[0]["host"])


def jump_and_cause() -> Iterator[Result]:
    """Each run has the flush and both controls, with the page tables cold and re-read."""
    l2 = _caches()["l2"]
    reads = [l2 // 64 * sixteenths // 16 for sixteenths in (1, 2, 4, 8, 16, 32, 48, 64)]
    settings = sets(
        pattern="reuse", reads=reads, treatment="flush,placebo,none", tables="cold,reread"
    )
    found, left, decoys, alarms = 0, [], [], 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.parquet"
        for _ in range(_RUNS):
            syscost("measure", "sweep", *settings, "--budget", 9, "--out", path)
            steps = syscost("explain", path)[0]["anomalies"]
            cold = [s for s in steps if s["line"] == {"treatment": "flush", "tables": "cold"}]
            found += finds_l2({"anomalies": cold}, l2)
            tried = [s["evidence"].get("intervention") for s in cold if s["cause"] == "l2"]
            left += [each["left"] for each in tried if each]
            decoys += [each["left_with_decoys"] for each in tried if each]
            alarms += any(step["line"]["treatment"] != "flush" for step in steps)
    yield Result("With reuse, runs whose step is at L2", f"{found} of {_RUNS}", "9", found >= 9)
    met = len(left) >= found and max(left, default=1) <= 0.2
    yield Result("The step that is left with tables re-read", listed(left, "z.0%"), "20%", met)
    yield Result("And with decoys re-read", listed(decoys, ".0%"))
    yield Result("Runs with a step in the placebo or A/A", f"{alarms} of {_RUNS}", "0", not alarms)


def _shares(report: dict[str, Any], wss: int) -> list[float]:
    return [row["cached_share"]["value"] for row in report["rows"] if row["wss"] == wss]


def cached_share() -> Iterator[Result]:
    caches = _caches()
    small, large = caches["l2"] // 2, 20 * max(caches.values())
    settings = sets(wss=[small, large], pattern="stream,chase", pages="base")
    reports = [syscost("measure", "wss", *settings, "--rounds", 6)[0] for _ in range(3)]
    seen = [each for report in reports for each in report["cached_share_calibration"]["seen"]]
    worst = max(abs(each["value"] - each["known"]) for each in seen)
    yield Result("Worst error on known shares", f"{100 * worst:.1f} points", "3", worst <= 0.03)
    inside, beyond = ([s for r in reports for s in _shares(r, wss)] for wss in (small, large))
    yield Result("A set of half of L2", listed(inside, ".1%"), "over 95%", min(inside) > 0.95)
    yield Result("A set of 20 LLCs", listed(beyond, ".1%"), "under 20%", max(beyond) < 0.2)


def wss_times() -> Iterator[Result]:
    seconds = [syscost("measure", "wss")[1] for _ in range(2)]
    yield Result("The default wss run", f"{listed(seconds, '.1f')} s", "20 s", max(seconds) <= 20)
    sizes = sets(rate=10_000, wss=[0, *(MIB << shift for shift in range(11))])
    _, took = syscost("measure", "sweep", *sizes, "--budget", 12)
    yield Result("A sweep to 1 GiB on a budget of 12 s", f"{took:.1f} s", "18 s", took <= 18)
