"""Every coefficient's 95% interval holds the truth 90 to 99% of the time, on made-up runs."""

from dataclasses import replace

import numpy as np
import pytest

import syscost as sc
from known_models import NOISES, READS, ROUNDS, TRUTHS, coverage, formula_coverage
from support import made_up_run, sweep_params


@pytest.mark.parametrize("make", TRUTHS)
def test_intervals_hold_the_truth(make):
    shares = coverage(make, list(NOISES.values()), trials=210)
    assert all(0.9 <= share <= 0.99 for share in shares.values()), shares


def test_a_formulas_intervals_hold_the_truth():
    shares = formula_coverage(list(NOISES.values()), trials=150)
    assert all(0.9 <= share <= 0.99 for share in shares.values()), shares


def test_a_comparison_of_whole_runs_and_its_table_keep_the_noise_of_the_rounds():
    def boot(slowdown, added_ns, seed):
        loops = [sweep_params(treatment="none", hot_pages=0, reads=reads) for reads in READS]
        arms = [{"plain": slowdown * (100 + 5 * p["reads"]) + added_ns} for p in loops]
        run = made_up_run(list(zip(loops, arms, strict=True)), sets=1)
        speed = np.random.default_rng(seed).permutation(np.linspace(0.97, 1.03, ROUNDS))
        elapsed_ns = run.samples["elapsed_ns"] * speed[run.samples["round"]]
        return sc.Measurement(replace(run, samples=run.samples.assign(elapsed_ns=elapsed_ns)))

    compared = sc.compare(boot(1, 0, 1), boot(1.03, 400, 2))
    for source in (compared, compared.table.to_csv()):
        background = sc.fit(source).terms["background"].estimate
        assert background.low < 0.015 < background.value < 0.045 < background.high
