"""Whatever text a user gives, a chart of it is drawn. A failure here may abort the process."""

import json
import os
import re
from dataclasses import replace

import altair as alt
import pandas as pd
import pytest

import syscost as sc
from support import made_up_sweep
from syscost.charts.renderer import MIME_TYPE, _render, as_svg, drawable, small_png
from syscost.results.drawing import intervals_chart

TEXT, SHOWN = "a\x1b[1m\x00\uffffz", "a<U+001B>[1m<U+0000><U+FFFF>z"


@pytest.fixture(scope="module")
def run():
    return made_up_sweep([{"reads": n} for n in (0, 16, 64, 512, 4096)], lambda _: (100, 50))


def drawn(chart):
    """The text in the picture. The check comes first, since the engine would not survive."""
    assert not re.search(r"\\u(00[01]|ffff|dc)", json.dumps(chart.to_dict()))
    return as_svg(chart).replace("&lt;", "<").replace("&gt;", ">")


def described(run, **changes):
    return sc.Measurement(replace(run._run, **changes))


def in_a_fleet(run, folder, name):
    run.save(folder / f"{name}.parquet")
    return sc.fleet(folder).chart()


ROUTES = {
    "label": lambda run: sc.compare(run, {TEXT: run, "b": run}).chart("ns"),
    "panels": lambda run: sc.compare(run, {TEXT: run, "b": run}).panels("ns"),
    "slider": lambda run: sc.compare(run, {TEXT: run, "b": run}).panels("ns", sliders="label"),
    "credit": lambda run: described(run, credit=TEXT).chart(),
    "cpu": lambda run: sc.fit(described(run, host=run.host | {"cpu": {"name": TEXT}})).chart(),
    "lesson": lambda _: intervals_chart({TEXT: sc.Estimate(1, 0, 2)}, TEXT, TEXT, axis=TEXT),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_control_character_is_shown_by_its_code(run, route):
    assert SHOWN in drawn(ROUTES[route](run))


@pytest.mark.parametrize(("name", "shown"), [(b"a\x01", "a<U+0001>"), (b"a\xe9", r"a\xe9")])
def test_a_file_name_is_drawn(run, tmp_path, name, shown):
    assert shown in drawn(in_a_fleet(run, tmp_path, os.fsdecode(name)))


def test_labels_that_differ_only_in_such_characters_stay_apart(run, tmp_path):
    chart = sc.compare(run, {"a\x01": run, "a\x02": run}).chart("ns")
    assert all(label in drawn(chart) for label in (">a<U+0001><", ">a<U+0002><"))
    chart.save(tmp_path / "chart.png")


def test_a_label_breaks_neither_a_charts_table_nor_its_page(run):
    assert "a<U+000D>b" in drawn(sc.compare(run, {"a\rb": run, "c": run}).panels("ns"))
    page = sc.compare(run, {"</SCRIPT><b>": run, "c": run}).chart("ns").to_html()
    assert "<U+003C>/SCRIPT><b>" in page
    assert "</SCRIPT>" not in page


def own_chart(label):
    return alt.Chart(pd.DataFrame({"name": [label], "n": [1]})).mark_bar().encode(x="n", y="name")


def test_a_users_own_chart_is_drawn_and_left_as_it_was():
    chart = own_chart(TEXT)
    assert small_png(chart.to_dict()) == small_png(own_chart(SHOWN).to_dict())
    assert drawable(chart).to_dict() == own_chart(SHOWN).to_dict()
    assert chart.data["name"][0] == TEXT


def test_a_chart_that_has_no_picture_still_reaches_the_notebook():
    shown = _render(own_chart("😀" * 60).to_dict())
    assert MIME_TYPE in (shown[0] if isinstance(shown, tuple) else shown)
