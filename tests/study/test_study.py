"""The main job, end to end: every notebook on this machine, and its site in a real browser."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import syscost as sc
from sites import FADED, charts_in, open_page, slider_steps, snapshot
from support import cli_json
from syscost.results.recording import Recording
from syscost.study.execution import Task, execute_notebooks, notebook_paths, solution_paths
from syscost.study.notebooks import read_notebook

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a study")
    return cli_json("study", "--quick", "--no-counters", "--out", folder) | {"folder": folder}


def test_a_study_ends_in_a_verdict_and_its_notebooks_obey_its_options(study):
    assert study["verdict"] in (study["folder"] / "index.html").read_text()
    assert sum("found the core quiet" in warning for warning in study["warnings"]) <= 1
    for path in study["folder"].glob("runs/**/*.parquet"):
        assert not sc.load(path).plan.get("counters", {}).get("wanted")


def test_the_front_page_counts_the_runs_that_are_listed_and_marks_a_prediction(study):
    listed = (study["folder"] / "reproduce.html").read_text().count('.parquet" download>')
    assert f"The site has {listed} runs in all" in study["verdict"]
    tags = {line["page"][:2]: line["provenance"] for line in study["headlines"]}
    assert tags["03"].startswith("predicted, from runs that were") and "predicted" not in tags["01"]


def test_a_study_leaves_runs_executed_notebooks_and_a_site(study):
    folder = study["folder"]
    assert sc.Study(folder)["calls"].host["kernel"] == os.uname().release
    assert study["runs"]["calls"] == str(folder / "runs/calls.parquet")
    assert study["report"] == str(folder / "index.html")
    assert study["notebooks"] == [str(folder / "notebooks" / p.name) for p in notebook_paths()]
    for path in study["notebooks"]:
        assert {"image/png" in chart for chart in charts_in(Path(path))} == {True}
    assert {sc.load(path).experiment for path in folder.glob("runs/cells/*")} == {
        *("own", "probe", "sweep", "syscall", "trial", "unmap")
    }
    # Such as a missing diagram, or a notebook that measures without saying so.
    assert [warning for warning in study["warnings"] if ".ipynb" in warning] == []
    for content in snapshot(folder).values():
        assert os.fsencode(folder) not in content
        assert os.fsencode(sys.prefix) not in content


def test_the_front_page_reports_this_machine_even_on_a_phone(study, page):
    headlines = {line["topic"]: line["text"] for line in study["headlines"]}
    getpid = sc.Study(study["folder"])["calls"].estimate("ns", call="getpid")
    assert f"a system call {getpid} ns" in headlines["The main costs"]
    assert {"The jump", "1. What does a system call cost?"} < headlines.keys()
    assert not [line for line in study["headlines"] if "another study" in line["provenance"]]
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    open_page(page, Path(study["report"]), charts=2)
    shown, width = page.inner_text("main"), page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(size)
    assert [text for text in headlines.values() if text not in shown] == []
    assert width == 390


def test_no_page_tells_its_reader_to_run_a_cell(study):
    for path in study["pages"]:
        assert not re.search("Run All|Replace the dots|put your number", Path(path).read_text())


def test_the_solutions_hold_on_this_machine(study, tmp_path):
    recording = Recording(shutil.copytree(study["folder"] / "runs", tmp_path / "runs"), True, True)
    (path,) = solution_paths()
    task = Task(path.name, read_notebook(path), "live", tmp_path, recording)
    (executed,) = execute_notebooks([task])
    assert any(use.measuring_s for use in executed.uses)


def every_chart(study, page):
    for notebook, path in zip(study["notebooks"], study["pages"], strict=True):
        open_page(page, Path(path), len(charts_in(Path(notebook))))
        assert all(page.evaluate("[...document.images].map(image => image.naturalWidth)"))
        yield from page.locator("figure > .chart").all()
    assert (page.errors, page.outside) == ([], [])


def test_every_legend_picks_out_its_marks_and_every_slider_shows_its_value(study, page):
    legends = sliders = 0
    for chart in every_chart(study, page):
        for legend in chart.locator(".role-legend").all():
            names = legend.locator(".role-legend-label text")
            if names.count() > 1:
                legends += 1
                names.first.click(force=True)
                expect(chart.locator(FADED)).not_to_have_count(0)
                chart.locator(".role-title-text").first.click(force=True)
        for menu in chart.locator("select[name^=slide_]").all():
            sliders += 1
            name = menu.get_attribute("name").removeprefix("slide_").removesuffix("_step")
            slider_steps(chart, name).last.click()
            words = menu.locator("option").last.text_content()
            assert not words.isdigit()
            expect(chart.locator("svg.marks")).to_contain_text(words)
    assert legends > 25
    assert sliders >= 5


@pytest.fixture
def phone(page):
    wide = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    yield page
    page.set_viewport_size(wide)


# The least size of a chart's text as it is shown, and a spot beside a mark that has a tooltip.
SMALLEST_TEXT = """chart => Math.min(...[...chart.querySelectorAll("svg.marks text")].map(
    text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(
        text.getScreenCTM().a, text.getScreenCTM().b)))"""
BESIDE_A_MARK = """chart => {
    const whole = chart.getBoundingClientRect();
    const drawn = chart.querySelectorAll(".role-mark:not(.mark-path, [class*=slide_]) > *");
    const marks = [...drawn].filter(mark => {
        const box = mark.getBoundingClientRect();
        return mark.__data__?.tooltip && box.top > whole.top && box.bottom < whole.bottom;
    });
    const mark = marks[marks.length >> 1];
    mark?.scrollIntoView({block: "center"});
    const box = mark?.getBoundingClientRect();
    return box && [box.left - 6, box.top + box.height / 2];
}"""


def test_on_a_phone_every_chart_fits_can_be_read_and_answers_a_tap(study, phone):
    for chart in every_chart(study, phone):
        title = chart.locator(".role-title-text").first.text_content()
        assert phone.evaluate("document.documentElement.scrollWidth") <= 390, title
        assert chart.evaluate("chart => chart.scrollWidth - chart.clientWidth") <= 0, title
        assert chart.evaluate(SMALLEST_TEXT) >= 9.999, title
        if "Nothing to chart" not in title:
            phone.evaluate("document.querySelector('#vg-tooltip-element')?.replaceChildren()")
            phone.touchscreen.tap(*chart.evaluate(BESIDE_A_MARK))
            expect(phone.locator("#vg-tooltip-element.visible"), title).to_contain_text(
                re.compile(r"\d")
            )


def test_on_a_phone_a_finger_brushes_the_points_that_it_crosses(study, phone):
    chart = chart_titled(study, phone, "The steps, shaded")
    points = chart.locator(".mark-symbol[class*=hover_view_of_treated_llc] path")
    points.nth(12).evaluate("point => point.scrollIntoView({block: 'center'})")
    boxes = [point.bounding_box() for point in points.all()]
    places = [box["x"] + box["width"] / 2 for box in boxes]
    start, end = ((sorted(places)[n] + sorted(places)[n + 1]) / 2 for n in (8, 20))
    finger = phone.context.new_cdp_session(phone)
    for kind, xs in (("Start", [start]), ("Move", [start + 20]), ("Move", [end]), ("End", [])):
        touches = [{"x": x, "y": boxes[12]["y"] - 15} for x in xs]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
        phone.evaluate("new Promise(requestAnimationFrame)")
    expect(points.first).to_have_attribute("opacity", "0.2")
    kept = [point.get_attribute("opacity") != "0.2" for point in points.all()]
    assert kept == [start < place < end for place in places]


def chart_titled(study, page, words):
    page.goto(next(p for p in map(Path, study["pages"]) if words in p.read_text()).as_uri())
    page.wait_for_function("() => !document.querySelector('figure > .chart:not([data-done])')")
    chart = page.locator(".chart", has_text=words).first
    chart.scroll_into_view_if_needed()
    return chart


def test_hovering_shows_the_figure(study, page):
    chart = chart_titled(study, page, "What one call costs")
    chart.locator(".mark-rect.role-mark path").nth(3).hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text(re.compile(r"getpid.*\(ns\)\d"))


def test_hovering_and_brushing_one_panel_marks_them_all(study, page):
    chart = chart_titled(study, page, "The steps, shaded")
    panels = chart.locator(".mark-symbol.role-mark")
    assert panels.count() >= 4
    point = panels.first.locator("path").nth(12).bounding_box()
    page.mouse.move(point["x"] + 3, point["y"] + 3)
    expect(chart.locator(".mark-rule line[stroke=black]")).to_have_count(panels.count())

    page.mouse.down()
    page.mouse.move(point["x"] + 80, point["y"] + 3, steps=5)
    page.mouse.up()
    for panel in panels.all():
        expect(panel.locator("path[opacity='0.2']")).not_to_have_count(0)
        expect(panel.locator("path:not([opacity='0.2'])")).not_to_have_count(0)


def test_sliders_move_the_jump_with_no_kernel(study, page):
    chart = chart_titled(study, page, "Simulated on a model")
    added = chart.locator(".mark-line[class*=brush_view_of_added_ns] path")
    for name in ("l2", "pages", "pcid"):
        drawn = added.get_attribute("d")
        slider_steps(chart, name).nth(1).click()
        expect(added).not_to_have_attribute("d", drawn)
    for label in ("L2 512 KiB", "PCID on", "huge pages"):
        expect(chart.locator("svg.marks")).to_contain_text(label)
