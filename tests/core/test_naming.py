"""How quantities, points and experiments are named, and what a wrong name is told."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import syscost as sc
from support import cli_here, made_up_run, made_up_sweep, sweep_params
from syscost.charts.style import QUANTITIES
from syscost.core.installation import REFERENCE_RUNS
from syscost.core.run import Point


@pytest.fixture(scope="module")
def sweep():
    return made_up_sweep([{"reads": n} for n in (1, 8, 64)], lambda _: (100, 50))


@pytest.mark.parametrize(
    "ask",
    [
        lambda run: run.estimate("overhed"),
        lambda run: run.estimate("overhed", reads=3),
        lambda run: run.estimate(["overhead"], reads=8),
        lambda run: run.chart("overhed", reads=3),
        lambda run: run.panels("ns", "overhed", reads=3),
        lambda run: sc.compare(run, run).estimate("overhed"),
    ],
)
@pytest.mark.parametrize("lacks_a_point", [False, True])
def test_a_misspelt_quantity_is_named_whatever_the_settings(sweep, ask, lacks_a_point):
    missing = [Point(sweep_params(reads=3), "simulated", unavailable="No room.")] * lacks_a_point
    run = sc.Measurement(replace(sweep._run, points=(*sweep._run.points, *missing)))
    with pytest.raises(sc.SyscostError, match=r"Unknown quantity .* Did you mean 'overhead'"):
        ask(run)


def test_too_many_points_name_the_setting_that_would_choose(sweep):
    with pytest.raises(sc.SyscostError, match=r"There are 3 points.* Choose by reads\.$"):
        sweep.estimate("ns")


@pytest.mark.parametrize("experiment", ["syscall", "own"])
def test_a_misspelt_x_is_never_passed_over(experiment):
    params = {"call": "getpid", "treatment": "none"}
    run = sc.Measurement(made_up_run([(params, {"plain": 100})], experiment))
    with pytest.raises(sc.SyscostError, match="Unknown axis 'cals'"):
        run.chart("ns", "cals")


@pytest.mark.parametrize(
    "eight",
    [
        *(np.int8(8), np.array(8), np.array([8]), pd.Series([8], [5]), pd.Index([8])),
        *(np.geomspace(1, 1024, 11)[3], 7.999999999999999, range(8, 9), {8}, "8"),
    ],
    ids=repr,
)
def test_a_point_is_chosen_by_whatever_could_have_set_it(sweep, eight, tmp_path):
    assert sweep.estimate("ns", reads=eight).value == 500 + 5 * 8 + 5 * 64
    sweep.save(tmp_path / "host.parquet")
    assert "reads=8" in sc.fleet(tmp_path).chart(reads=eight).description


def test_a_derived_figure_is_chosen_in_the_same_way():
    run = sc.load(REFERENCE_RUNS / "batching.parquet")
    expected = run.derived("fixed_ns", method="mmsg")
    assert run.derived("fixed_ns", method=np.array(["mmsg"])) == expected


def test_the_treated_side_and_the_counts_of_a_comparison_can_be_charted():
    def run(ns):
        arm = {"elapsed_ns": ns, "cpu_cycles": 3 * ns, "dtlb_walks": ns / 100}
        return sc.Measurement(made_up_run([(sweep_params(reads=8), {"plain": arm})]))

    compared = sc.compare(run(500), run(700))
    assert "Treated time per iteration (ns)" in compared.chart("treated_ns").description
    assert "left to right: 700 at" in compared.chart("treated_ns").description
    assert "left to right: 7 at" in compared.chart("treated_dtlb_walks", zoom=True).description
    assert "Lines of cpu_cycles" in compared.panels("treated_ns", "cpu_cycles").description


@pytest.mark.parametrize("name", ["mixed", "pollution"])
def test_every_time_has_a_title(name):
    run = sc.load(REFERENCE_RUNS / f"{name}.parquet")
    for results in (run, sc.compare(run, run)):
        assert set(results._summary.rows[0].estimates) <= set(QUANTITIES)


def test_a_run_of_an_unknown_experiment_shows_its_times_and_refuses_the_rest(tmp_path):
    path = tmp_path / "run.parquet"
    points = [({"depth": n}, {"plain": 100 * n}) for n in (1, 2)]
    sc.Measurement(made_up_run(points, "novel")).save(path)
    run = sc.load(path)
    assert run.estimate("ns", depth=2).value == 200
    assert "depth 1: 100 ns; depth 2: 200 ns" in run.chart().description
    assert "depth 1: 0.0%" in sc.compare(run, run).chart().description
    assert "novel" in sc.fleet(tmp_path).chart().description
    for command in ("fit", "explain", "repeat"):
        done = cli_here(command, path)
        assert (done.returncode, "novel" in done.stderr) == (2, True)
