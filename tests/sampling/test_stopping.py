"""Interrupts and crashes lose no finished round and leave no worker."""

import json
import os
import pty
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

import syscost as sc
from support import SYSCOST, busy_worker, cli_here, cli_json, is_running, wait_until, workers_of
from syscost.results.recording import make_now
from syscost.sampling import worker as workers
from syscost.sampling.job import Job
from syscost.sampling.schedule import Journal
from syscost.sampling.stopping import keeping_rounds, signals_interrupt, uninterrupted

PATIENCE_S = 120
# Each round takes over a second, so a worker can be caught at work.
SLOW = [
    "measure",
    "sweep",
    "--set",
    "wss=1MiB",
    "--set",
    "reads=1000000",
    "--set",
    "treatment=none",
]


def frozen_worker(parent):
    """Stops one in the middle of its round, so that it cannot finish before the test acts."""
    if not (pid := busy_worker(parent, seconds=0.1)):
        return None
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        worker.suspend()
        wait_until(lambda: worker.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        return pid if worker.status() == psutil.STATUS_STOPPED else None
    return None


@pytest.fixture
def sweeping(tmp_path):
    """A sweep that has finished a round and is in the next: its process, worker and file."""
    out = tmp_path / "run.parquet"
    command = [*SYSCOST, *SLOW, "--out", out, "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as parent:
        try:
            wait_until(out.with_name("run.parquet.partial").exists)
            yield parent, wait_until(lambda: frozen_worker(parent.pid)), out
        finally:
            parent.kill()


def test_ctrl_c_keeps_the_finished_rounds_and_they_resume(sweeping):
    parent, worker, out = sweeping
    parent.send_signal(signal.SIGINT)
    printed = json.loads(parent.communicate(timeout=PATIENCE_S)[0])
    assert parent.returncode == 130
    assert not is_running(worker)
    assert printed["rows"][0]["ns"]["value"] > 0
    assert printed["rows"][0]["ns"]["low"] is None
    before = sc.load(out)
    assert not before.complete

    assert cli_json(*SLOW, "--out", out, "--resume", "--budget", 1)["complete"]
    after = sc.load(out).samples
    assert after["round"].nunique() == 9
    assert after[before.samples.columns].head(len(before.samples)).equals(before.samples)
    assert [path.name for path in out.parent.iterdir()] == ["run.parquet"]


def test_a_stopped_run_never_replaces_an_existing_file(sweeping):
    parent, _, out = sweeping
    out.write_text("precious")
    parent.send_signal(signal.SIGTERM)
    printed = json.loads(parent.communicate(timeout=PATIENCE_S)[0])
    assert parent.returncode == 130
    assert f"The finished rounds are in {out}.partial; resume to finish." in printed["warnings"]
    assert out.read_text() == "precious"
    assert len(sc.load(f"{out}.partial").table) == 1


def resume(out, **options):
    settings = dict(word.split("=") for word in SLOW if "=" in word)
    return sc.measure("sweep", **settings, out=out, resume=True, progress=False, **options)


def check_it_resumes(out):
    before = sc.load(f"{out}.partial").samples
    rounds = before["round"].nunique() + 1
    after = resume(out, rounds=rounds, budget=0.1).samples
    assert after["round"].nunique() == rounds
    assert after[before.columns].head(len(before)).equals(before)
    assert [path.name for path in out.parent.iterdir()] == ["run.parquet"]


@pytest.mark.parametrize(
    ("ending", "words"), [(signal.SIGSEGV, "Segmentation fault"), (signal.SIGKILL, "signal 9")]
)
def test_a_dead_worker_is_an_ordinary_error_and_the_sweep_resumes(sweeping, ending, words):
    parent, worker, out = sweeping
    os.kill(worker, ending)
    with suppress(ProcessLookupError):
        os.kill(worker, signal.SIGCONT)
    printed, complaint = parent.communicate(timeout=PATIENCE_S)
    assert parent.returncode == 2
    assert json.loads(printed)["rows"][0]["ns"]["value"] > 0
    assert words in complaint
    assert "Traceback" not in complaint
    check_it_resumes(out)


def test_a_second_writer_is_refused_until_the_first_is_killed_with_its_worker(sweeping):
    parent, worker, out = sweeping
    with pytest.raises(sc.SyscostError, match="another syscost is writing it"):
        resume(out)
    parent.kill()
    parent.wait()
    wait_until(lambda: not is_running(worker))
    check_it_resumes(out)


def test_resuming_another_sweep_is_refused(tmp_path):
    options = {"out": tmp_path / "run.parquet", "rounds": 1, "progress": False}
    sc.measure("syscall", call="getpid", **options)
    with pytest.raises(sc.SyscostError, match="Cannot resume"):
        sc.measure("syscall", call="close", resume=True, **options)


def signal_second_round(monkeypatch, send):
    """Calls `send` with that round's worker, as the wait for it begins."""
    do_round, wait = Job.do_round, workers._wait

    def signal_and_wait(worker, tick):
        send(worker.pid)
        return wait(worker, tick)

    def round_then_watch(*arguments):
        run = do_round(*arguments)
        monkeypatch.setattr(workers, "_wait", signal_and_wait)
        return run

    monkeypatch.setattr(Job, "do_round", round_then_watch)
    return sc.measure("sweep", wss="1MiB", reads=4_000_000, treatment="none", progress=False)


def test_an_interrupt_in_python_returns_the_finished_rounds(monkeypatch):
    run = signal_second_round(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    assert (
        "The run stopped after 1 of 9 rounds, so its results are less certain than planned."
        in run.warnings
    )
    assert not workers_of(os.getpid())


def test_a_crash_in_python_carries_the_finished_rounds(monkeypatch):
    with pytest.raises(sc.SyscostError, match="signal 9") as caught:
        signal_second_round(monkeypatch, lambda worker: os.kill(worker, signal.SIGKILL))
    assert caught.value.run.estimate("ns").value > 0


def test_a_terminal_that_hangs_up_loses_no_round(tmp_path):
    window, terminal = pty.openpty()
    out, quick = tmp_path / "run", ["syscall", "--set", "call=getpid", "--rounds", "200"]
    command = ["setsid", "--ctty", *SYSCOST, "measure", *quick, "--out", out]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as parent:
        try:
            os.close(terminal)
            wait_until(out.with_name("run.partial").exists)
            os.close(window)
            assert parent.wait(PATIENCE_S) == 130
        finally:
            parent.kill()
    assert list(tmp_path.iterdir()) == [out]
    assert sc.load(out).estimate("ns").value > 0


def test_a_run_that_cannot_be_saved_is_printed_before_the_error(tmp_path, monkeypatch):
    def full_disk(*_arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Journal, "close", full_disk)
    quick = ["syscall", "--set", "call=getpid", "--rounds", 1, "--budget", 0.1]
    done = cli_here("measure", *quick, "--out", tmp_path / "run")
    assert (done.returncode, done.stdout.splitlines()[0]) == (2, "Run: syscall")
    assert done.stderr.endswith(
        f"device {tmp_path}/run.partial has 1 of 1 rounds; resume to finish.\n"
    )


def test_a_study_gets_no_part_of_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr(Journal, "record", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        make_now(
            sc.measure,
            ["syscall"],
            {"call": "getpid", "budget": 0.1, "out": tmp_path / "run"},
            effort=1,
        )


def test_a_signal_that_comes_twice_interrupts_once():
    steps = []
    with signals_interrupt():
        for _ in range(2):
            try:
                signal.raise_signal(signal.SIGTERM)
                steps.append("went on")
            except KeyboardInterrupt:
                steps.append("interrupted")
    assert steps == ["interrupted", "went on"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_signal_that_lands_in_a_finaliser_still_interrupts():
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        Finalised()
        time.sleep(10)

    with pytest.raises(KeyboardInterrupt), signals_interrupt():
        work()


def test_an_interrupt_waits_for_saving_and_tidying():
    saved = []

    def save(result):
        signal.raise_signal(signal.SIGINT)
        saved.append(result)

    assert keeping_rounds(lambda: None, lambda: "rounds", save) == "rounds"
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        save("files")
    assert saved == ["rounds", "files"]
