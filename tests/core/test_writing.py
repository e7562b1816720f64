"""Full disks, read-only folders, kills and second writers damage nothing and leave no litter."""

import os
import signal
import subprocess
import sys

import pytest

import syscost as sc
from support import SYSCOST, without
from syscost.core.files import claim, write_atomically
from syscost.study.runs import measure_study

GETPID = [*SYSCOST, "measure", "syscall", "--set", "call=getpid"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def check_refused(done, words):
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert words in done.stderr


def test_a_disk_that_fills_keeps_the_rounds_that_fitted_and_they_resume(tmp_path):
    out = tmp_path / "run"
    out.write_text("precious")
    options = ("--no-counters", "--rounds", 200, "--budget", 0.1, "--out", out)
    done = without("file=10000", *GETPID, *options)
    kept = sc.load(f"{out}.partial").samples["round"].nunique()
    check_refused(done, f"File too large. {out}.partial has {kept} of 200 rounds; resume")
    assert sorted(contents(tmp_path)) == ["run", "run.partial"]
    assert out.read_text() == "precious"

    options = {"rounds": kept + 1, "budget": 0.1, "resume": True, "progress": False}
    assert sc.measure("syscall", call="getpid", out=out, **options).complete
    assert sc.load(out).samples["round"].nunique() == kept + 1
    assert list(contents(tmp_path)) == ["run"]


def test_a_worker_with_no_room_for_its_plan_or_records_says_so():
    script = """
import resource, syscost as sc
for room in (1000, 10):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        sc.measure("syscall", call="getpid", progress=False, counters=False)
    except sc.SyscostError as error:
        print(error)
"""
    done = without("file=1000", sys.executable, "-c", script)
    records, plan = done.stdout.splitlines()
    assert "records" in records
    assert "could not be run: File too large" in plan


@pytest.mark.parametrize("locked", ["folder", "file"])
def test_what_is_read_only_is_refused_before_measuring(tmp_path, locked):
    out = tmp_path / "run"
    out.write_text("precious")
    (tmp_path if locked == "folder" else out).chmod(0o555)
    done = without("capabilities", *GETPID, "--budget", 3600, "--out", out)
    tmp_path.chmod(0o700)
    check_refused(done, f"Cannot write {out}: Permission denied.")
    assert contents(tmp_path) == {"run": b"precious"}


def test_a_kill_in_the_middle_of_a_save_leaves_only_the_old_file(tmp_path):
    script = """
import os, pathlib, sys
from syscost.core.files import write_atomically
os.fsync = lambda _: os.kill(os.getpid(), 9)
write_atomically(pathlib.Path(sys.argv[1]), b"new")
"""
    (tmp_path / "run").write_text("precious")
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "run"])
    assert done.returncode == -signal.SIGKILL
    assert (tmp_path / "run").read_text() == "precious"
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files, so a kill leaves a scratch file")
    assert list(contents(tmp_path)) == ["run"]


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_save_goes_through_a_link_and_keeps_the_mode(tmp_path, monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.setattr("os.O_TMPFILE", 0)  # Opening the folder then fails.
    (tmp_path / "run").touch(0o600)
    (tmp_path / "link").symlink_to("run")
    write_atomically(tmp_path / "link", b"new")
    assert contents(tmp_path) == {"run": b"new", "link": b"new"}
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o600


def test_a_name_that_leaves_no_room_for_its_journal_is_refused(tmp_path):
    with pytest.raises(sc.SyscostError, match="too long"):
        sc.measure("syscall", out=tmp_path / ("n" * 250))


def test_a_claim_covers_every_name_of_its_path_and_nothing_else(tmp_path):
    (tmp_path / "link").symlink_to("calls.parquet")
    with claim(tmp_path / "link"), claim(tmp_path / "other"):
        with pytest.raises(sc.SyscostError, match="another syscost is writing it"):
            measure_study(["calls"], True, tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == ["link"]


def test_an_error_that_a_notebook_keeps_does_not_keep_the_claim(tmp_path):
    with pytest.raises(sc.SyscostError) as kept:
        sc.measure("sweep", treatment="seccomp", tax_ns=100_000, reads=0, out=tmp_path / "run")
    with claim(tmp_path / "run"):
        assert "Bad tax_ns" in str(kept.value)
