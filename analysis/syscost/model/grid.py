"""Forecasts under PTI over a grid around one workload, for charts that have no kernel to ask."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from syscost.model.outlook import Outlook
from syscost.model.pti import under_pti

_RATES = [step * 10**power for power in range(3, 6) for step in (1, 2, 3, 5, 7)] + [10**6]
_HOT_PAGES = [0, 16, 32, 64, 128, 256, 512, 1024]
_USUAL_HOT_PAGES = 64


def starting_point(outlook: Outlook) -> tuple[float, int]:
    """The workload's rate and hot pages, which the grid includes."""
    hot_pages = outlook.workload.hot_pages
    rate = max(round(outlook.workload.syscalls_per_s), 1)
    return rate, _USUAL_HOT_PAGES if hot_pages is None else hot_pages


def forecast_grid(outlook: Outlook) -> pd.DataFrame:
    """A row for each rate, number of hot pages, PCID and page size."""
    own_rate, own_pages = starting_point(outlook)
    rates, hot = np.union1d(_RATES, [own_rate]), np.union1d(_HOT_PAGES, [own_pages])
    rows = []
    for pcid in (False, True):
        basis = under_pti(outlook.model, pcid)
        for pages, hot_pages, rate in itertools.product(
            ("base", "thp"), hot.tolist(), rates.tolist()
        ):
            setting = {"syscalls_per_s": rate, "hot_pages": hot_pages, "pages": pages}
            forecast = basis.forecast(replace(outlook.workload, pti=True, **setting))
            terms = {name: term.estimate.value for name, term in forecast.terms.items()}
            labels = {"pcid": int(pcid), "bound": int(forecast.is_bound)}
            rows.append(setting | labels | forecast.overhead.to_json() | terms)
    return pd.DataFrame(rows)
