"""Comparing two sets of timings."""

import numpy as np
import pytest
from scipy.stats import ttest_ind

import syscost as sc
from outputs import TEXTS, printed_by
from support import FIXTURES


def gnu_time(times, label=""):
    return "".join(f"{label} {t - 1:.2f}user 1.00system 0:{t:05.2f}elapsed 99%CPU\n" for t in times)


def wrk(*rates):
    return "".join(TEXTS["wrk.txt"].replace("1485.88", str(rate)) for rate in rates)


def test_each_time_has_a_row_with_welchs_interval():
    base, treated = [19, 20, 21], [22, 24, 26, 28]
    comparison = sc.compare(gnu_time(base), gnu_time(treated))
    assert list(comparison.table["time"]) == ["elapsed", "cpu", "user", "system"]
    assert comparison.estimate("overhead", time="elapsed").value == pytest.approx(0.25)
    assert comparison.estimate("throughput_loss", time="elapsed").value == pytest.approx(0.2)
    added = comparison.estimate("added_ns", time="elapsed")
    expected = ttest_ind(treated, base, equal_var=False).confidence_interval()
    assert (added.low / 1e9, added.high / 1e9) == pytest.approx(tuple(expected), rel=1e-4)
    assert comparison.chart().to_dict()["title"]["text"] == "Treated against baseline"


def test_the_overheads_interval_holds_the_truth_as_often_as_it_claims():
    random = np.random.default_rng(0)

    def holds():
        sides = gnu_time(random.normal(20, 1, 5)), gnu_time(random.normal(22, 2, 8))
        overhead = sc.compare(*sides).to_json()["rows"][0]["overhead"]
        return overhead["low"] <= 0.1 <= overhead["high"]

    assert 0.92 <= np.mean([holds() for _ in range(400)]) <= 0.98


def test_runs_that_print_alike_are_no_surer_than_their_last_digit():
    overhead = sc.compare(gnu_time([2] * 5), gnu_time([2] * 5)).estimate("overhead", time="cpu")
    assert overhead.low < -0.002 < 0.002 < overhead.high


def test_wrk_compares_the_time_per_request_and_one_run_gives_no_interval():
    comparison = sc.compare(wrk(1000), wrk(800))
    assert comparison.estimate("overhead", time="per request") == sc.Estimate(pytest.approx(0.25))
    assert any("no interval" in warning for warning in comparison.warnings)
    assert sc.compare(wrk(990, 1010), wrk(790, 810)).estimate("overhead").low > 0


def test_perfs_own_repeats_give_an_interval():
    comparison = sc.compare(TEXTS["perf-repeat-german.txt"], TEXTS["perf-table-indian.txt"])
    overhead = comparison.estimate("overhead", time="elapsed")
    assert overhead.value == pytest.approx(0.14539 / 0.14422 - 1)
    assert -0.06 < overhead.low < 0 < overhead.high < 0.08


def test_groups_are_compared_within_one_text_or_matched_between_two():
    before = gnu_time([10, 10.1], "a") + gnu_time([20, 20.2], "b")
    after = gnu_time([30, 30.3], "b") + gnu_time([10, 10.1], "a")
    assert sc.compare(before).estimate("overhead", time="cpu").value == pytest.approx(1)
    table = sc.compare(before, after).table.query("time == 'elapsed'").set_index("label")
    assert dict(table["overhead"]) == pytest.approx({"a": 0, "b": 0.5})


def test_the_command_compares_the_commands_in_one_file():
    row = printed_by("compare", FIXTURES / "outputs/hyperfine.json")["rows"][0]
    assert row["time"] == "elapsed"
    assert row["overhead"]["low"] < 0.0023624 / 0.0932082 - 1 < row["overhead"]["high"]


@pytest.mark.parametrize(
    ("sides", "cause"),
    [
        ([TEXTS["time.txt"]], "needs a treated side"),
        ([TEXTS["strace.txt"], TEXTS["time.txt"]], "strace -c, which has no time"),
        ([TEXTS["wrk.txt"], TEXTS["time.txt"]], "no kind of time in common"),
        ([TEXTS["hyperfine.json"], TEXTS["time.txt"]], "has 2 groups"),
        (["real 0.00\n", "real 0.01\n"], "too short"),
        (["published:gregg-nopti", TEXTS["time.txt"]], "One side is a run"),
        ([3, 4], "Expected a path"),
    ],
)
def test_what_cannot_be_compared(sides, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        sc.compare(*sides)
