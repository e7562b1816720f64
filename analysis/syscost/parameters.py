"""Turns users' settings into a checked grid of points."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from syscost.errors import SyscostError, unknown_name
from syscost.run import Params

MAX_POINTS = 5000
PAGE_KINDS = ("base", "thp", "hugetlb")

Parser = Callable[[object], Any]


@dataclass(frozen=True)
class Parameter:
    name: str
    parse: Parser
    default: Sequence[Any]
    help: str


@dataclass(frozen=True)
class OneOf:
    """A parser that can list what it accepts."""

    choices: tuple[str, ...]

    def __call__(self, value: object) -> str:
        word = str(value).strip().lower()
        if word not in self.choices:
            raise unknown_name("value", value, self.choices)
        return word


def one_of(*choices: str) -> Parser:
    return OneOf(choices)


def between(parse_value: Callable[[object], float], low: int, high: int) -> Parser:
    def parse(value: object) -> float:
        number = parse_value(value)
        if not low <= number <= high:
            raise SyscostError(f"{value!r} is outside the range {low:,} to {high:,}")
        return number

    return parse


def _split(value: object) -> list[object]:
    if isinstance(value, str):
        if re.search(r"\d,0\d", value):
            raise SyscostError(f"commas in {value!r} separate values; write 1000, not 1,000")
        return list(value.split(","))
    if not isinstance(value, Iterable):
        return [value]
    try:
        values = list(itertools.islice(value, MAX_POINTS + 1))
    except TypeError:  # NumPy's arrays of no dimensions only claim to be iterable.
        raise SyscostError(f"{value!r} is neither a value nor a list of values") from None
    if len(values) > MAX_POINTS:
        raise SyscostError(f"it has more values than a grid's limit of {MAX_POINTS:,} points")
    return values


def parse_named(name: str, parse: Parser, value: object) -> Any:
    try:
        return parse(value)
    except SyscostError as error:
        raise SyscostError(f"Bad {name}: {str(error).rstrip('.')}.") from None


def parse_single_settings(parsers: Mapping[str, Parser], settings: Mapping[str, object]) -> Params:
    """Settings that take one value each. One that is None counts as not given."""
    for name in settings:
        if name not in parsers:
            raise unknown_name("setting", name, parsers)
    given = {name: value for name, value in settings.items() if value is not None}
    return {name: parse_named(name, parsers[name], value) for name, value in given.items()}


def parse_settings(
    parameters: Sequence[Parameter], settings: Mapping[str, object]
) -> dict[str, list[Any]]:
    """The given settings, each as a list of distinct, checked values."""
    known = {parameter.name: parameter for parameter in parameters}
    parsed = {}
    for name, value in settings.items():
        if name not in known:
            raise unknown_name("parameter", name, known)
        values = (parse_named(name, known[name].parse, v) for v in parse_named(name, _split, value))
        parsed[name] = list(dict.fromkeys(values))
        if not parsed[name]:
            raise SyscostError(f"Bad {name}: it has no values.")
    return parsed


def make_grid(parameters: Sequence[Parameter], parsed: Mapping[str, list[Any]]) -> list[Params]:
    """Every combination of the values. The last parameter changes fastest."""
    axes = {p.name: parsed.get(p.name, p.default) for p in parameters}
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise SyscostError(f"The grid has {size:,} points, and the limit is {MAX_POINTS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def distinct(grid: Iterable[Params]) -> list[Params]:
    """Each point once, since blanking a setting that does not apply makes some alike."""
    return list({tuple(params.values()): params for params in grid}.values())
