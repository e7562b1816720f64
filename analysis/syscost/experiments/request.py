"""Checks a user's request, and turns it into points and groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from syscost.errors import SyscostError
from syscost.experiments.catalog import find_experiment
from syscost.experiments.declaration import Experiment, Unavailable
from syscost.experiments.events import choose_events
from syscost.experiments.pages import beyond_memory, check_memory
from syscost.experiments.plan import Event, Group
from syscost.experiments.wire import Records
from syscost.experiments.worker import run_worker
from syscost.extension import require_extension
from syscost.host.description import SOFTWARE_EMULATOR, Host, describe_host
from syscost.host.limits import choose_cpu
from syscost.parameters import between, parse_named, parse_settings
from syscost.run import Params, Point
from syscost.units import parse_count, parse_number

DEFAULT_BUDGET_S = 18.0
DEFAULT_ROUNDS = 9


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
    recorded: Mapping[str, object] = field(default_factory=dict)
    # What the command took to start, which comes out of the budget.
    startup_s: float = 0.0
    # Why a point, by its place in the grid, is not to be tried.
    left_out: Mapping[int, str] = field(default_factory=dict)


def parse_effort(experiment: Experiment, budget: object, rounds: object) -> tuple[float, int]:
    """The seconds to spend, and the rounds to spend them on."""
    count = parse_named("rounds", between(parse_count, 1, 200), rounds)
    if budget is None:
        budget = experiment.seconds_per_round * count
    budget_s = parse_named("budget", between(parse_number, 0, 3600), budget)
    if not budget_s:
        raise SyscostError("Bad budget: it must be more than 0 seconds.")
    return budget_s, count


def make_request(
    name: str | Experiment,
    settings: Mapping[str, object],
    budget: float | None = None,
    rounds: int = DEFAULT_ROUNDS,
    cpu: int | None = None,
    counters: bool = True,
    *,
    what_fits: bool = False,
) -> Request:
    """Refuses bad input without running anything.

    A grid beyond the memory is refused too, or with `what_fits` loses its largest points.
    """
    experiment = name if isinstance(name, Experiment) else find_experiment(name)
    parsed = parse_settings(experiment.parameters, settings)
    grid = experiment.grid(experiment.parameters, parsed)
    budget_s, rounds = parse_effort(experiment, budget, rounds)

    require_extension()
    cpu = choose_cpu(None if cpu is None else parse_named("cpu", parse_count, cpu))
    host = describe_host(cpu)
    events = choose_events(host) if counters else None
    request = Request(experiment, parsed, grid, budget_s, rounds, cpu, host, events)
    groups = declare(request, grid)[1]
    if what_fits:
        return replace(request, left_out=beyond_memory(groups, range(len(grid))))
    check_memory(groups)
    return request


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
        except Unavailable as reason:
            add(params, "result", [], str(reason))
    for check in experiment.checks(grid, host):
        add(check.params, check.role, check.groups)
    return points, groups
