"""Are a study's findings true beside a neighbour, and is a run that is called quiet really so?"""

import math
import os
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles
from typing import Any
from unittest import mock

import syscost as sc
from common import SPINNER, Result, beside, listed, streamer, syscost
from syscost.sampling.quietness import CACHE_VARIABLE
from syscost.stats.rounds import Blocks
from syscost.stats.sharing import split_rounds
from syscost.stats.summarising import round_figures
from syscost.stats.summary import Timed

Study = dict[str, Any]
Headline = dict[str, Any]

_PASSES = 2
# Two figures agree within the model's own tolerance, or two points of a fraction, or their noise.
_TOLERANCE, _POINTS = 0.15, 0.02
_QUIET_RUNS, _MOST_TRIES = 50, 120
_KINDS = {
    "ns": "An absolute time",
    "added_ns": "A paired difference in ns",
    "refill_ns": "That of the hot pages alone",
    "overhead": "An overhead, which is a ratio",
}


def _as_claimed(line: Headline, name: str) -> tuple[Any, Any, Any]:
    """A figure's value and bounds, less the excess that its finding owns up to."""
    figure = line["figures"][name]
    value, quiet = figure["value"], figure["if_quiet"]
    is_too_high = name.endswith("(ns)") and quiet and value > 1.05 * quiet
    scale = quiet / value if is_too_high else 1
    low, high = (value if figure.get(end) is None else figure[end] for end in ("low", "high"))
    return (value, low, high) if scale == 1 else (value * scale, low * scale, high * scale)


def _disagreements(line: Headline, reference: Headline) -> Iterator[str]:
    for name in line["figures"].keys() & reference["figures"].keys():
        (value, low, high), (other, least, most) = (_as_claimed(h, name) for h in (line, reference))
        if isinstance(value, bool):
            agrees = value == other
        else:
            is_near = math.isclose(value, other, rel_tol=_TOLERANCE, abs_tol=_POINTS)
            agrees = is_near or (low <= most and least <= high)
        if not agrees:
            yield f"{line['page']}, {name}: {value:.3g} against {other:.3g}"


def _by_place(study: Study) -> dict[tuple[str, int], Headline]:
    """The measured findings, by their page and their place on it."""
    found, places = {}, Counter[str]()
    for line in filter(lambda line: line["standing"], study["headlines"]):
        places[line["page"]] += 1
        found[line["page"], places[line["page"]]] = line
    return found


def _agreement(what: str, studies: list[Study], quiet: list[Study]) -> Iterator[Result]:
    """Sets each finding that holds against the first other quiet study that settled it."""
    agreeing, compared, faults, standings = 0, 0, list[str](), Counter[str]()
    for study in studies:
        references = [_by_place(other) for other in quiet if other is not study]
        for place, line in _by_place(study).items():
            standings[line["standing"]] += 1
            settled = [r[place] for r in references if r[place]["standing"] != "unsettled"]
            if line["standing"] != "unsettled" and settled:
                own = list(_disagreements(line, settled[0]))
                agreeing, compared, faults = agreeing + (not own), compared + 1, faults + own
    figure = "; ".join([f"{agreeing} of {compared}", *faults])
    yield Result(f"{what}: hold and agree", figure, "19 of 20", agreeing >= 0.95 * compared > 0)
    settled_count, total = standings.total() - standings["unsettled"], standings.total()
    figure = f"{settled_count} of {total}, {standings['too high']} with times too high"
    yield Result(f"{what}: settled", figure, "4 in 5", settled_count >= 0.8 * total)


def _survival(paths: list[str]) -> Iterator[Result]:
    """Each kind of figure in disturbed rounds, over the same points' figures in quiet rounds."""
    factors = defaultdict[str, list[float]](list)
    for run in map(sc.load, paths):
        summary, stored = run._summary, run._run
        blocks = Blocks(stored.samples, stored.plan.get("canary_floor"))
        figures = round_figures(Timed(stored, blocks, summary.flush_checks), summary.analysis)
        for name in _KINDS.keys() & figures.keys():
            splits = split_rounds(figures[name])
            clear = (splits[r.point] for r in summary.rows if not r.estimates[name].contains(0))
            factors[name] += [s.factor for s in clear if min(map(len, s)) >= 2 and s.factor]
    for name, words in _KINDS.items():
        figure = f"unknown: only {len(factors[name])} points had both kinds of round"
        if len(factors[name]) >= 10:
            figure = f"quartiles {listed(quantiles(factors[name]), '.2f')}, of {len(factors[name])}"
        yield Result(f"{words}, shared over quiet", figure)


def findings() -> Iterator[Result]:
    """Whole studies take turns: alone, with a spinner on their usual CPU, and beside a streamer.

    A fourth is held to the spinner's CPU, as on a machine that has no other.
    """
    studies = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, streamer() as streaming:
        cpus = os.sched_getaffinity(0)
        others: dict[str, tuple[list[str], int | None]] = {
            "alone": ([], None),
            "spinner": (SPINNER, max(cpus)),
            "streamer": (streaming, min(cpus)),
            "held": (SPINNER, None),
        }
        for turn in range(_PASSES):
            for name in random.sample(list(others), len(others)):
                with beside(*others[name]):
                    study, seconds = syscost("study", "--out", Path(folder, f"{name}{turn}"))
                studies[name].append(study)
                yield Result(f"{name}, in {seconds:.0f} s", study["verdict"])
        yield from _survival([p for study in studies["alone"] for p in study["runs"].values()])
    quiet, crowded = studies["alone"], studies["spinner"] + studies["streamer"]
    yield from _agreement("Beside a neighbour", crowded, quiet)
    yield from _agreement("Held beside a spinner", studies["held"], quiet)
    yield from (r._replace(target="none", met=None) for r in _agreement("Alone", quiet, quiet))


def quiet_is_true() -> Iterator[Result]:
    """Every other run has no cache of earlier floors, as a user's first run has none."""
    runs = defaultdict(list)
    for turn in range(2 * _MOST_TRIES):
        caching = {CACHE_VARIABLE: ""} if turn % 2 else {}
        with mock.patch.dict(os.environ, caching):
            run = sc.measure("syscall", call="getppid", budget=1.5, progress=False)
        runs[bool(caching), run.table["conditions"].iloc[0]].append(float(run.estimate("cycles")))
        if min(len(runs[first, "quiet"]) for first in (False, True)) >= _QUIET_RUNS:
            break
    every = sorted(cycles for own in runs.values() for cycles in own)
    truth = median(every[: len(every) // 4])
    for is_first, words in ((False, "With earlier floors"), (True, "With none")):
        quiet, others = runs[is_first, "quiet"], runs[is_first, "contended"]
        high = sum(cycles > 1.05 * truth for cycles in quiet)
        figure = (
            f"{high} of {len(quiet)}, at most {max(quiet, default=math.nan) / truth - 1:+.1%}; "
            f"{sum(c > 1.05 * truth for c in others)} of the {len(others)} contended runs were"
        )
        is_met = not high and len(quiet) >= _QUIET_RUNS
        yield Result(f"{words}: quiet runs over 5% high in cycles", figure, "0 of 50", is_met)
