"""A user's own sweep, as a table, stands wherever a run can."""

import pytest

import syscost as sc
from syscost.resources import DATA

READS = [0, 16, 64, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536]


def table(repeats):
    """400 ns a call, and 2,000 more past 256 KiB."""
    lines = ["bytes between calls;WSS;syscalls/s;overhead"]
    for reads in READS:
        for repeat in range(repeats):
            ns, added = 100 + 5 * reads, (400 + 2000 * (reads > 4096)) * (1 + repeat / 1000)
            lines.append(f"{reads * 64};64 MiB;{1e9 / ns:.2f};{added / ns:.4%}".replace(".", ","))
    return "\n".join(lines)


def test_a_table_with_both_sides_is_fitted_and_explained():
    run = sc.load(table(repeats=7))
    added = run.estimate("added_ns", reads=64)
    assert 399 < added.low < added.value < added.high < 404
    assert sc.fit(run).terms["direct"].estimate.value == pytest.approx(400, rel=0.02)
    (step,) = sc.explain(run, l2="256KiB").anomalies
    assert (step.low_bytes, step.cause) == (256 << 10, "l2")


def test_single_rows_are_taken_as_exact_and_say_so():
    explanation = sc.explain(table(repeats=1), l2="256KiB")
    assert [step.cause for step in explanation.anomalies] == ["l2"]
    assert "taken as exact" in " ".join(repr(explanation).split())


def test_two_tables_with_stated_bounds_compare_as_the_published_runs_do():
    files = sc.compare(DATA / "gregg-nopti.csv", DATA / "gregg-pcid.csv")
    named = sc.compare("published:gregg-nopti", "published:gregg-pcid")
    assert files.estimate("overhead", reads=64) == named.estimate("overhead", reads=64)
