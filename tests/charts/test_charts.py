import json
import re

import altair as alt
import pandas as pd
import pytest
from PIL import Image

import syscost as sc
from support import HOST, made_up_sweep
from syscost.charts import style
from syscost.charts.renderer import MIME_TYPE, as_svg

BYTES = "bytes_between_calls"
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
    assert "leaves out 2 points" in " ".join(run.chart().title.subtitle)
    zoomed = run.chart(zoom=True)
    lowest = min(charted(zoomed, "overhead"))
    assert zoomed.to_dict()["layer"][0]["encoding"]["y"]["scale"]["domain"][0] < lowest < 0


def legend_and_lines(chart):
    """The colours in the picture's legend, and those of its points."""
    groups = re.findall(r'class="mark-symbol role-(legend-symbol|mark)(.*?)</g>', as_svg(chart))
    return [
        {
            fill
            for role, marks in groups
            if role == wanted
            for fill in re.findall('fill="(#.+?)"', marks)
        }
        for wanted in ("legend-symbol", "mark")
    ]


@pytest.mark.parametrize("rounds", [1, 9])
def test_every_line_in_a_legend_is_drawn_even_an_a_a_test(rounds):
    grid = [{"treatment": t, "reads": 4**n} for t in ("flush", "none") for n in range(2, 7)]
    both = made_up_sweep(
        grid, lambda p: (500 if p["treatment"] == "flush" else -1, 0), rounds=rounds
    )
    for chart, lines in (
        (both.chart(), 2),
        (both.panels("overhead"), 2),
        (both.chart(log=True), 1),
    ):
        legend, drawn = legend_and_lines(chart)
        assert (legend, len(drawn)) == (drawn, lines)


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


def marked(chart, x):
    rows = [row for rows in chart.to_dict(validate=False)["datasets"].values() for row in rows]
    return {row["label"]: row[x] for row in rows if "label" in row}


def sweep_of(host=HOST, **settings):
    grid = [{"reads": 4**n, "wss": 1 << 26} | settings for n in range(1, 11)]
    return made_up_sweep(grid, lambda p: (500, 0), host=host)


def test_a_tlb_is_marked_only_where_its_size_is_known():
    assert not any("TLB" in label for label in marked(sweep_of().chart(x=BYTES), BYTES))
    known = HOST | {"tlb_entries": 1536}
    label = "TLB size: 1,536 × 4 KiB"
    assert marked(sweep_of(known).chart(x=BYTES), BYTES)[label] == 6 << 20
    # With a page for each read, the TLB is full after one cache line from each.
    assert marked(sweep_of(known, stride=4096).chart(x=BYTES), BYTES)[label] == 1536 * 64
    for beyond_it in ({"pages": "thp"}, {"wss": 1 << 20}):
        assert label not in marked(sweep_of(known, **beyond_it).chart(x=BYTES), BYTES)


def test_no_size_is_marked_beyond_the_points_that_a_log_axis_keeps():
    grid = [{"reads": 4**n, "wss": 1 << 26} for n in range(1, 11)]
    run = made_up_sweep(grid, lambda p: (500 if p["reads"] <= 1024 else -500, 0))
    assert max(marked(run.chart(x=BYTES, log=False), BYTES).values()) == 32 << 20
    assert max(marked(run.chart(x=BYTES, log=True), BYTES).values()) == 32 << 10


def test_a_reach_run_supplies_the_tlb_but_only_for_its_own_cpu(run):
    study = sc.Study("reference")
    reach, hot = study["reach"], study["hot-pages"]
    sizes = [level.entries for level in reach.tlb.levels]
    assert sizes
    assert list(marked(hot.chart(reach=reach), "hot_pages").values()) == sizes
    assert marked(hot.chart(), "hot_pages") == {}
    with pytest.raises(sc.SyscostError, match="another CPU"):
        run.chart(reach=reach)
    with pytest.raises(sc.SyscostError, match="must be a reach run"):
        hot.panels("ns", reach=hot)


def test_points_that_lap_the_working_set_do_not_stack():
    chart = sweep_of(wss=1 << 18).chart("added_ns", BYTES)
    assert len(charted(chart, "added_ns")) == 6
    assert "leaves out 4 points" in " ".join(chart.title.subtitle)


def test_more_lines_than_colours_differ_in_shape_and_dash():
    grid = [{"reads": reads, "hot_pages": hot} for hot in range(1, 21) for reads in (16, 64)]
    chart = made_up_sweep(grid, lambda p: (500, 0)).chart(x="syscalls_per_s")
    line, *_, points = chart.to_dict()["layer"]
    colours = points["encoding"]["color"]["scale"]["range"]
    shapes = points["encoding"]["shape"]["scale"]["range"]
    dashes = map(tuple, line["encoding"]["strokeDash"]["scale"]["range"])
    looks = list(zip(colours, shapes, dashes, strict=True))
    assert len({(c, s) for c, s, _ in looks}) == len({(c, d) for c, _, d in looks}) == 20


def test_a_users_own_chart_is_described_from_its_data():
    data = pd.DataFrame({"wss": [1 << 16, 1 << 21], "overhead": [0.015, 0.4], "line": "mine"})
    lines = (
        alt.Chart(data)
        .mark_line()
        .encode(
            x=alt.X("wss", **style.log_axis(style.QUANTITIES["wss"], data["wss"])),
            y=alt.Y("overhead", title="Overhead", axis=alt.Axis(format="%")),
            color=style.colours("line", ["mine"]),
        )
    )
    chart = alt.layer(lines, *style.marks_at({"L2": 1 << 20}, "wss"))
    assert style.finish(chart, "Mine", "Made up.", "A note.").description == (
        "Mine. Made up. Horizontal axis: Working-set size, logarithmic, from 64 KiB to 2 MiB. "
        "Vertical axis: Overhead, from 1.5% to 40%. "
        "Lines, from left to right: mine: 1.5% at 64 KiB to 40% at 2 MiB. Marked: L2. A note."
    )
    assert chart.title is alt.Undefined


def test_one_round_has_no_interval_and_its_tooltip_says_so():
    chart = made_up_sweep([{"reads": 16}], lambda p: (500, 0), rounds=1).chart("added_ns")
    assert "(no interval)" in as_svg(chart)
    assert "No point has an interval." in chart.title.subtitle


def test_a_chart_exports_as_a_picture_on_white(run, tmp_path):
    run.chart().save(tmp_path / "chart.png")
    with Image.open(tmp_path / "chart.png") as picture:
        assert picture.width > style.WIDTH
        assert picture.convert("RGBA").getpixel((0, 0)) == (255, 255, 255, 255)
