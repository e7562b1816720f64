"""Every figure that a sentence quotes is the one that its chart has, on any machine's study."""

import functools
import itertools
import json
import re
from dataclasses import replace

import pandas as pd
import pytest
from quoted import STEP, Chart, Page, agrees, compiled, number, plain, step_faults, unaccounted

import syscost as sc
from support import CHECKOUT, FIXTURES, KIB
from syscost.course import ratio
from syscost.results.recording import Recording
from syscost.study.execution import execute_notebooks, notebook_paths, reference_replay
from syscost.study.notebooks import read_notebook
from syscost.study.pages import report

# Studies of other machines are replayed too, if they lie in a folder `shared` beside the checkout.
BESIDE = sorted(CHECKOUT.parent.glob("shared/*-study"))
STUDIES = {"reference": "reference"} | {
    folder.name: folder for folder in (FIXTURES / "contended-study", *BESIDE)
}
# What `finding` adds of how far to trust it, which test_findings.py checks.
STANDING = re.compile(r"This (holds|could not be settled)[.,].*")
each_study = pytest.mark.parametrize("study", STUDIES)
each_lesson = pytest.mark.parametrize("lesson", [path.name[:2] for path in notebook_paths()])


@functools.cache
def lessons(study):
    """The committed outputs are the reference's replay, as test_replay.py shows."""
    if study == "reference":
        return {path.name[:2]: Page(read_notebook(path)) for path in notebook_paths()}
    folder = STUDIES[study]
    tasks = [
        replace(reference_replay(path), source=str(folder), recording=Recording(folder))
        for path in notebook_paths()
    ]
    return {done.task.name[:2]: Page(done.notebook) for done in execute_notebooks(tasks)}


def named(chart, name):
    return chart.at("value", name=name)


def event(page, name):
    return named(page[0], name)


def in_function_calls(page, name):
    return ratio(event(page, name), event(page, "function call"))


def call(page, place):
    """The bars are in the order of the lesson's ladder."""
    ladder = ["function", "vdso", "invalid", "getpid", "getppid", "close", "read"]
    return bar(page[0], "ns", ladder.index(place))


def bar(chart, column, place):
    return chart.at(column, point=chart.rows(column)["point"].iloc[place])


def translation(page, entries, series="base pages"):
    return page[1].at("translation_ns", entries=number(entries), series=series)


def hot(page, series):
    return page[2].at("refill_ns_per_page", hot_pages=256, series=series)


def fault(page, batch, series="base pages, sequential", chart=0):
    return page[chart].at("ns", batch=batch, series=series)


def messages(page, series):
    return page[2].at("ns", batch=64, series=series)


def saved(less, more):
    return ratio(less, more).map(lambda left: 1 - left)


def change(after, before):
    return ratio(after, before).map(lambda left: left - 1)


def effect(after, before, words):
    return saved(after, before) if words == "saves" else change(after, before)


def switch(page, *words):
    rows = page[0].rows("switch_ns")
    chosen = rows[rows["point"].map(lambda label: all(word in label for word in words))]
    return page[0].at("switch_ns", point=chosen["point"].iloc[0])


def simulated(page, l2, size):
    where = {"l2": number(l2), "bytes_between_calls": (size, 0), "at_pcid": 0, "at_pages": 0}
    return page[4].at("added_ns", **where)


def dip(page, l2, size):
    line = page[4].rows("added_ns", l2=number(l2), at_pcid=0, at_pages=0)
    return line[line["bytes_between_calls"] <= number(size)[0]]["added_ns"].iloc[-2:]


def drop(page, **where):
    return max(-page[7].rows("points", **where)["points"].min(), 0)


def slowdown(page, footprint, wss):
    return page[0].at("slowdown", series=f"read, {footprint}", wss=number(wss))


def extent(page, name, fewer, more):
    """Each end is the line's least or greatest, and is at the place that the sentence names."""
    series = {"tax": "seccomp"}.get(name, name)
    line = page[0].rows("added_ns", series=series).dropna()["added_ns"]
    ends = [page[0].at("added_ns", series=series, touched=number(n)) for n in (fewer, more)]
    assert [end.value for end in ends] == [line.min(), line.max()]
    return ends


def probed(page, what):
    return page[2].at("value", what=what)


def in_calls(page):
    return page[0].at("value", part="system calls")


def about_l2(chart, column, series, times, marked=None):
    """The point nearest to so many times the L2 that the chart marks."""
    marks, rows = (marked or chart).rows("label"), chart.rows(column, series=series)
    (l2,) = marks[marks["label"].str.startswith("L2")]["bytes_between_calls"]
    size = min(rows["bytes_between_calls"], key=lambda size: abs(size - times * l2))
    return chart.at(column, series=series, bytes_between_calls=size)


def across_l2(page, chart, series):
    """The lesson's first chart of its own runs marks L2 for the later ones too."""
    return [about_l2(page[chart], "refill_ns", series, times, page[1]) for times in (0.25, 2)]


def far_end(chart, column, axis):
    last = chart.rows(column, series="flush")[axis].max()
    return chart.at(column, series="flush", **{axis: last})


def share_of_step(page, boot, part):
    rows = page[5].rows("ns", boot=boot).set_index("part")["ns"]
    return rows.filter(like=part).iloc[0] / rows.sum()


def slowing(page, fate):
    return ratio(*(named(page[0], f"{n} times, answer {fate}") for n in ("10,000", "100")))


def pairs_apart(page):
    rows = page[1].rows("value")
    rows = rows[rows["name"].str.startswith("process")]
    pairs = list(itertools.combinations(rows.itertuples(), 2))
    return len(pairs), sum(a.high < b.low or b.high < a.low for a, b in pairs)


def tried(page, what):
    """Of the chart's two panels, the one with an A/A is of the time."""
    rows = pd.concat(table for table in page[0].tables if "A/A" in set(table.get("what", [])))
    row = rows[(rows["label"] == "thp") & (rows["what"] == what)].iloc[0]
    return sc.Estimate.of(row["value"], row["low"], row["high"])


def servers_p99(page):
    rows = page[3].panel("Change in p99")
    return sc.Estimate.of(*rows[rows["what"] != "A/A"].iloc[0][["value", "low", "high"]])


def pcid_savings(page):
    rows = page[1].rows("overhead").pivot(index="case", columns="boot", values="overhead")
    savings = 1 - rows["PTI with PCID"] / rows["PTI without PCID"]
    return [savings.min(), savings.max()]


def mitigations_share(page, boot):
    return 1 - page[0].at("y", label="mitigations=off").value / page[0].at("y", label=boot).value


def percents(page, case):
    return [
        named(page[1], f"{case}: {kind}").map(lambda p: p / 100) for kind in ("predicted", "tried")
    ]


ACROSS_L2 = "The cost is # ns when the data read [^,]+, and # ns when"
# For each lesson: the words around some figures, and what its charts have for them. The function
# takes the page and then whatever the pattern captures that is not a figure.
CHARTED = {
    "00": {
        r"costliest event is a ([\w ]+), at # ns.*the time of # function": lambda p, name: [
            event(p, name),
            in_function_calls(p, name),
        ],
        r"One ([\w ]+) takes as long as # function": in_function_calls,
        r"(?:long:|ns,) a ([A-Za-z ]+) # (?=ns)": event,
    },
    "01": {
        r"getpid,? takes # ns(?: here)?, as long as # function": lambda p: [
            call(p, "getpid"),
            ratio(call(p, "getpid"), call(p, "function")),
        ],
        "real work takes # ns": lambda p: call(p, "read"),
        "the estimate is # ns": lambda p: call(p, "getpid"),
        "spends # of a CPU": lambda p: call(p, "getpid").map(lambda ns: ns * 1e5 / 1e9),
    },
    "02": {
        "At @ pages, translation adds # ns": translation,
        r"of @ base pages, translation adds # ns to a read, against # ns": lambda p, at: [
            translation(p, at, "huge pages (THP)"),
            translation(p, at),
        ],
        r"level (\d) begin beyond # pages": lambda p, level: (
            p[1].rows("label").set_index("label").filter(like=f"knee {level}", axis=0).iloc[0, 0]
        ),
        "(?:flush|TLB) adds # ns to the read of each": lambda p: hot(p, "flush"),
        "flush adds # ns, and the stand-in # ns": lambda p: [hot(p, "flush"), hot(p, "placebo")],
        "far past that size, a flush adds # ns": lambda p: far_end(
            p[2], "refill_ns_per_page", "hot_pages"
        ),
        "lowest rate, the loop's time with both differs by #": lambda p: p[3].at(
            "overhead_vs_base", syscalls_per_s=p[3].rows("overhead_vs_base")["syscalls_per_s"].min()
        ),
        "placebo adds # ns and the A/A test # ns": lambda p: [
            hot(p, "placebo"),
            hot(p, "none (A/A)"),
        ],
        "those, @ calls a second, the loop's time changes by #": lambda p, rate: p[3].at(
            "overhead_vs_base", syscalls_per_s=number(rate)
        ),
    },
    "05": {
        f"system calls outgrows the L2 cache. {ACROSS_L2}": lambda p: across_l2(p, 1, "flush"),
        rf"\((\w+)\) outgrow L2. {ACROSS_L2}": lambda p, kind: across_l2(p, 2, kind),
        "most data, a flush costs # ns": lambda p: far_end(
            p[1], "refill_ns", "bytes_between_calls"
        ),
        "costs # ns after re-reading the tables, and # ns after": lambda p: [
            across_l2(p, 3, f"tables: {name}")[1] for name in ("reread", "decoy")
        ],
        r"\| @ \| # \| # \| # \|": lambda p, l2: [
            simulated(p, l2, number(l2)[0] * times) for times in (0.5, 1, 2)
        ],
        "L2 of @, the added time dips from # ns to # ns at @": lambda p, *at: list(dip(p, *at)),
        "ratio is # points with the small LLC, and # with the m4's": lambda p: [
            drop(p, llc=llc, frames="contiguous") for llc in ("5 MiB", "45 MiB")
        ],
        "walks make # of Gregg's step and cold entry lines #, which leaves #": lambda p: [
            share_of_step(p, "without PCID", part) for part in ("walks", "lines", "unexplained")
        ],
        "With PCID the lines make #": lambda p: share_of_step(p, "with PCID", "lines"),
        "On scattered pages it is #": lambda p: drop(p, frames="scattered"),
    },
    "06": {
        "A fault costs # ns here. In batches of 32 a page costs # ns, which is #": lambda p: [
            fault(p, 1),
            fault(p, 32),
            ratio(fault(p, 32), fault(p, 1)),
        ],
        "page's worth costs # ns": lambda p: fault(p, 1, "huge pages (THP), sequential"),
        "that is used costs # ns, against # ns": lambda p: [fault(p, n, chart=1) for n in (32, 1)],
        "a message from # to # ns: #": lambda p: [
            messages(p, "single"),
            messages(p, "mmsg"),
            change(messages(p, "mmsg"), messages(p, "single")),
        ],
        "the work too, and changes the time by #": lambda p: change(
            messages(p, "vectored"), messages(p, "single")
        ),
        r"page fault (saves|adds|makes no clear difference, at) #": lambda p, words: effect(
            fault(p, 32), fault(p, 1), words
        ),
        r"with one system call (saves|adds|makes no clear difference, at) #": lambda p, words: (
            effect(messages(p, "mmsg"), messages(p, "single"), words)
        ),
        r"one datagram (saves|adds|makes no clear difference, at) #": lambda p, words: effect(
            messages(p, "vectored"), messages(p, "single"), words
        ),
    },
    "07": {
        "between threads costs # ns": lambda p: switch(p, "one core", "threads", "0 B"),
        "Between processes it is # ns": lambda p: switch(p, "one core", "processes", "0 B"),
        "also reads @ in its turn, it is # ns": lambda p, wss: switch(
            p, "one core", "threads", wss
        ),
        "Across two cores it is # ns": lambda p: switch(p, "two cores", "threads", "0 B"),
    },
    "08": {
        "whose first lap's time changes by #": lambda p: slowdown(p, "128 KiB", "32 KiB"),
        "and the lap's time changes by #": lambda p: slowdown(p, "0 B", "32 KiB"),
        "worst slowdown is #, for @ after a read of @": lambda p, wss, read: slowdown(p, read, wss),
        "getppid takes # ns. After .* takes # ns, and after only waiting .*?, # ns": lambda p: [
            about_l2(p[2], "ns", series, times)
            for series, times in (
                ("first call", 0.25),
                ("first call", 2),
                ("after only waiting", 2),
            )
        ],
        "system call takes # ns and not # ns": lambda p: [
            about_l2(p[2], "ns", "first call", times) for times in (2, 0.25)
        ],
        "filter adds # ns while the work fits well within L2, and # ns": lambda p: [
            about_l2(p[4], "path_ns", "first call", times) for times in (0.25, 2)
        ],
        "TLBs keep # pages": lambda p: p[6].rows("label")["entries"].iloc[0],
    },
    "09": {
        r"(?:ceiling at|entries of up to) # pages": lambda p: (
            p[0].rows("label")["invalidated"].iloc[0]
        ),
        "adds # to user time, # to user and system time together, and # to elapsed": lambda p: [
            sc.Estimate.of(*p[2].rows("low")[["overhead", "low", "high"]].iloc[place])
            for place in (0, 2, 3)
        ],
        "# of the listed flushes are of one page, while # of the pages go in rare flushes of @": (
            lambda p, at: [p[3].at("flush_share", pages=1), p[3].at("page_share", pages=number(at))]
        ),
    },
    "10": {r"The (\w+) adds from # ns with touched=@ to # ns with touched=@": extent},
    "11": {
        "(?:they take|probes spends) # of its": in_calls,
        "flush added #, and the A/A test #.*own prediction, #": lambda p: [
            probed(p, what) for what in ("measured", "A/A", "predicted")
        ],
        "each call adds # to its CPU time, where .* was #": lambda p: [
            probed(p, what) for what in ("measured", "predicted")
        ],
    },
    "12": {
        "mitigations take # of a getpid, and with nopti #": lambda p: [
            mitigations_share(p, boot) for boot in ("pti=on", "nopti")
        ],
        "call, removes # to # of": pcid_savings,
    },
    "13": {
        "takes # times as long with the answer ignored, and # times": lambda p: [
            slowing(p, fate) for fate in ("ignored", "used")
        ],
        "Of (?:the )?# pairs of processes, # ha": lambda p: list(pairs_apart(p)),
    },
    "14": {"above zero at # of": lambda p: len(p[0].rows("overhead"))},
    "15": {
        "32 MiB table by #": lambda p: tried(p, "with the change").map(lambda x: -x),
        "A/A test: #": lambda p: tried(p, "A/A"),
        r"- ([\w, ]+): the model gives #, and the trial #": percents,
        "mean latency changed by #, and the p99 by #": lambda p: [
            named(p[2], name).map(lambda percent: percent / 100) for name in ("mean", "p99")
        ],
        "(cut|raised) the 99th-percentile .*? by #": lambda p, way: servers_p99(p).map(
            lambda x: -x if way == "cut" else x
        ),
    },
}
# The figures that no chart draws: those of a model, a table, a published source or arithmetic.
UNCHARTED = {
    "00": ["about # times a second"],
    "01": ["plain mean of all # blocks is # ns. The usable rounds gave [^a]+"],
    "02": [
        *("which span @", "last level has # entries", "flush at # of the rates"),
        *("TLB has # entries", "misses begin beyond # pages", "Unavailable: # of #"),
    ],
    "03": [
        *("error is #", "it would be #", "would add # to the", "and # to (?:one|the calm)"),
        *(
            "overhead is # times",
            "adds # to the first loop's time and #",
            "adds # to the random reads' time and #",
        ),
    ],
    "04": [".*"],
    "05": [
        "add # more lines",
        "means # calls a second",
        "hit ratio from # to # adds #",
        # Lesson 8 draws the cold runs, and checks these same figures.
        f"before (?:it|the call) outgrows L2. {ACROSS_L2}",
        "between # and # points",
    ],
    "06": [r"Tandon published.*?\. ", "holds # pages", r"\| Method.*\|", "blog post gives.*?ns"],
    "07": [
        *(
            "as much as # of the system calls in the mixed loop below, which take #",
            r"\| After a.*",
        ),
        *("it is off by.*?worst", "Gregg's own test.*", "misses the (?:loop's )?time.*? by #"),
    ],
    "08": [
        *(
            r"(?:takes|adds|data|floor was|within|a further|costs|it is|still) # ns",
            "Gregg published.*",
        ),
        *("be # refills", "Unavailable: # of #"),
    ],
    "09": [
        *(r"\| Hot pages.*\|", "one page takes.*", "Dave Hansen.*", "With INVPCID a.*"),
        *("It saves the kernel.*", "The # is given as.*", "break even at #", "The mean flush.*"),
        "A full flush would be.*",
    ],
    "10": ["as long as # bare", "only # of the pages", "The answer.*", "munmap costs.*"],
    "11": [
        *("makes # calls", "Batch.*", "touches # pages.*"),
        "Is this program bound by the TLB.*",
    ],
    "12": ["On that host.*", "The flush adds # ns under nopti and #", "Gregg's article puts.*"],
    "13": [
        *("The usual way takes.*", "The faults in a step.*", "A took.*"),
        "seemed to take # times as long.*they differed by #",
    ],
    "14": ["of # points"],
    "15": ["What /proc showed.*?against #", "Page faults.*"],
}


def claim_faults(page, claims):
    for paragraph, (pattern, charted) in itertools.product(page.paragraphs, claims.items()):
        kinds = re.findall(r"#|@|(?<!\\)\((?!\?)", pattern)
        for found in () if paragraph.is_card else compiled(pattern).finditer(paragraph.text):
            parts = list(zip(kinds, found.groups(), strict=True))
            wanted = charted(page, *(text for kind, text in parts if kind != "#"))
            figures = [text for kind, text in parts if kind == "#"]
            wanted = wanted if isinstance(wanted, list) else [wanted]
            if not all(itertools.starmap(agrees, zip(figures, wanted, strict=True))):
                yield f"{found[0]!r}, where the chart has {list(map(str, wanted))}"


def faults(lesson, page):
    yield from claim_faults(page, CHARTED.get(lesson, {}))
    for paragraph in page.paragraphs:
        # A card is about the chart above it, and a finding about the lesson's first of that kind.
        charts = paragraph.above[:1] if paragraph.is_card else page.charts[1:]
        yield from step_faults(paragraph.text, charts)
        if paragraph.is_card and len(STEP.findall(paragraph.text)) != int(
            paragraph.text.split()[0]
        ):
            yield f"Some steps do not give their figures with their places: {paragraph.text}"


@each_lesson
@each_study
def test_a_lessons_figures_are_its_charts(study, lesson):
    assert not list(faults(lesson, lessons(study)[lesson]))


@each_lesson
@each_study
def test_each_figure_is_either_checked_or_known_to_have_no_chart(study, lesson):
    known = [*CHARTED.get(lesson, ()), *UNCHARTED.get(lesson, ())]
    patterns = [STEP, STANDING, *map(compiled, known)]
    paragraphs = [each for each in lessons(study)[lesson].paragraphs if not each.is_card]
    assert not {p.text: loose for p in paragraphs if (loose := unaccounted(p, patterns))}


@pytest.mark.parametrize("lesson", CHARTED)
def test_one_wrong_digit_in_any_checked_sentence_is_caught(lesson):
    page, tried = lessons("reference")[lesson], 0
    for paragraph, pattern in itertools.product(page.paragraphs, CHARTED[lesson]):
        if not paragraph.is_card and (found := compiled(pattern).search(text := paragraph.text)):
            group = re.findall(r"#|@|(?<!\\)\((?!\?)", pattern).index("#") + 1
            digit = found.start(group) + re.search(r"\d", found[group]).start()
            paragraph.text = f"{text[:digit]}{(int(text[digit]) + 3) % 10}{text[digit + 1 :]}"
            caught = list(claim_faults(page, {pattern: CHARTED[lesson][pattern]}))
            paragraph.text, tried = text, tried + 1
            assert caught, found[0]
    assert tried >= len(CHARTED[lesson]) - 1


@pytest.mark.parametrize("name", ["jump", "tables", "patterns", "hot-pages", "wss"])
@each_study
def test_a_steps_figures_are_those_of_its_own_chart(study, name):
    run, reach = sc.Study(STUDIES[study]).runs(name, "reach")
    if run.table.empty:
        assert study not in ("reference", "contended-study")
        return
    found = sc.explain(run, reach=reach)
    steps, table = found.anomalies, run.table
    chart = Chart(found.chart(steps[0].along if steps else None).to_dict())
    assert len(STEP.findall(plain(str(found)))) == len(steps)
    assert all(chart.has(step.quantity) for step in steps)
    assert not list(step_faults(plain(str(found)), [chart]))
    for step in steps:
        line = table[(table[list(step.line)] == list(step.line.values())).all(axis=1)]
        places = line[step.along] * (4 * KIB if step.along == "hot_pages" else 1)
        at = line[step.quantity].groupby(places).first()
        assert (step.before_ns, step.after_ns) == (at[step.low_bytes], at[step.high_bytes])


def test_a_sentence_that_joins_two_plateaus_to_two_neighbours_is_caught():
    study = sc.Study("reference")
    chart = Chart(study["jump"].chart("refill_ns", "bytes_between_calls").to_dict())
    words = (
        "With flush, the added time in the hot pages rises from {} ns at 256 KiB read between "
        "calls to {} ns at 384 KiB."
    )
    assert list(step_faults(words.format("1,012", "2,200"), [chart]))
    assert not list(step_faults(words.format("1,262", "1,743"), [chart]))


@each_study
def test_the_front_pages_figures_are_its_charts(study, monkeypatch):
    monkeypatch.setattr(report, "chart_html", json.dumps)
    jump = report.the_jump(*sc.Study(STUDIES[study]).runs("jump", "reach"))
    chart = Chart(json.loads(jump.chart))
    assert all(chart.has("refill_ns") for _ in STEP.finditer(jump.text))
    assert not list(step_faults(jump.text, [chart]))
    assert not re.search(r"\d ns", STEP.sub("", jump.text))
