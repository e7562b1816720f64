"""Do the 95% intervals hold the truth, and how well do runs minutes apart agree?"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import syscost as sc
from common import GREGG_READS, Result
from syscost.core.run import Params
from syscost.core.schemas import Host
from syscost.experiments.catalog import make_request
from syscost.experiments.sweep import SWEEP, sweep_groups
from syscost.results.measure import measure_request
from syscost.sampling.plan import Group
from syscost.treatments.loops import loop_arm

RUNS = 4
# Each read waits for the multiplies of the one before, and the data fit in L1. So on any CPU, k
# more reads on top of n add k/n, short of the few ns that the function call takes.
_CHAIN = {"call": "function", "hot_pages": 0, "wss": "16KiB", "treatment": "none"}
_EXTRA_READS = 50
_BASE_READS = list(range(2000, 8000, 200))


def _with_extra_reads(params: Params, host: Host) -> list[Group]:
    plain = sweep_groups(params, host)[0]
    more = params | {"reads": params["reads"] + _EXTRA_READS}
    return [plain, Group((loop_arm("treated", more, host), loop_arm("control", params, host)))]


def _injected() -> list[bool]:
    experiment = replace(SWEEP, groups=_with_extra_reads)
    request = make_request(experiment, _CHAIN | {"reads": _BASE_READS})
    run = measure_request(request, out=None, resume=False, progress=False)
    return [_holds(run.estimate("overhead", reads=n), _EXTRA_READS / n) for n in _BASE_READS]


def _unchanged() -> list[bool]:
    run = sc.measure("sweep", reads=GREGG_READS, treatment="none", progress=False)
    return [_holds(run.estimate("added_ns", reads=reads), 0) for reads in GREGG_READS]


def _holds(estimate: sc.Estimate, truth: float) -> bool:
    return estimate.low is not None and estimate.contains(truth)


def _coverage(what: str, held: Sequence[bool]) -> Result:
    share = sum(held) / len(held)
    figure = f"{sum(held)} of {len(held)} ({share:.1%})"
    return Result(what, figure, "90% to 99%", 0.9 <= share <= 0.99)


def _agreement(quantity: str, first: sc.Measurement, last: sc.Measurement, apart: str) -> Result:
    pairs = first.table.join(last.table, lsuffix="_first")
    value, low, high = (quantity + end for end in ("", "_low", "_high"))
    shifts = (pairs[value] / pairs[f"{value}_first"] - 1).abs()
    overlap = (pairs[low] <= pairs[f"{high}_first"]) & (pairs[f"{low}_first"] <= pairs[high])
    return Result(
        f"`{quantity}` in two flush sweeps {apart}",
        f"{median(shifts):.1%} apart at the median and {shifts.max():.0%} at most; the intervals "
        f"overlap at {overlap.sum()} of {len(pairs)} points",
    )


def intervals() -> Iterator[Result]:
    def flush_sweep() -> sc.Measurement:
        return sc.measure("sweep", reads=GREGG_READS[:22], progress=False)

    started, first = time.monotonic(), flush_sweep()
    unchanged, injected = [], []
    for _ in range(RUNS):
        unchanged += _unchanged()
        injected += _injected()
    apart, last = f"{(time.monotonic() - started) / 60:.1f} minutes apart", flush_sweep()
    yield _coverage("A/A intervals that contain 0", unchanged)
    yield _coverage("Intervals that contain an injected overhead of 0.6% to 2.5%", injected)
    for quantity in ("ns", "refill_ns"):
        yield _agreement(quantity, first, last, apart)
