"""The runs that a notebook makes in its own cells are kept, and replayed."""

import functools
import os
import subprocess
import sys

import pytest

import syscost as sc
from support import FIXTURES, made_up_sweep
from syscost.course import beside_a_neighbour
from syscost.results.measure import measure_source
from syscost.results.recording import Recording, _call_name


@pytest.fixture
def make():
    def sweep(added_ns, budget=None):
        sweep.budgets.append(budget)
        return made_up_sweep([{}], lambda _: (added_ns + len(sweep.budgets), 0))

    sweep.budgets = []
    return sweep


def added(run):
    return round(run.estimate("added_ns").value)


def test_each_call_replays_its_own_run_in_order(tmp_path, make, monkeypatch):
    made_up_sweep([{}], lambda _: (0, 0)).save(tmp_path / "flush.parquet")
    recording = Recording(tmp_path, may_add=True)
    assert [added(recording.run(make, [ns], {})) for ns in (100, 100, 200)] == [101, 102, 203]

    study = sc.Study(tmp_path)
    assert [added(study.run(make, ns)) for ns in (200, 100, 100)] == [203, 101, 102]
    for never_made_or_once_too_often in (300, 100):
        with pytest.raises(sc.SyscostError, match=r"no recording of this call to sweep.*live"):
            study.run(make, never_made_or_once_too_often)
    monkeypatch.setattr("syscost.results.recording._cell_number", lambda: 2)
    assert added(study.run(make, 100)) == 101
    assert len(make.budgets) == 3


def test_a_call_is_known_by_its_values_however_they_are_given(tmp_path):
    def total(parts):
        made.append(sum(parts))
        return made_up_sweep([{}], lambda _: (made[-1], 0))

    made = []
    assert added(Recording(tmp_path, may_add=True).run(total, [(n for n in (10, 20))], {})) == 30
    assert added(Recording(tmp_path).run(total, [iter([10, 20])], {})) == 30
    assert added(Recording(tmp_path).run(functools.partial(total, [10, 20]), [], {})) == 30
    assert made == [30]


def test_a_function_that_was_edited_is_not_given_the_old_ones_run(tmp_path):
    versions = [
        lambda: made_up_sweep([{}], lambda _: (100, 0)),
        lambda: made_up_sweep([{}], lambda _: (200, 0)),
    ]
    assert [added(Recording(tmp_path, True).run(make, [], {})) for make in versions] == [100, 200]


def test_a_live_study_makes_the_call_and_a_quick_one_spends_less(make):
    for source in ("live", "quick"):
        sc.Study(source).run(make, 0, budget=10)
    assert make.budgets == [10, 1.25]


def test_a_plain_call_to_measure_replays_with_no_kernels(tmp_path):
    def printed(before, recording):
        script = "print(sc.measure('syscall', call='getpid', budget=0.1, rounds=1).estimate('ns'))"
        command = [sys.executable, "-c", f"import sys, syscost as sc; {before}; {script}"]
        return subprocess.check_output(command, env=os.environ | recording.environment())

    first = printed("pass", Recording(tmp_path, may_add=True))
    assert printed("sys.modules['syscost._kernels'] = None", Recording(tmp_path)) == first
    assert float(first.replace(b",", b"")) > 0


def test_recorded_runs_keep_the_names_that_released_sites_have():
    """These are what 69745ea gives. If one changes, no stored site can find that run."""
    makers = (sc.measure, measure_source, sc.simulate, sc.probe, sc.trial, beside_a_neighbour)
    options = {"budget": 1.5, "sizes": [1, 2], "progress": False}
    assert [_call_name(make, ["first"], options) for make in makers] == [
        f"{name}-3e3084f3c610"
        for name in (
            "measure",
            "measure_source",
            "simulate",
            "probe",
            "trial",
            "beside_a_neighbour",
        )
    ]
    kernel, run = (
        sc.Kernel("mine", "void step(void) {}"),
        sc.load(FIXTURES / "run-format-1.parquet"),
    )
    assert _call_name(sc.measure, [kernel], {}) == "measure-2a7f20d342e1"
    assert _call_name(sc.simulate, [run], {}) == "simulate-faf71ca637e4"
