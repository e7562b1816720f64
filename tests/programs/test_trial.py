"""Trials: known answers, changes that are verified from outside, and bad input."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import syscost as sc
from support import FIXTURES, HOST, MIB, SYSCOST, built, cli_here, cli_json, timed, timing, without
from syscost.core.run import Point, Run
from syscost.host.claims import claim_cores
from syscost.host.limits import Headroom, choose_cpu
from syscost.host.procfs import parse_fields, read_choice
from syscost.programs.trial import runs, schedule, verdict
from syscost.programs.trial.changes import parse_changes
from syscost.results.recording import Recording

STATUS = parse_fields(Path("/proc/self/status").read_text())
SPECTRE_V2 = Path("/sys/devices/system/cpu/vulnerabilities/spectre_v2")
needs_madvise = pytest.mark.skipif(
    read_choice(Path("/sys/kernel/mm/transparent_hugepage/enabled")) != "madvise",
    reason="huge pages are not given only on request here",
)


def work(steps=10, mebibytes=0):
    return [str(built("trial_subject", "-static")), str(steps), str(mebibytes)]


def python(script):
    return [sys.executable, "-S", "-c", script]


def trial(command, change="none", rounds=1, **options):
    return sc.trial(command, change, rounds=rounds, progress=False, **options)


def rows(run):
    return {row["change"]: row for row in run.to_json()["rows"]}


def profile(folder, name, *rules, default="SCMP_ACT_ALLOW"):
    (folder / name).write_text(json.dumps({"defaultAction": default, "syscalls": list(rules)}))
    return f"seccomp:{folder / name}"


@timed
def test_it_finds_a_known_effect_and_keeps_the_contract(tmp_path):
    changes = f"change=env:STEPS=30,command:{shlex.join(work(20, 24))},none"
    out = tmp_path / "hosts/a.parquet"
    out.parent.mkdir()
    words = ("trial", "--set", changes, "--rounds", 6, "--out", out, "--json", "--", *work(20))
    done = cli_here(*words)
    assert done.returncode == 0, done.stderr
    longer, larger, same = (result := json.loads(done.stdout))["rows"]
    assert all(row["applied"] and row["provenance"] == "measured" for row in result["rows"])
    assert larger["treated_peak_bytes"]["value"] - larger["peak_bytes"]["value"] > 23 * MIB
    assert larger["peak_bytes"]["value"] < 4 * MIB  # The program's own, and not a launcher's.
    assert larger["memory_overhead"]["low"] > 5 and "more memory" in larger["verdict"]
    with timing():
        assert [row["method"] for row in result["rows"]] == ["twins"] * 3
        assert longer["elapsed_change"] == longer["overhead"]
        assert longer["overhead"]["value"] == pytest.approx(0.5, abs=0.08)
        assert "% slower (" in longer["verdict"]
        assert abs(same["overhead"]["value"]) < 0.05 > abs(same["a_a"]["value"])

    stored = sc.load(out)
    assert stored.to_json() == result
    assert "env:STEPS=30" in repr(stored) and "A/A" in json.dumps(stored.chart().to_dict())
    stored.chart("faults").to_dict()
    stored.save(out.with_name("b.parquet"))
    fleet = sc.fleet(out.parent)
    assert len(fleet.table) == 6 and repr(fleet)
    fleet.chart("overhead", change="none").to_dict()
    between = sc.compare(out, stored)
    assert between.estimate("overhead", change="env:STEPS=30").value == 0
    assert between.estimate("added_effect", change="env:STEPS=30").value == 0


def test_a_scripts_children_count_and_each_twin_reads_all_its_input(tmp_path):
    (tmp_path / "input").write_text("7\n")
    script = f"read n; test $n = 7 && (setsid {shlex.join(work(1, 16))} &)"
    row = rows(trial(["sh", "-c", script], stdin=tmp_path / "input", method="twins"))["none"]
    assert row["method"] == "twins" and row["peak_bytes"]["value"] > 16 * MIB


def test_a_trial_is_recorded_and_replayed(tmp_path):
    asked = (sc.trial, [["true"]], {"rounds": 1, "progress": False})
    made = Recording(tmp_path, may_add=True).run(*asked)
    assert Recording(tmp_path).run(*asked).to_json() == made.to_json()


@needs_madvise
def test_huge_pages_are_verified_and_not_called_no_effect():
    found = rows(trial(python("b = bytearray(48 << 20); sum(range(1500000))"), "thp,no-thp"))
    assert found["thp"]["applied"] and found["thp"]["treated_huge_share"]["value"] > 0.5
    assert found["thp"]["treated_faults"]["value"] < found["thp"]["faults"]["value"] / 2
    for row in (found["no-thp"], rows(trial(work(1), "thp"))["thp"]):
        assert not row["applied"] and row["overhead"]["value"] is None
        assert row["verdict"].startswith("not applied")


@needs_madvise
def test_memory_without_malloc_is_collapsed_or_said_to_be_out_of_reach(monkeypatch):
    row = rows(trial(work(60, 32), "thp"))["thp"]
    may_collapse = int(STATUS["CapEff"], 16) >> 23 & 1
    assert ("into huge pages from outside" if may_collapse else "CAP_SYS_NICE") in row["evidence"]
    assert row["applied"] == may_collapse
    monkeypatch.setattr(runs, "collapse", lambda *_: (0, "that is forbidden"))
    row = rows(trial(work(60, 32), "thp"))["thp"]
    assert not row["applied"] and "onto huge ones, because that is forbidden" in row["verdict"]


def test_ssbd_is_verified_in_the_programs_own_state():
    row = rows(trial(["true"], "ssbd"))["ssbd"]
    if STATUS["Speculation_Store_Bypass"] == "thread vulnerable":
        seen = (
            'in /proc/PID/status, Speculation_Store_Bypass was "thread mitigated", against "thread '
            'vulnerable"'
        )
        assert (row["applied"], row["evidence"]) == (True, seen)
    else:
        assert_no_switch(row, "Speculation_Store_Bypass", "SSBD")


def test_stibp_is_applied_only_where_the_kernel_switches_it_for_a_process():
    row = rows(trial(["true"], "stibp"))["stibp"]
    seen = (
        'in /proc/PID/status, SpeculationIndirectBranch was "conditional disabled", against '
        '"conditional enabled"'
    )
    if STATUS.get("SpeculationIndirectBranch") != "conditional enabled":
        assert_no_switch(row, "SpeculationIndirectBranch", "STIBP")
    elif "STIBP: conditional" in SPECTRE_V2.read_text():
        assert (row["applied"], row["evidence"]) == (True, seen)
    else:  # The line changed for IBPB alone.
        why = (
            "this kernel does not switch STIBP on for single processes, as happens where it sees "
            "no hyperthreads"
        )
        assert (row["applied"], row["evidence"]) == (False, f"{seen}, but {why}")


def assert_no_switch(row, line, mitigation):
    """Where a process has no say, the kernel refuses the request, or the state stays as it was."""
    state = STATUS.get(line, "not shown")
    assert row["applied"] is False
    assert row["evidence"].startswith(
        (
            f"true could not be started. The kernel refused {mitigation}: ",
            f'{line} was "{state}", against "{state}"',
        )
    )


def test_each_bad_change_is_named_and_the_others_still_run(tmp_path):
    (tmp_path / "cut.json").write_text('{"defaultAction": "SCMP_ACT_ALLOW", "sysc')
    kills = {"names": ["uname"], "action": "SCMP_ACT_KILL_PROCESS"}
    bad = {
        f"seccomp:{tmp_path}/cut.json": "not a usable seccomp profile",
        f"seccomp:{tmp_path}/absent.json": "absent.json",
        profile(tmp_path, "kills.json", kills): "killed by a seccomp filter",
        profile(tmp_path, "all.json", default="SCMP_ACT_ERRNO"): "refused to execute it",
        "env:NOTHING": "env:NAME=VALUE",
        f"env:PATH={os.environ['PATH']}": "has that value already",
        "under:no-such-wrapper": "not found",
        "env:LD_PRELOAD=/usr/lib/libnosuchmalloc.so": "was not seen in the program's memory",
        "env:LD_LIBRARY_PATH=/no/such/folder": "no library from that folder",
        "command:false": "exit status 1",
    }
    good = profile(tmp_path, "good.json", {"names": ["reboot"], "action": "SCMP_ACT_ERRNO"})
    run = trial(["uname"], [*bad, good, "under:nice", "command:uname -r"])
    found = rows(run)
    for change, reason in bad.items():
        assert not found[change]["applied"] and reason in found[change]["verdict"]
        assert any(reason in warning for warning in run.warnings)
    assert found[good]["applied"] and found["under:nice"]["rounds"] == 1
    assert "output differs" in found["command:uname -r"]["verdict"]
    assert "output differs" not in found["under:nice"]["verdict"]
    run.chart().to_dict()


def test_a_kernel_that_refuses_filters_is_named_and_twins_are_not_risked(tmp_path):
    sandbox = profile(tmp_path, "any.json")
    words = ("trial", "--set", f"change={sandbox},none", "--rounds", 1, "--json", "--", "true")
    done = without("seccomp", *SYSCOST, *words)
    refused, other = json.loads(done.stdout)["rows"]
    assert "kernel refused the seccomp filter" in refused["verdict"]
    assert (other["method"], other["rounds"]) == ("sequential", 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--set", "change=tph", "--", "true"], "Unknown change 'tph'"),
        (["--set", "change=seccomp:/dev/null", "--", "true"], "not a usable seccomp profile"),
        (["--set", "change=env:A=1", "--set", "change=sbbd", "--", "true"], "Did you mean 'ssbd'"),
        (["--set", "change=env:A=1,sbbd", "--", "true"], "Did you mean 'ssbd'"),
        (["--set", "change=env:A=1,evn:B=2", "--", "true"], "Unknown change 'evn:B=2'"),
        (["--set", "chnage=thp", "--", "true"], "Did you mean 'change'"),
        (["--budget", "0", "--", "true"], "Bad budget"),
        (["--", "no-such-program"], "not found"),
        (
            ["--", "sh", "-c", "echo broken >&2; exit 3"],
            "--ok-status 3 (ok_status= in Python). Its error output was: broken",
        ),
        (["--", "sh", "-c", "sleep 300 & exit 4"], "exit status 4"),
        (["--load", "true", "--", "true"], "ended before its load began"),
        (["--prepare", "false", "--", "true"], "The preparation did not succeed"),
    ],
)
def test_bad_input_names_its_cause(words, cause):
    done = cli_here("trial", *words)
    assert done.returncode == 2 and cause in done.stderr


def test_a_comma_may_belong_to_an_argument():
    names = [change.name for change in parse_changes("THP, under:taskset -c 0,1,env:A=b,c,none")]
    assert names == ["thp", "under:taskset -c 0,1", "env:A=b,c", "none"]


def test_a_command_that_never_ends_is_given_up(monkeypatch):
    monkeypatch.setattr(runs, "_IDLE_S", 0.2)
    with pytest.raises(sc.SyscostError, match=r"hangs, or waits.*give it a load"):
        trial(["sleep", "300"])


def test_too_little_memory_for_twins_is_named(monkeypatch):
    monkeypatch.setattr(schedule, "memory_headroom", lambda: Headroom(40 * MIB, "the limit"))
    run = trial(work(1, 16), method="twins")
    assert rows(run)["none"]["method"] == "sequential"
    assert "too little memory for its copies" in " ".join(run.warnings)


def awkward(mode, change="env:MORE=1", rounds=1, **options):
    run = trial([built("awkward"), mode], change, rounds, **options)
    return run.to_json()["rows"][0], " ".join(run.warnings)


needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one CPU")


@timed
def test_a_change_that_only_waits_is_slower():
    row, warnings = awkward("waits", rounds=6)
    assert row["method"] == "sequential" and "it waits for" in warnings
    with timing():
        assert "% slower" in row["verdict"] and "CPU time" in row["verdict"]
        assert row["elapsed_change"]["value"] > 0.5 > row["overhead"]["value"]


def test_twins_that_are_asked_for_claim_nothing_of_the_elapsed_time_of_one_that_waits():
    row, _ = awkward("waits", rounds=6, method="twins")
    assert row["method"] == "twins" and row["elapsed_change"]["value"] is None
    assert "CPU time" in row["verdict"] and "slower" not in row["verdict"]


@timed
def test_a_change_that_keeps_more_cpus_busy_has_no_twins():
    row, warnings = awkward("parallel")
    assert row["method"] == "sequential"
    with timing():
        assert "more than one CPU busy with the change" in warnings


@needs_two_cpus
@timed
@pytest.mark.parametrize(
    ("mode", "sign"),
    [
        ("work", "of CPU time when copies shared"),
        ("output", "its output"),
        ("threads", "number of threads"),
    ],
)
def test_a_program_that_is_sized_to_its_cpus_is_not_pinned(mode, sign):
    row, warnings = awkward(f"sized-{mode}", "none")
    assert row["method"] == "sequential" and row["rounds"] == 1
    with timing():
        assert sign in warnings


@timed
def test_a_change_that_chooses_its_own_cpu_has_no_twins():
    row, warnings = awkward("waits", f"under:taskset -c {min(os.sched_getaffinity(0))}")
    assert row["method"] == "sequential"
    with timing():
        assert "it chooses its own CPUs with the change" in warnings


def test_an_accepted_status_hides_no_crash():
    run = trial("sh -c 'exit 1'", "command:sh -c 'echo broken >&2; exit 1'", ok_status=1)
    assert "it may do different work" in run.table["verdict"].iloc[0]


def test_taking_turns_cuts_no_write_short():
    row, _ = awkward("write-whole", "none", method="twins")
    assert (row["method"], row["rounds"]) == ("twins", 1)


@timed
@pytest.mark.parametrize("mode", ["ignores-children", "no-child-wait"])
def test_children_that_nobody_waits_for_count(mode):
    overhead = awkward(mode, rounds=3)[0]["overhead"]
    if "perf_event_open" in overhead.get("reason", ""):
        pytest.skip("perf_event_open is forbidden here")
    with timing():
        assert overhead["value"] == pytest.approx(1.85, abs=0.6)


def test_where_they_cannot_be_counted_the_cpu_time_is_unknown():
    words = ("trial", "--rounds", 1, "--json", "--", built("awkward"), "ignores-children")
    (row,) = json.loads(without("perf", *SYSCOST, *words).stdout)["rows"]
    assert row["overhead"]["value"] is None and "perf_event_open" in row["overhead"]["reason"]
    assert row["method"] == "sequential" and row["wall_ns"]["value"] > 0


@timed
def test_pages_that_a_fork_shares_count_once():
    row, _ = awkward("shares-memory")
    with timing():
        assert row["peak_bytes"]["value"] == pytest.approx(32 * MIB, rel=0.1)
        assert row["treated_peak_bytes"]["value"] == pytest.approx(64 * MIB, rel=0.1)


@timed
@pytest.mark.parametrize(
    ("command", "method", "is_paced"),
    [("set-time", "auto", True), ("set-time", "sequential", True), (None, "sequential", False)],
)
def test_a_program_that_runs_for_a_set_time_is_recognised(command, method, is_paced):
    run = trial([built("awkward"), command] if command else work(150), method=method)
    with timing():
        assert ("runs for a set time" in rows(run)["none"]["verdict"]) == is_paced


@timed
def test_a_set_time_is_recognised_beside_a_busy_process_of_the_same_session():
    def pin():
        os.sched_setaffinity(0, {choose_cpu()})

    with subprocess.Popen([sys.executable, "-c", "while True: pass"], preexec_fn=pin) as busy:
        try:
            command = [*SYSCOST, "trial", "--rounds", "1", "--", built("awkward"), "set-time"]
            said = subprocess.check_output(command, preexec_fn=pin, text=True)
        finally:
            busy.kill()
    with timing():
        assert "runs for a set time" in " ".join(said.split())


@timed
def test_a_preload_or_a_wrapper_is_applied_only_if_it_took_hold():
    changes = ["env:LD_PRELOAD=libm.so.6", "under:env LD_PRELOAD=libnone.so", "under:true"]
    with timing():
        assert list(trial("sleep 0.1", changes).table["applied"]) == [True, False, False]


def test_a_wait_for_a_core_is_announced_on_a_pipe():
    words = [*SYSCOST, "trial", "--rounds", "1", "--", "true"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with claim_cores([choose_cpu()]):
        waiting = subprocess.Popen(words, text=True, **streams)
        said = waiting.stderr.readline()
    waiting.communicate()
    assert said.startswith("Another syscost process is measuring") and waiting.returncode == 0


def made_up(treated, twin=1.0, noise=0.002, rounds=12, elapsed=None, drift=0.0, peaks=(100, 101)):
    """A trial with these CPU times over the baseline's. With an `elapsed` time, it has no twins."""
    chance, blocks = np.random.default_rng(1), []
    for number in range(rounds):
        times = {"plain": 1.0, "twin": twin, "treated": np.resize(treated, rounds)[number]}
        for arm, time in times.items():
            ns = 1e9 * time * (1 + noise * chance.normal()) * (1 + drift * (number % 3))
            wall_ns = ns / time * elapsed if elapsed and arm == "treated" else ns
            blocks.append(
                {"point": 0, "round": number, "set": 0, "arm": arm, "iterations": 1}
                | {"elapsed_ns": ns, "user_ns": ns, "running_ns": wall_ns}
                | dict.fromkeys(("system_ns", "collapsing_ns", "faults", "switches"), 0)
                | {"peak_bytes": peaks[arm == "treated"] * MIB, "reads_and_writes": 0}
                | {"huge_share": 0, "turn_ms": (5, 20)[number % 2], "applied": 1}
            )
    finding = {"applied": True, "method": "sequential" if elapsed else "twins"}
    plan = {"trial": {"program": "x", "is_server": False, "changes": [finding]}}
    logs = ({"started_s": 0.0, "throttled_periods": 0, "regions": [], "refusals": []},) * rounds
    points = (Point({"change": "thp"}, "measured"),)
    return Run("trial", points, pd.DataFrame(blocks), HOST, plan, logs)


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (made_up(0.944, noise=0), "5.6% faster (5.6 to 5.6), for 1% more memory"),
        (made_up(1.0), "no effect found"),
        (made_up(1.0, noise=0.1), "cannot resolve: the change in elapsed time is between"),
        (made_up(1.1, rounds=4), "the change had 4 rounds"),
        (made_up(1.04, twin=1.04), "two unchanged runs differ"),
        (made_up(1.25, twin=1.5), "runs do different work"),
        (made_up([0.95, 0.9]), "between the copies biases the result"),
        (made_up(0.33, noise=0, elapsed=1.9), "90.0% slower (90.0 to 90.0), with 67.0% less CPU"),
        (made_up(1.0, elapsed=0.5), "), with no clear change in CPU time"),
        (made_up(1.25, elapsed=1), "% more CPU time"),
    ],
)
def test_verdicts(run, words):
    said = rows(sc.Trial(run))["thp"]["verdict"]
    assert words in said
    assert said.startswith("cannot resolve") == ("Run the trial with --rounds" in said)


def test_a_chart_says_cannot_resolve_and_draws_no_dot_without_an_interval():
    few, noisy = (sc.Trial(run) for run in (made_up(1.1, rounds=4), made_up(1.0, noise=0.1)))
    for chart in (few.chart(), few.chart("overhead"), noisy.chart()):
        assert "thp: cannot resolve" in chart.to_dict()["description"]
    assert few.chart().title.text == "Nothing to chart" != noisy.chart().title.text
    assert "thp (cannot resolve)" in json.dumps(noisy.chart().to_dict())


def test_a_cards_times_differ_by_what_its_verdict_says():
    """With drift, the medians of the two sides differ by more than any one round does."""
    run = sc.Trial(made_up([0.9, 0.6, 0.9], noise=0, drift=0.5))
    before, after = (float(row["elapsed"].split()[0]) for row in run._card().tables[1])
    change = float(run.estimate("elapsed_change"))
    in_table = float(run.estimate("treated_wall_ns")) / float(run.estimate("wall_ns")) - 1
    assert after / before - 1 == pytest.approx(change, abs=0.005) == in_table


@pytest.mark.parametrize(
    ("peaks", "words"),
    [((2, 2.26), None), ((1000, 1004), None), ((20, 22.6), "for 13% more memory")],
)
def test_memory_is_mentioned_only_where_its_change_matters(peaks, words):
    found = sc.Trial(made_up(0.9, peaks=peaks))
    said = rows(found)["thp"]["verdict"]
    assert said.endswith(words) if words else "memory" not in said
    assert str(found).count("no clear change") == (1 if words else 2)


def test_the_changed_rate_agrees_with_the_change_in_throughput_however_the_machine_drifts():
    # Alone, the changed runs' median would show a gain: its few wins came in the slowest rounds.
    slowness = np.array([0.8, 0.8, 0.8, 1, 1, 3, 3, 3, 3])
    run = made_up([1.075] * 6 + [0.2] * 3, noise=0, rounds=9)
    run.plan["trial"] |= {"per_request": True, "is_server": True}
    for name in ("elapsed_ns", "running_ns"):
        run.samples[name] *= slowness[run.samples["round"]]
    row = sc.Trial(run).table.iloc[0]
    assert row["throughput_change"] == pytest.approx(-0.07, abs=0.001)
    assert row["treated_requests_per_s"] / row["requests_per_s"] == pytest.approx(0.93, abs=0.001)
    assert row["treated_wall_ns"] / row["wall_ns"] - 1 == pytest.approx(row["elapsed_change"])


def test_a_released_trial_opens_and_is_judged_by_its_elapsed_time():
    run = sc.load(FIXTURES / "trial-format-1.parquet")
    quicker, unapplied, waiting = run.to_json()["rows"]
    assert isinstance(run, sc.Trial) and quicker["verdict"].startswith(
        "62.6% faster (60.0 to 65.8)"
    )
    assert waiting["overhead"]["value"] == pytest.approx(0.0978, abs=0.0001)
    assert waiting["verdict"].startswith("122% slower") and not unapplied["applied"]
    assert repr(run) and run.chart().to_dict()


def test_it_stops_by_the_width_of_the_interval_and_not_by_its_sign():
    def resolved(centre, spread, tails=np.nan):
        changes = centre + np.linspace(-spread, spread, 9)
        figures = {"overhead": 0.0, "elapsed_change": changes, "p99_change": tails}
        return verdict.is_resolved(pd.DataFrame(figures))

    assert resolved(0, 0.002) and resolved(0.9, 0.04) and not resolved(0.04, 0.02)
    assert not resolved(0, 0.002, tails=np.linspace(-0.1, 0.1, 9))


def test_a_damaged_trial_is_refused(tmp_path):
    run = made_up(1.0)
    sc.Trial(replace(run, samples=run.samples.drop(columns="faults"))).save(tmp_path / "a")
    with pytest.raises(sc.SyscostError, match="damaged"):
        repr(sc.load(tmp_path / "a"))


def test_a_trial_stops_once_it_is_resolved(monkeypatch):
    monkeypatch.setattr(verdict, "is_resolved", lambda _figures: True)
    monkeypatch.setattr(verdict, "turns_disagree", lambda _figures: False)
    result = cli_json("trial", "--budget", 100, run=lambda *w: cli_here(*w, "--", "true"))
    assert result["complete"] and result["rows"][0]["rounds"] == 9
