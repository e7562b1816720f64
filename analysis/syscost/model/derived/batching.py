"""Splits a message's cost into what a batch shares and what it cannot."""

import numpy as np
import pandas as pd

from syscost.model.derived.figure import Derived, lines_of, resampled
from syscost.model.terms import Floats
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Summary

# Two points would fit any curve of two terms exactly.
_FEWEST_BATCHES = 3


def _fit(summary: Summary, line: pd.DataFrame) -> list[Estimate]:
    from scipy.optimize import nnls  # Slow to load, and every run's display comes through here.

    shares = np.column_stack([1 / line["batch"], np.ones(len(line))])

    def compute(ns: Floats) -> list[float]:
        # Relative errors, or the smallest batch alone would decide.
        costs = nnls(shares / ns[:, None], np.ones(len(ns)))[0]
        return [*costs, np.abs(shares @ costs / ns - 1).max()]

    return resampled(summary, line, "ns", compute)


def derive_batching(summary: Summary) -> Derived:
    derived = Derived()
    for settings, line in lines_of(summary, "batch"):
        name = settings["method"]
        if "message_bytes" in summary.varied_settings:
            name += f", {settings['message_bytes']:,} bytes"
        if len(line) < _FEWEST_BATCHES:
            fixed = each = misfit = Estimate()
            words = f"a fit takes {_FEWEST_BATCHES} batch sizes"
        else:
            fixed, each, misfit = _fit(summary, line)
            words = (
                f"{fixed} ns a batch plus {each} ns a message, "
                f"which fits every point within {misfit.value:.0%}"
            )
        derived.add(settings, fixed_ns=fixed, per_message_ns=each, worst_misfit=misfit)
        derived.sentences.append(f"{name}: {words}.")
    return derived
