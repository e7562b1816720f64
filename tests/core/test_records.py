"""A record's JSON follows from its declaration."""

import json
from dataclasses import dataclass, field
from enum import StrEnum

import pandas as pd

import syscost as sc
from syscost.core.records import Record, in_json, plain


class Colour(StrEnum):
    RED = "red"


@dataclass
class Part:
    ends: tuple[int, int]
    colour: Colour


@dataclass
class Whole(Record):
    parts: dict[str, list[Part]]
    kept_out: int = field(repr=False)
    _private: int

    @in_json
    def cost(self):
        return sc.Estimate(2, 1, 3)

    @property
    def ordinary(self):
        return 4

    def _more_json(self):
        return {"extra": sc.Estimate()}


def test_fields_and_marked_properties_are_keys_and_nothing_else_is():
    found = Whole({"a": [Part((1, 2), Colour.RED)]}, 5, 6).to_json()
    assert found == json.loads(json.dumps(found))
    assert found == {
        "parts": {"a": [{"ends": [1, 2], "colour": "red"}]},
        "cost": {"value": 2, "low": 1, "high": 3},
        "extra": {"value": None, "low": None, "high": None},
    }


def test_changing_the_json_leaves_the_record_as_it_was():
    whole = Whole({"a": []}, 5, 6)
    whole.to_json()["parts"]["a"].append(1)
    assert whole.parts == {"a": []}


def test_changing_a_published_model_leaves_the_next_one_as_it_was():
    changed = sc.load_model("published:gregg")
    changed.terms.clear()
    changed.validation["points"] = 0
    fresh = sc.load_model("published:gregg")
    assert "direct" in fresh.terms and fresh.validation["points"] > 0


def test_a_table_becomes_a_list_of_its_rows():
    table = pd.DataFrame({"call": ["read", "close"], "ns": [1.5, float("nan")]})
    assert plain({"rows": table}) == {
        "rows": [{"call": "read", "ns": 1.5}, {"call": "close", "ns": None}]
    }
