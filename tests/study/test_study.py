"""The main job, end to end: every notebook on this machine, and its site in a real browser."""

import functools
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

import syscost as sc
from sites import FADED, charts_in, open_page, slider_steps, snapshot
from support import cli_json
from syscost.core.installation import MANUAL
from syscost.results.recording import Recording
from syscost.study.execution import Task, execute_notebooks, notebook_paths, solution_paths
from syscost.study.notebooks import read_notebook
from syscost.study.pages.glossary import terms

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a study")
    return cli_json("study", "--quick", "--no-counters", "--out", folder) | {"folder": folder}


@functools.cache
def whole_pages(folder):
    return {p.name: BeautifulSoup(p.read_text(), "html.parser") for p in folder.glob("*.html")}


def articles(folder):
    return {name: page.article for name, page in whole_pages(folder).items()}


def test_a_study_ends_in_a_verdict_and_its_notebooks_obey_its_options(study):
    assert study["verdict"] in articles(study["folder"])["index.html"].get_text()
    assert not [warning for warning in study["warnings"] if "Noise" in warning]
    for path in study["folder"].glob("runs/**/*.parquet"):
        assert not sc.load(path).plan.get("counters", {}).get("wanted")


def test_each_measured_finding_says_how_it_stands_and_the_verdict_counts_them(study):
    front = " ".join(articles(study["folder"])["index.html"].get_text().split())
    judged = [line for line in study["headlines"] if line["standing"]]
    assert {line["page"][:2] for line in study["headlines"] if not line["standing"]} == {
        "in",
        "04",
        "12",
    }
    assert f"Of the {len(judged)} findings" in study["verdict"]
    for line in judged:
        assert line["remark"] in front and line["runs"]
        assert bool(line["command"]) == (line["standing"] == "unsettled")
        assert not line["command"] or f"--again {Path(line['page']).stem} --out ." in front


def test_the_lessons_find_their_own_kernels_measured_with_the_studys_runs(study):
    runs = map(sc.load, study["folder"].glob("runs/cells/measure*"))
    assert [run.plan["budget_s"] < 1 for run in runs if "source" in run.plan] == [True] * 6


def test_the_front_page_marks_a_prediction(study):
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
    assert [w for w in study["warnings"] if re.search(r"\.ipynb|\.html|Sphinx", w)] == []
    for content in snapshot(folder).values():
        assert os.fsencode(folder) not in content
        assert os.fsencode(sys.prefix) not in content


def test_the_front_page_reports_this_machine_even_on_a_phone(study, page):
    headlines = {line["topic"]: line["text"] for line in study["headlines"]}
    getpid = sc.Study(study["folder"])["calls"].estimate("ns", call="getpid")
    assert f"a system call {getpid} ns" in study["headlines"][1]["text"]
    assert {"The jump", "1. What does a system call cost?"} < headlines.keys()
    assert not [line for line in study["headlines"] if "another study" in line["provenance"]]
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    open_page(page, Path(study["report"]), charts=1)
    shown, width = page.inner_text("article"), page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(size)
    assert [text for text in headlines.values() if text not in shown] == []
    assert width == 390


def test_the_front_page_explains_itself_in_five_sentences_and_then_shows_the_jump(study):
    front = articles(study["folder"])["index.html"]
    opening = " ".join(front.select("h1 ~ p")[1].get_text().split())
    assert len(re.findall(r"\.(?: |$)", opening)) == 5
    assert "lookaside buffer (TLB)" in opening and "page-table isolation (KPTI)" in opening
    assert [section["id"] for section in front.select("h1 ~ section")][:2] == [
        "the-jump",
        "findings",
    ]
    assert front.select_one("#the-jump .chart")


def test_no_lesson_has_what_only_makes_sense_live_or_was_not_written_for_a_reader(study):
    for name in (Path(path).name for path in study["pages"]):
        article = articles(study["folder"])[name]
        live = r"Run All|Replace the dots|put your number|guess = None|return \.\.\.|running kernel"
        assert not re.search(live, article.get_text()), name
        prose = (text for text in article.strings if not text.find_parent(["pre", "code"]))
        assert not [text for text in prose if re.search(r"`|\*\*|^(True|False)$|\bdear", text)], (
            name
        )
        for cell in article.select(".cell_output"):
            assert cell.get_text().strip() or cell.img, name


def test_every_link_leads_to_a_place_in_the_site_or_to_a_source(study):
    pages = whole_pages(study["folder"])
    ids = {name: {tag["id"] for tag in page.find_all(id=True)} for name, page in pages.items()}
    for name, page in pages.items():
        for link in (urlsplit(link["href"]) for link in page.find_all("a", href=True)):
            target = unquote(link.path) or name
            if not link.scheme:
                assert (study["folder"] / target).is_file(), (name, link)
                assert unquote(link.fragment) in {"", *ids.get(target, ())}, (name, link)
        fetched = [tag.get("src") or tag["href"] for tag in page.select("[src], link[href]")]
        assert not [address for address in fetched if re.match(r"(https?:)?//", address)], name


def test_the_site_has_the_whole_manual_and_every_public_name(study):
    pages = articles(study["folder"])
    assert {f"manual-{path.stem}.html" for path in MANUAL.glob("*.md")} < pages.keys()
    names = {f"syscost.{name}" for name in sc.__all__ if name != "__version__"}
    names |= {"syscost.Measurement.estimate", "syscost.Probe.save", "syscost.course.finding"}
    assert names < {tag["id"] for tag in pages["api.html"].select("dt[id]")}


def test_any_term_is_two_clicks_from_any_page_and_is_in_the_index(study):
    pages = whole_pages(study["folder"])
    assert all(page.select_one("nav.look-up a[href='glossary.html']") for page in pages.values())
    listed = pages["glossary.html"].select("article h1 ~ p a")
    assert [unquote(link["href"]) for link in listed] == [f"#{term.anchor}" for term in terms()]
    index = pages["genindex.html"].article
    assert all(term.name in index.get_text() for term in terms())
    assert index.select_one("a[href^='10-your-own-kernel.html#']")


def test_on_a_phone_and_offline_a_term_can_be_looked_up_and_searched_for(study, phone):
    phone.goto((study["folder"] / "manual-usage.html").as_uri())
    phone.locator("nav.look-up").get_by_text("Glossary").tap()
    phone.locator("article").get_by_role("link", name="TLB shootdown").first.tap()
    expect(phone.get_by_text("is one core making other cores")).to_be_in_viewport()
    phone.locator("nav.look-up input").fill("shootdown")
    phone.keyboard.press("Enter")
    for words in ("Glossary > TLB shootdown", "10. What does your code cost?"):
        expect(phone.locator("#search-results")).to_contain_text(words)
    assert (phone.errors, phone.outside) == ([], [])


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
    const drawn = chart.querySelectorAll(
        ".role-mark:not(.mark-path, .mark-line, .mark-area, [class*=slide_]) > *");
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
            # A scroll hides a tooltip, so the page must come to rest before the tap.
            place = chart.evaluate(BESIDE_A_MARK)
            phone.evaluate("new Promise(requestAnimationFrame)")
            phone.evaluate("document.querySelector('#vg-tooltip-element')?.replaceChildren()")
            phone.touchscreen.tap(*place)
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
