"""The arms of a sweep point: the plain loop, and what each treatment compares."""

import re

from syscost.experiments.pages import region
from syscost.experiments.plan import Arm, Check, Group
from syscost.experiments.syscall import check_call
from syscost.footprint import HOT_PAGE_SPACING
from syscost.host.description import Host
from syscost.host.facts import base_page_bytes, cache_bytes
from syscost.run import Params
from syscost.units import MIB

TREATMENTS = ("none", "placebo", "flush", "seccomp")
# Enough that their refill dwarfs the noise, and few enough for any second-level TLB.
_CHECK_HOT_PAGES = 256
# The plain loop is only a denominator, and needs less time than a difference does.
_PLAIN_WEIGHT = 0.1

Args = dict[str, int | str]


def _toggles(host: Host) -> dict[str, Args]:
    """The mprotect calls that invalidate the whole TLB, two entries, and nothing."""
    x86 = host["architecture"] == "x86_64"
    # One page more than the kernel invalidates singly: 33 on x86, up to 2**21 on arm64.
    span = 34 if x86 else (1 << 21) + 2
    release = tuple(int(part) for part in re.findall(r"\d+", host["kernel"])[:2])
    # From 5.19 mprotect invalidates only what changed; before, the whole range asked for.
    selective = release >= (5, 19)
    two_entries: Args = {"toggle": "read", "span": span if selective else 2, "second_page": 1}
    # Write-only is read-write to an x86 MMU, so nothing changes; elsewhere, map no pages.
    nothing: Args = (
        two_entries | {"toggle": "write"} if x86 and selective else {"toggle": "read", "span": span}
    )
    return {
        "all": {"toggle": "read", "span": span, "second_page": span - 1},
        "two": two_entries,
        "nothing": nothing,
    }


def loop(name: str, params: Params, host: Host, **extra: int | str) -> Arm:
    pages, hot_pages, wss = params["pages"], params["hot_pages"], params["wss"]
    # A point that was given a rate has no count of reads until it is calibrated.
    reads = 1 if params["reads"] is None else params["reads"]
    args: Args = {"call": params["call"], "reads": reads, "hot_pages": hot_pages}
    regions = {}
    if hot_pages:
        spacing = HOT_PAGE_SPACING * base_page_bytes(host)
        regions["hot"] = region("hot", pages, hot_pages * spacing, host)
        args["hot_spacing"] = spacing
    if reads:
        layout = {key: params[key] for key in ("pattern", "wss", "stride")}
        regions["data"] = region("-".join(map(str, layout.values())), pages, wss, host)
        cacheable = wss <= 2 * max(cache_bytes(host).values(), default=32 * MIB)
        args |= layout | {"work": params["work"], "priming_passes": 2 if cacheable else 0}
    return Arm(name, "sweep", args | extra, regions)


def treated_group(params: Params, host: Host) -> Group:
    toggles = _toggles(host)
    variants: dict[str, dict[str, Args]] = {
        "none": {"treated": {}, "control": {}},
        "placebo": {"treated": toggles["two"], "control": toggles["nothing"]},
        "flush": {"treated": toggles["all"], "control": toggles["two"]},
        "seccomp": {
            "treated": {"tax_steps": params.get("tax_steps", 1)},
            "control": {"tax_steps": 0},
        },
    }
    arms = variants[params["treatment"]]
    # Huge pages can make the control flush too, and then `inert` stands in for it.
    if params["treatment"] == "flush" and (params["pages"] != "base" or params.get("needs_inert")):
        arms["inert"] = toggles["nothing"]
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


def sweep_checks(grid: list[Params], host: Host) -> list[Check]:
    toggled = {params["pages"] for params in grid if params["treatment"] in ("flush", "placebo")}
    if not toggled:
        return []
    # The two-entry call against the inert one, with nothing to refill: their own difference.
    empty = bare_loop(treatment="placebo")
    return [
        *(flush_check(pages, host) for pages in sorted(toggled | {"base"})),
        Check("empty-loop", empty, [treated_group(empty, host)]),
    ]
