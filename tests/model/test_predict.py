"""Predictions from files and numbers, with their scenarios and advice."""

import json
from dataclasses import replace

import pytest
import vl_convert

import syscost as sc
from outputs import TEXTS, printed_by
from support import FIXTURES, made_up_run, sweep_params
from syscost.charts.renderer import VEGA_LITE
from syscost.core.installation import REFERENCE_RUNS
from syscost.model.additive import Term
from syscost.model.terms import Shape

GREGG = "published:gregg"
RATE = {"syscalls_per_s": 100_000}


def known(value, status="fitted"):
    return Term(sc.Estimate(value, value, value), "ns", status, "made up")


def stand_in(costs=None, host=None, **changes):
    """500 ns a crossing, 200 a flush, and 10 a hot page, or 4 on huge pages."""
    values = {"direct": 500, "per_switch": 500, "per_fault": 500, "per_flush": 200}
    values |= {"per_walk": 10, "per_walk_huge": 4} | changes
    model = sc.load_model(FIXTURES / "model-format-1.json")
    terms = {name: known(value) for name, value in values.items()}
    shape = Shape(4096, 2 << 20, 2048)
    return replace(model, terms=terms, shape=shape, costs=costs or {}, host=host or {})


def direct_ns(boot):
    return sc.load_model(f"{GREGG}-{boot}").terms["direct"].estimate.value


@pytest.mark.parametrize("boot", ["pcid", "nopcid"])
def test_the_shipped_models_are_of_the_shipped_tables(boot):
    model = sc.load_model(f"{GREGG}-{boot}")
    measured = sc.compare(f"{GREGG}-nopti", f"{GREGG}-{boot}").table
    assert list(model.table["overhead"]) == pytest.approx(list(measured["overhead"]))
    for point in model.table.query("overhead > 0.01").itertuples():
        sizes = {"bytes_between_calls": point.bytes_between_calls, "hot_pages": 0}
        overhead = model.predict(syscalls_per_s=point.syscalls_per_s, **sizes).overhead
        assert overhead.value == pytest.approx(point.fitted)
        assert overhead.contains(point.overhead)


def test_pcid_chooses_greggs_boot_and_a_file_can_say_it():
    for prediction, boot in (
        (sc.predict(GREGG, **RATE), "nopcid"),
        (sc.predict(GREGG, **RATE, pcid=True), "pcid"),
        (sc.predict(GREGG, TEXTS["lscpu"], **RATE), "pcid"),
    ):
        assert prediction.terms["direct"].estimate.value == pytest.approx(direct_ns(boot) * 1e-4)
    one_boot = sc.predict(f"{GREGG}-nopcid", TEXTS["lscpu"], **RATE)
    assert any("although lscpu reports otherwise" in warning for warning in one_boot.warnings)


def test_files_give_the_rates_and_settings_replace_them():
    files = TEXTS["strace.txt"], TEXTS["time-verbose.txt"]
    printed = stand_in().predict(*files, page_faults_per_s=7).to_json()
    assert printed["workload"]["syscalls_per_s"] == pytest.approx(6045 / 0.08)
    assert printed["sources"] == {
        "syscalls_per_s": "strace -c and GNU time",
        "context_switches_per_s": "GNU time",
        "page_faults_per_s": "given",
    }
    assert "hot_pages" in printed["assumed"]
    assert any("page_faults_per_s replaces" in warning for warning in printed["warnings"])


def test_a_host_without_pti_pays_nothing_but_sees_what_it_would():
    prediction = sc.predict(GREGG, TEXTS["cpuinfo"], **RATE)
    assert prediction.overhead.value == 0
    assert prediction.scenarios["PTI with PCID"].value > 0.01


@pytest.mark.parametrize(
    ("name", "cause"),
    [("strace.txt", "add GNU time"), ("time.txt", "strace -f -c"), ("perf-old", "sys_enter")],
)
def test_files_without_a_syscall_rate_say_what_to_add(name, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        sc.predict(GREGG, TEXTS[name])


def test_the_interval_allows_for_a_real_program_and_the_shares_add_up():
    prediction = stand_in().predict(**RATE, hot_pages=30)
    assert prediction.overhead.value == pytest.approx(0.1)
    assert prediction.overhead.low <= 0.08 < 0.15 <= prediction.overhead.high
    assert prediction.shares == pytest.approx({"direct": 0.5, "tlb": 0.5})


def test_switches_and_faults_refill_by_their_own_ratios():
    rates = RATE | {"context_switches_per_s": 10_000, "page_faults_per_s": 20_000, "hot_pages": 30}
    for ratios, crossings in (
        ({}, 130_000),
        ({"switch_refill": None}, 130_000),
        ({"switch_refill": 3, "fault_refill": 0.5}, 140_000),
    ):
        tlb = stand_in(**ratios).predict(**rates).terms["tlb"]
        assert tlb.estimate.value == pytest.approx(crossings * 500e-9)


def test_scenarios_join_greggs_direct_cost_to_this_models_refills():
    scenarios = stand_in().predict(**RATE, hot_pages=30, batch=10).scenarios
    without = direct_ns("nopcid")
    assert {name: overhead.value * 1e4 for name, overhead in scenarios.items()} == pytest.approx(
        {
            "no PTI": 0,
            "PTI with PCID": direct_ns("pcid"),
            "PTI without PCID": without + 300,
            "PTI without PCID, huge pages": without + 120,
            "PTI without PCID, syscalls batched by 10": (without + 300) / 10,
        }
    )


def test_advice_is_ranked_and_batching_saves_the_calls_own_cost_where_that_is_known():
    added = (direct_ns("nopcid") + 300) * 1e-4
    advice = stand_in().predict(**RATE, hot_pages=30, batch=10).advice
    order = ["Run without PTI", "Batch syscalls by 10", "Enable PCID", "Use huge pages"]
    assert [item.action for item in advice] == order
    assert advice[1].saving.value == pytest.approx(0.9 * added / (1 + added))
    assert "only the added time" in advice[1].note

    best = stand_in({"syscall": known(300)}).predict(**RATE, hot_pages=30, batch=10).advice[0]
    assert best.action == "Batch syscalls by 10"
    assert best.saving.value == pytest.approx(0.9 * (added + 0.03) / (1 + added))


def test_no_bound_is_headlined_in_greggs_model_either():
    assert sc.predict(GREGG, **RATE).terms["tlb"].status == "unknown"
    sized = sc.predict(GREGG, **RATE, wss="25MiB")
    assert repr(sized).splitlines()[0].endswith("plus TLB refills of unknown cost")
    assert "syscost probe" in " ".join(sized.warnings)
    touched = sc.predict(GREGG, **RATE, wss="25MiB", touched_pages=100)
    assert touched.overhead.value > sized.overhead.value
    assert "unknown cost" not in repr(touched).splitlines()[0]


def test_pti_that_is_off_does_not_read_as_free_mitigations():
    said = " ".join(repr(sc.predict(GREGG, **RATE, pti=False)).split())
    assert "0.00% from PTI, which is off" in said and "Other mitigations are not free" in said


def test_the_command_takes_files():
    outputs = FIXTURES / "outputs"
    printed = printed_by("predict", GREGG, outputs / "perf-plain.txt", "--set", "pcid=on")
    assert printed["terms"]["direct"]["value"] == pytest.approx(0.44, abs=0.01)
    assert len(printed["scenarios"]) == 5


def drawn(spec):
    return vl_convert.vegalite_to_svg(json.dumps(spec), vl_version=VEGA_LITE)


def test_the_charts_draw_and_each_control_changes_the_answer():
    prediction = stand_in().predict(syscalls_per_s=123_000, hot_pages=30)
    assert "syscalls batched by 16" in drawn(prediction.chart().to_dict())

    spec = prediction.sliders().to_dict()
    start = prediction.scenarios["PTI without PCID"].value
    assert f"123,000 calls/s, 30 hot pages, PCID off, base pages: {start:.2%}" in drawn(spec)
    moved = dict.fromkeys(["slide_rate", "slide_hot_pages"], ({"step": 0},))
    moved |= {"with_pcid": True, "page_size": "thp"}
    for param in (param for param in spec["params"] if param["name"] in moved):
        param["value"] = moved[param["name"]]
    assert f"1,000 calls/s, 0 hot pages, PCID on, huge pages: {direct_ns('pcid') / 1e4:.3g}%" in (
        drawn(spec)
    )


@pytest.mark.parametrize(
    ("state", "current", "changes"),
    [
        ({"pti": False, "pcid": True}, "no PTI", set()),
        ({"pti": True, "pcid": True}, "PTI with PCID", {"Run without PTI"}),
        ({"pti": True, "pcid": False}, "PTI without PCID", {"Run without PTI", "Enable PCID"}),
    ],
)
def test_advice_starts_from_how_the_models_host_runs(state, current, changes):
    prediction = stand_in(host=state).predict(**RATE, hot_pages=30)
    printed, advised = prediction.to_json(), {item.action for item in prediction.advice}
    assert advised & {"Run without PTI", "Enable PCID"} == changes
    assert printed["current_scenario"] == current
    assert state.items() <= printed["workload"].items()
    assert prediction.overhead.value == pytest.approx(0.1)
    assert ("runs without PTI" in " ".join(repr(prediction).split())) == (not state["pti"])


@pytest.mark.parametrize(("before", "after"), [(False, False), (True, True), (False, True)])
def test_only_boots_that_differ_in_pti_price_running_without_it(before, after):
    def boot(added_ns, pti):
        loops = [sweep_params(treatment="none", hot_pages=0, reads=4**n) for n in range(6)]
        points = [(loop, {"plain": 100 + 5 * loop["reads"] + added_ns}) for loop in loops]
        return sc.Measurement(made_up_run(points, sets=1, host={"pti": pti, "pcid": True}))

    advice = sc.fit(boot(400, after), baseline=boot(0, before)).predict(**RATE).advice
    assert ("Run without PTI" in [item.action for item in advice]) == (after and not before)


@pytest.mark.parametrize("sizes", [{}, {"wss": "100MiB", "hot_pages": 0}, {"wss": "5MiB"}])
def test_pcid_never_costs_more_than_no_pcid_in_greggs_model(sizes):
    for rate in (1, 30, 300, 1000, 2500, 5000, 10_000, 1e5, 1e7):
        scenarios = sc.predict(GREGG, syscalls_per_s=rate, **sizes).scenarios
        assert scenarios["PTI with PCID"].value < scenarios["PTI without PCID"].value


def test_cpu_s_turns_counts_into_rates():
    for files, counts in (([TEXTS["strace.txt"]], {}), ([], {"syscalls": 6045})):
        workload = sc.predict(GREGG, *files, **counts, cpu_s=0.5).to_json()["workload"]
        assert workload["syscalls_per_s"] == 12_090
    timed = sc.predict(GREGG, TEXTS["strace.txt"], TEXTS["time-verbose.txt"], cpu_s=0.5)
    assert timed.to_json()["workload"]["syscalls_per_s"] == 12_090
    assert any("cpu_s replaces" in warning for warning in timed.warnings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"syscalls": 5}, "set cpu_s to the CPU time"),
        ({"syscalls": 5, "cpu_s": 0}, "above 0"),
        (RATE | {"cpu_s": 1}, "there is no count"),
        (RATE | {"syscalls": 5, "cpu_s": 1}, "not both"),
        (RATE | {"treatment": "flush"}, "has not seen treatment=flush"),
    ],
)
def test_settings_that_do_not_go_together(settings, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        sc.predict(GREGG, **settings)


@pytest.mark.parametrize(
    ("stored", "says"),
    [
        ("probe-untreated*", None),
        ("cells/probe-d840*", "measured that a TLB flush after every call adds 25.9%, while"),
        ("probe-tlb-*", "adds 4.3%, while this prediction's TLB and cache terms come to 0.0%"),
    ],
)
def test_a_prediction_agrees_with_its_probe_or_says_why_not(stored, says, tmp_path):
    model = sc.fit(*sc.Study("reference").runs("flush", "seccomp", "hot-pages", "mixed", "reach"))
    probe = sc.load(next((REFERENCE_RUNS if "cells" in stored else FIXTURES).glob(stored)))
    (tmp_path / "probe.json").write_text(json.dumps(probe.to_json()))

    def about_the_probe(source, **settings):
        prediction = model.predict(source, treatment="flush", **settings)
        return prediction, [text for text in prediction.warnings if text.startswith("The probe")]

    for source in (probe, tmp_path / "probe.json"):
        prediction, said = about_the_probe(source)
        if says:
            assert len(said) == 1 and says in said[0]
        else:
            assert prediction.overhead.value == pytest.approx(probe.flush.value, rel=0.1)
            assert not said
    assert not about_the_probe(probe, syscalls_per_s=1000)[1]
