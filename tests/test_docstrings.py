"""Whatever a user can reach says what it does and what it takes, and its examples are true."""

import dataclasses
import doctest
import inspect
import re
import sys
from contextlib import suppress

import pytest

import syscost as sc
from syscost import course
from syscost.cards.card import Result

# Examples that would take seconds to measure, or that need a guest, are only compiled.
MEASURES = re.compile(r"\b(measure|repeat|boots|probe|trial|doctor|beside_a_neighbour)[(,]")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("syscost.")


def members(thing):
    """A module's or a class's own public names, or the classes that a function returns."""
    if inspect.isfunction(thing):
        # An annotation may be text, or a container of classes.
        names = re.findall(r"\w+", str(thing.__annotations__.get("return")))
        found = vars(sys.modules[thing.__module__])
        return [found[name] for name in names if inspect.isclass(found.get(name))]
    owners = filter(is_ours, thing.__mro__) if inspect.isclass(thing) else [thing]
    return [
        member
        for owner in owners
        for name, member in vars(owner).items()
        if not name.startswith("_")
        if inspect.isclass(owner) or getattr(member, "__module__", "") == owner.__name__
    ]


def reachable():
    found = {}
    waiting = [getattr(package, name) for package in (sc, course) for name in package.__all__]
    while waiting:
        thing = waiting.pop()
        for wrapped in ("fget", "func", "__func__", "__wrapped__"):
            with suppress(AttributeError):
                thing = getattr(thing, wrapped)
        if inspect.ismodule(thing):
            waiting += members(thing)
        elif (inspect.isfunction(thing) or inspect.isclass(thing)) and is_ours(thing):
            name = f"{thing.__module__.removeprefix('syscost.')}.{thing.__qualname__}"
            waiting += [] if name in found else members(thing)
            found[name] = thing
    return dict(sorted(found.items()))


PUBLIC = reachable()
# Users call these classes. The others are made by a function.
CONSTRUCTED = (sc.Estimate, sc.Kernel, sc.Study)


def test_the_search_finds_inherited_returned_and_course_members():
    assert set(PUBLIC) >= {
        *(
            "results.measure.measure",
            "results.measurement.ResultTable.chart",
            "cards.card.Result.save_table",
        ),
        *(
            "notebook.explorer.Explorer.wait",
            "course.sentences.say",
            "course.invpcid.FlushCost.cycles",
        ),
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_it_says_what_it_does_and_takes(name):
    thing = PUBLIC[name]
    text = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass or a named tuple with no docstring is given its signature as one.
    assert re.match(r"[^\n]+\.(\n|$)", text), "It must open with a sentence, on one line."
    if inspect.isclass(thing) and thing not in CONSTRUCTED:
        return
    if arguments := set(inspect.signature(thing).parameters) - {"self", "cls"}:
        sections = re.search(r"\nArgs:\n(.+?)\n\n.*Example:\n +>>> ", text, re.S)
        assert sections, "It needs Args, and then an Example."
        described = " ".join(
            re.findall(r"^    (\*{0,2}\w+(?:, \*{0,2}\w+)*): \S", sections[1], re.M)
        )
        assert set(re.findall(r"\w+", described)) == arguments


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in (PUBLIC[name].__doc__ or "")])
def test_its_example_is_true(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"sc": sc} | {member: getattr(course, member) for member in course.__all__}
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    if any(MEASURES.search(example.source) for example in test.examples):
        for example in test.examples:
            compile(example.source, name, "exec")
    else:
        assert not doctest.DocTestRunner().run(test).failed


RESULTS = [n for n, t in PUBLIC.items() if dataclasses.is_dataclass(t) and issubclass(t, Result)]


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_describes_each_of_its_fields_and_shows_its_card(name):
    kind = PUBLIC[name]
    text = "".join(inspect.cleandoc(base.__doc__) for base in kind.__mro__)
    described = re.findall(r"^    (\w+): \S", text, re.M)
    fields = {field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")}
    assert fields and fields == set(described)
    assert kind.__repr__ is Result.__repr__, "It needs @dataclass(repr=False)."
