"""The probe, on programs whose behaviour is known."""

import contextlib
import json
import math
import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
import pytest
from pytest import approx

import syscost as sc
from support import SYSCOST, built, cli_here, is_running, timed, timing, wait_until
from syscost.host.description import describe_host
from syscost.host.limits import choose_cpu
from syscost.programs.launch.command import parse_command
from syscost.programs.launch.procfs import Usage
from syscost.programs.launch.run import LaunchOptions, Program, ProgramRun
from syscost.programs.probe import runs, schedule, treatment
from syscost.programs.probe.analysis import SyscallRate, find_rate
from syscost.programs.probe.calibration import FlushCurve, LoopCalibration
from syscost.programs.probe.calls import CallPricer
from syscost.programs.probe.runs import ProbedRun, Probing, Round
from syscost.programs.probe.shim import Tally
from syscost.programs.probe.tracer import Trace
from syscost.programs.probe.treatment import (
    filter_cost,
    judge,
    predict_in_program,
    without_treatment,
)

BRIEF = {"seconds": 0.15, "rounds": 6, "progress": False}
COUNT = {"seconds": 0.3, "rounds": 1, "treatment": "none", "progress": False}
# For a command that ends by itself, however slowly.
PATIENT = COUNT | {"seconds": 60}
STEADY_RATE = approx(200_000, rel=0.2)
TOGGLES = tuple({"toggle": kind, "span": 34, "second_page": 33} for kind in ("read", "write"))


@pytest.fixture
def subject():
    return built("probe_subject")


def one_round(command, treated="none", seconds=120, **loops):
    """Measures without timing this machine's loops first."""
    program = Program(parse_command(command, "command"))
    probing = Probing(
        program, None, "it", treated, None, None, 1, 1, seconds, {}, None, LoopCalibration(**loops)
    )
    with ProgramRun(program, LaunchOptions()) as run:
        return ProbedRun(run).measure(probing, 1)[0]


@timed
def test_the_command_line_predicts_and_measures_a_tax(subject):
    options = ("--json", "--set", "tax_ns=1000", "--seconds", 0.15, "--rounds", 6)
    found = json.loads(cli_here("probe", *options, "--", subject, "fixed").stdout)
    expected = found["values"]["syscalls_per_s"] * 1000 / 1e9
    # A neighbour on the same core halves the filter's speed, in calibration or afterwards.
    with timing():
        for name in ("measured", "predicted"):
            assert expected / 3 < found[name]["value"] < expected * 3
        assert abs(found["a_a"]["value"]) < found["measured"]["value"] / 3
        assert (found["seen_share"] or 0) > 0.95
    assert (found["tax_ns"], found["tax_is_default"], found["complete"]) == (1000, False, True)


@timed
@pytest.mark.parametrize(("claimed_ns", "verdict"), [(None, "agrees"), (100, "disagrees")])
def test_a_true_cost_agrees_and_a_false_one_does_not(subject, monkeypatch, claimed_ns, verdict):
    if claimed_ns:
        monkeypatch.setattr(treatment, "filter_cost", lambda _: filter_cost(claimed_ns))
    probe = sc.probe([subject, "fixed"], tax_ns=2000, **BRIEF)
    with timing():
        assert probe.verdict == verdict


@timed
def test_the_default_tax_is_said_to_be_an_example(subject):
    probe = sc.probe([subject, "fixed"], **BRIEF | {"rounds": 1})
    assert (probe.to_json()["tax_ns"], probe.to_json()["tax_is_default"]) == (500, True)
    with timing():
        assert probe.measured.value is not None
    for text in (repr(probe), probe.chart().to_dict()["description"]):
        assert "500 ns to each call. That figure is syscost's own" in " ".join(text.split())


@timed
def test_a_flush_in_a_child_process_costs_its_hot_pages(subject, tmp_path):
    host = describe_host(choose_cpu())
    if host["pti"] and not host["pcid"]:
        pytest.skip("every call flushes already")
    binary = shutil.copy(subject, tmp_path / "<b>subject")
    probe = sc.probe([binary, "child"], treatment="flush", **BRIEF)
    with timing():
        assert probe.verdict == "agrees"
        assert probe.values["touched_pages"] == approx(256 / 4, abs=25)
        assert probe.measured.value > 0.05 + abs(probe.a_a.value)
        assert list(probe.calls)[:2] == ["read", "getppid"]
        assert probe.calls["read"] == approx(0.75, abs=0.01)
        assert 256 * 4096 <= probe.values["wss"] < 4 << 20
    assert "<b>" not in probe._repr_html_()
    assert probe.chart().to_dict()
    assert sc.predict("published:gregg", probe).overhead.value > 0


@timed
def test_a_warm_up_is_left_out_of_the_rates(subject):
    values = sc.probe([subject, "slow-start"], warm_up=0.6, **COUNT).values
    with timing():
        assert values["syscalls_per_s"] == STEADY_RATE
        assert values["page_faults_per_s"] < 1000


@timed
def test_the_calls_are_checked_once_the_program_is_under_way():
    # The start is all calls that the shim sees, and the rest is one that it does not.
    code = "import os\nfor _ in range(20000): os.getppid()\nwhile True: os.getcwd()"
    probe = sc.probe([sys.executable, "-IS", "-c", code], **COUNT | {"seconds": 0.8})
    with timing():
        assert next(iter(probe.calls), None) == "getcwd"
        assert probe.values["syscalls_per_s"] is None


@timed
def test_calls_that_only_a_trace_sees_get_their_rate_from_its_times():
    code = (
        "import os, time\nwhile True:\n os.getcwd()\n end = time.perf_counter() + 300e-6\n"
        " while time.perf_counter() < end: pass"
    )
    probe = sc.probe([sys.executable, "-IS", "-c", code], **COUNT)
    with timing():
        assert "from the CPU time between calls" in probe.methods["syscalls_per_s"]
        assert probe.values["syscalls_per_s"] == approx(1 / 300e-6, rel=0.2)
        assert list(probe.costs["method"]) == ["priced from a loop"]


@pytest.mark.parametrize("stop_ns", [4000, 12_000, 35_000])
def test_what_a_stop_costs_in_that_trace_is_taken_off_each_call_and_gap(stop_ns):
    def found(call_ns, gap_ns):
        times = {"call_ns": call_ns + stop_ns, "gap_ns": gap_ns + stop_ns, "slept": False}
        rows = {"name": "getcwd", "result": 2, "stop_ns": [stop_ns, *[None] * 7]}
        usage = Usage(8e-9 * (call_ns + gap_ns + 2 * stop_ns))
        trace = Trace(Counter(getcwd=8), Counter(), False, usage, pd.DataFrame(rows | times))
        rate = find_rate([], sc.Estimate(), sc.Estimate(), trace, "").per_cpu_s.value
        (call,) = CallPricer(LoopCalibration(), Tally(), trace).rank({"getcwd": 1}, rate)
        return rate, call.ns

    assert found(200, 50) == (None, None)
    assert found(40_000, 60_000) == approx((10_000, 40_000))


def test_futex_calls_that_only_tracing_causes_are_not_counted():
    trace = Trace(Counter(read=1000, futex=900), Counter(read=1000), False)

    def rate(switches):
        return find_rate([], sc.Estimate(1e5), sc.Estimate(switches), trace, "").per_cpu_s.value

    assert (rate(500), rate(1e5)) == approx((1.01e5, 1.9e5))


def test_sleeps_that_only_tracing_causes_do_not_inflate_a_rate_from_reads():
    untraced = Round(Usage(1.0, reads_and_writes=10_000), 1.0, None)
    trace = Trace(Counter(read=100, fcntl=400, nanosleep=500), Counter(), False)
    rate = find_rate([untraced], sc.Estimate(), sc.Estimate(1000), trace, "")
    assert rate.per_cpu_s.value == approx(51_000)


@pytest.mark.parametrize(
    ("treatment", "arms", "toggling_ns", "left_s"),
    [
        ("none", ["plain", "twin"], 0, 1.0),
        ("seccomp", ["plain", "twin", "taxed"], 0, 0.95),
        ("flush", ["plain", "flushed", "inert"], [0, 1e8, 2e7], 0.83),
    ],
)
def test_a_rate_is_over_cpu_time_that_holds_none_of_the_treatment(
    treatment, arms, toggling_ns, left_s
):
    slices = pd.DataFrame({"arm": arms, "calls": 1e5, "cpu_ns": 3e8, "toggling_ns": toggling_ns})
    run = Round(Usage(1.0), 1.0, None, slices=slices)
    added_ns = 0 if treatment == "none" else 500
    assert without_treatment(run, treatment, added_ns).usage.cpu_s == approx(left_s)


def test_a_rate_leaves_out_the_filters_short_path():
    rate = SyscallRate(sc.Estimate(1e6, 5e5, 1e7), {}, 1.0, "").without(200)
    assert rate.per_cpu_s == sc.Estimate(*map(approx, (1.25e6, 1e9 / 1800, 2e7)))


@timed
def test_a_thread_that_only_computes_lowers_the_rate(subject):
    probe = sc.probe([subject, "diluted"], **COUNT)
    with timing():
        assert probe.values["syscalls_per_s"] == approx(100_000, rel=0.45)


@timed
def test_a_program_that_batches_more_when_taxed_is_flagged(subject):
    probe = sc.probe([subject, "batching"], tax_ns=1000, **BRIEF)
    with timing():
        assert probe.verdict == "the program adapts"


@timed
def test_a_static_program_gets_no_false_zero(monkeypatch):
    static = built("probe_subject", "-static")
    probe = sc.probe([static, "steady"], **COUNT)
    with timing():
        assert probe.values["syscalls_per_s"] == STEADY_RATE
    assert "/proc/PID/io" in probe.methods["syscalls_per_s"]
    assert (probe.measured.value, probe.verdict) == (None, "cannot resolve")
    assert "statically linked" in probe.to_json()["reason"]

    monkeypatch.setattr(schedule, "_MOST_TRACED_S", 60)
    finite = sc.probe([static, "finite"], **PATIENT)
    assert finite.calls["getppid"] > 0.95
    assert "all counted by ptrace" in finite.methods["syscalls_per_s"]
    unseen = sc.probe([static, "batching"], **COUNT)
    assert unseen.values["syscalls_per_s"] is None
    assert "statically linked" in unseen.methods["syscalls_per_s"]


GO_LOOP = """package main
import ("os/user"; "syscall")
func main() { user.Current(); for { syscall.Getppid() } }
"""


@pytest.mark.parametrize("cgo", ["0", "1"])
def test_a_go_program_is_traced_and_not_treated(tmp_path, cgo):
    """With cgo it loads the library, which then sees a handful of its calls."""
    if not shutil.which("go"):
        pytest.skip("Go is not installed")
    (tmp_path / "loop.go").write_text(GO_LOOP)
    environment = os.environ | {"CGO_ENABLED": cgo}
    subprocess.run(["go", "build", "loop.go"], cwd=tmp_path, env=environment, check=True)
    probe = sc.probe(tmp_path / "loop", **COUNT)
    assert probe.measured.value is None
    assert probe.calls["getppid"] > 0.5 and probe.values["touched_pages"] > 0
    assert probe.verdict == "cannot resolve"
    assert "loop is a Go program" in probe.to_json()["reason"]


def calls_under_strace(strace, command, log):
    subprocess.run([strace, "-f", "-o", log, *command], check=True)
    # The first execve is strace's own.
    return Counter(re.findall(r"^\d+ +(\w+)\(", log.read_text(), re.MULTILINE)[1:])


@pytest.mark.parametrize("script", [None, "/bin/true; /bin/true; echo > /dev/null"])
def test_the_librarys_own_calls_are_not_counted(program, tmp_path, script):
    command = ["sh", "-c", script] if script else ["/bin/true"]
    expected = calls_under_strace(program("strace"), command, tmp_path / "log")
    calls = sc.probe(command, **PATIENT).calls
    for name in ("openat", "mmap", "getrusage", "gettid", "exit_group"):
        assert calls.get(name, 0) == approx(expected[name] / expected.total())


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it makes x86's 32-bit calls")
def test_a_32_bit_call_has_its_own_name():
    if subprocess.run([built("awkward"), "32-bit"]).returncode:
        pytest.skip("this kernel has no 32-bit calls")
    calls = sc.probe([built("awkward"), "32-bit"], **PATIENT).calls
    assert calls["getpid"] > 0.9 and "writev" not in calls


def test_a_program_that_has_not_settled_gets_no_verdict_on_its_steady_state(monkeypatch):
    monkeypatch.setattr(runs, "_MOST_SETTLING_S", 0.4)
    probe = sc.probe([built("awkward"), "grows"], **COUNT)
    assert (probe.verdict, probe.memory.tlb_bound) == ("cannot resolve", "unknown")
    assert probe.flush.value is None and "--warm-up" in probe.to_json()["next_step"]
    assert "System calls take" not in repr(probe) and "had not settled" in str(probe.warnings)
    assert "cannot resolve" in probe.chart().to_dict()["description"]


def test_a_probe_counts_children_that_nobody_waits_for():
    probe = sc.probe([built("awkward"), "ignores-children"], **PATIENT)
    cpu_s = probe.samples["probe_cpu_s"].iloc[0]
    assert cpu_s > 0.005 or (math.isnan(cpu_s) and "perf_event_open" in str(probe.warnings))


def test_every_threads_mprotect_changes_the_protection(program, subject, tmp_path):
    """Otherwise it flushes nothing. strace holds threads up between their choice and their call."""
    log = tmp_path / "log"
    command = [program("strace"), "-fe", "mprotect", "-o", log, subject, "threads"]
    one_round(command, "flush", toggles=TOGGLES)
    flips = re.findall(
        rf"^(\d+) +mprotect\((\w+), {34 * mmap.PAGESIZE}, ([\w|]+)(.*)", log.read_text(), re.M
    )
    assert len({thread for thread, *_ in flips}) >= 3
    latest = {}
    for _, address, protection, _ in flips:
        assert latest.get(address) != protection
        latest[address] = protection
    assert len(latest) > 2


def test_a_setgid_program_is_said_to_be_out_of_reach(subject, tmp_path):
    binary = Path(shutil.copy(subject, tmp_path))
    groups = {65534} if os.geteuid() == 0 else set(os.getgroups()) - {os.getgid()}
    if not groups or os.statvfs(binary).f_flag & os.ST_NOSUID:
        pytest.skip("a setgid program cannot be made here")
    os.chown(binary, -1, min(groups))
    binary.chmod(0o2755)
    probe = sc.probe([binary, "steady"], end_writers=True, **COUNT)
    assert probe.values["syscalls_per_s"] is None
    assert "setuid or setgid" in probe.methods["syscalls_per_s"]
    assert probe.values["page_faults_per_s"] is not None


@timed
def test_without_ptrace_the_count_is_called_a_lower_bound(subject):
    words = ["probe", "--json", "--rounds=1", "--set=treatment=none", "--", subject, "steady"]
    done = subprocess.run([built("sandbox"), "ptrace", *SYSCOST, *words], capture_output=True)
    found = json.loads(done.stdout)
    with timing():
        assert found["values"]["syscalls_per_s"] == STEADY_RATE
    assert "lower bound" in found["methods"]["syscalls_per_s"]
    assert "ptrace was refused" in found["warnings"][0]


SERVER = """
import os, socket, sys
with socket.create_server(sys.argv[1], family=socket.AF_UNIX) as server:
    os.link(sys.argv[1], sys.argv[1] + ".ready")
    client = server.accept()[0]
    os.unlink(sys.argv[1]), os.unlink(sys.argv[1] + ".ready")
    while data := client.recv(64):
        client.send(data)
"""
CLIENT = """
import socket, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1] + ".ready")
while client.send(b"ping"):
    assert client.recv(64) == b"ping"
"""


@timed
def test_a_server_is_measured_under_its_load_which_is_not_counted():
    server, client = ([sys.executable, "-IS", "-c", code, "{dir}/s"] for code in (SERVER, CLIENT))
    probe = sc.probe(server, load=client, **COUNT | {"seconds": 0.6})
    with timing():
        assert probe.calls.get("recvfrom", 0) > 0.3
        assert probe.calls["recvfrom"] == approx(probe.calls["sendto"], abs=0.02)
        assert probe.values["context_switches_per_s"] > 1000
    assert "connect" not in probe.calls


CHECKS = """
import errno, fcntl, mmap, os, select, socket, subprocess, sys, threading, time
path = sys.argv[1]
file = os.open(path, os.O_CREAT | os.O_RDWR, 0o640)
assert os.pwrite(file, b"abcdef", 1 << 33) == 6 and os.lseek(file, -4, os.SEEK_END) == (1 << 33) + 2
assert os.readv(file, [a := bytearray(1), b := bytearray(3)]) == 4 and a + b == b"cdef"
assert mmap.mmap(file, 6, offset=1 << 33)[:] == b"abcdef"
os.symlink(path, path + ".link")
assert os.stat(path + ".link").st_size == os.fstat(file).st_size != os.lstat(path + ".link").st_size
assert os.readlink(path + ".link") == path and os.stat(path).st_mode & 0o700 == 0o600
os.unlink(path + ".link"), os.unlink(path)
assert fcntl.fcntl(file, fcntl.F_GETFD) == 1 and not os.access(path, os.F_OK)
try:
    os.stat(path)
except OSError as error:
    assert error.errno == errno.ENOENT
else:
    assert False
left, right = socket.socketpair()
watch = select.epoll()
watch.register(right, select.EPOLLIN)
assert watch.poll(0.01) == []
threading.Thread(target=left.sendmsg, args=([b"x", b"y"],)).start()
assert watch.poll(5) and right.recv(9, socket.MSG_PEEK) == right.recvfrom(9)[0] == b"xy"
assert select.select([right], [left], [], 0.01) == ([], [left], [])
time.sleep(0.001)
assert int(subprocess.check_output(["sh", "-c", "echo $PPID"])) == os.getpid()
"""


@pytest.mark.parametrize("treatment", ["seccomp", "flush"])
def test_programs_behave_the_same_under_the_shim(subject, tmp_path, treatment):
    stand_in = {"tax_steps": 50} if treatment == "seccomp" else {"toggles": TOGGLES}
    for command in ([sys.executable, "-IS", "-c", CHECKS, tmp_path / "f"], [subject, "cancel"]):
        done = one_round(command, treatment, **stand_in)
        assert done.tally.calls and not done.totals.stopped and not done.why_untreated


def orphan_of(parent):
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(parent).children(recursive=True)
        return next((process for process in family if process.name() == "orphan"), None)


def test_a_hanging_command_is_reported(subject, monkeypatch):
    monkeypatch.setattr(runs, "_MOST_SETTLING_S", 0.3)
    with pytest.raises(sc.SyscostError, match="hangs, or waits"):
        one_round([subject, "stubborn"], seconds=0.3)


def test_a_round_lasts_for_a_while_however_seldom_it_is_looked_at(monkeypatch):
    monkeypatch.setattr(runs, "_LOOK_EVERY_S", 0.35)
    assert one_round(["sh", "-c", "while :; do :; done"], seconds=0.1).seconds > 0.3


def test_a_command_that_only_lacks_a_cpu_is_not_said_to_hang(monkeypatch):
    monkeypatch.setattr(runs, "_LEAST_CPU_S", 1e9)
    assert one_round(["sh", "-c", "while :; do :; done"], seconds=0.3).totals.stopped


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killing_the_probe_ends_the_command_and_leaves_no_folder(subject, number):
    words = ["probe", "--set=treatment=none", "--seconds=500", subject, "stubborn"]
    with subprocess.Popen([*SYSCOST, *words]) as probe:
        orphan = wait_until(lambda: orphan_of(probe.pid))
        folder = Path(orphan.environ()["TMPDIR"])
        assert folder.exists()
        probe.send_signal(number)
    wait_until(lambda: not is_running(orphan.pid))
    wait_until(lambda: not folder.exists())


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (
            "sh -c 'echo no such table >&2; exit 3'",
            {},
            "--ok-status 3.* Its error output was: no such table",
        ),
        ("sh -c 'kill -SEGV $$'", {}, "Segmentation fault"),
        ("""sh -c 'trap "kill 0" EXIT; exit 3'""", {}, "sh was ended by signal 15"),
        ("true", {"warm_up": 60}, "ended during its warm-up"),
        ("no-such-program", {}, "not found"),
        ("", {}, "empty"),
        ("cat 'unclosed", {}, "Bad command"),
        ("yes | head", {}, "not run by a shell"),
        ("true", {"load": "true", "warm_up": 60}, "ended before its load"),
        ("sleep 99", {"load": "false"}, "false failed"),
        ("true", {"tax_ns": 100}, "only to treatment=seccomp"),
        ("true", {"seconds": 0}, "at least 0.1"),
        ("true", {"prepare": "false"}, "Round 1 of 1: The preparation did not succeed. false"),
        ("cat", {"stdin": "no-such-file"}, "Cannot read no-such-file"),
        ("cat", {"stdin": "/"}, "it is a folder"),
        ("cat", {"stdin": 0}, "Bad stdin"),
        ("true", {"end_writers": "no"}, "Bad end_writers"),
        ("true", {"ok_status": "1,x"}, "Bad ok_status"),
        ("true", {"trace": True}, "only to a pid"),
        ("true", {"twins": True}, "only to a command, with treatment=seccomp"),
        ("true", {"cpu": 100_000}, "not one that this process may use"),
        ("true", {"out": "/"}, "it is a folder"),
        ("true", {"pid": 1}, "either a command"),
        (None, {}, "either a command"),
        (None, {"pid": 1, "load": "true"}, "load does not apply"),
        (None, {"pid": 1, "treatment": "flush"}, "treatment=flush does not apply"),
        (None, {"pid": 0}, "Bad pid"),
    ],
)
def test_bad_commands_name_their_cause(command, options, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        sc.probe(command, **PATIENT | options)


def test_a_command_too_short_to_treat_still_gets_its_rates():
    probe = sc.probe("true", **PATIENT)
    assert (probe.measured.value, probe.verdict) == (None, "cannot resolve")
    assert probe.values["page_faults_per_s"] > 0
    json.dumps(probe.to_json(), allow_nan=False)
    assert probe.to_json()["next_step"] in probe.chart(part="overhead").to_dict()["description"]


def rounds(overhead, spread=0.01, a_a=0.0, fewer_sleeps=0.0):
    wobble = pd.Series([-1, -0.7, -0.3, 0, 0.1, 0.3, 0.5, 0.8, 1])
    habits = {f"{h}_{k}": v for h in ("waits", "bytes") for k, v in (("usual", 1), ("change", 0))}
    return pd.DataFrame(
        {"overhead": overhead + spread * wobble, "a_a": a_a + 0.002 * wobble}
        | {"sleeps_usual": 0.4, "sleeps_change": 0.001 * wobble - fewer_sleeps}
        | habits
    )


@pytest.mark.parametrize(
    ("measured", "verdict"),
    [
        (rounds(0.21), "agrees"),
        (rounds(0.3), "disagrees"),
        (rounds(0.0), "disagrees"),
        (rounds(0.1, fewer_sleeps=0.1), "the program adapts"),
        (rounds(0.21, fewer_sleeps=0.005), "agrees"),
        (rounds(0.1, spread=0.3), "cannot resolve"),
        (rounds(0.05, spread=0.15), "cannot resolve"),
        (rounds(0.5, spread=0.45), "cannot resolve"),
        (rounds(0.21, a_a=0.15), "cannot resolve"),
        (rounds(0.21).head(3), "cannot resolve"),
    ],
)
def test_verdicts(measured, verdict):
    found = judge(measured, sc.Estimate(0.2, 0.16, 0.24))
    assert (found.verdict, bool(found.next_step)) == (verdict, verdict == "cannot resolve")


def test_no_treatment_is_never_said_to_agree():
    predicted = predict_in_program(sc.Estimate(0, 0, 0), sc.Estimate(1e5, 9e4, 2e5))
    assert judge(rounds(0.0), predicted).verdict == "nothing to check"


def test_hot_pages_are_read_back_below_the_tlbs_reach():
    costs = FlushCurve([0, 100, 1000, 4000], [50, 2050, 20050, 0])
    assert (costs.pages_costing(1050), costs.pages_costing(30000)) == (50, None)
