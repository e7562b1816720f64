"""`wss`: the time of one read against the size of the working set, and how many are cached."""

from syscost.core.parameters import Parameter, between
from syscost.core.quantities import Quantity, count
from syscost.core.run import Params
from syscost.core.schemas import Host
from syscost.core.units import GIB, KIB, LINE_BYTES, MIB, parse_count, parse_size
from syscost.experiments import cached_share
from syscost.experiments.sweep import pattern_parameter
from syscost.sampling.declaration import Experiment
from syscost.sampling.pages import pages_parameter
from syscost.sampling.plan import Group
from syscost.stats.summary import curves_along
from syscost.treatments.catalog import treated_arms, with_treatments
from syscost.treatments.loops import REUSES, loop_arm
from syscost.treatments.treatment import Loop

# Half steps as far as any cache that a guest is likely to have to itself, then whole ones.
WSS_SIZES = sorted(
    [4 * KIB << shift for shift in range(17)] + [24 * KIB << shift for shift in range(12)]
)
# A larger working set takes longer to lay out and bring into the caches than to time.
_QUICK_TO_SET_UP = 2 * MIB


def _loads(params: Params) -> int:
    """Returns the loads in an iteration, since `reuse` makes several for each read."""
    return int(params["reads"] * (REUSES if params["pattern"] == "reuse" else 1))


_LOOP = Loop(applications=lambda params: 1 / _loads(params))


def _groups(params: Params, host: Host) -> list[Group]:
    """Returns the sweep's loop with nothing but its reads. The arms share one visit's set-up."""
    bare = {"call": "function", "hot_pages": 0, "work": 0, "stride": LINE_BYTES, "relinks": True}
    shape, treated = params | bare, treated_arms(params, host, _LOOP)
    arms = {"plain": cached_share.sampling(shape, host)} | treated
    loops = tuple(
        loop_arm(name, shape, host, items=_loads(params), **a) for name, a in arms.items()
    )
    untreated = params["treatment"] == "none"
    return [
        Group(loops, visited_once=params["wss"] > _QUICK_TO_SET_UP),
        *([] if untreated else cached_share.lap_groups(shape, host, treated)),
    ]


_UNTREATED = Experiment(
    name="wss",
    summary="time per read and the share that is cached, against the working-set size",
    parameters=[
        pattern_parameter("chase"),
        pages_parameter("base", "thp"),
        Parameter("reads", between(parse_count, 1, 1 << 20), [1024], "reads between treatments"),
        Parameter("wss", between(parse_size, LINE_BYTES, 255 * GIB), WSS_SIZES, "working-set size"),
    ],
    groups=_groups,
    checks=cached_share.checks,
    seconds_per_round=1.8,
    item="read",
    quantities={
        "reads": count("Reads between treatments"),
        "added_ns": Quantity("Added time per read (ns)"),
        "added_cycles": Quantity("Added cycles per read, estimated"),
        **cached_share.QUANTITIES,
    },
    compared=["cached_share"],
    calibrated=cached_share.cached_shares,
    columns=["ns", "cached_share", "added_cached_share"],
    chart=curves_along("ns", "wss", "reads"),
)
WSS = with_treatments(_UNTREATED, _LOOP, "none", ("none", "placebo", "flush"))
