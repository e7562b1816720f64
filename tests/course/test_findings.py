"""A finding's standing, on made-up runs in which the neighbour's effect is known."""

from dataclasses import replace

import pytest

import syscost as sc
from support import made_up_run
from syscost.core.ipython import FINDING
from syscost.course import finding, notes, outcomes, ratio
from syscost.results.measurement import Measurement
from syscost.study.plan import QUOTED, STUDY

REFERENCE = sc.Study("reference")
QUIET_NS = {"function": 2, "getpid": 400, "read": 600, "close": 500}


def calls(slowdowns, shared="round < 7", **others):
    """Returns a run whose `shared` blocks are slower, for each call, by its factor."""
    points = [({"call": call}, {"plain": ns}) for call, ns in QUIET_NS.items()]
    run = made_up_run(points, "syscall", sets=10)
    samples = run.samples.astype({"elapsed_ns": float})
    for point, call in enumerate(QUIET_NS):
        rows = samples.eval(f"point == {point} and ({others.get(call, shared)})")
        samples.loc[rows, "elapsed_ns"] *= slowdowns[point]
        samples.loc[rows, "canary_ns"] *= 2
    plan = run.plan | {"budget_s": 9, "canary_floor": 2100}
    return Measurement(replace(run, samples=samples, plan=plan))


def a_time(run):
    return {"a call (ns)": run.estimate("ns", call="getpid")}


def a_ratio(run):
    return {"the ratio": ratio(*(run.estimate("ns", call=call) for call in ("getpid", "function")))}


def judged(run, figures):
    shown = finding("It is so.", run, figures=figures)
    return shown.metadata[FINDING]["judged"] | {"shown": shown.data}


ALWAYS = "round >= 0"


def test_on_a_quiet_core_it_holds():
    found = judged(calls([1] * 4, "round < 0"), lambda run: a_time(run) | a_ratio(run))
    assert (found["standing"], found["shown"]) == (
        "holds",
        "**Finding.** It is so.\n\n*This holds.*",
    )


def test_a_time_that_sharing_leaves_alone_holds():
    assert judged(calls([1.5, 1, 1.5, 1.5]), a_time)["standing"] == "holds"


def test_a_time_is_said_to_be_too_high_by_as_much_as_it_is():
    found = judged(calls([1.3] * 4), a_time)
    assert found["standing"] == "too high"
    assert found["remark"].endswith("the time is about 30% too high for a call.")
    assert found["figures"]["a call (ns)"]["if_quiet"] == pytest.approx(400)


@pytest.mark.parametrize(("function", "standing"), [(1.3, "holds"), (2, "unsettled")])
def test_a_ratio_holds_only_if_both_its_times_move_alike(function, standing):
    run = calls([function, 1.3, 1.3, 1.3], "round < 8")
    if function != 1.3:  # Or the other points, which agree, would speak for this one.
        run = calls([function, 1.3, 1.7, 1], "round < 8")
    assert judged(run, a_ratio)["standing"] == standing


@pytest.mark.parametrize(
    ("slowdowns", "standing"), [([1.3] * 4, "too high"), ([2, 1.3, 1, 1.5], "unsettled")]
)
def test_a_point_that_was_never_quiet_is_judged_by_the_others_if_they_agree(slowdowns, standing):
    assert judged(calls(slowdowns, getpid=ALWAYS), a_time)["standing"] == standing


def test_with_no_quiet_round_nothing_is_settled_and_it_says_what_to_do():
    found = judged(calls([1.3] * 4, ALWAYS), lambda run: a_time(run) | a_ratio(run))
    assert "too few rounds had a quiet core to be sure of a call and the ratio." in found["remark"]
    assert 'SOURCE = "live"' in found["shown"]


@pytest.mark.parametrize(
    ("figure", "standing"),
    [
        (sc.Estimate(100, 80, 120), "holds"),
        (sc.Estimate(100, 60, 140), "unsettled"),
        (sc.Estimate(100), "unsettled"),
        (sc.Estimate(0.01, -0.02, 0.04), "holds"),
        (sc.Estimate(0.01, -0.07, 0.09), "unsettled"),
        (sc.Estimate(), "unsettled"),
        (33, "holds"),
        (outcomes.Outcome.NOT_SEEN, "holds"),
        (outcomes.Outcome.NOISY, "unsettled"),
    ],
)
def test_a_figure_must_be_resolved(figure, standing):
    assert judged(calls([1] * 4, "round < 0"), lambda _run: {"it": figure})["standing"] == standing


def test_a_claim_that_a_quiet_core_would_reverse_is_not_settled():
    def claim(run):
        return {"it": outcomes.beyond(run.estimate("ns", call="getpid"), 460)}

    assert judged(calls([1.3] * 4, "round < 8"), claim)["standing"] == "unsettled"


def test_a_finding_that_names_no_figure_is_judged_by_one_point_and_not_by_two():
    # Sharing takes getpid past close, which is the median point of a quiet core.
    (figure,) = judged(calls([1, 1.4, 1, 1]), None)["figures"].values()
    assert (figure["value"], figure["if_quiet"]) == pytest.approx((560, 400))


def test_rounds_that_were_too_close_are_named_beside_a_time_and_not_beside_a_ratio():
    run = calls([1] * 4, "round < 0")._run
    logs = tuple(log | {"started_s": n / 10} for n, log in enumerate(run.rounds))
    hurried = Measurement(replace(run, rounds=logs))
    assert "apart" in judged(hurried, a_time)["shown"]
    assert "apart" not in judged(hurried, a_ratio)["shown"]


def test_each_of_two_runs_of_one_experiment_is_judged():
    good, bad = calls([1] * 4, "round < 0"), calls([1.3] * 4, ALWAYS)
    for runs in ((good, bad), (bad, good)):
        assert f"loop of run {runs.index(bad) + 1}" in finding("It is so.", *runs).data


def test_an_unsettled_finding_names_a_rival_and_a_lack_of_rounds():
    run = calls([1] * 4, "round < 0")._run
    beside_rival = Measurement(replace(run, samples=run.samples.assign(rival_runnable=1)))
    assert "Another process was busy" in judged(beside_rival, a_time)["shown"]
    brief = Measurement(replace(run, samples=run.samples.query("round < 3")))
    shown = judged(brief, a_time)["shown"]
    assert "too few rounds to give a call an interval" in shown and "process" not in shown


def test_a_tables_own_numbers_are_figures():
    def figures(run):
        return {"rounds": run.table["rounds"].max(), "a claim": run.table["ns"].max() > 1}

    assert judged(calls([1] * 4, "round < 0"), figures)["standing"] == "holds"
    with pytest.raises(sc.SyscostError, match="must be a function"):
        judged(calls([1] * 4), {"it": 1})


def test_a_published_finding_is_not_judged_and_a_wrong_figure_is_refused():
    assert judged(sc.load("published:gregg-nopti"), None)["shown"] == "**Finding.** It is so."
    with pytest.raises(sc.SyscostError, match="'it' must be an estimate"):
        judged(calls([1] * 4), lambda _run: {"it": "text"})


def test_a_lessons_heading_leaves_a_shared_core_to_the_figures_that_it_moved():
    run = calls([1.3] * 4)
    assert any("had to be used" in warning for warning in run.warnings)
    assert "had to be used" not in notes(run).data and "shared the physical" in notes(run).data


@pytest.mark.parametrize("name", sorted(QUOTED.keys() & STUDY.keys()))
@pytest.mark.parametrize("l2", [256 << 10, 512 << 10, 1 << 20, 1280 << 10, 2 << 20])
def test_each_quoted_figure_is_one_of_its_runs(name, l2):
    table = REFERENCE[name].table
    quantities, where, _ = QUOTED[name]
    assert table.query(where, local_dict={"l2": l2})[list(quantities)].notna().any().all()
