"""Stored runs and models open whole, and other files are refused by name."""

import json

import pandas as pd
import pytest

import syscost as sc
from support import FIXTURES
from syscost.core import run as run_module

RUN, MODEL = FIXTURES / "run-format-1.parquet", FIXTURES / "model-format-1.json"


def test_run_format_1_opens_whole():
    run, stored = sc.load(RUN), pd.read_parquet(RUN)
    assert run.samples[stored.columns].astype(stored.dtypes).equals(stored)
    expected = json.loads(RUN.with_suffix(".json").read_text())
    assert run.host == expected["host"]
    for row, known in zip(run.to_json()["rows"], expected["rows"], strict=True):
        for name, value in known.items():
            assert row[name] == pytest.approx(value)


def test_model_format_1_opens_whole():
    model, stored = sc.load_model(MODEL), json.loads(MODEL.read_text())
    assert model.to_json()["terms"] == stored["terms"]
    assert len(model.table) == len(stored["points"])
    direct = model.predict(syscalls_per_s=1e5, hot_pages=64).terms["direct"].estimate.value
    assert direct == pytest.approx(stored["terms"]["direct"]["value"] * 1e5 / 1e9)


def test_model_format_2_opens_whole_and_format_1_has_no_costs():
    path = FIXTURES / "model-format-2.json"
    opened, stored = sc.load_model(path).to_json(), json.loads(path.read_text())
    assert (opened["terms"], opened["costs"]) == (stored["terms"], stored["costs"])
    assert list(opened["costs"]) == ["syscall", "switch", "fault"]
    assert sc.load_model(MODEL).costs == {}


def flip_a_byte(content):
    return content[:300] + bytes([content[300] ^ 1]) + content[301:]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-100], "damaged or cut short"),
        (flip_a_byte, "damaged or cut short"),
        (lambda _: b"", "not a syscost run"),
        (lambda _: pd.DataFrame({"a": [1]}).to_parquet(), "not a syscost run"),
    ],
)
def test_other_files_are_not_taken_for_runs(tmp_path, damage, cause):
    (tmp_path / "bad").write_bytes(damage(RUN.read_bytes()))
    with pytest.raises(sc.SyscostError, match=cause):
        sc.load(tmp_path / "bad")


def test_newer_formats_ask_for_an_upgrade(tmp_path, monkeypatch):
    run = sc.load(RUN)
    with monkeypatch.context() as patch:
        patch.setattr(run_module, "FORMAT_VERSION", 99)
        run.save(tmp_path / "run")
    (tmp_path / "model").write_text(json.dumps({"format": "syscost-model", "format_version": 99}))
    for load, name in ((sc.load, "run"), (sc.load_model, "model")):
        with pytest.raises(sc.SyscostError, match=r"format 99.*Upgrade"):
            load(tmp_path / name)


@pytest.mark.parametrize("content", [b"[]", b"{", b"\xff", b'{"format": "syscost-model"}'])
def test_other_files_are_not_taken_for_models(tmp_path, content):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(sc.SyscostError, match="model"):
        sc.load_model(tmp_path / "bad")


def test_a_failed_save_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "run").write_text("precious")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(sc.SyscostError, match="No space left"):
        sc.load(RUN).save(tmp_path / "run")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run": "precious"}
