"""`faults`: what the first touch of a page costs, alone and with its neighbours preallocated."""

from collections.abc import Sequence
from typing import Any

from syscost.experiments.declaration import Experiment, Unavailable
from syscost.experiments.pages import pages_parameter
from syscost.experiments.plan import Arm, Group
from syscost.experiments.treatments import Args
from syscost.host.description import Host
from syscost.host.facts import base_page_bytes, page_bytes
from syscost.parameters import Parameter, between, make_grid, one_of
from syscost.run import Params
from syscost.units import GIB, MIB, format_size, parse_count, parse_size


def _grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    """A huge page is a batch already, so it gets others only when they are asked for."""
    grid = make_grid(parameters, settings)
    return [p for p in grid if "batch" in settings or p["pages"] == "base" or p["batch"] == 1]


def _groups(params: Params, host: Host) -> list[Group]:
    page = page_bytes(host, params["pages"])
    if params["size"] < page:
        raise Unavailable(f"One such page is {format_size(page)} here. Use a larger size.")
    size = params["size"] // page * page
    args: Args = {key: params[key] for key in ("pages", "order", "touch_every", "batch")}
    touched = -(-size // base_page_bytes(host) // params["touch_every"])
    args |= {"page_bytes": page, "own_bytes": size, "items": touched, "own_switches": 0}
    return [Group((Arm("plain", "faults", args),))]


FAULTS = Experiment(
    name="faults",
    summary="the first touch of a page, with and without preallocation",
    parameters=[
        pages_parameter("base", "thp"),
        Parameter("size", between(parse_size, MIB, 64 * GIB), [8 * MIB], "size of the mapping"),
        Parameter(
            "order",
            one_of("sequential", "random"),
            ["sequential", "random"],
            "order of touches: sequential, random",
        ),
        Parameter(
            "touch_every",
            between(parse_count, 1, 1 << 20),
            [1, 16],
            "one base page in this many is touched",
        ),
        Parameter(
            "batch",
            between(parse_count, 1, 1 << 20),
            [1 << shift for shift in range(10)],
            "pages populated at once; 1 is an ordinary fault",
        ),
    ],
    groups=_groups,
    grid=_grid,
)
