"""Made-up sweeps whose coefficients are known, and how often a fit's intervals hold them."""

from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd

from support import sweep_params
from syscost.experiments.sweep import SWEEP
from syscost.model import fitting
from syscost.model.formula import fitting as formula_model
from syscost.results.differences import compare_summaries
from syscost.stats.estimate import across_rounds
from syscost.stats.summary import Row, Summary

ROUNDS = 9
READS = [0, *(16 << shift for shift in range(14))]
# The relative noise of a whole round, and that of each point in it.
NOISES = {"by round": (0.02, 0.001), "by point": (0, 0.02), "both": (0.015, 0.015)}


def summary_of(points, figures):
    """`figures` maps each quantity to an array by point and round. Going by blocks is slow."""
    rows = []
    for number, params in enumerate(points):
        params = params | {"bytes_between_calls": 64 * params["reads"]}
        own = {name: across_rounds(values[number]) for name, values in figures.items()}
        rows.append(Row(number, params, "simulated", SWEEP.completed(params, own)))
    point, round_ = np.indices((len(points), ROUNDS)).reshape(2, -1)
    per_round = pd.concat(
        pd.DataFrame({"point": point, "round": round_, "quantity": name, "value": values.ravel()})
        for name, values in figures.items()
    )
    return Summary("sweep", {}, rows, [], per_round=per_round, analysis=SWEEP)


def noisy(values, noise, random):
    by_round, by_point = (random.normal(size=size) for size in (ROUNDS, (len(values), ROUNDS)))
    return values[:, None] * (1 + noise[0] * by_round + noise[1] * by_point)


def two_boots(noise, random):
    points = [sweep_params(treatment="none", hot_pages=0, reads=reads) for reads in READS]
    ns = 100 + 5 * np.array(READS, float)
    treated_ns = 1.03 * ns + 400 + 4000 * (np.array(READS) > 1024)
    base, treated = (summary_of(points, {"ns": noisy(t, noise, random)}) for t in (ns, treated_ns))
    return [compare_summaries(base, {None: treated})]


def stand_ins(noise, random):
    grid = [(t, r, h) for t in ("flush", "seccomp") for r in (0, 64, 256) for h in (16, 64, 256)]
    points = [sweep_params(treatment=t, reads=r, hot_pages=h) for t, r, h in grid]
    flushed, reads, hot = np.array([(t == "flush", r, h) for t, r, h in grid], float).T
    ns = (500 + 5 * reads + 5 * hot)[:, None] * np.ones(ROUNDS)
    refill, rest = (noisy(t, noise, random) for t in (15 * hot * flushed, 500 - 300 * flushed))
    added = refill + rest
    figures = {"ns": ns, "added_ns": added, "refill_ns": refill, "overhead": added / ns}
    return [summary_of(points, figures)]


TRUTHS = {
    two_boots: {"direct": 400, "background": 0.03, "step1": 4000},
    stand_ins: {"direct": 500, "per_flush": 200, "per_walk": 15},
}


def coverage(make, noises, trials, seed=1):
    """Returns, for each coefficient, the share of fits that hold its true value."""
    random, held = np.random.default_rng(seed), Counter()
    # Validation takes most of a fit's time, and has no part in the intervals.
    with mock.patch.multiple(
        fitting,
        held_out_added_ns=lambda data, *_: data.added,
        validate=lambda *_: {"median_error": 0},
    ):
        for trial in range(trials):
            terms = fitting.fit_model(make(noises[trial % len(noises)], random)).terms
            held.update(n for n, truth in TRUTHS[make].items() if terms[n].estimate.contains(truth))
    return {name: held[name] / trials for name in TRUTHS[make]}


FORMULA = "ns ~ reads + hot_pages + treatment"
FORMULA_TRUTH = {"Intercept": 900, "reads": 5, "hot_pages": 12, "treatment[T.seccomp]": -300}


def formula_coverage(noises, trials, seed=1):
    """Returns, for each coefficient of a user's formula, the share of fits that hold its value."""
    grid = [(1, r, h, t) for r in (0, 64, 256) for h in (16, 256) for t in (0, 1)]
    points = [
        sweep_params(reads=r, hot_pages=h, treatment=("flush", "seccomp")[t]) for _, r, h, t in grid
    ]
    ns = np.array(grid) @ list(FORMULA_TRUTH.values())
    random, held = np.random.default_rng(seed), Counter()
    with mock.patch.object(formula_model, "held_out", lambda count, _: np.zeros(count)):
        for trial in range(trials):
            run = summary_of(points, {"ns": noisy(ns, noises[trial % len(noises)], random)})
            terms = formula_model.fit_formula(FORMULA, [run]).terms
            held.update(
                n for n, truth in FORMULA_TRUTH.items() if terms[n].estimate.contains(truth)
            )
    return {name: held[name] / trials for name in FORMULA_TRUTH}
