"""Makes a record's JSON from its own declaration, so that each field is named only once."""

import dataclasses
import inspect
import json
from collections.abc import Mapping
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any

import pandas as pd

# mypy understands only `property` itself, and not a subclass of it.
if TYPE_CHECKING:
    in_json = property
else:

    class in_json(property):
        """Declares a property that is also a key of its record's JSON."""


class Record:
    """A class whose JSON has a key for each dataclass field and each `in_json` property.

    A field is left out if its name starts with an underscore, or if it has `repr=False`.
    """

    def to_json(self) -> dict[str, Any]:
        """Returns a copy as plain data, which for a result is what its command's --json prints."""
        return {name: plain(value) for name, value in (_values(self) | self._more_json()).items()}

    def _more_json(self) -> dict[str, Any]:
        """Returns the keys that only the JSON has, or that have another form there."""
        return {}


@cache
def _keys(kind: type) -> list[str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    shown = [field.name for field in fields if field.repr and not field.name.startswith("_")]
    members = inspect.getmembers_static(kind, lambda member: isinstance(member, in_json))
    return [*shown, *(name for name, _ in members)]


def _values(record: object) -> dict[str, Any]:
    kind: type = type(record)
    return {name: getattr(record, name) for name in _keys(kind)}


def plain(value: Any) -> Any:
    """Returns a copy of a value, with dicts for records and lists for sequences and tables."""
    # A table's own `to_json` gives text, column by column.
    if isinstance(value, pd.DataFrame):
        return json.loads(value.to_json(orient="records"))
    if hasattr(value, "to_json"):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        value = _values(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.value if isinstance(value, Enum) else value
