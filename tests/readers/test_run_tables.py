"""A table stands wherever a run can: a user's own sweep, or one that syscost wrote."""

import pandas as pd
import pytest

import syscost as sc
from syscost.core.installation import DATA, REFERENCE_RUNS
from syscost.study.plan import STUDY

READS = [0, 16, 64, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536]


def table(repeats):
    """400 ns a call, and 2,000 more past 256 KiB."""
    lines = ["bytes between calls;WSS;syscalls/s;overhead"]
    for reads in READS:
        for repeat in range(repeats):
            ns, added = 100 + 5 * reads, (400 + 2000 * (reads > 4096)) * (1 + repeat / 1000)
            lines.append(f"{reads * 64};64 MiB;{1e9 / ns:.2f};{added / ns:.4%}".replace(".", ","))
    return "\n".join(lines)


def test_a_table_with_both_sides_is_fitted_and_explained():
    run = sc.load(table(repeats=7))
    added = run.estimate("added_ns", reads=64)
    assert 399 < added.low < added.value < added.high < 404
    assert sc.fit(run).terms["direct"].estimate.value == pytest.approx(400, rel=0.02)
    (step,) = sc.explain(run, l2="256KiB").anomalies
    assert (step.low_bytes, step.cause) == (256 << 10, "l2")


def test_single_rows_are_taken_as_exact_and_say_so():
    explanation = sc.explain(table(repeats=1), l2="256KiB")
    assert [step.cause for step in explanation.anomalies] == ["l2"]
    assert "taken as exact" in " ".join(repr(explanation).split())


def test_two_tables_with_stated_bounds_compare_as_the_published_runs_do():
    files = sc.compare(DATA / "gregg-nopti.csv", DATA / "gregg-pcid.csv")
    named = sc.compare("published:gregg-nopti", "published:gregg-pcid")
    assert files.estimate("overhead", reads=64) == named.estimate("overhead", reads=64)


def same_figures(first, second):
    known = [run.table.dropna(axis=1, how="all").reset_index(drop=True) for run in (first, second)]
    figures = [table.drop(columns=["rounds", "conditions"]) for table in known]
    pd.testing.assert_frame_equal(*figures, check_like=True, check_dtype=False)


def coefficients(model):
    return {name: (t.status, pytest.approx(t.estimate.value)) for name, t in model.terms.items()}


@pytest.mark.parametrize("name", [*STUDY, "cells/measure_source-*", "cells/simulate-*"])
def test_every_kind_of_run_reads_back_from_its_table(name):
    run = sc.load(min(REFERENCE_RUNS.glob(f"{name}.parquet")))
    back = sc.load(run.table.to_csv())
    same_figures(back, run)
    assert (back.experiment, back.provenance) == (run.experiment, run.provenance)
    assert back.table["conditions"].tolist() == run.table["conditions"].tolist()
    derived = [[figure["value"] for figure in r.to_json()["derived"]] for r in (back, run)]
    assert derived[0] == pytest.approx(derived[1])
    assert back.to_json().get("tlb") == run.to_json().get("tlb")


@pytest.mark.parametrize("name", ["seccomp", "mixed", "itlb", "calls"])
def test_a_run_reads_back_from_its_rounds(name):
    run = sc.load(REFERENCE_RUNS / f"{name}.parquet")
    same_figures(sc.load(run.per_round.to_csv(index=False)), run)


def test_a_table_fits_to_the_model_of_its_run_however_it_is_saved(tmp_path):
    run = sc.load(REFERENCE_RUNS / "hot-pages.parquet")
    model = sc.fit(run)
    sc.load(run.table.to_csv()).save(tmp_path / "saved.parquet")
    for source in (
        run.table.to_csv(),
        run.table.to_csv(index=False, sep=";", decimal=","),
        model.table.to_csv(),
        tmp_path / "saved.parquet",
    ):
        again = sc.fit(source)
        assert coefficients(again) == coefficients(model)
        walk, own = (m.terms["per_walk"].estimate for m in (again, model))
        assert 0.5 < (walk.high - walk.low) / (own.high - own.low) < 3


def test_a_simulated_table_fits_and_explains_as_its_run_does():
    run = sc.simulate("c5", wss="16MiB", reads=[1024 << shift for shift in range(7)])
    assert coefficients(sc.fit(run.table.to_csv())) == coefficients(sc.fit(run))
    steps = [
        [(a.low_bytes, a.cause) for a in sc.explain(r).anomalies] for r in (run, run.table.to_csv())
    ]
    assert steps[0] == steps[1] != []


def test_a_comparisons_table_keeps_its_labels():
    boots = {"none": "published:gregg-pcid", "1": "published:gregg-nopcid"}
    compared = sc.compare("published:gregg-nopti", boots)
    same_figures(sc.load(compared.table.to_csv()), compared)


@pytest.fixture(scope="module")
def trial():
    return sc.load(min(REFERENCE_RUNS.glob("cells/try_python-*.parquet")))


def same_estimates(back, run):
    known = run.table.select_dtypes(float).dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(back.table[known.columns], known)
    assert back.table["change"].tolist() == run.table["change"].tolist()


def test_a_trial_reads_back_from_its_table_and_compares_as_itself(trial):
    back, compared = sc.load(trial.table.to_csv()), sc.compare(trial, trial)
    same_estimates(back, trial)
    same_estimates(sc.load(trial.per_round.to_csv()), trial)
    same_estimates(sc.load(compared.table.to_csv()), compared)
    again = sc.compare(trial, trial.table.to_csv(sep=";", decimal=","))
    for name in ("overhead", "added_effect"):
        assert again.estimate(name, change="thp") == compared.estimate(name, change="thp")
    assert format(trial.estimate("overhead", change="thp").value, ".1%") in repr(back)


@pytest.mark.parametrize("changes", [["thp"], ["thp", "ssbd"]])
def test_a_change_that_was_not_applied_reads_back_as_unavailable(trial, changes, tmp_path):
    table = trial.table
    rows = table["change"].isin(changes)
    table.loc[rows, table.select_dtypes(float).columns] = None
    table.loc[rows, ["applied", "verdict", "rounds"]] = (
        False,
        'not applied: it said "no",\ntwice',
        0,
    )
    sc.load(table.to_csv()).save(tmp_path / "saved.parquet")
    back = sc.load(tmp_path / "saved.parquet")
    assert back.table["change"].tolist() == table["change"][~rows].tolist()
    assert back.estimate("overhead", change="thp").value is None
    assert 'thp: not applied: it said "no"' in " ".join(back.warnings)


def test_tables_that_cannot_stand_for_their_run_say_why():
    run = sc.load(REFERENCE_RUNS / "reach.parquet")
    with pytest.raises(sc.SyscostError, match="timed blocks"):
        sc.load(run.samples.head(50).to_csv())
    with pytest.raises(sc.SyscostError, match="which experiment"):
        sc.load(run.table.drop(columns=run.table.filter(like="translation").columns).to_csv())


def test_a_runs_table_is_not_taken_for_a_workloads_rates():
    reading = sc.read(sc.load(REFERENCE_RUNS / "mixed.parquet").table.to_csv())
    assert reading.values["syscalls"] is reading.values["syscalls_per_s"] is None
