"""`itlb`: the reach of the instruction TLB, and what refilling it after a flush costs."""

from syscost.experiments.declaration import Experiment
from syscost.experiments.pages import pages_parameter, region
from syscost.experiments.plan import Arm, Group
from syscost.experiments.sweep_arms import flush_check
from syscost.experiments.treatments import Args, toggles
from syscost.host.description import Host
from syscost.host.facts import base_page_bytes
from syscost.parameters import Parameter, between
from syscost.run import Params
from syscost.units import LINE_BYTES, parse_count

_ENTRIES = sorted(base << shift for base in (8, 12) for shift in range(9))


def _groups(params: Params, host: Host) -> list[Group]:
    entries, page, calls = params["entries"], base_page_bytes(host), toggles(host)

    def jumps(name: str, spacing: int, call: Args) -> Arm:
        code = region(f"code-{spacing}", params["pages"], entries * spacing, host)
        return Arm(name, "itlb", {"items": entries, "spacing": spacing} | call, {"code": code})

    flushing = {"flushed": calls["all"], "placebo": calls["two"], "inert": calls["nothing"]}
    return [
        Group((jumps("plain", page, {}), jumps("packed", LINE_BYTES, {}))),
        Group(tuple(jumps(name, page, call) for name, call in flushing.items())),
    ]


ITLB = Experiment(
    name="itlb",
    summary="instruction-TLB levels, and their refill after a flush, from generated code",
    parameters=[
        pages_parameter("base", "thp"),
        Parameter("entries", between(parse_count, 1, 1 << 18), _ENTRIES, "base pages of code run"),
    ],
    groups=_groups,
    checks=lambda _grid, host: [flush_check("base", host)],
)
