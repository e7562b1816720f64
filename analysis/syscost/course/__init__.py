"""What the course's notebooks use besides the API: sentences, C listings, checks and charts."""

import pkgutil
from typing import TYPE_CHECKING

from syscost.core.units import format_size
from syscost.course import outcomes
from syscost.course.exercises import check
from syscost.course.findings import finding
from syscost.course.props import (
    beside_a_neighbour,
    c_source,
    fit_or_borrow,
    server_commands,
    server_source,
)
from syscost.course.sentences import (
    against,
    bullets,
    flushed_already,
    if_known,
    literal,
    notes,
    ratio,
    say,
    verdict,
)

if TYPE_CHECKING:
    from syscost.charts.style import colours
    from syscost.course import invpcid
    from syscost.course.invpcid import break_even_chart, compile_chart, flush_cost_chart
    from syscost.results.drawing import blocks_chart, intervals_chart, styled

# These need Altair, which takes seconds to import, so each loads when it is first asked for.
_DRAWING = {
    "colours": "charts.style:colours",
    "invpcid": "course.invpcid",
    **{n: f"course.invpcid:{n}" for n in ("break_even_chart", "compile_chart", "flush_cost_chart")},
    **{n: f"results.drawing:{n}" for n in ("blocks_chart", "intervals_chart", "styled")},
}

__all__ = [
    "against",
    "beside_a_neighbour",
    "blocks_chart",
    "break_even_chart",
    "bullets",
    "c_source",
    "check",
    "colours",
    "compile_chart",
    "finding",
    "fit_or_borrow",
    "flush_cost_chart",
    "flushed_already",
    "format_size",
    "if_known",
    "intervals_chart",
    "invpcid",
    "literal",
    "notes",
    "outcomes",
    "ratio",
    "say",
    "server_commands",
    "server_source",
    "styled",
    "verdict",
]


def __getattr__(name: str) -> object:
    if name not in _DRAWING:
        raise AttributeError(f"module 'syscost.course' has no attribute {name!r}")
    return pkgutil.resolve_name(f"syscost.{_DRAWING[name]}")


def __dir__() -> list[str]:
    return list(__all__)
