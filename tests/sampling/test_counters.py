"""The perf_event_open path, driven by software events, and the choice of hardware ones."""

import errno
import os
import subprocess
from dataclasses import replace
from statistics import median

import pytest

import syscost as sc
from support import made_up_run, sweep_params, timed, timing
from syscost.experiments.catalog import make_request
from syscost.host.cpu import describe_pmu
from syscost.host.limits import choose_cpu
from syscost.results.measure import measure_request
from syscost.sampling.allocation import Cost
from syscost.sampling.counting import choose_events, counter_plan, counting_visits
from syscost.sampling.plan import Arm, Event, Group, Visit
from syscost.sampling.worker import decode_records, encode_plan, run_worker, worker_command
from syscost.stats.counters import COUNTS

SOFTWARE, TASK_CLOCK, PAGE_FAULTS, NO_SUCH_EVENT = 1, 1, 2, 9999
CALLS = [Group((Arm("plain", "call", {"call": "getpid"}),))]
VISITS = [Visit(0, 41, 41, iterations=1000)]


def clock(group, metric):
    return Event(group, metric, SOFTWARE, TASK_CLOCK)


def counted(*events):
    records = run_worker(CALLS, VISITS, choose_cpu(), 0, events=events)
    return records.visits[0]["arms"][0]["metrics"], records.counters


@pytest.fixture(autouse=True, scope="module")
def perf_is_allowed():
    if counted(clock("a", "a"))[1][0]["errno"] and not os.environ.get("SYSCOST_REQUIRE_PROGRAMS"):
        pytest.skip("perf_event_open is forbidden here")


def median_ratio(counts, elapsed):
    return median(a / b for a, b in zip(counts, elapsed, strict=True) if a is not None)


@timed
def test_a_group_counts_the_timed_block_and_adds_events_of_one_metric():
    events = [clock("a", "once"), Event("a", "faults", SOFTWARE, PAGE_FAULTS)]
    metrics, _ = counted(*events, clock("b", "twice"), clock("b", "twice"))
    assert median(count for count in metrics["faults"] if count is not None) == 0
    turns = [(a is None, b is None) for a, b in zip(metrics["once"], metrics["twice"], strict=True)]
    assert {*turns[::2]} | {*turns[1::2]} == {(True, False), (False, True)}
    assert len({*turns[::2]}) == 1
    with timing():
        assert median_ratio(metrics["once"], metrics["elapsed_ns"]) == pytest.approx(1, rel=0.25)
        assert median_ratio(metrics["twice"], metrics["elapsed_ns"]) == pytest.approx(2, rel=0.25)


def test_a_group_with_a_refused_event_is_wholly_absent_and_the_others_count():
    broken = [clock("a", "half"), Event("a", "other_half", SOFTWARE, NO_SUCH_EVENT)]
    metrics, reports = counted(*broken, clock("b", "whole"))
    assert "whole" in metrics
    assert not {"half", "other_half"} & set(metrics)
    assert [report["errno"] for report in reports] == [errno.ENOENT, 0]


def test_a_group_that_never_runs_is_missing_and_not_zero():
    """Bound to another CPU, it is enabled but never scheduled, as when multiplexed out."""
    cpu = choose_cpu()
    if not (others := set(range(os.cpu_count())) - {cpu}):
        pytest.skip("there is only one CPU")
    plan = encode_plan(CALLS, VISITS, [clock("a", "elsewhere")], cpu=cpu, seed=0)
    plan = plan.replace(f"config={TASK_CLOCK} cpu={cpu}", f"config={TASK_CLOCK} cpu={min(others)}")
    records = decode_records(subprocess.check_output(worker_command(), input=plan.encode()))
    assert records.counters[0]["errno"] == 0
    assert "elsewhere" not in records.visits[0]["arms"][0]["metrics"]


@timed
def test_counts_reach_the_tools_columns():
    """With the task clock standing in for cycles, a CPU-second has a million thousand."""
    request = make_request("sweep", {"treatment": "none", "reads": 0}, budget=1, rounds=3)
    events = [clock("core", "cpu_cycles"), *[clock("core", "instructions")] * 2]
    counters = measure_request(replace(request, events=events), None, False, False).counters
    assert list(counters.table["side"]) == ["baseline", "treated"]
    assert counters.table["LLC%"].isna().all()
    assert set(counters.unknown) == set(COUNTS) - {"cpu_cycles", "instructions"}
    with timing():
        assert counters.table["K_CYCLES"].between(0.65e6, 1.5e6).all()
        assert list(counters.table["IPC"]) == pytest.approx([2, 2], rel=0.1)


def test_no_process_both_counts_and_gives_times():
    request = make_request("switches", {"cores": 1, "wss": 0, "between": "threads"}, 0.3, 2)
    timed_with = []

    def worker(groups, visits, cpu, seed, tick=lambda: None, waiting=None, events=()):
        records = run_worker(groups, visits, cpu, seed, tick, waiting, events)
        for arm in (arm for visit in records.visits for arm in visit["arms"] if events):
            arm["metrics"]["elapsed_ns"] = [-1] * len(arm["metrics"]["elapsed_ns"])
        timed_with.append(bool(events))
        return records

    request = replace(request, events=[clock("core", "cpu_cycles")], worker=worker)
    run = measure_request(request, None, False, False)
    assert timed_with[-4:] == [False, True, False, True]
    assert run.samples["elapsed_ns"].min() > 0
    assert (run.samples["elapsed_ns"].notna() != run.samples["cpu_cycles"].notna()).all()
    assert run.estimate("cpu_cycles").value > 0


def test_where_a_reading_flushes_the_tlb_the_counted_blocks_are_long():
    def block_ns(**flags):
        (visit,) = counting_visits(CALLS, {0: Cost(6e4, 100)}, [clock("a", "a")], 1, flags)
        return visit.block_ns

    assert block_ns(pti=True, pcid=False) >= 10 * block_ns(pti=True, pcid=True)


def test_counts_that_were_not_taken_are_unknown_with_the_reason():
    run = sc.measure("syscall", call="getpid", rounds=1, counters=False, progress=False)
    assert run.estimate("llc_hit_ratio") == sc.Estimate()
    assert run.to_json()["counters"]["unknown"]["llc_misses"] == "counters were switched off"


def test_a_pmu_that_only_reads_zero_gives_no_counts():
    arm = {"elapsed_ns": 500, "cpu_cycles": 0, "dtlb_walks": 0}
    run = sc.Measurement(made_up_run([(sweep_params(), {"plain": arm})]))
    assert run.estimate("dtlb_walks") == sc.Estimate()


def host(vendor, family, model, name="cpu", kind=4, hybrid=False, architecture="x86_64"):
    return {
        "cpu": {"vendor": vendor, "family": str(family), "model": str(model)},
        "architecture": architecture,
        "pmu": {"name": name, "type": kind, "hybrid": hybrid, "paranoid": 3},
    }


def codes(events, metric):
    return [(event.type, event.config) for event in events if event.metric == metric]


@pytest.mark.parametrize(
    ("model", "walks", "cycles"),
    [
        (0x3E, [0x8108, 0x0149], [0x8408, 0x0449]),
        (0x4F, [0x0108, 0x0149], [0x1008, 0x1049]),
        (0x55, [0x0108, 0x0149], [0x1001008, 0x1001049]),
        *((m, [0x0E12, 0x0E13], [0x1001012, 0x1001013]) for m in (0x8F, 0xAA, 0xBD, 0xC6, 0xCC)),
    ],
)
def test_intel_walk_events_by_generation(model, walks, cycles):
    events = choose_events(host("GenuineIntel", 6, model))
    assert codes(events, "dtlb_walks") == [(4, code) for code in walks]
    assert codes(events, "dtlb_walk_cycles") == [(4, code) for code in cycles]
    assert {event.metric for event in events} == set(COUNTS)
    assert max(sum(e.group == event.group for e in events) for event in events) <= 4


def test_a_hybrid_cpus_small_core_gets_its_own_pmu_and_no_big_core_events():
    events = choose_events(host("GenuineIntel", 6, 0x97, "cpu_atom", 10, hybrid=True))
    assert codes(events, "instructions") == [(0, 10 << 32 | 1)]
    assert not codes(events, "dtlb_walk_cycles")
    assert codes(events, "itlb_walks") == [(10, 0x0E85)]


def test_an_unknown_intel_core_gets_no_walks_since_the_generic_event_may_be_fills():
    assert not codes(choose_events(host("GenuineIntel", 6, 0x5C)), "itlb_walks")


def test_amds_cache_misses_are_not_passed_off_as_the_llcs():
    zen = host("AuthenticAMD", 25, 1)
    unknown = counter_plan(zen, choose_events(zen), [])["unknown"]
    assert set(unknown) == {"llc_references", "llc_misses", "dtlb_walk_cycles", "itlb_walk_cycles"}


def test_arm_counts_walks_and_not_first_level_refills():
    arm = host("0x41", 8, "0xd0c", "armv8_pmuv3_0", 8, architecture="aarch64")
    arm["pmu"]["events"] = ["dtlb_walk"]
    assert codes(choose_events(arm), "dtlb_walks") == [(8, 0x34)]
    assert "itlb_walks" in counter_plan(arm, choose_events(arm), [])["unknown"]


def test_reasons():
    bare = host("GenuineIntel", 6, 0x55, name=None)
    assert "no PMU" in counter_plan(bare, choose_events(bare), [])["unknown"]["cpu_cycles"]
    locked = host("GenuineIntel", 6, 0x55)
    reports = [{"group": "core", "errno": errno.EACCES, "user_only": True}]
    reason = counter_plan(locked, choose_events(locked), reports)["unknown"]["cpu_cycles"]
    assert "perf_event_paranoid, now 3" in reason


def test_each_cpu_of_a_hybrid_finds_its_own_pmu(tmp_path):
    for name, kind, cpus in (("cpu_core", 4, "0-7"), ("cpu_atom", 10, "8-11,14")):
        folder = tmp_path / "sys/bus/event_source/devices" / name
        folder.mkdir(parents=True)
        (folder / "type").write_text(str(kind))
        (folder / "cpus").write_text(cpus)
    assert [describe_pmu(cpu, tmp_path)["type"] for cpu in (7, 8, 14, 12)] == [4, 10, 10, None]
