"""Checks a user's request, or an earlier run's plan, and turns it into points and groups."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from syscost.core.errors import Obstacle, SyscostError
from syscost.core.parameters import MAX_POINTS, between, parse_named, parse_settings
from syscost.core.run import Params, Point, Run
from syscost.core.schemas import Host, Plan
from syscost.core.units import parse_count, parse_number
from syscost.host.mitigations import is_emulator
from syscost.sampling.declaration import Experiment, Unavailable
from syscost.sampling.pages import check_memory
from syscost.sampling.plan import Arm, Event, Group
from syscost.sampling.worker import Records, run_worker
from syscost.stats.estimate import MIN_ROUNDS

DEFAULT_BUDGET_S = 18.0
DEFAULT_ROUNDS = 9
MOST_ROUNDS = 200


class Quoted(NamedTuple):
    """The figures of a run that a finding quotes."""

    quantities: Sequence[str]
    # Chooses their points from the run's table, as `DataFrame.query` does, with `@l2` for the
    # bytes in the L2 cache. By default, all.
    where: str = "point >= 0"
    # As a request's own `precision`, but for these figures alone.
    precision: float = 0.1


@dataclass(frozen=True)
class Request:
    """What to measure, where, and with how much effort, after the user's settings are checked."""

    experiment: Experiment
    settings: dict[str, list[Any]]
    grid: list[Params]
    budget_s: float
    rounds: int
    cpu: int
    host: Host
    # None where counters are switched off.
    events: list[Event] | None
    # Runs one round, given the arguments of `run_worker`.
    worker: Callable[..., Records] = run_worker
    # The share of the usual number of sets that a round wants, however small its budget.
    least_effort: float = 1.0
    # What else the run's plan should keep.
    recorded: Plan = field(default_factory=Plan)
    # What the command took to start, which comes out of the budget.
    startup_s: float = 0.0
    # Why a point, by its place in the grid, is not to be tried.
    left_out: Mapping[int, str] = field(default_factory=dict)
    # Whether it only serves another command, whose user did not choose its budget.
    is_incidental: bool = False
    # Whether a round may move to a free core like `cpu`'s, because the user chose none.
    movable: bool = False
    # A guest's rounds are boots, and it has no say in their number or their cores.
    in_guest: bool = False
    # The half-width, as a share of each time, at which to stop.
    precision: float | None = None
    # Figures that may have more rounds, in the time that other jobs leave, until they are resolved.
    quoted: Quoted | None = None


def parse_effort(experiment: Experiment, budget: object, rounds: object) -> tuple[float, int]:
    """Returns the seconds to spend, and the number of rounds to spend them on."""
    count = parse_named("rounds", between(parse_count, 1, MOST_ROUNDS), rounds)
    if budget is None:
        budget = experiment.seconds_per_round * count
    budget_s = parse_named("budget", between(parse_number, 0, 3600), budget)
    if not budget_s:
        raise SyscostError("Bad budget: it must be more than 0 seconds.")
    return budget_s, count


def to_precision(request: Request, precision: object) -> Request:
    """Returns a request that stops at `precision`, or the same request if that is None."""
    if precision is None:
        return request
    share = parse_named("precision", parse_number, precision)
    if not 0 < share < 1:
        raise SyscostError(f"Bad precision: {precision!r} is not a fraction, such as 0.02 for ±2%.")
    if request.rounds < MIN_ROUNDS:
        raise SyscostError(
            f"A target precision needs confidence intervals, which need {MIN_ROUNDS} rounds or "
            "more. Ask for more rounds."
        )
    return replace(request, precision=share)


def declare(request: Request, grid: list[Params]) -> tuple[list[Point], list[Group]]:
    """Returns a grid's points and then the experiment's checks, and the groups that time them."""
    experiment, host = request.experiment, request.host
    names = [parameter.name for parameter in experiment.parameters]
    points: list[Point] = []
    groups: list[Group] = []

    def add(params: Params, role: str, own: list[Group], unavailable: str | None = None) -> None:
        provenance = "simulated" if is_emulator(host) else experiment.provenance(params)
        shown = {name: params[name] for name in names} if role == "result" else params
        groups.extend(replace(group, point=len(points)) for group in own)
        points.append(Point(shown, provenance, role, unavailable))

    for number, params in enumerate(grid):
        if number in request.left_out:
            add(params, "result", [], request.left_out[number])
            continue
        try:
            add(params, "result", experiment.groups(params, host))
        except Unavailable as error:
            add(params, "result", [], Obstacle(*error.args))
    for check in experiment.checks(grid, host):
        add(check.params, check.role, check.groups)
    return points, groups


def _checked(experiment: Experiment, params: Params) -> Params:
    """Returns a stored point's settings, which must pass every check that a user's own do."""
    names = [parameter.name for parameter in experiment.parameters]
    # A run that is older than a parameter was made with its default.
    newer = (
        p for p in experiment.parameters if experiment.optional_settings.get(p.name) == "absent"
    )
    params = {p.name: p.default[0] for p in newer} | params
    if set(params) != set(names):
        raise SyscostError(
            f"The saved run's points do not have the settings {', '.join(names)}, so they cannot "
            "be measured again."
        )
    given = {name: [value] for name, value in params.items() if value is not None}
    parsed = parse_settings(experiment.parameters, given)
    wanted = experiment.as_asked(params)
    asked = {name: values for name, values in parsed.items() if wanted[name] is not None}
    if wanted not in experiment.grid(experiment.parameters, asked):
        raise SyscostError(
            f"The saved run has a point that the {experiment.name} experiment cannot make: "
            f"{params}."
        )
    return params | {name: values[0] for name, values in parsed.items()}


def _calibrated_grid(experiment: Experiment, run: Run) -> list[Params]:
    """Returns a stored run's points, each with what calibration chose for it."""
    if not 0 < len(run.results) <= 2 * MAX_POINTS:
        raise SyscostError(
            f"The saved run has {len(run.results):,} points, which no choice of settings gives, so "
            "it cannot be measured again."
        )
    arms = defaultdict[int, list[Arm]](list)
    for group in run.plan["groups"]:
        arms[group["point"]] += [Arm(a["name"], a["kernel"], a["args"]) for a in group["arms"]]
    points = run.results.items()
    return [_checked(experiment, p.params) | experiment.recall(arms[n]) for n, p in points]


def resumed_groups(request: Request, run: Run) -> list[Group]:
    """Returns the run's groups, or raises SyscostError if it cannot be resumed.

    They are declared afresh: a worker obeys its plan, so no file may dictate one.
    """
    if not {"groups", "seed"} <= set(run.plan) or not _is_time(run.created):
        raise SyscostError(
            "Cannot resume: the saved run has no plan of what to measure. Start a new run."
        )
    if any(run.plan.get(key) != request.recorded.get(key) for key in ("source", "metrics")):
        raise SyscostError(
            "Cannot resume: the saved run was made with other code or other metrics. Start a new "
            "run."
        )
    grid = _calibrated_grid(request.experiment, run)
    points, declared = declare(replace(request, left_out={}), grid)
    planned = {group["point"] for group in run.plan["groups"]}
    groups = [group for group in declared if group.point in planned]
    same_points = [point.role for point in points] == [point.role for point in run.points]
    if not same_points or json.loads(json.dumps(list(map(asdict, groups)))) != run.plan["groups"]:
        raise SyscostError(
            "Cannot resume: the saved run's plan is not the one that its settings give here. It "
            "was edited, or made by another version of syscost or in another sandbox. Start a new "
            "run."
        )
    check_memory(groups)
    return groups


def _is_time(text: str | None) -> bool:
    try:
        return bool(datetime.fromisoformat(text or ""))
    except ValueError:
        return False


def repeating(request: Request, run: Run) -> Request:
    """Returns a request for an earlier run's calibrated points, with its seed.

    The arms are declared afresh, because the right flush depends on the kernel.
    """
    recorded = request.recorded | {"seed": run.plan["seed"]}
    return replace(request, grid=_calibrated_grid(request.experiment, run), recorded=recorded)
