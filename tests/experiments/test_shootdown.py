"""The shootdown loop takes away the pages that it says, and helpers make that dearer."""

import os
import re

import pytest

import syscost as sc
from support import TOTAL, group_for, made_up_run, timed, timing, traced
from syscost.host.limits import choose_cpu, other_cores

PAGE = os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("munmap", rf"munmap\(\w+, {7 * PAGE}\)"),
        ("mprotect", rf"mprotect\(\w+, {7 * PAGE}, PROT_READ\)"),
        ("dontneed", rf"madvise\(\w+, {7 * PAGE}, MADV_DONTNEED\)"),
    ],
)
def test_each_iteration_makes_one_call_over_all_the_pages(program, tmp_path, method, call):
    group = group_for("shootdown", method=method, pages=7, helpers=0)
    assert len(re.findall(call, traced(program, group, tmp_path, "-e", "%memory"))) == TOTAL


def test_the_figure_is_the_time_over_that_with_no_helper():
    points = [
        ({"method": "munmap", "helpers": helpers, "pages": 1}, {"plain": ns})
        for helpers, ns in ((0, 900), (3, 4000))
    ]
    run = sc.Measurement(made_up_run(points, "shootdown"))
    assert run.derived("shootdown_ns", helpers=3) == sc.Estimate(3100, 3100, 3100)


def test_more_helpers_than_cores_are_left_out_with_the_reason():
    settings = {"method": "munmap", "pages": 1, "helpers": [0, os.cpu_count()]}
    run = sc.measure("shootdown", **settings, rounds=1, budget=0.1, progress=False)
    assert list(run.table["helpers"]) == [0]
    assert "one for each helper" in run.warnings[0]


@pytest.mark.skipif(not other_cores(choose_cpu()), reason="there is no second core")
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other CPUs need no interrupt")
@timed
def test_a_helper_makes_munmap_dearer_and_is_interrupted_but_not_by_a_plain_call():
    run = sc.measure("shootdown", method=["munmap", "none"], pages=1, rounds=6, budget=2)
    extra, paused = (
        {method: read(name, method=method, helpers=1).value for method in ("munmap", "none")}
        for read, name in ((run.derived, "shootdown_ns"), (run.estimate, "interrupted_ns"))
    )
    with timing():
        assert extra["munmap"] > max(500, 3 * abs(extra["none"]))
        assert paused["munmap"] > max(250, 3 * paused["none"])
