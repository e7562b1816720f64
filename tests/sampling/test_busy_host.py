"""A neighbour on the core, played by a worker that makes up its blocks."""

import random
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

import syscost as sc
from syscost.experiments.catalog import make_request
from syscost.host.claims import Turn
from syscost.results.measure import measure_request
from syscost.sampling import job, quietness, schedule
from syscost.sampling.request import Quoted, to_precision
from syscost.sampling.worker import Records
from syscost.study.pages.report import study_verdict, study_warnings

QUIET_NS, SHARED_NS, SETS = 400, 520, 8


@pytest.fixture
def measure(monkeypatch, tmp_path):
    """Time passes only as the schedule and the worker say, and no real core is waited for."""
    now = [0.0]

    def sleep(seconds):
        now[0] += seconds + 1e-9

    for module in (job, schedule):
        clock = SimpleNamespace(monotonic=lambda: now[0], sleep=sleep)
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(job, "claim_cores", lambda cpus, *_: nullcontext(Turn(cpus[0])))
    monkeypatch.setenv(quietness.CACHE_VARIABLE, str(tmp_path / "cache"))

    def measured(
        is_shared,
        budget=27,
        precision=None,
        scatter=0.0,
        canary=lambda: 1100,
        busy_cpus=(),
        **changes,
    ):
        """`is_shared(call, round, set)` is the neighbour. The pilot is round -1."""
        rounds, dice = iter(range(-1, 999)), random.Random(1)

        def worker(groups, visits, cpu, _seed, _tick=None, waiting=None):
            number, records = next(rounds), Records([], {}, [], [])
            for group in dict.fromkeys(visit.group for visit in visits):
                shared = [
                    cpu in busy_cpus or is_shared(groups[group].arms[0].args["call"], number, n)
                    for n in range(SETS)
                ]
                luck = 100 * (1 + dice.gauss(0, scatter))
                metrics = {
                    "elapsed_ns": [luck * (SHARED_NS if s else QUIET_NS) for s in shared],
                    "canary_ns": [canary() if s else 700 for s in shared],
                    "khz": [3e6] * SETS,
                    "preemptions": [0] * SETS,
                }
                times = {"sampling_ns": SETS * 60_000, "waiting_ns": 0, "held_ns": 0}
                arms = [{"iterations": 100, "metrics": metrics}]
                records.visits.append({"group": group, "arms": arms} | times)
            if waiting:
                records.visits[0]["waiting_ns"] = waiting.patience_ns
                sleep(waiting.patience_ns / 1e9)
            return records

        request = make_request("syscall", {"call": "getpid,read"}, budget, counters=False)
        began = now[0]
        run = measure_request(
            to_precision(replace(request, worker=worker, **changes), precision), None, False, False
        )
        assert now[0] - began <= (2.7 if "quoted" in changes else 1.1) * budget
        return run

    return measured


def never(*_):
    return False


def always(*_):
    return True


def test_a_quiet_core_gets_the_rounds_that_were_asked_for_and_no_word_of_sharing(measure):
    run = measure(never)
    assert list(run.table["rounds"]) == [9, 9]
    assert run.to_json()["shared_core"] == {"share": 0, "slowdown": None}
    assert "shared" not in repr(run)


def test_points_get_rounds_until_six_are_quiet_and_both_costs_are_reported(measure):
    run = measure(lambda call, number, _set: number % 3 > 0 and (call == "read" or number < 4))
    assert dict(run.samples.groupby("point")["round"].nunique()) == {0: 9, 1: 16}
    assert list(run.table["conditions"]) == ["quiet", "quiet"]
    assert run.estimate("ns", call="read") == sc.Estimate(QUIET_NS, QUIET_NS, QUIET_NS)
    assert run.estimate("shared_ns", call="read").value == SHARED_NS
    assert run.to_json()["shared_core"]["slowdown"] == pytest.approx(1.3)
    assert (run.complete, run.warnings) == (True, [])


def test_rounds_leave_a_busy_core_unless_the_user_chose_it(measure, monkeypatch):
    monkeypatch.setattr(quietness, "alike_cpus", lambda usual: [usual, 1000])
    usual = measure(never)._run.plan["cpu"]
    moved, held = (measure(never, busy_cpus=[usual], movable=free) for free in (True, False))
    assert [log["cpu"] for log in moved._run.rounds][:3] == [usual, 1000, 1000]
    assert moved.estimate("ns", call="read").value == QUIET_NS
    assert {log["cpu"] for log in held._run.rounds} == {usual}
    assert held.estimate("ns", call="read").value == SHARED_NS


def test_a_shared_core_is_preferred_to_a_rival_whose_cpu_is_tried_again_later(monkeypatch):
    monkeypatch.setattr(quietness, "alike_cpus", lambda _usual: [1, 0])
    choice, chosen = quietness.CpuChoice(), []
    for _ in range(40):
        chosen.append(cpu := choice.best(1))
        choice.note(cpu, held=0, shared=0.7, preempted=0.5 * cpu)
    assert 2 <= chosen.count(1) <= 5


def test_the_share_of_the_time_is_the_neighbours(measure):
    run = measure(lambda _call, _round, number: number < SETS / 2)
    assert run.to_json()["shared_core"]["share"] == pytest.approx(0.5)
    assert "for 50% of the time. While it did, the timed loop took 1.30 times as long" in " ".join(
        repr(run).split()
    )


def test_a_run_that_is_shared_throughout_is_caught_even_after_the_cache_is_lost(measure, tmp_path):
    assert set(measure(always).table["conditions"]) == {"quiet"}
    measure(never)
    measure(always).save(tmp_path / "run.parquet")
    (cache,) = (tmp_path / "cache").glob("*.json")
    cache.unlink()
    run = sc.load(tmp_path / "run.parquet")
    assert set(run.table["conditions"]) == {"contended"}
    assert "at 2 of 2 points" in run.warnings[0]


@pytest.mark.parametrize(
    "damage", [b"", b"\xff[", b'{"a": 1}', b"[[1, 1e99, 2000]]", b"[[1, 0, -1]]"]
)
def test_a_damaged_cache_is_as_none(monkeypatch, tmp_path, damage):
    monkeypatch.setenv(quietness.CACHE_VARIABLE, str(tmp_path))
    quietness.remember_floor({}, 1, 2000)
    next(tmp_path.glob("*.json")).write_bytes(damage)
    assert quietness.known_floor({}, 2) is None
    quietness.remember_floor({}, 1, 2100)
    assert quietness.known_floor({}, 2) == 2100


def test_a_cache_that_cannot_be_written_is_no_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv(quietness.CACHE_VARIABLE, str(tmp_path / "file"))
    quietness.remember_floor({}, 1, 2000)
    assert quietness.known_floor({}, 2) is None


def test_a_shared_cache_keeps_cpus_apart_and_outvotes_a_freak(monkeypatch, tmp_path):
    monkeypatch.setenv(quietness.CACHE_VARIABLE, str(tmp_path))
    zen_3, zen_5 = ({"cpu": {"name": "AMD EPYC", "family": family}} for family in ("25", "26"))
    quietness.remember_floor(zen_5, 0, 1700)
    for run, cycles in enumerate([900, 2200, 2200, *[3000] * 7]):
        quietness.remember_floor(zen_3, run, cycles)
    assert [quietness.known_floor(host, 99) for host in (zen_3, zen_5)] == [2200, 1700]


def test_precision_stops_early_goes_on_or_says_that_it_fell_short(measure):
    assert list(measure(never, precision=0.02).table["rounds"]) == [6, 6]
    table = measure(never, budget=120, precision=0.02, scatter=0.03).table
    assert table["rounds"].max() > 9
    assert ((table["ns_high"] - table["ns_low"]) / table["ns"]).max() <= 0.04
    assert "not known to ±0.1%" in measure(never, 12, 0.001, scatter=0.03).warnings[0]


@pytest.mark.parametrize("options", [{"precision": 2}, {"precision": 0.1, "rounds": 3}])
def test_a_precision_that_cannot_be_meant_is_refused(options):
    with pytest.raises(sc.SyscostError, match="precision"):
        sc.measure("syscall", **options)


def rounds_by_call(run):
    return dict(run.samples.groupby("call")["round"].nunique())


def test_spare_time_goes_only_to_the_quoted_points_that_lack_quiet_rounds(measure):
    measure(never)
    options = {"budget": 6, "rounds": 6, "quoted": Quoted(["ns"], "call == 'read'")}
    assert rounds_by_call(measure(never, **options)) == {"getpid": 6, "read": 6}
    run = measure(lambda _call, number, _set: number < 6, **options)
    assert rounds_by_call(run) == {"getpid": 6, "read": 12}
    assert run.estimate("ns", call="read").value == QUIET_NS


def test_spare_time_ends_though_a_quoted_point_is_never_resolved(measure):
    run = measure(never, 6, rounds=6, scatter=0.1, quoted=Quoted(["ns"], precision=1e-6))
    assert 6 < len(run._run.rounds) <= 6 + 12
    assert not run.warnings


def test_a_study_leaves_noise_to_its_findings_and_its_verdict_counts_those(measure):
    runs = {"calm": measure(never)._summary, "shared": measure(always)._summary}
    assert runs["shared"].warnings and study_warnings(runs) == []
    assert study_verdict(["holds", None, "too high", "unsettled"], runs) == (
        "Of the 3 findings that this study measured, 2 hold, though in 1 the times are too high, "
        "and 1 could not be settled. Another thread shared the physical core for 50% of the time."
    )
    assert study_verdict([None], {"calm": runs["calm"]}) is None


def test_the_floor_of_a_run_that_was_never_quiet_is_not_remembered(measure, tmp_path):
    dice = random.Random(2)
    run = measure(always, canary=lambda: dice.gauss(1100, 160))
    assert set(run.table["conditions"]) == {"contended"}
    floors = [quietness.known_floor(run.host, 0), run.plan.get("canary_floor")]
    assert floors == [None, None]
