"""Made-up samples with known answers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from support import made_up_run, made_up_sweep, sweep_params
from syscost import Estimate, Measurement, SyscostError, fit
from syscost.stats.estimate import (
    across_rounds,
    throughput_loss,
    unpaired_difference,
    welch_interval,
)


def noise_warnings(run):
    return [warning for warning in run.warnings if warning.startswith("Noise")]


def test_nine_rounds_give_about_the_second_to_the_eighth():
    estimate = across_rounds([900, 1, 2, 3, 4, 5, 6, 7, -900])
    assert vars(estimate) == pytest.approx({"value": 4, "low": 1, "high": 7}, abs=0.03)


def test_welchs_interval_agrees_with_scipy():
    first, second = np.array([10.0, 12, 11, 15]), np.array([7.0, 7.5, 6.9, 7.2, 8, 7.1])
    parts = [(runs.var(ddof=1) / len(runs), len(runs)) for runs in (first, second)]
    estimate = welch_interval(first.mean() - second.mean(), parts)
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


def test_too_few_rounds_give_no_bounds_and_none_give_no_value():
    assert across_rounds([1, 2, 3, 4, 5, np.nan]) == Estimate(3.0)
    assert across_rounds([]) == Estimate()


@pytest.mark.parametrize("rounds", [6, 7, 8, 9, 20])
def test_intervals_cover_a_skewed_median_95_percent_of_the_time(rounds):
    draws = np.random.default_rng(rounds).lognormal(size=(3000, rounds))
    assert 0.945 < np.mean([across_rounds(draw).contains(1) for draw in draws]) < 0.98


def test_unpaired_bounds_add_in_quadrature():
    assert unpaired_difference(Estimate(20, 17, 20), Estimate(10, 9, 14)) == Estimate(10, 5, 11)


def test_overhead_is_not_throughput_loss():
    assert throughput_loss(1.0) == 0.5


def flush_run(pages, control_loses_ns, treatment="flush"):
    """A flush adds 1,000 ns of refill. The inert call is 300 ns cheaper than the other two."""

    def arm(call_ns, refill_ns):
        return {"elapsed_ns": 2000 + call_ns + refill_ns, "hot_ns": 400 + refill_ns}

    flush, control, inert = arm(1700, 1000), arm(1700, control_loses_ns), arm(1400, 0)
    arms = {"treated": flush, "control": control, "inert": inert}
    own = arms if treatment == "flush" else {"treated": control, "control": inert}
    points = [
        (sweep_params(pages=pages, treatment=treatment), own | {"plain": 2000, "base": 4000}),
        (sweep_params(pages=pages), arms, "flush-check"),
        (sweep_params(), {"treated": 1700, "control": 1400}, "empty-loop"),
    ]
    return Measurement(made_up_run(points))


@pytest.mark.parametrize("control_loses_ns", [0, 1000])
def test_flush_cost_is_the_same_whether_or_not_the_control_lies(control_loses_ns):
    run = flush_run("thp", control_loses_ns)
    row = run.table.iloc[0]
    assert (row["added_ns"], row["refill_ns"], row["overhead"]) == (1000, 1000, 0.5)
    assert row["added_cycles"] == 3000
    assert row["overhead_vs_base"] == -0.25
    assert any("lost the TLB too" in w for w in run.warnings) == bool(control_loses_ns)


def test_placebo_subtracts_the_calls_own_difference():
    assert flush_run("base", 0, "placebo").estimate("added_ns").value == 0


def test_a_flush_that_does_not_flush_is_reported():
    same = {"elapsed_ns": 2000, "hot_ns": 400}
    arms = {"treated": same, "control": same, "inert": same}
    points = [(sweep_params(), arms | {"plain": 1000}), (sweep_params(), arms, "flush-check")]
    assert any("did not flush" in w for w in Measurement(made_up_run(points)).warnings)


def disturbed(which, **metrics):
    run = made_up_run([({"call": "getpid"}, {"plain": 400})], "syscall", sets=10)
    samples = run.samples.copy()
    for name, value in ({"elapsed_ns": 6000.0} | metrics).items():
        samples.loc[samples.eval(which), name] = value
    return Measurement(replace(run, samples=samples))


@pytest.mark.parametrize(
    "sign", [{"canary_ns": 1400.0}, {"preemptions": 1.0}, {"rival_runnable": 1.0}]
)
@pytest.mark.parametrize("which", ["set < 7", "round < 3"])
def test_disturbed_blocks_are_left_out_even_when_they_are_most_of_a_round(which, sign):
    run = disturbed(which, **sign)
    assert run.estimate("ns") == Estimate(400, 400, 400)
    assert not noise_warnings(run)


def test_one_preempted_round_that_moves_no_figure_gets_no_warning():
    assert not noise_warnings(disturbed("round < 4", preemptions=1.0))
    assert "another process was busy" in noise_warnings(disturbed("round < 6", preemptions=1.0))[0]


def test_contention_that_cannot_be_left_out_widens_the_interval_and_warns():
    run = disturbed("round < 6", canary_ns=1400.0)
    assert run.estimate("ns") == Estimate(600, 400, 600)
    assert "shared the physical core" in noise_warnings(run)[0]
    assert "ns +50%" in repr(run)
    assert "moved 1 of these 1 points, by about +50%" in run.chart().to_dict()["description"]


def test_four_quiet_rounds_are_not_swamped_by_more_that_were_shared():
    run = disturbed("round < 5", canary_ns=1400.0)
    assert run.estimate("ns") == Estimate(400, 400, 600)
    assert not noise_warnings(run) and "moved" not in repr(run)
    assert "shared core" not in run.chart().to_dict()["description"]


def test_a_long_block_on_a_shared_core_is_not_called_quiet():
    run = made_up_run([({"call": "getpid"}, {"plain": 400_000})], "syscall", sets=10)
    samples = run.samples.copy()
    samples.loc[samples["set"] >= 3, ["elapsed_ns", "canary_ns"]] *= 1.3
    assert Measurement(replace(run, samples=samples)).estimate("ns").value == 400_000


@pytest.mark.parametrize(("scatter", "conditions"), [(0.01, "quiet"), (0.15, "contended")])
def test_a_canary_that_never_settles_shows_a_shared_core_with_no_other_run(scatter, conditions):
    run = made_up_run([({"call": "getpid"}, {"plain": 400})], "syscall", sets=100)
    dice = np.random.default_rng(1).normal(1, scatter, len(run.samples))
    samples = run.samples.assign(canary_ns=run.samples["canary_ns"] * dice)
    assert list(Measurement(replace(run, samples=samples)).table["conditions"]) == [conditions]


def test_a_slower_clock_is_not_contention():
    run = disturbed("round < 5", canary_ns=1050.0, khz=2e6)
    assert run.estimate("cycles") == Estimate(1200, 1200, 1200)
    assert not noise_warnings(run)


def test_pairing_cancels_a_drift_that_dwarfs_the_effect():
    run = made_up_run([(sweep_params(), {"plain": 1000, "treated": 1005, "control": 1000})])
    drifting = run.samples.assign(elapsed_ns=run.samples.eval("elapsed_ns + 9000 * set * round"))
    assert Measurement(replace(run, samples=drifting)).estimate("added_ns") == Estimate(5, 5, 5)


def test_stalls_inside_long_iterations_are_left_out():
    stalled = {"elapsed_ns": 1_042_000, "stalled_ns": 40_000}
    run = made_up_run([(sweep_params(), {"plain": 1e6, "treated": stalled, "control": 1e6})])
    assert Measurement(run).estimate("added_ns").value == 2000


def test_what_was_not_measured_is_unknown_with_a_reason():
    arms = {"plain": 1000, "treated": 1005, "control": 1000}
    (row,) = Measurement(made_up_run([(sweep_params(hot_pages=0), arms)])).to_json()["rows"]
    assert row["refill_ns"]["value"] is None
    assert "no hot pages" in row["refill_ns"]["reason"]


def test_pages_that_were_lost_during_a_round_are_reported():
    run = made_up_run([({"call": "getpid"}, {"plain": 400})], "syscall")
    region = {"pages": "thp", "bytes": 100, "huge_before": 100, "huge_after": 60}
    run = replace(run, rounds=(run.rounds[0] | {"regions": [region]}, *run.rounds[1:]))
    assert any("only 60% of a memory region" in warning for warning in Measurement(run).warnings)


@pytest.mark.parametrize("lucky_rounds", [1, 2, 4])
def test_lucky_rounds_do_not_set_a_calls_time(lucky_rounds):
    run = made_up_run([({"call": "getpid"}, {"plain": 150})], "syscall")
    run.samples.loc[run.samples["round"] < lucky_rounds, "elapsed_ns"] *= 100 / 150
    as_if_measured = tuple(replace(point, provenance="measured") for point in run.points)
    result = Measurement(replace(run, points=as_if_measured))
    assert result.estimate("ns").value == 150
    assert result.table["rounds"].item() == 9
    assert not noise_warnings(result)


def test_one_quiet_round_does_not_set_a_calls_time_either():
    run = disturbed("round > 0", canary_ns=1400.0)._run
    as_if_measured = tuple(replace(point, provenance="measured") for point in run.points)
    result = Measurement(replace(run, points=as_if_measured))
    assert result.estimate("ns").value == 600
    assert noise_warnings(result)


@pytest.mark.parametrize(("added_ns", "warned"), [(385, True), (490, False), (600, True)])
def test_a_tax_that_misses_its_target_says_so(added_ns, warned):
    grid = [{"treatment": "seccomp", "tax_ns": 500, "reads": reads} for reads in (0, 8, 64, 512)]
    run = made_up_sweep(grid, lambda _: (added_ns, 0))
    for result in (run, fit(run)):
        said = [w for w in result.warnings if f"500 ns on each call, but added {added_ns}" in w]
        assert len(said) == warned


def test_an_estimate_is_a_number_unless_it_is_unknown():
    assert float(Estimate(2, 1, 3)) == 2
    with pytest.raises(SyscostError, match="unknown"):
        float(Estimate())


def test_rounds_too_close_together_are_doubted_beside_the_intervals():
    run = made_up_run([({"call": "getpid"}, {"plain": 400})], "syscall")
    hurried = tuple(log | {"started_s": log["started_s"] / 3} for log in run.rounds)
    assert "too short to space" in Measurement(replace(run, rounds=hurried))._repr_html_()
    assert "too short to space" not in Measurement(run)._repr_html_()


@pytest.mark.parametrize(
    ("numbers", "spec", "text"),
    [
        ((0.0004, 0.0003, 0.00052), "", "0.0004 (0.0003 to 0.00052)"),
        ((3e-5, 2e-5, 4e-5), ".2%", "0.003% (0.002% to 0.004%)"),
        ((0.03, -0.02, 0.04), "z.1f", "0.03 (-0.02 to 0.04)"),
        ((6e-5,), "", "0.00006"),
        ((0.003,), ".0%", "0.3%"),
        ((0.03, -0.02, 0.4), "z.1f", "0.0 (0.0 to 0.4)"),
        ((0, 0, 0), ".1%", "0.0% (0.0% to 0.0%)"),
        ((-1e-17,), "", "0"),
    ],
)
def test_a_small_estimate_is_not_written_as_none(numbers, spec, text):
    assert format(Estimate(*numbers), spec) == text
