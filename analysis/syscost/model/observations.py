"""Gathers the sweep points that a fit can learn from, and refuses those that it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from syscost.errors import SyscostError
from syscost.footprint import pages_between_calls
from syscost.host.facts import base_page_bytes, differences
from syscost.model.terms import Flags, Floats, Loads
from syscost.run import SIMULATED_PTI, TWO_RUNS
from syscost.stats.summary import Summary
from syscost.units import CACHES

MIN_POINTS = 4
# These change every crossing at once, as a boot with KPTI does.
WHOLE_TREATMENTS = (TWO_RUNS, SIMULATED_PTI)
_EFFECTS = ("flush", "seccomp", *WHOLE_TREATMENTS)
# A model is of one treatment on one machine, so none of these may vary.
_FIXED = ("tax_ns", "label", "pcid", *CACHES, "policy", "prefetch", "kernel_pages")
# The model is not expected to do better than this, so no point may weigh more than it implies.
_RELATIVE_ERROR = 0.05
_OVERHEAD_ERROR = 0.0007
_ERROR_PER_HOT_PAGE_NS = 1.0


@dataclass(frozen=True)
class Observations:
    """Added times with their expected errors. `refill` is NaN where it was not timed."""

    loads: Loads
    added: Floats
    added_error: Floats
    refill: Floats
    refill_error: Floats

    def take(self, chosen: Flags) -> "Observations":
        arrays = (self.added, self.added_error, self.refill, self.refill_error)
        return Observations(self.loads.take(chosen), *(array[chosen] for array in arrays))


def sort_runs(summaries: Sequence[Summary]) -> tuple[list[Summary], list[Summary]]:
    """The sweeps and the mixed runs, which must all be of one machine."""
    for summary in summaries:
        if summary.experiment not in ("sweep", "mixed"):
            raise SyscostError(
                f"Only sweeps and mixed runs can be fitted, and one run is {summary.experiment}."
            )
        if changed := differences(summaries[0].host, summary.host):
            raise SyscostError(
                f"The runs come from different machines or boots ({', '.join(changed)} differ). "
                "Fit each alone, or give the untreated one as the baseline."
            )
    sweeps, mixed = ([s for s in summaries if s.experiment == e] for e in ("sweep", "mixed"))
    if not sweeps:
        raise SyscostError("A mixed run only adds to a model. Give a sweep with it.")
    return sweeps, mixed


def usable_points(summaries: Sequence[Summary]) -> pd.DataFrame:
    """The treated points of all the sweeps, with the number of the `run` that each came from."""
    tables = [s.table.reset_index().assign(run=i) for i, s in enumerate(summaries) if s.rows]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    if "added_ns" not in table:
        raise SyscostError("There is no added time to fit. Give the untreated run as the baseline.")
    table = table[table["treatment"].isin(_EFFECTS) & table["added_ns"].notna()]
    checks = [summary.flush_checks.get("base") for summary in summaries]
    failed = [run for run, check in enumerate(checks) if check and not check.flushes]
    unflushed = table["run"].isin(failed) & (table["treatment"] == "flush")
    if unflushed.any() and unflushed.all():
        raise SyscostError("The flush did not flush, so these runs cannot show a refill's cost.")
    table = table[~unflushed]
    _check(table)
    return table.reset_index(drop=True)


def _check(table: pd.DataFrame) -> None:
    if table.empty:
        raise SyscostError(
            "There is no treatment to fit: none and placebo add nothing. "
            "Sweep with treatment=flush or treatment=seccomp."
        )
    shape = ["treatment", "pages", "wss", "pattern", "hot_pages", "reads"]
    if (distinct := len(table.drop_duplicates(shape))) < MIN_POINTS:
        raise SyscostError(
            f"Too few points: a fit needs {MIN_POINTS} different treated points, so that it can be "
            f"tested on some that it has not seen, and there are {distinct}."
        )
    if mixed := [name for name in _FIXED if name in table and table[name].nunique() > 1]:
        raise SyscostError(f"The points differ in {', '.join(mixed)}. Fit one value at a time.")
    whole = table["treatment"].isin(WHOLE_TREATMENTS)
    if whole.any() and (not whole.all() or table.groupby(shape)["run"].nunique().max() > 1):
        raise SyscostError("Each treated boot needs a model of its own. Fit one run at a time.")
    if table["added_ns_low"].isna().all():
        raise SyscostError("Too few rounds: no point has an interval, so none can be weighed.")
    slower, faster = (table["added_ns_low"] > 0).sum(), (table["added_ns_high"] < 0).sum()
    if faster > max(slower, len(table) / 4):
        raise SyscostError("The treated side is the faster one. Are it and the baseline swapped?")
    if slower < 2:
        raise SyscostError(
            "The treatment added nothing beyond the noise, so there is nothing to fit."
        )


def _numbers(table: pd.DataFrame, name: str) -> Floats:
    return table[name].to_numpy(float) if name in table else np.full(len(table), np.nan)


def _error(table: pd.DataFrame, name: str, floor: Floats) -> Floats:
    value = np.abs(_numbers(table, name))
    standard = (_numbers(table, f"{name}_high") - _numbers(table, f"{name}_low")) / 4
    # A point without an interval counts for little.
    standard = np.where(np.isnan(standard), value, standard)
    return np.sqrt(standard**2 + (_RELATIVE_ERROR * value) ** 2 + floor**2)


def observe(table: pd.DataFrame, host: dict[str, object]) -> Observations:
    page = base_page_bytes(host)
    layouts = table[["reads", "wss", "stride", "pattern"]].itertuples(index=False)
    loads = Loads(
        ns=_numbers(table, "ns"),
        taxed=(table["treatment"] == "seccomp").to_numpy(),
        flushed=(table["treatment"] == "flush").to_numpy(),
        rebooted=table["treatment"].isin(WHOLE_TREATMENTS).to_numpy(),
        huge=(table["pages"] != "base").to_numpy(),
        chase=(table["pattern"] != "stream").to_numpy(),
        hot_pages=_numbers(table, "hot_pages"),
        wss_pages=np.ceil(_numbers(table, "wss") / np.maximum(_numbers(table, "stride"), page)),
        pages_between_calls=np.array(
            [pages_between_calls(r, w, s, p, page) for r, w, s, p in layouts]
        ),
        bytes_between_calls=_numbers(table, "bytes_between_calls"),
    )
    return Observations(
        loads,
        added=_numbers(table, "added_ns"),
        added_error=_error(table, "added_ns", _OVERHEAD_ERROR * loads.ns),
        refill=np.where(loads.flushed, _numbers(table, "refill_ns"), np.nan),
        refill_error=_error(table, "refill_ns", _ERROR_PER_HOT_PAGE_NS * (loads.hot_pages + 10)),
    )
