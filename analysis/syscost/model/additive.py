"""A fitted additive model, and the records that it is made of."""

import copy
import functools
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypedDict

from syscost.core.schemas import Host
from syscost.model.terms import WHOLE_TREATMENTS, Floats, Loads, Shape, columns
from syscost.stats.estimate import Estimate

Status = Literal["fitted", "assumed", "unknown"]

# Validation counts a prediction as right within either of these.
RELATIVE_TOLERANCE, OVERHEAD_TOLERANCE = 0.15, 0.002
# Relative errors mean little where the overhead itself is lost in the noise.
NOTABLE_OVERHEAD = 0.01


@dataclass(frozen=True)
class Term:
    """One coefficient of a model, with its unit and how it was arrived at."""

    estimate: Estimate
    unit: str
    status: Status
    note: str

    def to_json(self) -> dict[str, Any]:
        """Returns the estimate with its unit, status and note, as plain data."""
        return self.estimate.to_json() | {
            "unit": self.unit,
            "status": self.status,
            "note": self.note,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Term":
        """Returns the term that `to_json` gave.

        Args:
            stored: What it gave.

        Example:
            >>> term = sc.load_model("published:gregg").terms["direct"]
            >>> term.from_json(term.to_json()) == term
            True
        """
        estimate = Estimate.of(stored["value"], stored["low"], stored["high"])
        return cls(estimate, stored["unit"], stored["status"], stored["note"])


class Score(TypedDict):
    """How well some points were predicted. The relative errors are over the notable ones."""

    within_tolerance: int
    notable_points: int
    median_error: float | None
    p95_error: float | None


class Validation(Score):
    """A model's score at points that it had not seen, and that of the simplest model."""

    method: str
    points: int
    one_term: Score


class FittedPoint(TypedDict):
    """A point of a sweep, with its overhead as measured, by factor, as fitted and as held out.

    Newer files also keep the point's times and their bounds, which only the model's table shows.
    """

    treatment: str
    pages: str
    wss: int
    pattern: str
    hot_pages: int
    reads: int
    stride: int
    bytes_between_calls: int
    syscalls_per_s: float
    overhead: float
    overhead_low: float | None
    overhead_high: float | None
    direct: float
    tlb: float
    cache: float
    background: float
    fitted: float
    held_out: float


@dataclass(frozen=True)
class AdditiveModel:
    terms: dict[str, Term]
    shape: Shape
    scores: Validation
    points: list[FittedPoint]
    host: Host
    provenance: str
    credit: str | None
    warnings: list[str]
    # The whole, untreated time of a `syscall`, a `switch` and a `fault`, where a run gave it.
    costs: dict[str, Term] = field(default_factory=dict)

    @property
    def compares_boots(self) -> bool:
        return self.points[0]["treatment"] in WHOLE_TREATMENTS

    @property
    def is_of_real_setting(self) -> bool:
        """Whether it was fitted to SSBD or to a real seccomp profile, and to no stand-in."""
        return self.provenance == "measured" and not self.compares_boots

    @property
    def validation(self) -> dict[str, Any]:
        """The scores as plain JSON, in a copy that users may change."""
        return copy.deepcopy(dict(self.scores))

    @functools.cached_property
    def loads(self) -> Loads:
        return Loads.of(self.points, self.shape.page_bytes)

    @functools.cached_property
    def design(self) -> dict[str, Floats]:
        """For each term, how many times each fitted point pays it."""
        return columns(self.loads, self.shape)

    def value_of(self, name: str) -> float | None:
        return self.terms[name].estimate.value if name in self.terms else None

    def to_json(self) -> dict[str, Any]:
        return {
            "terms": {name: term.to_json() for name, term in self.terms.items()},
            "shape": asdict(self.shape),
            "validation": self.validation,
            "points": self.points,
            "host": self.host,
            "provenance": self.provenance,
            "credit": self.credit,
            "warnings": self.warnings,
            "costs": {name: term.to_json() for name, term in self.costs.items()},
        }
