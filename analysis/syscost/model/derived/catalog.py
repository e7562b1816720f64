"""Which experiments have derived figures."""

from collections.abc import Callable

from syscost.model.derived.additivity import derive_additivity
from syscost.model.derived.batching import derive_batching
from syscost.model.derived.figure import Derived
from syscost.model.derived.invalidation import derive_invalidation
from syscost.model.derived.itlb import derive_itlb
from syscost.stats.summary import Summary

_DERIVERS: dict[str, Callable[[Summary], Derived]] = {
    "batching": derive_batching,
    "mixed": derive_additivity,
    "invalidation": derive_invalidation,
    "itlb": derive_itlb,
}


def derive(summary: Summary) -> Derived:
    """A comparison of two runs has no rounds of its own to derive anything from."""
    if summary.experiment not in _DERIVERS or summary.per_round.empty:
        return Derived()
    return _DERIVERS[summary.experiment](summary)
