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


def pgbench_in_time(tps):
    summary = TEXTS["pgbench.txt"].replace("5178.445617", str(tps)).replace("5123", str(tps * 20))
    return f"{summary}\nreal 0m20.015s\nuser 0m2.000s\nsys 0m3.000s\n"


@pytest.mark.parametrize(
    ("make", "time"),
    [
        (pgbench_in_time, "per request"),
        (lambda rate: wrk(rate) + gnu_time([10]), "per request"),
        (
            lambda rate: TEXTS["sysbench.txt"].replace("173", str(rate)) + gnu_time([2]),
            "per request",
        ),
        (lambda rate: TEXTS["redis-plain.txt"].replace("5649.72", str(rate)), "per request"),
        (lambda rate: f"requests,elapsed_s\n{rate * 10},10\n", "per request"),
        (lambda rate: f"Simple read: {600 / rate:.4f} microseconds\n", "per call"),
        (
            lambda rate: TEXTS["perf-bench-syscall.txt"].replace("3.871972", f"{600 / rate}"),
            "per call",
        ),
        (lambda rate: TEXTS["perf-bench-futex"].replace("250000", str(rate)), "per operation"),
    ],
)
def test_the_time_per_unit_of_work_is_the_first_row(make, time):
    for sides in ([make(1200), make(1000)], [f"Before:\n{make(1200)}After:\n{make(1000)}"]):
        first = sc.compare(*sides).table.iloc[0]
        assert (first["time"], first["overhead"]) == (time, pytest.approx(0.2))


def test_the_other_times_of_a_fixed_duration_follow_with_a_warning():
    comparison = sc.compare(pgbench_in_time(1200), pgbench_in_time(1000))
    assert list(comparison.table["time"]) == ["per request", "elapsed", "cpu", "user", "system"]
    assert any("different amounts of work" in warning for warning in comparison.warnings)
    assert not any("different tools" in warning for warning in comparison.warnings)


@pytest.mark.parametrize(("times", "warned"), [((30.02, 30.03), True), ((30.4, 30.41), False)])
def test_what_looks_like_a_fixed_duration_gets_a_warning(times, warned):
    warnings = sc.compare(*(gnu_time([time]) for time in times)).warnings
    assert any("a set time" in warning for warning in warnings) == warned


def test_a_benchmarks_test_is_compared_only_with_its_namesake():
    both = "SET: 80.00 requests per second\nGET: 500.00 requests per second\n"
    table = sc.compare("SET: 100.00 requests per second\n", both).table
    assert list(table["overhead"]) == pytest.approx([0.25])


def test_a_container_clients_cpu_time_is_not_compared():
    inside = "$ time docker run --rm image ./job\n" + gnu_time([12])
    comparison = sc.compare(gnu_time([10]), inside)
    assert list(comparison.table["time"]) == ["elapsed"]
    assert any("container's client" in warning for warning in comparison.warnings)


@pytest.mark.parametrize(
    ("quantity", "value"),
    [
        ("ns", 10),
        ("treated_ns", 12),
        ("added_ns", 2),
        ("overhead", 0.2),
        ("throughput_loss", 1 / 6),
    ],
)
def test_every_estimate_charts(quantity, value):
    chart = sc.compare(gnu_time([10]), gnu_time([12])).chart(quantity, time="elapsed").to_dict()
    drawn = [row["value"] for rows in chart["datasets"].values() for row in rows if "value" in row]
    assert drawn == pytest.approx([value], rel=1e-3)


def test_a_misspelt_quantity_gets_a_suggestion():
    with pytest.raises(sc.SyscostError, match=r"Unknown quantity.*Did you mean 'treated_ns'"):
        sc.compare(gnu_time([10]), gnu_time([12])).chart("treatd_ns")
