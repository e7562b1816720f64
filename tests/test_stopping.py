"""Interrupts and crashes lose no finished round and leave no worker."""

import json
import os
import signal
import subprocess
import threading
import time

import pytest

import syscost as sc
from support import SYSCOST, cli_json, is_running, wait_until, workers_of

# Each round takes over a second, so a signal always finds a worker at work.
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
            (worker,) = wait_until(lambda: workers_of(parent.pid))
            yield parent, worker, out
        finally:
            parent.kill()


def test_ctrl_c_keeps_the_finished_rounds_and_they_resume(sweeping):
    parent, worker, out = sweeping
    parent.send_signal(signal.SIGINT)
    printed = json.loads(parent.communicate(timeout=30)[0])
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
    parent.send_signal(signal.SIGINT)
    parent.communicate(timeout=30)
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
    complaint = parent.communicate(timeout=30)[1]
    assert parent.returncode == 2
    assert words in complaint
    assert "Traceback" not in complaint
    check_it_resumes(out)


def test_a_second_writer_is_refused_until_the_first_is_killed_with_its_worker(sweeping):
    parent, worker, out = sweeping
    os.kill(worker, signal.SIGSTOP)  # so that it cannot simply finish
    with pytest.raises(sc.SyscostError, match="another syscost is writing it"):
        resume(out)
    parent.kill()
    parent.wait()
    wait_until(lambda: not is_running(worker), seconds=10)
    check_it_resumes(out)


def test_resuming_another_sweep_is_refused(tmp_path):
    options = {"out": tmp_path / "run.parquet", "rounds": 1, "progress": False}
    sc.measure("syscall", call="getpid", **options)
    with pytest.raises(sc.SyscostError, match="Cannot resume"):
        sc.measure("syscall", call="close", resume=True, **options)


def signal_third_worker(send):
    """The pilot and one round come before the third worker."""

    def watch():
        seen = set()
        while len(seen) < 3:
            latest = wait_until(lambda: set(workers_of(os.getpid())) - seen)
            seen.update(latest)
        time.sleep(0.05)
        send(latest.pop())

    threading.Thread(target=watch, daemon=True).start()
    return sc.measure("sweep", wss="1MiB", reads=4_000_000, treatment="none", progress=False)


def test_an_interrupt_in_python_returns_the_finished_rounds():
    run = signal_third_worker(lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert "The run stopped after 1 of 9 rounds." in run.warnings
    assert not workers_of(os.getpid())


def test_a_crash_in_python_carries_the_finished_rounds():
    with pytest.raises(sc.SyscostError, match="signal 9") as caught:
        signal_third_worker(lambda worker: os.kill(worker, signal.SIGKILL))
    assert caught.value.run.estimate("ns").value > 0
