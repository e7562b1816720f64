"""Sentences that follow the data, and stay true where an effect is absent or unknown."""

import math
import re
from collections.abc import Iterable

from IPython.display import HTML, Markdown

from syscost.cards.card import escape
from syscost.cards.words import source_line
from syscost.core.errors import Kind, of_kind
from syscost.core.units import counted, format_number
from syscost.host.cpu import cpu_name
from syscost.host.description import host_line
from syscost.results.measurement import ResultTable
from syscost.stats.estimate import Estimate
from syscost.stats.sharing import typical_sharing

_UNKNOWN = "This run could not measure that. Its warnings, above, say why."
_WHERE_MOVED = "Where that may have moved a figure, its chart, table or finding says so."
# A guess within this factor of the answer is close.
_CLOSE_GUESS = 1.5


def say(*paragraphs: str) -> Markdown:
    """Shows paragraphs of Markdown.

    Args:
        paragraphs: Their text. An empty one is left out.

    Example:
        >>> say("It **adds up**.", "").data
        'It **adds up**.'
    """
    return Markdown("\n\n".join(paragraph for paragraph in paragraphs if paragraph))


def bullets(lines: Iterable[str]) -> str:
    """Returns a Markdown list.

    Args:
        lines: Its items.

    Example:
        >>> bullets(["one"])
        '- one'
    """
    return "\n".join(f"- {line}" for line in lines)


def literal(text: object) -> str:
    """Returns text that Markdown will not take for markup or maths.

    Args:
        text: Anything from a host or a file.

    Example:
        >>> literal("a*b")
        'a&#42;b'
    """
    return re.sub(r"[<>&$*_`\[\]\\|#~]", _as_itself, " ".join(str(text).split()))


def _as_itself(found: re.Match[str]) -> str:
    """Returns a character as an entity. A dollar also gets a span, or it would start maths."""
    return "<span>&#36;</span>" if found[0] == "$" else f"&#{ord(found[0])};"


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    """Divides two estimates. The bounds take the worst case of both.

    Args:
        top: The dividend.
        bottom: The divisor. The ratio is unknown unless this is clearly above 0.

    Example:
        >>> print(ratio(sc.Estimate(8, 6, 10), sc.Estimate(2, 1, 3)))
        4 (2 to 10)
    """
    least = bottom.value if bottom.low is None else bottom.low
    if top.value is None or not bottom.value or least is None or least <= 0:
        return Estimate()
    if top.low is None or top.high is None or not bottom.low or not bottom.high:
        return Estimate(top.value / bottom.value)
    corners = [up / down for up in (top.low, top.high) for down in (bottom.low, bottom.high)]
    return Estimate(top.value / bottom.value, min(corners), max(corners))


def verdict(
    estimate: Estimate,
    mark: float = 0,
    *,
    above: str,
    below: str,
    unclear: str | None = None,
    unknown: str = _UNKNOWN,
) -> str:
    """Chooses a sentence by where an estimate's whole interval lies.

    Args:
        estimate: The figure to judge.
        mark: The number to judge it against.
        above, below: The sentences for an interval that is wholly on that side.
        unclear: The sentence for one that holds the mark. The default is `below`.
        unknown: The sentence for an unknown estimate.

    Example:
        >>> verdict(sc.Estimate(5, -1, 9), above="It costs.", below="It pays.", unclear="Unclear.")
        'Unclear.'
    """
    if estimate.value is None:
        return unknown
    if estimate.contains(mark):
        return below if unclear is None else unclear
    return above if estimate.value > mark else below


def if_known(words: str, *estimates: Estimate) -> str:
    """Returns words that quote some estimates, or "" if any of those is unknown.

    Args:
        words: A sentence.
        estimates: The figures in it.

    Example:
        >>> if_known("It takes unknown ns.", sc.Estimate())
        ''
    """
    return "" if any(estimate.value is None for estimate in estimates) else words


def flushed_already(run: ResultTable) -> str:
    """Returns why a flush may add nothing, if the run's machine has that reason, or else "".

    Args:
        run: A run with a flush.

    Example:
        >>> flushed_already(sc.Study("reference")["jump"])
        ''
    """
    if run.host.get("pti") and run.host.get("pcid") is False:
        return "That machine runs PTI without PCID, so every call has emptied the TLB already."
    return ""


def _guessed(guess: object) -> float:
    """Returns a guess as a number, or NaN. Python reads 1,000 as (1, 0), and 0,25 as (0, 25)."""
    text = str(guess).strip()
    if isinstance(guess, tuple):
        text = ",".join(re.sub(r"^0\b", "000", str(part)) for part in guess)
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?%?", text):
        text = text.replace(",", "")
    try:
        return float(text.replace(",", ".").removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        return math.nan


def against(guess: object, estimate: Estimate) -> str:
    """Sets the reader's guess beside the answer, or says nothing if there was none.

    Args:
        guess: A number, which may be written as 1,000 or "25%", or None.
        estimate: The answer.

    Example:
        >>> against(10, sc.Estimate(40))
        'You guessed 10, which is 4 times too low.'
    """
    if guess is None or estimate.value is None:
        return ""
    guessed, found = _guessed(guess), estimate.value
    if not math.isfinite(guessed):
        return f"Your guess, {literal(guess)}, is not one number, such as 10 or 0.25."
    opening = f"You guessed {format_number(guessed)}"
    side = "too high" if guessed > found else "too low"
    if min(guessed, found) <= 0:
        return f"{opening}, which {'fits' if estimate.contains(guessed) else f'is {side}'}."
    factor = max(guessed / found, found / guessed)
    if factor <= _CLOSE_GUESS:
        return f"{opening}, which is close."
    return f"{opening}, which is {format_number(round(factor, 1))} times {side}."


def notes(*runs: ResultTable) -> HTML:
    """Shows where runs came from, with their warnings folded beneath.

    It leaves noise to the charts, tables and findings, which say so where it moved a figure.

    Args:
        runs: Any runs.

    Example:
        >>> "Measured on" in notes(sc.Study("reference")["calls"]).data
        True
    """
    warnings = [
        f"{run.experiment}: {warning}"
        for run in runs
        for warning in run.warnings
        if not any(of_kind(kind, [warning]) for kind in (Kind.SHARED_CORE, Kind.SPREAD))
    ]
    kinds = {row.provenance for run in runs for row in run._summary.rows}
    heading = source_line(" and ".join(sorted(kinds)) or "not measured", runs[0].host, None)
    elsewhere = {
        run.experiment: run.host for run in runs if cpu_name(run.host) != cpu_name(runs[0].host)
    }
    others = (
        f"The {name} experiment was run on {host_line(host)}." for name, host in elsewhere.items()
    )
    sharing = typical_sharing(run._summary.sharing for run in runs)
    shared = [str(sharing), _WHERE_MOVED] if sharing and sharing.notable else []
    heading = escape(" ".join([heading, *others, *shared]))
    if not warnings:
        return HTML(f"<p>{heading}{'' if shared else ' There were no warnings.'}</p>")
    items = "".join(f"<li>{escape(warning)}</li>" for warning in dict.fromkeys(warnings))
    count = counted(len(set(warnings)), "warning")
    return HTML(f"<p>{heading}</p><details><summary>{count}</summary><ul>{items}</ul></details>")
