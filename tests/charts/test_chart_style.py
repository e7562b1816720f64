"""Every kind of chart is held to the one style."""

import functools
import html
import re

import pytest

import syscost as sc
from support import FIXTURES
from syscost.charts import style
from syscost.core.installation import DATA
from syscost.course import invpcid

STUDY = sc.Study("reference")
BYTES = "bytes_between_calls"
UNITS = re.compile(
    r"ns\b|cycles|pages|per |size|bytes|memory|overhead|share|slowdown|relative", re.I
)


@functools.cache
def run(name):
    return STUDY[name]


@functools.cache
def prediction():
    return sc.predict("published:gregg", syscalls_per_s=50_000, hot_pages=64)


def timings():
    lines = [
        f"{t}.00user 1.00system 0:{t + 1}.00elapsed 99%CPU\n" for t in (19, 20, 21, 24, 26, 27)
    ]
    return sc.compare("".join(lines[:3]), "".join(lines[3:])).chart()


def probe(part):
    return sc.load(FIXTURES / "probe-format-1.parquet").chart(part)


def simulated():
    sizes = {"l2": ["256KiB", "1MiB"], "wss": "8MiB", "reads": [256, 2048, 16384, 131072]}
    return sc.simulate("c5", **sizes).panels("overhead", "added_ns", x=BYTES, sliders="l2")


DEFAULTS = (
    *("calls", "reach", "hot-pages", "faults", "batching"),
    *("switches", "mixed", "pollution", "itlb", "invalidation"),
)
CHARTS = {
    **{name: lambda name=name: run(name).chart() for name in DEFAULTS},
    "zoom": lambda: run("flush").chart(zoom=True),
    "bytes": lambda: run("flush").chart("refill_ns", BYTES, reach=run("reach")),
    "recovery": lambda: run("pollution").chart(x="after_ns", wss="128KiB"),
    "sliders": simulated,
    "explain": lambda: sc.explain("published:gregg-nopcid", baseline="published:gregg-nopti").chart(
        BYTES
    ),
    "model": lambda: sc.load_model(DATA / "gregg-nopcid.model.json").chart(),
    "scenarios": lambda: prediction().chart(),
    "what-if": lambda: prediction().sliders(),
    **{f"probe-{part}": lambda part=part: probe(part) for part in ("overhead", "calls", "memory")},
    "timings": timings,
    "boots": lambda: sc.load_boots("reference").chart(run="syscall", call="getpid"),
    "flushes": lambda: invpcid.flush_cost_chart(sc.published("invpcid-flushes")),
    "compiles": lambda: invpcid.compile_chart(sc.published("invpcid-compiles")),
    "break-even": lambda: invpcid.break_even_chart(sc.published("invpcid-flushes"), 25, 20),
}
# Fits and counts, for which the source gives no spread.
WITHOUT_INTERVALS = ("flushes", "break-even", "probe-calls")


def values_of(key, spec):
    if isinstance(spec, dict):
        yield from ([spec[key]] if key in spec else [])
        spec = list(spec.values())
    for part in spec if isinstance(spec, list) else ():
        yield from values_of(key, part)


@pytest.mark.parametrize("kind", CHARTS)
def test_a_chart_keeps_to_the_style_and_exports(kind, tmp_path):
    chart = CHARTS[kind]()
    chart.save(tmp_path / "chart.svg")
    picture = html.unescape((tmp_path / "chart.svg").read_text())
    spec = chart.to_dict(validate=False)
    encodings = list(values_of("encoding", spec))

    titles = [axis["title"] for axis in values_of("axis", encodings) if axis and axis.get("title")]
    assert titles
    assert all(UNITS.search(title) and title in spec["description"] for title in titles)
    assert re.search(r"axis: [^.]*, from \S+.* to \S", spec["description"])
    for subtitle in values_of("subtitle", spec):
        assert re.search("measured|emulated|simulated|published", subtitle[0], re.I)
    assert list(values_of("subtitle", spec))

    for colour in (e["color"] for e in encodings if "field" in e.get("color", {})):
        assert set(colour["scale"]["range"]) <= set(style.PALETTE)

    # Vega writes each mark's tooltip into its label, which shows what a reader would get.
    tooltips = [line["title"] for e in encodings for line in e.get("tooltip", [])]
    labels = " | ".join(re.findall('aria-label="([^"]*)"', picture))
    assert any(f"{title}: " in labels for title in tooltips)
    assert not re.search(r"\b(NaN|undefined|null)\b", picture)
    if kind not in WITHOUT_INTERVALS:
        assert any("x2" in e or "y2" in e for e in encodings)
        assert re.search(r"\d(%| \wiB)? \(\S+( \wiB)? to \S+( \wiB)?\)", labels)
    for size in (q.title for q in style.QUANTITIES.values() if q.tick == "size"):
        if size in titles:
            assert re.search(rf"{size}: [\d.]+ [KM]iB", labels)
            assert not re.search(rf"{size}: [\d,]+(;| \|)", labels)
            assert re.search(r">L[12] \d+ [KM]iB<", picture)
