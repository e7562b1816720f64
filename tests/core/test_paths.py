"""A leading ~ means the home folder, in every function and command that takes a path."""

import shutil
from pathlib import Path

import pytest

import syscost as sc
from support import cli_here, cli_json, made_up_sweep
from syscost.core.files import as_path
from syscost.core.installation import REFERENCE_BOOTS, REFERENCE_RUNS

BRIEF = {"call": "getpid", "budget": 0.1, "rounds": 1, "progress": False}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home, here = tmp_path / "home", tmp_path / "here"
    home.mkdir()
    here.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(here)
    return home


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_runs_are_written_to_the_home_folder(home):
    run = sc.measure("syscall", out="~/run.parquet", **BRIEF)
    run.save(Path("~/copy.parquet"))
    sc.repeat("~/run.parquet", out="~/again.parquet", progress=False)
    assert (names(home), names(".")) == (["again.parquet", "copy.parquet", "run.parquet"], [])
    with pytest.raises(sc.SyscostError, match="would overwrite"):
        sc.repeat(home / "run.parquet", out="~/run.parquet")
    assert sc.simulate("~/run.parquet", reads=1, wss="64KiB").provenance == "simulated"


def test_folders_are_read_from_the_home_folder(home):
    (home / "study").mkdir()
    shutil.copy(REFERENCE_RUNS / "calls.parquet", home / "study")
    shutil.copytree(min(filter(Path.is_dir, REFERENCE_BOOTS.iterdir())), home / "boots")
    assert sc.Study("~/study")["calls"].experiment == "syscall"
    assert set(sc.fleet("~/study").table["run"]) == {"calls"}
    assert sc.load_boots("~/boots").hosts == sc.load_boots(home / "boots").hosts
    assert "The course needs runs" in cli_here("publish", "~/study").stderr


def test_boots_take_their_kernel_and_their_folder_from_the_home_folder(home, monkeypatch):
    from syscost.machines.boots import function as booting

    monkeypatch.setattr(booting, "plan_machine", lambda kernel, *_: kernel)
    monkeypatch.setattr(booting, "Rotation", lambda kernel, _a, _b, folder, _c: (kernel, folder))
    monkeypatch.setattr(booting, "_rotate", lambda paths, *_: paths)
    assert sc.boots("~/vmlinuz", out="~/boots") == (home / "vmlinuz", home / "boots")


def test_commands_read_a_tilde_that_the_shell_left(home):
    made_up_sweep([{"reads": n} for n in (0, 16, 64, 512, 4096)], lambda _: (100, 50)).save(
        home / "run"
    )
    cli_json("fit", "~/run", "--out=~/model", run=cli_here)
    cli_json("simulate", "c5", "--set=reads=1", "--set=wss=64KiB", "--out=~/made", run=cli_here)
    cli_json("lab", "~/lab", "--copy-only", run=cli_here)
    assert (names(home), names(".")) == (["lab", "made", "model", "run"], [])


def test_a_folder_that_is_really_named_so_can_be_reached(home):
    assert as_path(as_path("./~/run")) == Path.cwd() / "~" / "run"


def test_what_is_no_path_is_refused():
    with pytest.raises(sc.SyscostError, match="Expected a path, not bool"):
        sc.measure("syscall", out=True, **BRIEF)
