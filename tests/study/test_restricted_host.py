"""With every restriction at once, a study measures what it can and says what it left out."""

import json
import os
import sys

import pytest

import syscost as sc
from support import MIB, without
from syscost.experiments.catalog import make_request
from syscost.host.limits import Headroom
from syscost.sampling import pages
from syscost.sampling.request import declare
from syscost.study.plan import STUDY

RESTRICTIONS = "capabilities,cpus,thp,perf,io_uring,populate,exec"
# One round of each run. A real limit that Python itself fits in is larger than any study needs,
# so one run is given a working set to match.
SCRIPT = """
import json, sys
from pathlib import Path
import syscost as sc
from syscost.study.runs import measure_study
from syscost.study import plan as study_plan

study_plan.MIN_ROUNDS, study_plan.budget_share = 1, lambda _quick: 0.015
study_plan.STUDY["flush"].quick["wss"] = ["256KiB", "8GiB"]
runs = measure_study(list(study_plan.STUDY), True, Path(sys.argv[1]))
shown = list(runs["calls"].chart()._repr_mimebundle_())
print(json.dumps(sc.doctor().to_json()["capabilities"] | {"chart": shown}))
"""


@pytest.fixture(scope="module")
def restricted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restricted") / "a study's runs"
    limits = f"address={4096 * MIB},data={3072 * MIB}"
    done = without(f"{RESTRICTIONS},{limits}", sys.executable, "-c", SCRIPT, folder)
    assert done.returncode == 0, done.stderr
    return dict(zip(STUDY, sc.Study(folder).runs(*STUDY), strict=True)), json.loads(done.stdout)


def test_every_point_is_measured_or_has_its_reason_among_the_warnings(restricted):
    for name, run in restricted[0].items():
        stored = run.to_json()
        assert len(stored["rows"]) + len(stored["unavailable"]) == len(run._run.results), name
        assert bool(stored["rows"]) == (name != "itlb"), name
        assert run.plan["cpu"] == max(os.sched_getaffinity(0))
        for point in stored["unavailable"]:
            assert any(point["reason"] in warning for warning in run.warnings)


@pytest.mark.parametrize(
    ("name", "setting", "value", "words"),
    [
        ("calls", "call", "invalid", "seccomp filter"),
        ("reach", "pages", "thp", "huge pages"),
        ("batching", "method", "io_uring", "io_uring"),
        ("switches", "cores", 2, "only one core"),
    ],
)
def test_just_the_points_that_need_a_facility_are_left_out(restricted, name, setting, value, words):
    run = restricted[0][name]
    left_out = run.to_json()["unavailable"]
    assert {point[setting] for point in left_out} == {value}
    assert all(words in point["reason"] for point in left_out)
    assert value not in set(run.table[setting])


def test_a_working_set_beyond_the_limit_is_left_out_and_the_small_one_measured(restricted):
    run = restricted[0]["flush"]
    assert set(run.table.query("reads > 0")["wss"]) == {256 << 10}
    assert any("of memory, but" in warning for warning in run.warnings)


def test_doctor_names_each_missing_facility_with_a_remedy(restricted):
    for name in ("io_uring", "populate", "executable_memory", "thp", "counters", "drawing"):
        assert restricted[1][name]["available"] is False, name
        assert restricted[1][name]["remedy"], name


def test_a_chart_is_shown_without_the_picture_that_would_end_the_process(restricted):
    assert sorted(restricted[1]["chart"]) == ["application/vnd.vegalite.v5+json", "text/plain"]


def test_the_largest_points_go_first_and_only_as_many_as_must(monkeypatch):
    monkeypatch.setattr(pages, "memory_headroom", lambda: Headroom(200 * MIB, "a limit"))
    settings = {"wss": "150MiB,100MiB,1MiB,50MiB", "reads": "8,16"}
    request = make_request("sweep", settings, what_fits=True)
    points, groups = declare(request, request.grid)
    assert [p.params["wss"] for p in points if p.unavailable] == [150 * MIB] * 2
    pages.check_memory(groups)
