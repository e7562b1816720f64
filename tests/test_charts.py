import json

import pytest

import syscost as sc
from support import HOST, made_up_sweep
from syscost.charts.renderer import MIME_TYPE

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def run():
    grid = [{"reads": reads, "wss": wss} for wss in (1 << 20, 1 << 26) for reads in (0, 64, 4096)]
    host = HOST | {"cpu": {"name": HOSTILE}}
    return made_up_sweep(grid, lambda p: (-100 if p["reads"] == 4096 else 500, 0), host=host)


def charted(chart, name):
    rows = [row for rows in chart.to_dict()["datasets"].values() for row in rows]
    return [row[name] for row in rows if name in row]


def test_the_log_chart_says_what_it_drops_and_the_zoom_keeps_it(run):
    assert len(charted(run.chart(), "overhead")) == 4
    assert "the 2 points" in " ".join(run.chart().title.subtitle)
    zoomed = run.chart(zoom=True)
    lowest = min(charted(zoomed, "overhead"))
    assert zoomed.to_dict()["layer"][0]["encoding"]["y"]["scale"]["domain"][0] < lowest < 0


def test_lines_are_named_by_what_varies(run):
    assert set(charted(run.chart(), "series")) == {"1 MiB", "64 MiB"}
    assert set(charted(run.chart(wss="1MiB"), "series")) == {""}


def test_a_chart_shows_as_vega_lite_5_with_a_picture_and_its_provenance(run):
    data, _ = run.chart()._repr_mimebundle_(None, None)
    assert data[MIME_TYPE]["$schema"].endswith("v5.json")
    assert data["image/png"].startswith("iVBOR")
    assert "Simulated" in json.dumps(data[MIME_TYPE]["title"])


def test_text_from_a_run_stays_text(run):
    assert "<img" not in run._repr_html_()
    assert "&lt;img" in run._repr_html_()


def test_an_unknown_axis_lists_the_known_ones(run):
    with pytest.raises(sc.SyscostError, match="added_ns"):
        run.chart("speed")


def test_one_quantity_cannot_be_both_axes(run):
    with pytest.raises(sc.SyscostError, match="Both axes"):
        run.chart("ns", "ns")


def test_a_comparison_charts_and_says_that_it_ignores_treatments(run):
    reach = sc.Study("reference")["reach"]
    assert set(charted(sc.compare(reach, reach).chart(), "overhead")) == {0}
    assert any("untreated loops" in warning for warning in sc.compare(run, run).warnings)
