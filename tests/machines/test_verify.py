"""`doctor --verify`: each check passes a right answer and fails a wrong one."""

import getpass
import socket
from dataclasses import replace

import pytest

import syscost as sc
from support import HOST, made_up_run, sweep_params, timed, timing
from syscost.experiments.catalog import summarise
from syscost.machines import doctor, known_answers
from syscost.machines.doctor import Capability
from syscost.machines.known_answers import LOOPS, answers
from syscost.sampling.plan import Event

GHZ = 3


def judged(host=HOST, step_ns=10, lap_ns=100 / GHZ, page_ns=12, walks=1, shared=False, **counts):
    def summary(points, experiment="known_loop"):
        run = made_up_run(points, experiment, host=host)
        return summarise(replace(run, samples=run.samples.assign(preemptions=float(shared))))

    lap = {"elapsed_ns": lap_ns, "cpu_cycles": 100, "instructions": 102, "branches": 1} | counts
    known = [({"laps": n}, {"plain": {k: n * v for k, v in lap.items()}}) for n in (1000, 6000)]

    def refilled(treatment, pages):
        control = {"elapsed_ns": 5000, "hot_ns": 1000}
        added = page_ns * pages * (treatment == "flush")
        treated = {name: ns + added for name, ns in control.items()}
        params = sweep_params(treatment=treatment, hot_pages=pages)
        return params, {"plain": 4000, "treated": treated, "control": control}

    def walked(side, run):
        few, many = LOOPS[run].settings["entries"]
        counts = {few: 0, many: walks}
        return summary(
            [
                ({"entries": n}, {"plain": {"elapsed_ns": 9, side: c, "dtlb_walk_cycles": 40 * c}})
                for n, c in counts.items()
            ]
        )

    flush = LOOPS["flush"].settings
    runs = {
        "known": summary(known),
        "clock": summary([({"call": "vdso"}, {"plain": 25})], "syscall"),
        "flush": summary(
            [refilled(t, n) for t in flush["treatment"] for n in flush["hot_pages"]], "sweep"
        ),
        "data": walked("dtlb_walks", "data"),
        "code": walked("itlb_walks", "code"),
    }
    return {answer.name: answer.holds for answer in answers(runs, host, step_ns)}


@pytest.mark.parametrize(
    ("fault", "wrong"),
    [
        ({}, set()),
        ({"step_ns": 1000}, {"timer_step"}),
        ({"lap_ns": 60 / GHZ}, {"cycles"}),
        ({"page_ns": 0.1}, {"flush"}),
        ({"walks": 0}, {"dtlb_walks_many", "itlb_walks_many"}),
        ({"branches": 1.05}, {"branches"}),
        ({"host": HOST | {"pti": True, "pcid": False}, "page_ns": 0}, set()),
        ({"host": HOST | {"pti": True, "pcid": False}}, {"flush"}),
    ],
)
def test_a_fault_fails_its_own_checks_and_no_other(fault, wrong):
    found = judged(**fault)
    assert {name for name, holds in found.items() if holds is False} == wrong
    assert fault or all(found.values())


@pytest.mark.parametrize(
    ("fault", "check", "holds"),
    [
        ({"lap_ns": 190 / GHZ}, "cycles", None),
        ({"lap_ns": 300 / GHZ}, "cycles", False),
        ({"lap_ns": 30 / GHZ}, "cycles", False),
        ({"page_ns": 0.6}, "flush", None),
        ({"page_ns": 0.1}, "flush", False),
        ({"cpu_cycles": 190}, "cpu_cycles", None),
        ({"cpu_cycles": 90}, "cpu_cycles", False),
        ({"branches": 1.05}, "branches", None),
        ({"branches": 34}, "branches", False),
        ({"instructions": 150}, "instructions", False),
        ({"walks": 0.3}, "dtlb_walks_many", False),
    ],
)
def test_a_shared_core_excuses_only_a_miss_that_it_can_cause(fault, check, holds):
    assert judged(shared=True, **fault)[check] is holds


@timed
def test_here_the_timer_and_the_flush_hold_and_a_false_counter_is_caught(monkeypatch):
    """The task clock stands in for the count of branches, and is some thirty times too high."""
    monkeypatch.setattr(known_answers, "_BUDGET_S", 0.7)
    monkeypatch.setattr(doctor, "_tried", lambda _: {"counters": Capability(True, "Counts.")})
    events = [Event("branch", "branches", type=1, config=1)]
    monkeypatch.setattr("syscost.experiments.catalog.choose_events", lambda _host: events)
    small = {
        name: loops._replace(settings={"entries": 8})
        for name, loops in LOOPS.items()
        if loops.for_counters
    }
    monkeypatch.setattr(known_answers, "LOOPS", LOOPS | small)
    report = sc.doctor(verify=True, progress=False)
    checks, text = report.to_json()["checks"], repr(report)
    if "forbidden" in (checks["branches"]["reason"] or ""):
        pytest.skip("perf_event_open is forbidden here")
    assert checks["instructions"]["holds"] is None
    assert not {socket.gethostname(), getpass.getuser()} & set(text.split())
    with timing():
        assert checks["cycles"]["found"] == pytest.approx(100, rel=0.25)
        assert all(checks[name]["holds"] for name in ("timer_step", "timer_cost", "flush"))
        assert checks["branches"]["holds"] is False
        assert "branches" in report.warnings[-1]
