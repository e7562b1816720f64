"""`invalidation`: dropping TLB entries one at a time, against a full flush and its refill."""

from syscost.experiments.declaration import Experiment
from syscost.experiments.plan import Group
from syscost.experiments.sweep_arms import bare_loop, loop
from syscost.experiments.treatments import invalidating
from syscost.host.description import Host
from syscost.parameters import Parameter, between
from syscost.run import Params
from syscost.units import parse_count

# Single steps about x86's usual ceiling, so that timing can place it exactly.
_PAGES = [1, 2, 4, 8, 12, 16, 20, 24, 28, *range(31, 37), 40, 48, 64]


def _groups(params: Params, host: Host) -> list[Group]:
    """Each point is set against a call that changes the same entries and invalidates none."""
    revisiting = bare_loop(call="function", hot_pages=params["hot_pages"])
    count = params["invalidated"]
    calls = zip(("plain", "inert"), invalidating(count, count, host), strict=True)
    return [Group(tuple(loop(name, revisiting, host, time_parts=1, **c) for name, c in calls))]


INVALIDATION = Experiment(
    name="invalidation",
    summary="single-page invalidations against a full flush, and the kernel's ceiling",
    parameters=[
        Parameter(
            "hot_pages",
            between(parse_count, 0, 1 << 16),
            [16, 64, 256],
            "pages revisited afterwards, which a full flush loses",
        ),
        Parameter(
            "invalidated", between(parse_count, 1, 1 << 22), _PAGES, "pages in the changed range"
        ),
    ],
    groups=_groups,
)
