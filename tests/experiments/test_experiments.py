"""The experiments on this machine: effects far above the noise, and what may be missing."""

import os
import platform

import pytest

import syscost as sc
from support import built, skip_if_every_call_flushes, timed, timing
from syscost.host.limits import second_core
from syscost.sampling import worker

ROUGH = {"budget": 0.5, "rounds": 3, "progress": False}


@timed
def test_preallocating_unused_pages_wastes_time_and_memory():
    settings = {"pages": "base", "order": "random", "touch_every": 64, "size": "8MiB"}
    alone, batched = sc.measure("faults", batch=[1, 64], **settings, **ROUGH).table.itertuples()
    assert (alone.resident_per_page, batched.resident_per_page) == (1, 64)
    with timing():
        assert batched.ns > 3 * alone.ns > 300


@timed
def test_times_are_for_one_message():
    run = sc.measure("batching", method=["single", "vectored"], batch=[1, 8, 64], **ROUGH)
    ns = run.table.set_index(["method", "batch"])["ns"]
    assert run.estimate("syscalls_per_message", method="vectored", batch=8).value == 0.25
    blocks = run.samples.query("method == 'single' and batch == 64")
    unfiltered_ns = (blocks["elapsed_ns"] / blocks["iterations"]).median()
    with timing():
        assert 0.65 < ns["single", 64] / unfiltered_ns < 1.5
        assert 1 / 8 < ns["single", 64] / ns["single", 1] < 8  # and not 64, or a 64th
        assert ns["vectored", 64] < ns["vectored", 1] / 3


@timed
def test_a_switch_costs_more_than_nothing_and_less_than_its_round_trip():
    row = sc.measure("switches", cores=1, between="processes", wss=0, **ROUGH).table.iloc[0]
    with timing():
        assert 100 < row["switch_ns"] < row["ns"] / 2
        assert 0.7 < 2 * row["switch_ns"] / (row["ns"] - row["alone_ns"]) < 1.4


@timed
def test_a_large_read_slows_a_cached_working_set_and_no_call_does_not():
    run = sc.measure("pollution", footprint="4MiB", wss="16KiB", **ROUGH)
    read, none = (run.estimate("slowdown", call=call).value for call in ("read", "none"))
    with timing():
        assert read > max(0.3, 3 * abs(none))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the ceiling is x86's")
@timed
def test_timing_finds_the_x86_ceiling():
    run = sc.measure("invalidation", hot_pages=256, invalidated=[1, 8, 16, 33, 34, 48], **ROUGH)
    skip_if_every_call_flushes(run)
    with timing():
        assert run.derived("ceiling_pages").value == 33


@timed
def test_a_flush_costs_each_page_of_code_a_walk_and_the_placebo_does_not():
    run = sc.measure("itlb", pages="base", entries=16, **ROUGH)
    skip_if_every_call_flushes(run)
    flush, placebo = (run.estimate(f"{n}_ns_per_page").value for n in ("refill", "placebo"))
    with timing():
        assert flush > max(2, 2 * abs(placebo))


@pytest.fixture
def without(monkeypatch):
    sandbox = built("sandbox")
    usual = worker.worker_command()
    return lambda facility: monkeypatch.setattr(
        worker, "worker_command", lambda: [sandbox, facility, *usual]
    )


SMALL = {"size": "4MiB", "order": "random", "touch_every": 4}


@pytest.mark.parametrize(
    ("facility", "experiment", "settings", "words"),
    [
        ("io_uring", "batching", {"method": "mmsg,io_uring", "batch": 2}, "io_uring_disabled"),
        ("populate", "faults", SMALL | {"pages": "base", "batch": "1,8"}, "Linux 5.14"),
        ("thp", "faults", SMALL | {"batch": 1}, "did not grant huge pages"),
    ],
)
def test_a_missing_facility_is_reported_and_the_rest_runs(
    without, facility, experiment, settings, words
):
    without(facility)
    run = sc.measure(experiment, **settings, **ROUGH)
    (missing,) = run.to_json()["unavailable"]
    assert words in missing["reason"]
    assert len(run.table) == 1
    assert any(words in warning for warning in run.warnings)
    assert run.chart().to_dict()


def test_forbidden_executable_memory_is_reported(without):
    without("exec")
    with pytest.raises(sc.SyscostError, match=r"Executable memory was refused.*policy"):
        sc.measure("itlb", entries=8, **ROUGH)


def test_a_batch_too_large_for_the_socket_is_reported():
    run = sc.measure("batching", method="mmsg", batch=[1, 1024], message_bytes="64KiB", **ROUGH)
    assert "socket's buffer" in run.to_json()["unavailable"][0]["reason"]


def test_with_one_cpu_the_rest_of_the_switches_run():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        run = sc.measure("switches", between="threads", wss=0, **ROUGH)
    finally:
        os.sched_setaffinity(0, allowed)
    assert list(run.table["cores"]) == [1]
    assert run.estimate("switch_ns", cores=2).value is None
    assert any("only one core" in warning for warning in run.warnings)


def test_a_hyperthread_is_not_a_second_core(tmp_path, monkeypatch):
    for cpu, siblings in enumerate(["0-1", "0-1", "2-3", "2-3"]):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(siblings)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    assert second_core(3, tmp_path) == 1
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3})
    assert second_core(3, tmp_path) is None


@pytest.mark.parametrize(
    ("experiment", "settings", "cause"),
    [
        ("mixed", {"switches": 3}, "pairs"),
        ("mixed", {"switches": 0, "faults": 0, "syscalls": 0}, "at least one"),
        ("mixed", {"treatment": "seccomp"}, "none, placebo, flush"),
        ("batching", {"message_bytes": 12}, "multiple of 8"),
        ("batching", {"batch": 5000}, "outside the range"),
        ("switches", {"cores": 3}, "outside the range"),
    ],
)
def test_bad_settings_name_their_cause(experiment, settings, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        sc.measure(experiment, **settings)


def test_a_mapping_beyond_the_memory_is_refused_at_once(monkeypatch):
    from syscost.host.limits import Headroom
    from syscost.sampling import pages

    monkeypatch.setattr(pages, "memory_headroom", lambda: Headroom(1 << 30, "a limit"))
    with pytest.raises(sc.SyscostError, match="a limit leaves 1 GiB"):
        sc.measure("faults", size="2GiB")
