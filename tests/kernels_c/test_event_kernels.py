"""The loops of faults, messages, switches and code do exactly the work that is planned."""

import os
import re

import numpy as np
import pytest

from support import ITERATIONS, SETS, TOTAL, arms_of, group_for, traced
from syscost.sampling.plan import Visit

PAGE = os.sysconf("SC_PAGESIZE")
PAGES = 256
SIZE = PAGES * PAGE
# So many brief blocks that some fall between the turns of a process that wakes all the time.
BRIEF = Visit(0, 200, 200, iterations=2)


def usual(arm, metric):
    return np.median(arm["metrics"][metric])


def undisturbed(arm, metric):
    """Another process on the same CPU only ever adds switches."""
    return min(arm["metrics"][metric])


@pytest.mark.parametrize("order", ["sequential", "random"])
@pytest.mark.parametrize(
    ("batch", "every", "mapped", "calls"),
    [(1, 1, 256, 0), (16, 1, 256, 16), (1, 16, 16, 0), (4, 16, 64, 16), (100, 16, 256, 3)],
)
def test_faults_touch_each_page_once_and_the_kernel_counts_them(order, batch, every, mapped, calls):
    settings = {"size": SIZE, "order": order, "batch": batch, "touch_every": every}
    (arm,) = arms_of(group_for("faults", pages="base", **settings))
    assert arm["checksum"] == SETS * sum(range(0, PAGES, every))
    for metric in ("counted_faults", "planned_faults", "resident_pages"):
        assert usual(arm, metric) == mapped
    assert usual(arm, "calls") == calls


def test_random_order_populates_batches_out_of_order(program, tmp_path):
    def populated(order):
        group = group_for("faults", pages="base", size=SIZE, order=order, batch=16, touch_every=1)
        log = traced(program, group, tmp_path, "-e", "madvise")
        return re.findall(rf"madvise\((\w+), {16 * PAGE}, MADV_POPULATE_WRITE", log)[-16:]

    in_order, shuffled = populated("sequential"), populated("random")
    assert in_order == sorted(in_order)
    assert len(set(in_order)) == len(set(shuffled)) == 16
    assert shuffled != sorted(shuffled)


@pytest.mark.parametrize("batch", [1, 7, 256])
@pytest.mark.parametrize(
    ("method", "call"),
    [("single", "sendto"), ("mmsg", "sendmmsg"), ("vectored", "readv"), ("io_uring", None)],
)
def test_every_message_arrives_in_the_planned_calls(method, call, batch, program, tmp_path):
    group = group_for("batching", method=method, batch=batch)
    (arm,) = arms_of(group)
    messages, per_batch = TOTAL * batch, batch if method == "single" else 1
    assert arm["checksum"] == messages * (messages + 1) // 2
    assert set(arm["metrics"]["arrived"]) == {ITERATIONS * batch}
    assert set(arm["metrics"]["calls"]) == {2 * ITERATIONS * per_batch}
    if batch == 7:
        log = traced(program, group, tmp_path)
        made = log.count(f"{call}(") if call else log.count("io_uring_enter(") / 2
        assert made == (TOTAL + 1) * per_batch  # and one trial batch


@pytest.mark.parametrize("between", ["threads", "processes"])
def test_a_round_trip_switches_away_once_and_both_sides_read(between):
    group = group_for("switches", between=between, cores=1, wss=6400)
    paired, alone = arms_of(group)
    assert paired["checksum"] == alone["checksum"] == TOTAL * (1 + 2 * 100)
    paired, _ = arms_of(group, BRIEF)
    assert undisturbed(paired, "counted_switches") == BRIEF.iterations
    assert undisturbed(paired, "preemptions") == 0


def mixed_group(**settings):
    events = {"syscalls": 3, "switches": 4, "faults": 2}
    return group_for("mixed", -4, **events, **settings)  # before the checks' own groups


@pytest.mark.parametrize("between", ["threads", "processes"])
def test_a_mixed_loop_makes_its_events_and_flushes_after_each(between, program, tmp_path):
    group = mixed_group(between=between)
    assert [arm.name for arm in group.arms] == ["plain", "treated", "inert"]
    for arm in arms_of(group, BRIEF):
        assert usual(arm, "counted_faults") == 2 * BRIEF.iterations
        assert undisturbed(arm, "counted_switches") == 2 * BRIEF.iterations
    log = traced(program, group, tmp_path, "-f", "-e", "mprotect,close", sets=1)
    iterations, span = ITERATIONS + 4, group.arms[1].args["span"] * PAGE
    assert log.count("close(-1") == 3 * iterations * 3
    assert len(re.findall(rf"mprotect\(\w+, {span},", log)) == 2 * iterations * (3 + 4 + 2)


def test_pollution_reads_its_footprint_and_then_four_laps():
    plain, called = arms_of(group_for("pollution", call="read", footprint=5000, wss=64 * 48))
    assert plain["checksum"] == TOTAL * 4 * sum(range(0, 64 * 48, 64))
    assert called["checksum"] - plain["checksum"] == TOTAL * 5000


@pytest.mark.parametrize("which", [0, 1])
def test_generated_code_runs_every_line_once_a_lap(which):
    for arm in arms_of(group_for("itlb", which, pages="base", entries=100)):
        assert arm["checksum"] == TOTAL * 100
