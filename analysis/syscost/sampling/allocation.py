"""Shares a round's time among its groups, and shuffles their visits."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from syscost.sampling.plan import Group, Visit
from syscost.sampling.worker import Records, set_count
from syscost.stats.rounds import MIN_SETS

# A neighbour on the host's core comes and goes over tenths of a second. Several visits give
# each group a share of the quiet spells.
_MAX_VISITS = 6
_MIN_SETS_PER_VISIT = 8
# A set this long averages over its own interruptions, and needs no median.
LONG_SET_NS = 50e6
_QUIET_QUANTILE, _QUIET_MARGIN = 0.05, 1.2
# Past these, more sets make the file larger and the interval no narrower: rounds differ more.
_BLOCKS_PER_ROUND = 2000
_FEWEST_WANTED, _MOST_WANTED = 30, 300
# The most of a round that optional groups may take from the others.
_OPTIONAL_SHARE = 0.3


class Cost(NamedTuple):
    """The time that one set of a group takes, and the most iterations in one of its blocks."""

    set_ns: float
    iterations: int

    @property
    def fewest_sets(self) -> int:
        return 1 if self.set_ns > LONG_SET_NS else MIN_SETS

    @property
    def noisy(self) -> bool:
        """Whether a block has only a long iteration or two, which is far noisier than many."""
        return self.iterations <= 2


def costs_of(records: Records) -> dict[int, Cost]:
    """Returns the cost of each group that a worker visited."""
    visits = defaultdict(list)
    for visit in records.visits:
        visits[visit["group"]].append(visit)
    return {
        group: Cost(
            sum(visit["sampling_ns"] for visit in made) / sum(map(set_count, made)),
            max(arm["iterations"] for visit in made for arm in visit["arms"]),
        )
        for group, made in visits.items()
    }


def quiet_canary_cycles(records: Records, known_floor: float | None = None) -> float:
    """Returns the most that the canary takes on an unshared core, by one round and other runs."""
    cycles = [
        ns * khz / 1e6
        for visit in records.visits
        for arm in visit["arms"]
        for ns, khz in zip(arm["metrics"]["canary_ns"], arm["metrics"]["khz"], strict=True)
        if khz
    ]
    floor = float(np.quantile(cycles, _QUIET_QUANTILE)) if cycles else math.inf
    return _QUIET_MARGIN * min(floor, known_floor or math.inf)


def in_running_order(visits: list[Visit], groups: Sequence[Group]) -> list[Visit]:
    """Sorts visits by their groups' stages, and brings together those that share slow priming.

    Otherwise they keep their order.
    """
    first: dict[object, int] = {}
    places = [
        (groups[visit.group].stage, first.setdefault(groups[visit.group].slow_to_prime or n, n), n)
        for n, visit in enumerate(visits)
    ]
    return [visits[number] for *_, number in sorted(places)]


def _fair_shares(
    wanted: dict[int, float], weights: dict[int, float], total: float
) -> dict[int, float]:
    """Divides `total`: each gets what it wants, or its weight's share of what the modest leave."""
    shares, weight_left = {}, sum(weights.values())
    for key in sorted(wanted, key=lambda key: wanted[key] / weights[key]):
        shares[key] = min(wanted[key], max(total, 0) * weights[key] / weight_left)
        total -= shares[key]
        weight_left -= weights[key]
    return shares


def _affordable(costs: dict[int, Cost], spare_ns: float) -> dict[int, float]:
    """Shares the spare time among as many groups as there is room for, the cheapest first."""
    cheapest = sorted(costs, key=lambda number: costs[number].set_ns)
    totals = np.cumsum([costs[number].set_ns for number in cheapest])
    fitting = totals[totals <= spare_ns]
    sets = min(spare_ns // fitting[-1], _FEWEST_WANTED) if len(fitting) else 0
    return {number: sets * costs[number].set_ns for number in cheapest[: len(fitting)]}


def plan_visits(
    groups: Sequence[Group], costs: dict[int, Cost], sampling_s: float, effort: float, seed: int
) -> list[Visit]:
    """Returns the visits of one round, for the groups in `costs`.

    `effort` scales the number of sets wanted.
    """
    optional = {number: cost for number, cost in costs.items() if groups[number].optional_ns}
    costs = {number: cost for number, cost in costs.items() if number not in optional}
    arms = sum(len(groups[number].arms) for number in costs)
    usual = np.clip(_BLOCKS_PER_ROUND / arms, _FEWEST_WANTED, _MOST_WANTED)
    weights = {number: groups[number].weight for number in costs}
    wanted_sets = {
        number: effort * max(usual, _MOST_WANTED * weights[number] if cost.noisy else 0)
        for number, cost in costs.items()
    }
    wanted_ns = {number: wanted_sets[number] * cost.set_ns for number, cost in costs.items()}
    total_ns = sampling_s * 1e9
    spare_ns = max(total_ns - sum(wanted_ns.values()), _OPTIONAL_SHARE * total_ns)
    extras = _affordable(optional, spare_ns)

    visits = [Visit(n, 1, round(ns / optional[n].set_ns), round(ns)) for n, ns in extras.items()]
    shares_ns = _fair_shares(wanted_ns, weights, total_ns - sum(extras.values()))
    for number, share_ns in shares_ns.items():
        sets = 0 if groups[number].visited_once else share_ns / costs[number].set_ns
        count = int(np.clip(sets // _MIN_SETS_PER_VISIT, 1, _MAX_VISITS))
        # The sampler finishes the set that it is in, so stop it half a set early.
        budget_ns = max(round(share_ns / count - costs[number].set_ns / 2), 0)
        # Finding out afresh that one iteration fills a block would cost as much as a set.
        iterations = 1 if costs[number].iterations == 1 else None
        most = math.ceil(wanted_sets[number] / count)
        visits += [Visit(number, costs[number].fewest_sets, most, budget_ns, iterations)] * count
    random.Random(seed).shuffle(visits)
    return in_running_order(visits, groups)
