"""What the course's notebooks use besides the API: sentences, C listings, checks and charts."""

from syscost.charts.invpcid import break_even_chart, compile_chart, flush_cost_chart
from syscost.charts.style import colours
from syscost.course import outcomes
from syscost.course.checks import check
from syscost.course.drawing import blocks_chart, intervals_chart, styled
from syscost.course.fallback import fit_or_borrow
from syscost.course.findings import finding
from syscost.course.listing import c_source
from syscost.course.neighbour import beside_a_neighbour
from syscost.course.sentences import (
    against,
    bullets,
    flushed_already,
    literal,
    notes,
    ratio,
    say,
    verdict,
)
from syscost.model import invpcid
from syscost.notebook import shorten_tracebacks
from syscost.units import format_size

shorten_tracebacks()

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
    "intervals_chart",
    "invpcid",
    "literal",
    "notes",
    "outcomes",
    "ratio",
    "say",
    "styled",
    "verdict",
]
