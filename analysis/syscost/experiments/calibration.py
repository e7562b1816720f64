"""Measures what an experiment must know before it can be planned."""

import numpy as np

from syscost.errors import SyscostError
from syscost.experiments.declaration import Bench
from syscost.experiments.plan import Group, Visit
from syscost.experiments.sweep_arms import bare_loop, flush_check, loop, treated_group
from syscost.experiments.wire import Records
from syscost.run import Params

MAX_READS = 1 << 24
_READS_LADDER = (0, 16, 256, 4096, 65536)
_TAX_LADDER = (16, 64, 256, 2047)
_LOOP_SHAPE = ("call", "pages", "wss", "stride", "pattern", "work", "hot_pages")
_QUIET_QUANTILE = 0.2
# A control that costs the hot pages this share of a flush is not to be trusted alone.
_SUSPECT_CONTROL = 0.1


def calibrate_tax(grid: list[Params], bench: Bench) -> list[Params]:
    grid = [dict(params) for params in grid]
    # A repeated plan comes with its steps and its reads.
    if taxed := [p for p in grid if p["treatment"] == "seccomp" and "tax_steps" not in p]:
        _choose_tax_steps(taxed, bench)
    return grid


def calibrate_sweep(grid: list[Params], bench: Bench) -> list[Params]:
    grid = calibrate_tax(grid, bench)
    if by_rate := [params for params in grid if params["rate"] and params["reads"] is None]:
        _choose_reads(by_rate, bench)
    if flushed := [params for params in grid if params["treatment"] == "flush"]:
        suspect = _control_is_suspect(bench)
        for params in flushed:
            params["needs_inert"] = suspect
    return grid


def _sample(groups: list[Group], bench: Bench, passes: int) -> Records:
    """Many short passes, so that some fall where no neighbour shares the core."""
    visits = [Visit(i, 1, 4, 1_000_000) for _ in range(passes) for i in range(len(groups))]
    return bench.worker(groups, visits, bench.cpu, 0)


def _quiet_ns(records: Records, group: int, arm: int, metric: str = "elapsed_ns") -> float:
    """An arm's time per iteration, in the blocks whose canary was fastest."""
    made = [visit["arms"][arm] for visit in records.visits if visit["group"] == group]
    ns = np.concatenate([np.array(m["metrics"][metric]) / m["iterations"] for m in made])
    canary = np.concatenate([m["metrics"]["canary_ns"] for m in made])
    return float(np.median(ns[canary <= np.quantile(canary, _QUIET_QUANTILE)]))


def _choose_reads(points: list[Params], bench: Bench) -> None:
    shapes = {tuple(params[key] for key in _LOOP_SHAPE): params for params in points}
    for shape, example in shapes.items():
        ladder = [
            Group((loop("plain", example | {"reads": n}, bench.host),)) for n in _READS_LADDER
        ]
        records = _sample(ladder, bench, passes=20)
        alike = [p for p in points if tuple(p[key] for key in _LOOP_SHAPE) == shape]
        if records.refusals:
            continue  # The pilot meets the same refusal, and reports it.
        ns = np.maximum.accumulate([_quiet_ns(records, i, 0) for i in range(len(ladder))])
        for params in alike:
            period = 1e9 / params["rate"]
            beyond = max(period - ns[-1], 0) * _READS_LADDER[-1] / ns[-1]
            params["reads"] = min(round(np.interp(period, ns, _READS_LADDER) + beyond), MAX_READS)


def _choose_tax_steps(points: list[Params], bench: Bench) -> None:
    taxed = [bare_loop(treatment="seccomp", tax_steps=steps) for steps in _TAX_LADDER]
    records = _sample([treated_group(params, bench.host) for params in taxed], bench, passes=100)
    if records.refusals:
        return
    added = [_quiet_ns(records, i, 0) - _quiet_ns(records, i, 1) for i in range(len(taxed))]
    ns = np.maximum.accumulate([0, *added])
    for params in points:
        if params["tax_ns"] > ns[-1]:
            raise SyscostError(
                f"Bad tax_ns: the longest filter works for about {ns[-1]:,.0f} ns on this machine."
            )
        params["tax_steps"] = round(np.interp(params["tax_ns"], ns, [0, *_TAX_LADDER]))


def _control_is_suspect(bench: Bench) -> bool:
    records = _sample(flush_check("base", bench.host).groups, bench, passes=10)
    if records.refusals:
        return False
    flush, control, inert = (_quiet_ns(records, 0, arm, "hot_ns") for arm in range(3))
    return control - inert > _SUSPECT_CONTROL * (flush - inert)
