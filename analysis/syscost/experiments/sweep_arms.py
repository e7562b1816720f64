"""The arms of a sweep point: the plain loop, and what each treatment compares."""

from syscost.experiments.pages import region
from syscost.experiments.plan import Arm, Check, Group, Region
from syscost.experiments.syscall import check_call
from syscost.experiments.treatments import Args, arms_for_kernel_work, treated_arms
from syscost.footprint import HOT_PAGE_SPACING
from syscost.host.description import Host
from syscost.host.facts import base_page_bytes, cache_bytes
from syscost.run import Params
from syscost.units import MIB

# Enough that their refill dwarfs the noise, and few enough for any second-level TLB.
_CHECK_HOT_PAGES = 256
# The plain loop is only a denominator, and needs less time than a difference does.
_PLAIN_WEIGHT = 0.1


def hot_pages_of(count: int, pages: str, host: Host) -> tuple[Args, dict[str, Region]]:
    """The arguments and the region of an arm that revisits `count` pages."""
    if not count:
        return {"hot_pages": 0}, {}
    spacing = HOT_PAGE_SPACING * base_page_bytes(host)
    memory = region("hot", pages, count * spacing, host)
    return {"hot_pages": count, "hot_spacing": spacing}, {"hot": memory}


def loop(name: str, params: Params, host: Host, **extra: int | str) -> Arm:
    pages, wss = params["pages"], params["wss"]
    # A point that was given a rate has no count of reads until it is calibrated.
    reads = 1 if params["reads"] is None else params["reads"]
    args, regions = hot_pages_of(params["hot_pages"], pages, host)
    args |= {"call": params["call"], "reads": reads}
    if reads:
        layout = {key: params[key] for key in ("pattern", "wss", "stride")}
        regions["data"] = region("-".join(map(str, layout.values())), pages, wss, host)
        cacheable = wss <= 2 * max(cache_bytes(host).values(), default=32 * MIB)
        args |= layout | {"work": params["work"], "priming_passes": 2 if cacheable else 0}
    return Arm(name, "sweep", args | extra, regions)


def treated_group(params: Params, host: Host) -> Group:
    arms = treated_arms(params, host)
    return Group(
        tuple(loop(name, params, host, time_parts=1, **args) for name, args in arms.items()),
        stage=int(params["treatment"] == "seccomp"),
    )


def sweep_groups(params: Params, host: Host) -> list[Group]:
    """The plain loop has a group of its own, so that it runs before any seccomp filter."""
    check_call(params["call"], host)
    plain = loop("plain", params, host)
    if params["pages"] == "base":
        untreated = Group((plain,), weight=_PLAIN_WEIGHT)
    else:
        untreated = Group((plain, loop("base", params | {"pages": "base"}, host)))
    return [untreated, treated_group(params, host)]


def bare_loop(**changes: object) -> Params:
    """A point with nothing but the call."""
    return {"call": "close", "pages": "base", "wss": 0, "reads": 0, "hot_pages": 0} | changes


def flush_check(pages: str, host: Host) -> Check:
    """Shows what the flush and its control each cost a known set of hot pages."""
    params = bare_loop(treatment="flush", pages=pages, hot_pages=_CHECK_HOT_PAGES)
    return Check("flush-check", params, [treated_group(params | {"needs_inert": True}, host)])


def kernel_work_checks(grid: list[Params], host: Host) -> list[Check]:
    """A sweep's, and the flush against the inert call with nothing to refill: its own cost."""
    empty = bare_loop(treatment="flush")
    arms = arms_for_kernel_work(empty, host)
    group = Group(tuple(loop(name, empty, host, **args) for name, args in arms.items()))
    flushed = any(params["treatment"] == "flush" for params in grid)
    return sweep_checks(grid, host) + [Check("empty-flush", empty, [group])] * flushed


def sweep_checks(grid: list[Params], host: Host) -> list[Check]:
    toggled = {p.get("pages", "base") for p in grid if p["treatment"] in ("flush", "placebo")}
    if not toggled:
        return []
    # The two-entry call against the inert one, with nothing to refill: their own difference.
    empty = bare_loop(treatment="placebo")
    return [
        *(flush_check(pages, host) for pages in sorted(toggled | {"base"})),
        Check("empty-loop", empty, [treated_group(empty, host)]),
    ]
