"""`mixed`: loops of syscalls, switches and faults, to test whether their costs add."""

from collections.abc import Sequence
from typing import Any

from syscost.errors import SyscostError
from syscost.experiments.declaration import Experiment
from syscost.experiments.plan import Arm, Group
from syscost.experiments.sweep_arms import hot_pages_of, kernel_work_checks
from syscost.experiments.switches import BETWEEN_PARAMETER, PIPES_ALONE
from syscost.experiments.treatments import (
    Args,
    arms_for_kernel_work,
    treatment_parameter,
    treatment_provenance,
)
from syscost.footprint import EVENT_KINDS, PURE_LOOPS
from syscost.host.description import Host
from syscost.parameters import Parameter, between, distinct, make_grid
from syscost.run import Params
from syscost.units import parse_count

_COUNT = between(parse_count, 0, 256)


def _grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    """The loops asked for, after the pure loop of each kind of event that they use."""
    asked = [p for p in make_grid(parameters, settings) if any(p[kind] for kind in EVENT_KINDS)]
    if not asked:
        raise SyscostError("A loop needs at least one syscall, switch or fault.")
    if any(params["switches"] % 2 for params in asked):
        raise SyscostError("Bad switches: they come in pairs, there and back.")
    pure = [p | loop for kind, loop in PURE_LOOPS.items() for p in asked if p[kind]]
    grid = [p if p["switches"] else p | {"between": None} for p in (*pure, *asked)]
    return distinct(grid)


def _groups(params: Params, host: Host) -> list[Group]:
    events: Args = {"call": "close", "own_switches": params["switches"] // 2}
    events |= {key: params[key] for key in (*EVENT_KINDS, "between") if params[key] is not None}
    hot, regions = hot_pages_of(params["hot_pages"], "base", host)
    arms = [Arm("plain", "mixed", events | hot, regions)]
    for name, args in arms_for_kernel_work(params, host).items():
        arms.append(Arm(name, "mixed", events | hot | args | {"time_parts": 1}, regions))
    groups = [Group(tuple(arms))]
    if {kind: params[kind] for kind in EVENT_KINDS} in PURE_LOOPS.values():
        pipes = (PIPES_ALONE,) if params["switches"] else ()
        groups.append(Group((Arm("bare", "mixed", events), *pipes)))
    return groups


MIXED = Experiment(
    name="mixed",
    summary="loops that mix syscalls, switches and faults, each followed by the treatment",
    parameters=[
        treatment_parameter("flush", ("none", "placebo", "flush")),
        Parameter("hot_pages", between(parse_count, 0, 1 << 16), [64], "revisited after an event"),
        BETWEEN_PARAMETER,
        Parameter("switches", _COUNT, [0, 2], "switches in an iteration; an even number"),
        Parameter("faults", _COUNT, [0, 1, 4], "page faults in an iteration"),
        Parameter("syscalls", _COUNT, [0, 1, 8], "syscalls in an iteration"),
    ],
    groups=_groups,
    grid=_grid,
    checks=kernel_work_checks,
    provenance=treatment_provenance,
)
