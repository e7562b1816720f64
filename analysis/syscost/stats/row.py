"""The estimates of one point."""

import math
from dataclasses import dataclass, field
from typing import Any

from syscost.run import Params
from syscost.stats.estimate import Estimate


@dataclass(frozen=True)
class Row:
    point: int
    params: Params
    provenance: str
    estimates: dict[str, Estimate]
    why_unknown: dict[str, str] = field(default_factory=dict)
    # How many rounds stand behind the estimates, and the worst grade among them.
    rounds: int = 0
    conditions: str = "quiet"

    def _labels(self) -> dict[str, Any]:
        return {"provenance": self.provenance, "rounds": self.rounds, "conditions": self.conditions}

    def flat(self) -> dict[str, Any]:
        numbers = {
            name + suffix: math.nan if number is None else number
            for name, e in self.estimates.items()
            for suffix, number in (("", e.value), ("_low", e.low), ("_high", e.high))
        }
        return self.params | numbers | self._labels()

    def to_json(self) -> dict[str, Any]:
        estimates = {name: estimate.to_json() for name, estimate in self.estimates.items()}
        for name, reason in self.why_unknown.items():
            estimates[name]["reason"] = reason
        return self.params | estimates | self._labels()
