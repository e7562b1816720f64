"""The main job, end to end, and the notebooks in a real browser."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import syscost as sc
from support import cli, cli_json, wait_until
from syscost.charts.renderer import MIME_TYPE
from syscost.publishing.execution import execute_notebook, notebook_paths, reads_a_study


def charts_in(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [output.data for output in outputs if MIME_TYPE in output.get("data", {})]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a study")
    return cli_json("study", "--quick", "--out", folder) | {"folder": folder}


def test_a_study_leaves_runs_executed_notebooks_and_a_report(study):
    assert sc.Study(study["folder"])["calls"].host["kernel"] == os.uname().release
    replayable = [path.name for path in notebook_paths() if reads_a_study(path)]
    assert [Path(path).name for path in study["notebooks"]] == replayable
    assert len(replayable) == len(notebook_paths()) - 1
    for path in study["notebooks"]:
        assert charts_in(nbformat.read(path, 4))
    for path in (*study["notebooks"], study["report"]):
        text = Path(path).read_text()
        assert str(study["folder"]) not in text
        assert sys.prefix not in text


def test_the_report_draws_every_chart_offline_and_they_respond(study, page):
    expected = sum(len(charts_in(nbformat.read(path, 4))) for path in study["notebooks"])
    page.goto(Path(study["report"]).as_uri())
    page.wait_for_function(f"document.querySelectorAll('.chart svg.marks').length == {expected}")
    page.locator(".chart .mark-rect.role-mark path").nth(3).hover()
    assert "95% interval" in page.locator("#vg-tooltip-element").inner_text()
    assert (page.errors, page.outside) == ([], [])


def chart_titled(study, page, words):
    page.goto(Path(study["report"]).as_uri())
    chart = page.locator(".chart", has_text=words).first
    chart.scroll_into_view_if_needed()
    return chart


def test_hovering_and_brushing_one_panel_marks_them_all(study, page):
    chart = chart_titled(study, page, "The steps, shaded")
    panels = chart.locator(".mark-symbol.role-mark")
    point = panels.first.locator("path").nth(12).bounding_box()
    page.mouse.move(point["x"] + 3, point["y"] + 3)
    page.wait_for_timeout(500)
    assert chart.locator(".mark-rule line[stroke=black]").count() == panels.count() >= 4

    page.mouse.down()
    page.mouse.move(point["x"] + 80, point["y"] + 3, steps=5)
    page.mouse.up()
    page.wait_for_timeout(500)
    for panel in panels.all():
        assert 0 < panel.locator("path[opacity='0.2']").count() < panel.locator("path").count()


def test_sliders_move_the_jump_with_no_kernel(study, page):
    chart = chart_titled(study, page, "Simulated on a model")
    added_ns = chart.locator(".mark-line.role-mark path").nth(1)
    drawn = [added_ns.get_attribute("d")]
    for name in ("l2", "pages", "pcid"):
        chart.locator(f"input[name=slide_{name}]").fill("1")
        page.wait_for_timeout(500)
        drawn.append(added_ns.get_attribute("d"))
    assert len(set(drawn)) == 4
    assert "L2 512 KiB, PCID on, huge pages" in chart.text_content()


def test_a_study_does_not_overwrite_someone_elses_files(tmp_path):
    (tmp_path / "index.html").write_text("precious")
    assert cli("study", "--out", tmp_path).returncode == 2
    assert (tmp_path / "index.html").read_text() == "precious"


@pytest.mark.parametrize("path", notebook_paths(), ids=lambda path: path.stem)
def test_committed_notebooks_are_small_and_show_pictures(path):
    charts = charts_in(nbformat.read(path, 4))
    assert charts
    assert all("image/png" in chart for chart in charts)
    assert path.stat().st_size < 600_000


@pytest.mark.parametrize("source", ["quick", "reference"])
def test_one_setting_runs_a_notebook_live_or_replays_it(source, tmp_path):
    notebook = execute_notebook(notebook_paths()[0], source, tmp_path)
    committed = nbformat.read(notebook_paths()[0], 4)
    same = (
        charts_in(notebook)[0][MIME_TYPE]["datasets"]
        == charts_in(committed)[0][MIME_TYPE]["datasets"]
    )
    assert same == (source == "reference")


def test_the_notebook_that_measures_for_itself_runs(tmp_path):
    (path,) = (path for path in notebook_paths() if not reads_a_study(path))
    assert len(charts_in(execute_notebook(path, "live", tmp_path))) == 2


def test_a_failing_notebook_is_named_with_its_cell(tmp_path):
    with pytest.raises(
        sc.SyscostError, match=r"01-syscall-cost.ipynb failed in code cell 1.*no rec"
    ):
        execute_notebook(notebook_paths()[0], "nowhere", tmp_path)


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab of our own, open on the first notebook."""
    shutil.copy(notebook_paths()[0], tmp_path / "first.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"),
        *(f"--IdentityProvider.token={token}", "--LabApp.expose_app_in_browser=True"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=tmp_path,
        env=os.environ | {home: str(tmp_path / "home") for home in homes},
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            wait_until(listening)
            yield f"http://127.0.0.1:{port}/lab/tree/first.ipynb?token={token}"
        finally:
            server.terminate()


def test_jupyterlab_measures_with_a_progress_bar_and_draws_offline(page, lab):
    page.set_default_timeout(120_000)
    # Tall, because JupyterLab draws only the cells in view.
    page.set_viewport_size({"width": 1200, "height": 6000})
    page.goto(lab)
    page.get_by_text("| Idle").wait_for()
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    page.wait_for_selector(".jp-OutputArea progress", state="attached")
    page.wait_for_selector(".vega-embed canvas, .vega-embed svg.marks", state="attached")
    assert page.outside == []
