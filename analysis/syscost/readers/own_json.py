"""Reads what `syscost probe --json` and `syscost read --json` print."""

from collections.abc import Mapping
from typing import Any, TypeVar

from syscost.readers.numbers import quoted, read_number
from syscost.readers.report import EVENTS, Report, RunGroup, Values
from syscost.readers.text import Text
from syscost.stats.estimate import Estimate

_Kind = TypeVar("_Kind")
_NOT_NUMBERS = {"arch": str, "pages": str, "pti": bool, "pcid": bool, "invpcid": bool}


def probe_report(
    values: Mapping[str, float | None],
    methods: Mapping[str, str],
    treatment: object,
    flush: Estimate,
    measured: Estimate,
) -> Report:
    """Returns a probe's figures. Its rates are named as a prediction's, and are per CPU-second.

    `flush` is what it predicted for a flush, and `measured` what its own treatment added.
    """
    names = {name: name.replace("_per_s", "_per_cpu_s") for name in values}
    known: Values = {names[n]: round(value) for n, value in values.items() if value is not None}
    if flush.value is not None:
        known["predicted_flush"] = flush.value
    if treatment == "flush" and measured.value is not None and not measured.contains(0):
        known["measured_flush"] = measured.value
    unknown = {names[n]: why for n, why in methods.items() if n in values and values[n] is None}
    return Report("probe", known, unknown)


def _checked(value: object, kind: type[_Kind], name: str) -> _Kind:
    if not isinstance(value, kind):
        raise ValueError(f"its {quoted(name)} is not a {kind.__name__}")
    return value


def _values(found: object, name: str) -> Values:
    values = {key: v for key, v in _checked(found, dict, name).items() if v is not None}
    for key, value in values.items():
        if key in _NOT_NUMBERS:
            _checked(value, _NOT_NUMBERS[key], key)
        else:
            values[key] = read_number(repr(value))
    return values


def _estimate(found: object) -> Estimate:
    """Returns a saved estimate, in which anything but a number is unknown."""
    saved = found if isinstance(found, dict) else {}
    figures = (saved.get(name) for name in ("value", "low", "high"))
    return Estimate.of(*(figure if isinstance(figure, float) else None for figure in figures))


def _sentences(found: object, name: str) -> dict[str, str]:
    return {key: _checked(why, str, key) for key, why in _checked(found, dict, name).items()}


def _reading_report(saved: dict[str, Any]) -> Report:
    values = _values(saved["values"], "values")
    unknown = _sentences(saved.get("unknown"), "unknown")
    groups = _checked(saved.get("groups"), dict, "groups")
    # A rate that was withheld, although its count and its time are known, stays withheld.
    withheld = (
        unknown.get(event + rate)
        for event in EVENTS
        for rate, time in (("_per_s", "elapsed_s"), ("_per_cpu_s", "cpu_s"))
        if event in values and time in values
    )
    return Report(
        _checked(saved.get("tool"), str, "tool"),
        values,
        unknown,
        [_checked(w, str, "warning") for w in _checked(saved.get("warnings"), list, "warnings")],
        saved["scope"] if saved.get("scope") in ("program", "host") else None,
        {label: RunGroup(_values(own, label), {}) for label, own in groups.items()},
        {name: round(count) for name, count in _values(saved.get("calls"), "calls").items()},
        next(filter(None, withheld), None),
    )


def read(text: Text) -> Report | None:
    """Reads the JSON of a probe or of a reading, or returns None for any other text."""
    if not text.has('"values"') or not text.has('"methods"', '"sources"'):
        return None
    if "values" not in (saved := text.json_object()):
        return None
    if "methods" not in saved:
        return _reading_report(saved)
    known = _values(saved["values"], "values")
    values = dict.fromkeys(saved["values"]) | {n: known[n] for n in known if n not in _NOT_NUMBERS}
    flush, measured = _estimate(saved.get("flush")), _estimate(saved.get("measured"))
    methods = _sentences(saved["methods"], "methods")
    return probe_report(values, methods, saved.get("treatment"), flush, measured)
