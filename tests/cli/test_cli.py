"""The contract that outside scripts depend on."""

import os
import pty
import subprocess

import pytest

from support import FIXTURES, SYSCOST, cli, cli_here, cli_json, timed, timing

ESTIMATE = {"value", "low", "high"}


def test_doctor_gives_a_reason_for_everything_and_a_remedy_for_what_is_missing():
    report = cli_json("doctor")
    assert report["host"]["kernel"] == os.uname().release
    assert report["capabilities"]["kernels"]["available"]
    assert {"flush", "seccomp", "thp", "hugetlb", "kpti"} <= set(report["capabilities"])
    for capability in report["capabilities"].values():
        assert capability["reason"]
        assert capability["available"] is not False or capability["remedy"]


@timed
def test_measure_fit_predict(tmp_path):
    run, model = tmp_path / "a folder" / "run.parquet", tmp_path / "model.json"
    settings = ["treatment=seccomp,flush", "wss=64KiB", "reads=0,64", "reads=256"]
    sets = [word for setting in settings for word in ("--set", setting)]
    rows = cli_json("measure", "sweep", *sets, "--budget", 2, "--out", run, run=cli_here)["rows"]
    assert [(row["wss"], row["reads"]) for row in rows] == [(65536, n) for n in (0, 64, 256)] * 2
    for name in ("ns", "added_ns", "refill_ns", "overhead"):
        assert set(rows[0][name]) == ESTIMATE

    fitted = cli_json("fit", run, "--out", model, run=cli_here)
    assert set(fitted["terms"]["direct"]) >= ESTIMATE | {"unit", "status"}

    predicted = cli_json("predict", model, "--set", "syscalls_per_s=100000")
    assert isinstance(predicted["warnings"], list)
    direct_ns = fitted["terms"]["direct"]["value"]
    assert predicted["terms"]["direct"]["value"] == pytest.approx(direct_ns * 1e-4)
    with timing():
        assert fitted["validation"]["points"] >= 3
        assert predicted["overhead"]["value"] > direct_ns * 0.9999e-4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["measure", "nothing"], "Unknown experiment"),
        (["measure", "sweep", "--set", "wss"], "name=value"),
        (["measure", "sweep", "--set", "budget=1"], "Unknown parameter"),
        (["measure", "sweep", "--budget", "soon"], "--budget"),
        (["fit", "missing.parquet"], "missing.parquet"),
        (["fit", "run", "--out", "run"], "overwrite"),
        (["fit", "a", "b", "c", "--baseline", "x", "--baseline", "y"], "each of the 3 runs"),
        (["predict", FIXTURES / "run-format-1.parquet"], "not a syscost model"),
        (["predict", FIXTURES / "model-format-1.json"], "syscalls_per_s"),
        (["study", "--out", FIXTURES / "model-format-1.json"], "Cannot write"),
    ],
)
def test_bad_input_exits_2_with_its_cause(words, cause):
    done = cli_here(*words, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_the_process_exits_2_with_no_traceback():
    done = cli("measure", "sweep", "--set", "wss")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr


def test_measure_help_lists_the_parameters():
    assert "hot_pages" in cli_here("measure", "--help").stdout


def test_a_terminal_shows_the_time_left():
    import termios

    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [*SYSCOST, "measure", "syscall", "--rounds=2", "--budget=0.5", "--set=call=getpid"]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    assert b" left" in os.read(controller, 65536)
    os.close(controller)
    os.close(terminal)
