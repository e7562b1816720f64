"""A probed command's files come to no harm, and each of its runs does the work that was meant."""

import json
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from syscost.programs.commands import parse_command
from syscost.programs.launched import Care
from syscost.programs.results import _about_rounds

import syscost as sc
from support import SYSCOST, built, cli_here, is_running, wait_until
from syscost.programs import examination, execution, launched
from syscost.sampling.schedule import Schedule

QUICK = {"treatment": "none", "rounds": 2, "seconds": 60, "progress": False}
WHOLE = "x\n" * 20
# Each writes WHOLE over the file $0, in about a second.
LINES = "for i in $(seq 20); do echo x; sleep 0.05; done"
REOPENING = ': > "$0"; for i in $(seq 20); do echo x >> "$0"; sleep 0.05; done'
SCRIPTS = {
    "held open": f'{LINES} > "$0"',
    "reopened": REOPENING,
    "by a grandchild that has left": f"""(setsid sh -c '{REOPENING}' "$0" &)""",
    "renamed into place": f'mv "$0" "$0.old"; sleep 0.8; {LINES} > "$0.new"; mv "$0.new" "$0"',
    "on being ended": f"""trap '({LINES}; sleep 0.5) > "$0"; exit' TERM; while :; do :; done""",
}
BUSY = ["sh", "-c", "while :; do :; done"]


@pytest.fixture
def data():
    """In memory, where the kernel counts no dirtied pages that could give a writer away."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (Path(folder) / "data").write_text("o\n" * 20)
        yield Path(folder) / "data"


def plan_for(*command, **changes):
    return replace(execution.Plan(list(map(str, command)), None, "none", 0.2, 0), **changes)


def run(plan):
    """A file among the command's words would be watched by name, and hide the other signs."""
    *words, last = plan.command
    if words and last.endswith("/data"):
        hidden = shlex.join(["exec", *words, last])
        plan = replace(plan, command=["sh", "-c", hidden])
    return execution.execute(plan, None, lambda: None)


@pytest.mark.parametrize("how", SCRIPTS)
def test_a_script_is_not_ended_while_it_writes(data, how):
    done = run(plan_for("sh", "-c", SCRIPTS[how], data))
    assert data.read_text() == WHOLE
    assert done.outlasted
    assert done.life.stopped == (how == "on being ended")


@pytest.mark.parametrize("mode", ["stdio", "mapping"])
def test_a_program_is_not_ended_while_it_writes(data, mode):
    run(plan_for(built("probe_subject"), mode, data))
    assert data.read_text() == WHOLE


def test_a_static_program_is_not_ended_between_writes_to_a_disk(tmp_path):
    def dirtied():
        return Path("/proc/self/io").read_text().split("write_bytes:")[1].split()[0]

    before = dirtied()
    (tmp_path / "data").write_text("old")
    if dirtied() == before:
        pytest.skip("the kernel counts no writes to this file system")
    run(plan_for(built("probe_subject", "-static"), "stdio", tmp_path / "data"))
    assert (tmp_path / "data").read_text() == WHOLE


def test_a_static_program_is_not_ended_between_writes_to_a_file_that_it_was_given(data):
    plan = plan_for(built("probe_subject", "-static"), "stdio", data)
    execution.execute(plan, None, lambda: None)
    assert data.read_text() == WHOLE


def test_a_command_that_wrote_in_one_round_is_left_to_finish_in_the_next(data):
    care = Care().after(run(plan_for("sh", "-c", REOPENING, data)).life)
    assert not run(plan_for("sleep", "0.6", care=care)).life.stopped


def test_the_end_of_a_pipeline_does_not_save_its_cut_input(data):
    soak = 'all=$(cat); echo "$all" > "$0"'
    run(plan_for("sh", "-c", f"""(echo x; while :; do :; done) | sh -c '{soak}' "$0" """, data))
    assert data.read_text() == "o\n" * 20


@pytest.mark.parametrize("audit", [execution.audit_whole, execution.audit_midway])
def test_a_traced_run_is_left_to_finish_untraced(data, audit):
    script = f'{REOPENING}; sleep 0.5; grep TracerPid /proc/$$/status > "$0.tracer"'
    audit(plan_for("sh", "-c", script, data), 0.5)
    assert data.read_text() == WHOLE
    assert data.with_suffix(".tracer").read_text().split() == ["TracerPid:", "0"]


def test_a_load_is_left_to_finish_and_keeps_its_server_meanwhile(data):
    server = ["sh", "-c", """trap 'cp "$0" "$0.then"; exit' TERM; while :; do :; done""", data]
    run(plan_for(*server, load=["sh", "-c", REOPENING, str(data)], warm_up_s=0.2))
    assert data.with_suffix(".then").read_text() == WHOLE


def test_a_server_may_fail_once_its_load_is_cut_off_but_not_before(data):
    os.mkfifo(line := data.with_name("line"))
    load = ["sh", "-c", 'exec yes > "$0"', str(line)]
    run(plan_for("sh", "-c", 'cat "$0"; exit 3', line, load=load))
    with pytest.raises(sc.SyscostError, match="exit status 3"):
        run(plan_for("sh", "-c", 'head -1 "$0"; exit 3', line, load=load, seconds=60))


def test_a_server_that_keeps_its_log_open_is_ended_once_it_rests(data):
    script = f'exec > "$0"; {LINES} & while :; do :; done'
    assert run(plan_for("sh", "-c", script, data, load=BUSY, warm_up_s=0.1)).life.stopped
    assert data.read_text() == WHOLE


def test_a_command_that_wrote_only_at_its_start_is_ended_and_sooner_the_next_time(data):
    care = Care(quiet_s=3)
    life = run(plan_for("sh", "-c", 'echo $$ > "$0"; while :; do :; done', data, care=care)).life
    assert life.stopped and life.elapsed_s > 3
    assert care.after(life._replace(wrote_until_s=0.7)).quiet_s == 1.4
    assert care.after(life._replace(stopped=False)).quiet_s == 3


def test_a_command_that_writes_only_to_devices_and_pipes_is_ended_on_time():
    script = "while :; do echo x > /dev/null; echo y >&2; echo z | cat; done"
    life = run(plan_for("sh", "-c", script, "/dev/stderr")).life
    assert life.stopped and life.wrote_until_s is None


def test_the_user_may_have_a_writer_ended(data):
    command = ["sh", "-c", 'exec > "$0"; while :; do :; done', data]
    probe = sc.probe(command, end_writers=True, **QUICK | {"seconds": 0.2, "rounds": 1})
    assert any("as you allowed" in warning for warning in probe.warnings)


def test_a_long_wait_is_explained(data, monkeypatch):
    monkeypatch.setattr(launched, "_SILENT_WAIT_S", 0)
    told = []
    run(plan_for("sh", "-c", SCRIPTS["held open"], data, care=Care(tell=told.append)))
    (notice,) = told
    assert f"is writing {data}" in notice and "--end-writers" in notice


@contextmanager
def probing_a_script(script, data, *options):
    words = ["probe", "--set=treatment=none", "--seconds=500", *options, "sh", "-c", script, data]
    with subprocess.Popen(
        [*SYSCOST, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"COLUMNS": "120"},
    ) as probe:
        try:
            yield probe
        finally:
            probe.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_probe_lets_a_writer_finish(data, number):
    with probing_a_script(REOPENING, data) as probe:
        wait_until(lambda: data.read_text().startswith("x"))
        probe.send_signal(number)
        assert probe.wait(120) == (130 if number == signal.SIGINT else -number)
        wait_until(lambda: data.read_text() == WHOLE, 0 if number == signal.SIGINT else 30)


def test_a_second_interrupt_ends_a_writer(data):
    with probing_a_script('exec > "$0"; echo $$; exec sleep 100', data) as probe:
        writer = int(wait_until(lambda: data.read_text().strip("o\n")))
        probe.send_signal(signal.SIGINT)
        next(line for line in probe.stderr if "(process" in line)
        assert is_running(writer)
        probe.send_signal(signal.SIGINT)
        assert probe.wait(60) == 130
    assert not is_running(writer)


def test_an_interrupt_keeps_the_finished_rounds_and_exits_130(data):
    script = 'mkdir "$0.first" || { mkdir "$0.second"; sleep 100; }'
    with probing_a_script(script, data, "--json") as probe:
        wait_until(data.with_suffix(".second").exists)
        probe.send_signal(signal.SIGINT)
        found = json.loads(probe.communicate(timeout=60)[0])
    assert (probe.returncode, found["rounds"], found["complete"]) == (130, 1, False)


def test_an_interrupt_while_calibrating_starts_nothing(data, monkeypatch):
    monkeypatch.setattr(Schedule, "run", lambda _: signal.raise_signal(signal.SIGINT))
    assert cli_here("probe", "rm", data).returncode == 130
    assert data.exists()


def test_the_runs_are_announced_and_an_error_names_its_round(tmp_path):
    done = cli_here("probe", "--set=treatment=none", "--seconds=60", "mkdir", tmp_path / "x")
    said = " ".join(done.stderr.split())
    assert said.startswith("mkdir will run up to 11 times, with empty input")
    assert done.returncode == 2 and "Round 2 of 9: mkdir failed" in said


def test_only_the_rounds_that_were_ended_are_said_to_be():
    plan = plan_for(*BUSY)
    ended = run(plan)
    whole = replace(ended, life=ended.life._replace(stopped=False), outlasted=False)
    assert "ended in 1 of 3 rounds" in " ".join(_about_rounds(plan, [whole, ended, whole]))
    assert "ended in every round" in " ".join(_about_rounds(plan, [ended, ended]))


@pytest.fixture
def patient(monkeypatch):
    """The command is traced to its end however busy the machine is, so it runs once more."""
    monkeypatch.setattr(examination, "_MOST_TRACED_S", 60)


def counting(data):
    """Notes how many bytes of input each run had."""
    data.write_text("")
    return ["sh", "-c", 'wc -c >> "$0"', data]


@contextmanager
def own_input(descriptor, monkeypatch):
    kept = os.dup(0)
    os.dup2(descriptor, 0)
    monkeypatch.setattr(sys, "stdin", open(0, closefd=False))  # noqa: SIM115
    try:
        yield
    finally:
        os.dup2(kept, 0)
        os.close(kept)
        os.close(descriptor)


def probe_here(*words):
    done = cli_here("probe", "--json", "--set=treatment=none", "--rounds=2", "--seconds=60", *words)
    assert done.returncode == 0, done.stderr
    return " ".join(json.loads(done.stdout)["warnings"])


def pipe_holding(content):
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return reading


def test_every_run_reads_a_redirected_file_from_where_it_stood(data, patient, monkeypatch):
    data.with_name("input").write_text("a" * 1000)
    with own_input(os.open(data.with_name("input"), os.O_RDONLY), monkeypatch):
        os.read(0, 100)
        probe_here(*counting(data))
        assert os.lseek(0, 0, os.SEEK_CUR) == 100
    assert data.read_text().split() == ["900"] * 3


def test_a_pipe_is_named_and_left_alone_unless_it_is_asked_for(data, patient, monkeypatch):
    with own_input(pipe_holding(b"a" * 77), monkeypatch):
        assert "--stdin -" in probe_here(*counting(data))
        assert data.read_text().split() == ["0"] * 3
        assert "--stdin -" not in probe_here("--stdin", "-", *counting(data))
        assert data.read_text().split() == ["77"] * 3


def test_a_terminal_is_not_waited_for(data, patient, monkeypatch):
    keyboard, terminal = pty.openpty()
    with own_input(terminal, monkeypatch):
        assert "--stdin -" not in probe_here(*counting(data))
    os.close(keyboard)
    assert data.read_text().split() == ["0"] * 3


def test_python_never_reads_its_own_input_unasked(data, patient, monkeypatch):
    with own_input(pipe_holding(b"mine"), monkeypatch):
        sc.probe(counting(data), **QUICK)
        assert os.read(0, 99) == b"mine"
    assert data.read_text().split() == ["0"] * 3


def test_each_run_is_prepared_and_reads_the_input_afresh(data, patient, monkeypatch):
    monkeypatch.setenv("HOME", str(data.parent))
    grow = "sh -c 'cd; (cat input; echo) > next; mv next input'"
    sc.probe(counting(data), prepare=grow, stdin="~/input", **QUICK)
    assert data.read_text().split() == ["1", "2", "3"]


def test_what_a_preparation_leaves_running_is_ended_and_not_waited_for():
    began = time.monotonic()
    run(plan_for("true", prepare=["sh", "-c", "sleep 100 &"]))
    assert time.monotonic() - began < 100


@pytest.mark.parametrize(("prepare", "differ"), [(None, True), ("rm -f built", False)])
def test_rounds_that_did_different_work_are_reported(tmp_path, monkeypatch, prepare, differ):
    monkeypatch.chdir(tmp_path)
    build = "sh -c 'test -e built || dd if=/dev/zero of=built bs=1 count=500'"
    warnings = " ".join(sc.probe(build, prepare=prepare, **QUICK).warnings)
    assert ("The rounds did different work: round 1 had 1,0" in warnings) == differ
    assert ("different work" in warnings) == differ


def test_a_trace_of_other_work_gives_no_rate(tmp_path, patient, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build = "sh -c 'test -e built || dd if=/dev/zero of=built bs=1 count=500'"
    probe = sc.probe(build, **QUICK | {"rounds": 1})
    assert "lower bound" in probe.methods["syscalls_per_s"]


@pytest.mark.parametrize(
    "command", [Path("./a b"), Path("~/a b"), "'~/a b'", ["test", "-x", Path("~/a b")]]
)
def test_a_path_is_one_word_and_may_start_at_home(tmp_path, monkeypatch, command):
    shutil.copy("/bin/true", tmp_path / "a b")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    words = parse_command(command, "command")
    assert words[-1] == str(tmp_path / "a b")
    assert subprocess.run(words).returncode == 0
