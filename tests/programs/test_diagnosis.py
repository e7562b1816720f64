"""What a probe says of the pages, calls and memory of a command or a running process."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from pytest import approx

import syscost as sc
from support import FIXTURES, HOST, SYSCOST, built, cli_here, timed, timing, wait_until, without
from syscost.core.installation import REFERENCE_RUNS
from syscost.core.run import save_run
from syscost.host.cpu import TlbSize
from syscost.programs.launch.procfs import Usage
from syscost.programs.probe import memory, runs, schedule
from syscost.programs.probe.calibration import FlushCurve, LoopCalibration
from syscost.programs.probe.memory import Footprint
from syscost.programs.probe.shim import Tally

ONCE = {"seconds": 0.2, "rounds": 1, "treatment": "none", "progress": False}
LOOPS = LoopCalibration(
    chase=FlushCurve([0, 1000, 2000, 4000], [0, 20_000, 20_000, 0]),
    dependent_ns=20,
    overlapped_ns=2,
    nearby_ns=4,
    kernel_refill_ns={"stat": 200},
    tlb=TlbSize(2000),
)


@timed
def test_a_static_programs_touched_pages_are_those_between_two_calls():
    probe = sc.probe([built("probe_subject", "-static"), "touch", "200"], **ONCE)
    with timing():
        assert probe.values["touched_pages"] == approx(200, rel=0.1)
        assert probe.values["wss"] == approx(2000 * 4096, rel=0.2)
    assert probe.measured.value is None


def samples(private, **others):
    usual = {"of_files": 2, "code": 3, "huge": 0, "mappings": 10, "others_ns": 0}
    return pd.DataFrame({"private": private} | usual | others)


def test_a_neighbours_use_of_shared_pages_is_not_counted_but_a_long_gap_is():
    spoilt = memory.touched_pages(samples([20] * 100, code=[3] * 97 + [900] * 3), "")
    assert spoilt.pages.value == approx(25, abs=0.5)
    uneven = memory.touched_pages(samples([0] * 90 + [500] * 10, code=[3] * 90 + [103] * 10), "")
    assert uneven.pages.value == approx(65)
    few = memory.touched_pages(samples([20] * 2), "too few")
    assert (few.pages, few.method) == (sc.Estimate(), "too few")


def test_a_flush_costs_a_chase_for_each_mapping_less_for_other_pages_and_nothing_beyond_reach():
    def cost(pages, **shares):
        return memory.flush_cost(LOOPS, memory.touched_pages(samples([pages - 5] * 9), ""), shares)

    assert vars(cost(100)) == approx({"value": 10 * 20 + 90 * 4, "low": 200, "high": 2000})
    assert cost(100, statx=0.25, getppid=0.75).value == approx(560 + 50)
    assert cost(5000).high == 0


@timed
def test_calls_are_ranked_by_their_time_and_small_ones_get_advice():
    probe = sc.probe([built("probe_subject"), "dear"], **ONCE)
    table = probe.costs
    with timing():
        assert (next(iter(probe.calls)), table.index[0]) == ("write", "read")
        assert list(table["typical_bytes"][["read", "write"]]) == [1 << 18, 10]
        assert 0.6 < table["cpu_share"].sum() <= 1
        (tip,) = probe.advice
    assert (
        tip.action == "Batch write calls by 16" and "89% of the program's write calls" in tip.note
    )
    assert tip.saving.value == approx(table["cpu_share"]["write"] * 8 / 9 * 15 / 16, rel=0.02)


@timed
def test_fortified_and_less_common_calls_are_seen():
    subject = built("probe_subject", "-D_FORTIFY_SOURCE=2")
    assert b"__read_chk" in subject.read_bytes()
    probe = sc.probe([subject, "uncommon"], **ONCE)
    names = ("read", "pselect6", "ppoll", "statx", "getdents64", "clock_nanosleep")
    with timing():
        assert probe.to_json()["seen_share"] > 0.99
        assert [probe.calls.get(name) for name in names] == approx([1 / 6] * 6, abs=0.01)


def test_a_sanitized_program_starts():
    subject = built("probe_subject", "-fsanitize=address")
    probe = sc.probe([subject, "finite"], **ONCE | {"seconds": 60})
    assert "getppid" in probe.calls and probe.to_json()["seen_share"] > 0.5


def test_a_jvms_statistics_do_not_make_it_a_writer(program, tmp_path):
    source = tmp_path / "Spin.java"
    source.write_text("class Spin { public static void main(String[] a) { for (;;); } }")
    probe = sc.probe([program("java"), source], warm_up=0.5, **ONCE)
    assert "was ended by syscost in its one round" in " ".join(probe.warnings)
    assert "writes" not in " ".join(probe.warnings)


@timed
def test_the_steady_phase_is_found_and_a_roaming_program_is_sent_to_a_trial():
    probe = sc.probe([built("probe_subject"), "roam"], **ONCE | {"rounds": 2})
    with timing():
        assert probe.to_json()["warm_up_s"] > 0.3
        assert probe.values["page_faults_per_s"] < 1000
        assert probe.values["wss"] == approx(64 << 20, rel=0.1)
        assert probe.memory.miss_share.high > 0.005 and probe.memory.huge_share == 0
    # The shortest window that could be seen decides how many of its misses are certain.
    is_much = probe.memory.miss_share.value >= 0.05
    assert probe.memory.tlb_bound == ("likely" if is_much else "possibly")
    assert "syscost trial --set change=thp -- " in repr(probe).partition("trial:\n")[2]


def test_start_up_ends_when_both_memory_and_calls_have_settled():
    def first(sizes, calls):
        totals = pd.Series([0, *calls]).cumsum()
        pairs = zip([0, *sizes], totals, strict=True)
        moments = [runs.Moment(0, Tally(Counter(read=n)), Usage(), 0, m << 20) for m, n in pairs]
        return runs.steady_from(moments)

    assert first([50] * 12, [500] * 12) == 1
    assert first([10, 20, 30, 40] + [50] * 8, [500] * 12) == 6
    assert first([50] * 12, [9000] * 4 + [500] * 8) == 4


@pytest.mark.parametrize(
    ("programs", "first"),
    [
        ([3, 3, 3], 1),
        ([19, 35, 39], 3),  # The last moment, so nothing is steady yet.
        ([19, 35, 39, 39, 39, 39], 4),
        (range(10, 200, 10), 1),  # A script whose work is to run programs.
    ],
)
def test_start_up_lasts_while_a_wrapper_script_runs_programs(programs, first):
    moments = [runs.Moment(0, Tally(), Usage(), programs=count) for count in (0, *programs)]
    assert runs.steady_from(moments) == first


@timed
def test_a_short_probe_measures_the_program_and_not_its_wrapper_script():
    wrapper = "timeout 0.25 sh -c 'while :; do /bin/true; done'; exec \"$@\""
    program = [sys.executable, "-IS", "-c", "import os\nwhile True: os.getppid()"]
    probe = sc.probe(["sh", "-c", wrapper, "sh", *program], **ONCE | {"seconds": 0.1})
    with timing():
        assert probe.values["page_faults_per_s"] < 100


@pytest.mark.parametrize(
    ("pages", "huge_share", "verdict", "change"),
    [
        ([500] * 5, 0, "unlikely", "thp"),
        ([500, 600, 900, 1500, 2500], 0, "unlikely", "thp"),
        # From 0.4% of its time to 4%.
        ([4000, 5000, 6000, 7000, 8000], 0, "possibly", "thp"),
        ([9000, 20_000, 30_000, 30_000, 30_000], 0, "likely", "thp"),
        ([9000, 20_000, 30_000, 30_000, 30_000], 1, "unknown", "no-thp"),
    ],
)
def test_the_tlb_is_blamed_only_for_misses_that_must_happen(pages, huge_share, verdict, change):
    sizes = [count * 4096 for count in pages]
    footprint = Footprint(sizes, sizes[-1], sizes[-1] * huge_share)
    found = memory.assess_memory([footprint] * 6, HOST, LOOPS, busy=1)
    assert (found.tlb_bound, found.change, found.huge_share) == (verdict, change, huge_share)
    assert [window.wss.low for window in found.windows] == sizes


def test_the_trial_that_a_card_suggests_keeps_the_lines_of_a_script():
    probe = sc.load(next(REFERENCE_RUNS.glob("cells/probe-3a4e*")))
    printed = str(probe).partition("trial:\n")[2].partition("Warning:")[0]
    assert "\n" in (script := probe._found.command[-1]) and shlex.split(printed)[-1] == script


def test_a_stored_likely_that_went_by_the_dearest_walks_is_only_possibly():
    stored = FIXTURES / "probe-tlb-format-1.parquet"
    header = json.loads(pq.read_metadata(stored).metadata[b"syscost"])
    assert header["plan"]["probe"]["memory"]["tlb_bound"] == "likely"
    assert sc.load(stored).memory.tlb_bound == "possibly"


@timed
def test_a_program_that_makes_no_calls_gets_a_sentence():
    probe = sc.probe([built("probe_subject"), "compute"], **ONCE)
    with timing():
        assert probe.values["syscalls_per_s"] == 0
    assert probe.values["touched_pages"] is None and "The program made no system calls" in repr(
        probe
    )


@timed
def test_twins_check_a_static_programs_prediction(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_TRACED_S", 60)
    command = [built("probe_subject", "-static"), "finite", "10000"]
    probe = sc.probe(command, tax_ns=2000, twins=True, rounds=6, seconds=60, progress=False)
    assert "one under the filter" in " ".join(repr(probe).split())
    with timing():
        assert probe.measured.value > 0.5
        assert probe.measured.value == approx(probe.predicted.value, rel=0.5)


def test_a_saved_probe_opens_whole_and_feeds_a_prediction(tmp_path):
    path = tmp_path / "probe.parquet"
    probe = sc.probe([built("probe_subject"), "steady"], out=path, **ONCE)
    again = sc.load(path)
    assert isinstance(again, sc.Probe) and again.to_json() == probe.to_json()
    assert again.estimate("ns").value == approx(1e9 / probe.values["syscalls_per_s"], rel=0.01)
    (tmp_path / "probe.json").write_text(json.dumps(probe.to_json(), allow_nan=False))
    for source in (probe, path, tmp_path / "probe.json"):
        found = sc.predict("published:gregg", source).to_json()
        assert found["workload"]["touched_pages"] == round(probe.values["touched_pages"])


def test_a_probe_opens_and_is_billed_without_linux():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["syscost._kernels", "syscost._starter", "fcntl"]))
import syscost as sc
sc.probe, sc.trial, sc.bill(sc.load({str(FIXTURES / "probe-format-1.parquet")!r}))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_probes_figures_are_found_by_name_and_it_is_not_repeated_from_its_file():
    probe = sc.load(FIXTURES / "probe-format-1.parquet")
    assert probe.estimate("overhead") == probe.measured != sc.Estimate()
    assert probe.estimate("wss").value == probe.values["wss"]
    with pytest.raises(sc.SyscostError, match="Did you mean 'overhead'"):
        probe.estimate("overhaed")
    with pytest.raises(sc.SyscostError, match="Run `syscost probe` again"):
        sc.repeat(probe)


def test_a_damaged_probe_is_named(tmp_path):
    run = sc.load(FIXTURES / "probe-format-1.parquet")._run
    for stored in ({}, run.plan["probe"] | {"counts": {}}):
        save_run(replace(run, plan=run.plan | {"probe": stored}), tmp_path / "probe.parquet")
        with pytest.raises(sc.SyscostError, match="damaged"):
            sc.load(tmp_path / "probe.parquet")


@contextmanager
def running(*words):
    with subprocess.Popen([built("probe_subject"), *words]) as process:
        try:
            yield process
        finally:
            process.kill()


def tracer_of(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("TracerPid:")[2].split()[0])


def is_left_alone(process):
    wait_until(lambda: not tracer_of(process), 10)
    time.sleep(0.05)
    return process.poll() is None and "stop" not in psutil.Process(process.pid).status()


def skip_if_ptrace_is_for_parents():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if os.geteuid() and scope.exists() and scope.read_text().strip() != "0":
        pytest.skip("Yama allows only a process's ancestors to trace it")


@timed
def test_a_running_process_is_observed_and_left_as_it_was():
    skip_if_ptrace_is_for_parents()
    with running("steady") as process:
        done = cli_here(
            "probe", "--pid", process.pid, "--rounds=2", "--seconds=0.1", "--trace", "--json"
        )
        assert is_left_alone(process)
    found = json.loads(done.stdout)
    assert (found["provenance"], found["verdict"]) == ("measured", "nothing to check")
    with timing():
        assert found["values"]["syscalls_per_s"] == approx(200_000, rel=0.2)
        assert found["calls"]["read"] == approx(0.75, abs=0.02)
        assert 0 < found["values"]["touched_pages"] < 30


def test_without_trace_a_running_process_is_only_looked_at(program, tmp_path):
    log, calls = tmp_path / "log", "trace=ptrace,kill,write"
    with running("steady") as process:
        words = ("probe", "--json", "--pid", str(process.pid), "--rounds=1", "--seconds=0.1")
        strace = [program("strace"), "-y", "-fo", log, "--seccomp-bpf", "-e", calls]
        found = json.loads(subprocess.check_output([*strace, *SYSCOST, *words]))
    names_it = re.compile(rf"(/proc/|ptrace\(\w+, |kill\(){process.pid}\b")
    touching = [line for line in log.read_text().split("\n") if names_it.search(line[8:])]
    touching = [line for line in touching if "write(1<" not in line and "write(2<" not in line]
    assert touching and all('/clear_refs>, "1"' in line for line in touching)
    assert found["values"]["page_faults_per_s"] == 0
    assert "--trace" in found["methods"]["syscalls_per_s"]


def test_tracing_cuts_no_wait_short():
    skip_if_ptrace_is_for_parents()
    with running("exact") as process:
        assert "getppid" in sc.probe(pid=process.pid, trace=True, **ONCE).calls
        assert is_left_alone(process)


def test_without_ptrace_a_running_process_gets_what_proc_allows():
    with running("steady") as process:
        words = ("probe", "--json", "--trace", "--pid", process.pid, "--rounds=1", "--seconds=0.1")
        found = json.loads(without("ptrace", *SYSCOST, *words).stdout)
    assert found["values"]["wss"] > 0 and found["values"]["syscalls_per_s"] is None
    assert "reads and writes alone" in found["methods"]["syscalls_per_s"]
    assert "ptrace was refused" in found["warnings"][0]


def test_a_kill_never_leaves_the_process_stopped_or_traced():
    skip_if_ptrace_is_for_parents()
    with running("steady") as process:
        words = ["probe", "--pid", str(process.pid), "--trace", "--rounds=1", "--seconds=0.1"]
        with subprocess.Popen([*SYSCOST, *words], stdout=subprocess.DEVNULL) as probe:
            wait_until(lambda: tracer_of(process))
            probe.kill()
        assert is_left_alone(process)


def test_a_process_that_is_gone_or_is_syscost_gets_a_sentence():
    with subprocess.Popen(["true"]) as ended:
        wait_until(lambda: psutil.Process(ended.pid).status() == psutil.STATUS_ZOMBIE)
        assert "has ended" in cli_here("probe", "--pid", ended.pid).stderr
    done = cli_here("probe", "--pid", ended.pid)
    assert done.returncode == 2 and f"There is no process {ended.pid}" in done.stderr
    assert "observe itself" in cli_here("probe", "--pid", os.getpid()).stderr


def test_another_users_process_gets_a_sentence(monkeypatch):
    with running("steady") as process:
        monkeypatch.setattr(os, "getuid", lambda: os.geteuid() + 1)
        with pytest.raises(sc.SyscostError, match="another user's"):
            sc.probe(pid=process.pid)
