"""Turns users' settings into a checked grid of points."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeGuard

from syscost.core.errors import SyscostError, unknown_name
from syscost.core.run import Params
from syscost.core.units import SIZE_SETTINGS, parse_number, parse_size

MAX_POINTS = 5000
PAGE_KINDS = ("base", "thp", "hugetlb")

Parser = Callable[[object], Any]


@dataclass(frozen=True)
class Parameter:
    """A setting that an experiment takes: how to parse it, its default values and its help."""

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
    """Returns a parser that accepts only these words, in any case."""
    return OneOf(choices)


def between(parse_value: Callable[[object], float], low: int, high: int) -> Parser:
    """Returns a parser that refuses a number outside `low` to `high`."""

    def parse(value: object) -> float:
        number = parse_value(value)
        if not low <= number <= high:
            raise SyscostError(f"{value!r} is outside the range {low:,} to {high:,}")
        return number

    return parse


def _plain(value: object) -> object:
    """Turns a value or an array of NumPy's or pandas's into Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def doubtful_parts(text: str) -> list[str]:
    """Returns the parts of a list, such as 65,536, that could each be one number or several.

    Powers of two, as in 64,256, are beyond doubt.
    """
    parts = re.findall(r"(?<![\w.])[1-9]\d{0,2}(?:,\d{3})+(?!\d)", text)
    return [part for part in parts if any(int(n).bit_count() != 1 for n in part.split(","))]


def ways_to_write(part: str) -> str:
    """Returns advice on how to write an unclear list, such as 65,536, with one meaning."""
    several = "" if ",0" in part else f" for one value, or '{part.replace(',', ', ')}' for several"
    return f"write {part.replace(',', '')}{several}"


def _check_commas(text: str) -> None:
    """Refuses commas that are almost surely thousands marks, and warns of those that may be."""
    for part in doubtful_parts(text):
        if ",0" in part or int(part.replace(",", "")).bit_count() == 1:
            raise SyscostError(
                f"commas separate values, so {part} is unclear; {ways_to_write(part)}"
            )
        advice = f"{part} is read as separate values. To leave no doubt, {ways_to_write(part)}."
        warnings.warn(advice, stacklevel=1)
    if re.search(r"\d,0\d", text):
        raise SyscostError(f"commas in {text!r} separate values; write 1000, not 1,000")


def _is_many(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _split(value: object) -> list[object]:
    if isinstance(value, str):
        _check_commas(value)
        return [part.strip() for part in value.split(",")]
    if not _is_many(value):
        return [value]
    values = list(itertools.islice(value, MAX_POINTS + 1))
    if len(values) > MAX_POINTS:
        raise SyscostError(f"it has more values than a grid's limit of {MAX_POINTS:,} points")
    return values


def parse_named(name: str, parse: Parser, value: object) -> Any:
    """Parses a value, and names the setting in any error."""
    try:
        return parse(_plain(value))
    except SyscostError as error:
        raise SyscostError(f"Bad {name}: {str(error).rstrip('.')}.") from None


def _values_to_match(name: str, wanted: object) -> list[object]:
    """Returns what a point's setting may equal, if a user selects it by one value or several."""
    wanted = _plain(wanted)
    values = list(map(_plain, wanted)) if _is_many(wanted) else [wanted]
    if name in SIZE_SETTINGS:
        return [parse_named(name, parse_size, value) for value in values]
    numbers = []
    for value in values:
        with suppress(SyscostError):
            numbers.append(parse_number(value))
    return [*values, *numbers]


def _blank_as_none(value: object) -> object:
    """Returns None for NaN, which is how a table shows a blank setting and equals nothing."""
    return None if isinstance(value, float) and math.isnan(value) else value


def where_filter(
    where: Mapping[str, object],
    settings: Collection[str] | None = None,
    others: Collection[str] = (),
) -> Callable[[Mapping[Any, object]], bool]:
    """Returns a test of whether a row has one of the values wanted for each name in `where`.

    Given `settings`, it refuses a name that is neither one of them nor one of `others`.
    """
    wanted = {}
    for name, given in where.items():
        if settings is not None and name not in (*settings, *others):
            raise unknown_name("setting", name, settings)
        wanted[name] = [_blank_as_none(value) for value in _values_to_match(name, given)]
    return lambda row: all(_blank_as_none(row.get(name)) in wanted[name] for name in wanted)


def parse_single_settings(parsers: Mapping[str, Parser], settings: Mapping[str, object]) -> Params:
    """Parses settings that take one value each. One that is None counts as not given."""
    for name in settings:
        if name not in parsers:
            raise unknown_name("setting", name, parsers)
    given = {name: value for name, value in settings.items() if value is not None}
    return {name: parse_named(name, parsers[name], value) for name, value in given.items()}


def parse_settings(
    parameters: Sequence[Parameter], settings: Mapping[str, object]
) -> dict[str, list[Any]]:
    """Returns the given settings, each as a list of distinct, checked values."""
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
    """Returns every combination of the values. The last parameter changes fastest."""
    axes = {p.name: parsed.get(p.name, p.default) for p in parameters}
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise SyscostError(f"The grid has {size:,} points, and the limit is {MAX_POINTS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def distinct(grid: Iterable[Params]) -> list[Params]:
    """Returns each point once, since blanking a setting that does not apply makes some alike."""
    return list({tuple(params.values()): params for params in grid}.values())
