"""`pollution`: how much a call slows the user code after it, and for how long."""

from collections.abc import Sequence
from typing import Any

from syscost.experiments.declaration import Experiment
from syscost.experiments.pages import region
from syscost.experiments.plan import Arm, Group
from syscost.experiments.treatments import Args
from syscost.host.description import Host
from syscost.parameters import Parameter, between, distinct, make_grid, one_of
from syscost.run import Params
from syscost.units import KIB, LINE_BYTES, MIB, parse_size


def _grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    grid = make_grid(parameters, settings)
    grid = [p | {"footprint": None} if p["call"] == "none" else p for p in grid]
    return distinct(grid)


def _groups(params: Params, host: Host) -> list[Group]:
    regions = {"data": region("data", "base", params["wss"], host)}
    chase: Args = {"lines": params["wss"] // LINE_BYTES}
    call: Args = {} if params["call"] == "none" else {"footprint": params["footprint"]}
    arms = {"plain": chase, "called": chase | call}
    return [Group(tuple(Arm(name, "pollution", args, regions) for name, args in arms.items()))]


POLLUTION = Experiment(
    name="pollution",
    summary="the indirect cost of a syscall: slower user code after it",
    parameters=[
        Parameter("call", one_of("read", "none"), ["read", "none"], "read, or none for an A/A"),
        Parameter(
            "footprint",
            between(parse_size, 0, 32 * MIB),
            [0, 16 * KIB, 128 * KIB, 512 * KIB, 2 * MIB],
            "the kernel memory that the call reads",
        ),
        Parameter(
            "wss",
            between(parse_size, KIB, 256 * MIB),
            [8 * KIB << shift for shift in range(8)],
            "what the user code reads after it",
        ),
    ],
    groups=_groups,
    grid=_grid,
)
