"""The course's shape, its sentences, and the checks of its exercises."""

import ast
import itertools
import os
import re
import sys
from types import SimpleNamespace

import nbformat
import psutil
import pytest

import syscost as sc
from support import made_up_run
from syscost.core.installation import NOTEBOOKS
from syscost.course import (
    against,
    beside_a_neighbour,
    bullets,
    c_source,
    check,
    flushed_already,
    literal,
    ratio,
    styled,
    verdict,
)
from syscost.course.exercises import EXERCISES
from syscost.course.marking import FunctionExercise
from syscost.results.measurement import Measurement

BOOK = sorted(NOTEBOOKS.glob("*.ipynb"))
LESSONS = [path for path in BOOK if path.stem not in ("00-tour", "14-explorer")]
FUNCTIONS = [name for name, exercise in EXERCISES.items() if isinstance(exercise, FunctionExercise)]


def text_of(path):
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells)


def test_the_book_is_one_sequence_whose_links_lead_somewhere():
    assert [int(path.name[:2]) for path in BOOK] == list(range(len(BOOK)))
    for path in NOTEBOOKS.glob("**/*.ipynb"):
        for target in re.findall(r"\]\(([\w./-]+\.(?:ipynb|svg|md))[#)]", text_of(path)):
            assert (path.parent / target).is_file(), (path.name, target)


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_teaching_notebook_asks_predicts_shows_its_c_and_concludes(path):
    text, number = text_of(path), int(path.name[:2])
    order = rf"# {number}\. [^\n]*\?\n.*\*\*Predict.*(c_source\(|%%kernel).*## Exercises.*learned"
    assert re.match(order, text, re.S)
    assert "against(guess" in text
    asked = re.findall(r'check\("([\d.]+)"', text)
    assert asked == [name for name in EXERCISES if name.startswith(f"{number}.")]
    assert len(asked) in (2, 3)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("**/*.ipynb")), ids=lambda path: path.stem)
def test_syscost_is_imported_first_so_that_it_can_guard_the_other_imports(path):
    modules = re.findall(r"^(?:from|import) (\w+)", text_of(path), re.M)
    assert next(name for name in modules if name not in sys.stdlib_module_names) == "syscost"


def test_the_code_that_exercise_13_1_hands_out_compiles_and_is_not_yet_the_answer():
    (lesson,) = NOTEBOOKS.glob("13-*")
    (code,) = re.findall(r"```c\n%%kernel length=100,10000 .*?\n(.*?)```", text_of(lesson), re.S)
    run = sc.measure(sc.Kernel("given", code), length=[100, 10_000], budget=0.3, rounds=2)
    assert check("13.1", run).right is False


def test_every_exercise_has_a_worked_solution():
    solved = re.findall(r'passes\("([\d.]+)"', text_of(NOTEBOOKS / "solutions/solutions.ipynb"))
    assert solved == list(EXERCISES)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_constant_passes_and_each_slip_gets_its_own_hint(name):
    exercise = EXERCISES[name]
    cases = exercise.cases() if callable(exercise.cases) else exercise.cases
    assert check(name, lambda *_: ...).right is None
    assert check(name, lambda *_: cases[0][1]).right is False
    for hint, slip in exercise.slips.items():
        answers = iter([slip(right, *args) for args, right in cases])
        assert hint in check(name, lambda *_, answers=answers: next(answers)).message


def test_a_wrong_answer_gets_words_and_no_exception():
    assert "percentage" in check("3.1", lambda overhead: 100 * overhead / (1 + overhead)).message
    assert "function itself" in check("3.1", 0.5).message
    assert "ZeroDivisionError" in check("3.1", lambda overhead: 1 / (overhead - 1)).message
    assert "<b>" not in check("3.1", lambda _: "<b>")._repr_html_()
    with pytest.raises(sc.SyscostError, match="Unknown exercise"):
        check("99.1", None)


@pytest.mark.parametrize(
    ("one", "many", "words"),
    [(100, 6000, "Right"), (100, 110, "in a loop"), (1, 64, "no trip to the kernel")],
)
def test_a_kernel_is_judged_by_how_its_time_grows(one, many, words):
    points = [({"calls": 1}, {"plain": one}), ({"calls": 64}, {"plain": many})]
    run = Measurement(made_up_run(points, "own"))
    assert words in repr(check("10.1", run))
    assert "length=100,10000" in check("13.1", run).message


def test_a_sentence_follows_the_whole_interval():
    words = {"above": "up", "below": "down", "unclear": "unclear", "unknown": "unknown"}
    estimates = [(3, 2, 4), (-3, -4, -2), (3, -1, 4), (3,), ()]
    chosen = [verdict(sc.Estimate(*numbers), **words) for numbers in estimates]
    assert chosen == ["up", "down", "unclear", "unclear", "unknown"]


def test_a_ratio_is_unknown_where_its_divisor_may_be_zero():
    assert ratio(sc.Estimate(6, 4, 8), sc.Estimate(2, 1, 4)) == sc.Estimate(3, 1, 8)
    for divisor in (sc.Estimate(2, -1, 4), sc.Estimate(2, 0, 4), sc.Estimate(0), sc.Estimate()):
        assert ratio(sc.Estimate(6, 4, 8), divisor) == sc.Estimate()


def test_a_guess_is_set_beside_the_answer():
    answer = sc.Estimate(200, 190, 210)
    assert against(None, answer) == ""
    assert against(10, answer) == "You guessed 10, which is 20 times too low."
    assert against(250, answer).endswith("close.")
    for guess in ("<lots>", ..., (10, 20, 30), [], float("nan"), float("inf")):
        assert "is not one number" in against(guess, answer)
        assert "<" not in against(guess, answer)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *(("1,000", 1000), ("2,500", 2500), ("100,000", 1e5), ("1,000,000", 1e6)),
        *(("1,000.5", 1000.5), ("0,25", 0.25), ("0,125", 0.125), ("1,5", 1.5), ("10,", 10)),
        *(('"1,000"', 1000), ('"25%"', 0.25), ('"1e3"', 1000)),
    ],
)
def test_a_guess_may_be_typed_as_people_write_numbers(typed, meant):
    answer = sc.Estimate(200)
    assert against(ast.literal_eval(typed), answer) == against(meant, answer)


def test_a_hosts_words_cannot_become_markup():
    assert not set("<>*[]`") & set(literal("<img src=x> **a** [b](c) `d`"))


def test_a_chart_of_a_published_run_keeps_its_credit():
    run = sc.load("published:gregg-nopti")
    assert "Brendan Gregg" in styled(run.chart(), "His loop", run).description


def test_a_listing_is_one_whole_function_of_the_real_source():
    listing = c_source("reach.c:settle").data
    assert listing.count("{") == listing.count("}") == 1
    assert "Two whole laps" in listing
    with pytest.raises(sc.SyscostError, match="Did you mean 'settle'"):
        c_source("reach.c:setle")


def test_every_function_that_a_released_notebook_lists_can_still_be_listed():
    places = (
        "batching.c:exchange calls.c:enter_kernel calls.c:run faults.c:run flush.c:sc_flip "
        "mixed.c:run partner.c:sc_hand_over pollution.c:run sampler.c:time_iterations "
        "sweep.c:call_and_revisit sweep.c:run sweep.c:stream switches.c:run syscost.h:sc_chase"
    )
    for place in places.split():
        assert f"{place.partition(':')[2]}(" in c_source(place).data


def test_the_neighbour_competes_for_the_cpu_and_then_goes():
    before = set(psutil.Process(os.getpid()).children())
    run = beside_a_neighbour("syscall", budget=1, rounds=3, progress=False)
    assert run.samples["preemptions"].sum() > 0
    assert set(psutil.Process(os.getpid()).children()) <= before


def test_no_context_switch_beside_a_neighbour_is_called_quiet():
    run = beside_a_neighbour("switches", cores=1, wss=0, budget=1, rounds=2, progress=False)
    assert set(run.table["conditions"]) == {"preempted"}


def test_a_lesson_that_may_be_a_replay_does_not_speak_of_this_machine():
    live_only = ("00", "14")
    for path in BOOK:
        text = " ".join(cell.source for cell in nbformat.read(path, 4).cells).lower()
        assert path.name.startswith(live_only) or not re.search("this (machine|host|cpu)", text)


def test_pti_is_offered_as_a_reason_only_where_it_is_on_and_pcid_is_not():
    def reason(pti, pcid):
        return flushed_already(SimpleNamespace(host={"pti": pti, "pcid": pcid}))

    assert "PTI without PCID" in reason(True, False)
    assert not any([reason(False, False), reason(True, True), reason(None, None)])


def said_by(lesson, marker, **names):
    """Runs the one cell of a lesson that holds `marker`, on made-up results."""
    cells = nbformat.read(next(path for path in BOOK if path.name.startswith(lesson)), 4).cells
    (source,) = (cell.source for cell in cells if marker in cell.source)
    said = []
    helpers = {"itertools": itertools, "bullets": bullets, "flushed_already": flushed_already}
    exec(source, helpers | names | {"say": lambda *paragraphs: said.extend(paragraphs)})
    return " ".join(said)


@pytest.mark.parametrize(
    ("added_ns", "words"),
    [
        ((0, 10, 40, 160, 640), "grows with the pages that"),
        ((0, 10, 400, 900, 0), "both rises and falls"),
        ((5, 0, 5, 0, 5), "does not clearly grow"),
    ],
)
def test_lesson_10_judges_every_point_and_blames_no_pti_that_is_off(added_ns, words):
    line = dict(zip((1, 4, 16, 64, 256), added_ns, strict=True))
    pages = SimpleNamespace(
        table={"touched": list(line)},
        host={"pti": False, "pcid": False},
        estimate=lambda *_, touched, **__: sc.Estimate(*(line[touched] + d for d in (0, -9, 9))),
    )
    said = said_by("10", "def shape(", pages=pages)
    assert words in said and "PTI" not in said


@pytest.mark.parametrize(
    ("tried", "words"),
    [((14.0, 12.5, 15.5), "too low"), ((5, 4, 6), "too high"), ((10, 8, 12), "cannot tell them")],
)
def test_lesson_15_calls_no_miss_a_fit(tried, words):
    percents = {"dd: predicted": sc.Estimate(8.2, 8.0, 8.7), "dd: tried": sc.Estimate(*tried)}
    assert words in said_by("15", "def judged(", percents=percents, cases=["dd"])
