"""Checks a user's request, and turns it into points and groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from syscost.errors import SyscostError
from syscost.host.description import SOFTWARE_EMULATOR, Host
from syscost.notices import Obstacle
from syscost.parameters import between, parse_named
from syscost.run import Params, Point
from syscost.sampling.declaration import Experiment, Unavailable
from syscost.sampling.plan import Event, Group
from syscost.sampling.wire import Records
from syscost.sampling.worker import run_worker
from syscost.schemas import Plan
from syscost.stats.estimate import MIN_ROUNDS
from syscost.units import parse_count, parse_number

DEFAULT_BUDGET_S = 18.0
DEFAULT_ROUNDS = 9
MOST_ROUNDS = 200


@dataclass(frozen=True)
class Request:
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


def parse_effort(experiment: Experiment, budget: object, rounds: object) -> tuple[float, int]:
    """The seconds to spend, and the rounds to spend them on."""
    count = parse_named("rounds", between(parse_count, 1, MOST_ROUNDS), rounds)
    if budget is None:
        budget = experiment.seconds_per_round * count
    budget_s = parse_named("budget", between(parse_number, 0, 3600), budget)
    if not budget_s:
        raise SyscostError("Bad budget: it must be more than 0 seconds.")
    return budget_s, count


def to_precision(request: Request, precision: object) -> Request:
    if precision is None:
        return request
    share = parse_named("precision", parse_number, precision)
    if not 0 < share < 1:
        raise SyscostError(f"Bad precision: {precision!r} is not a fraction, such as 0.02 for ±2%.")
    if request.rounds < MIN_ROUNDS:
        raise SyscostError(f"A precision needs intervals, which take {MIN_ROUNDS} rounds or more.")
    return replace(request, precision=share)


def declare(request: Request, grid: list[Params]) -> tuple[list[Point], list[Group]]:
    """The points of a grid, then the experiment's checks, and the groups that time them all."""
    experiment, host = request.experiment, request.host
    names = [parameter.name for parameter in experiment.parameters]
    points: list[Point] = []
    groups: list[Group] = []

    def add(params: Params, role: str, own: list[Group], unavailable: str | None = None) -> None:
        emulator = host["hypervisor"] == SOFTWARE_EMULATOR
        provenance = "simulated" if emulator else experiment.provenance(params)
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
