"""`reach`: the cost of translation against the number of pages in use."""

from syscost.experiments.declaration import Experiment
from syscost.experiments.pages import pages_parameter, region
from syscost.experiments.plan import Arm, Group
from syscost.host.description import Host
from syscost.host.facts import base_page_bytes
from syscost.parameters import Parameter, between
from syscost.run import Params
from syscost.units import LINE_BYTES, parse_count

# Powers of two and the points halfway between, which is where TLB sizes fall.
ENTRIES = sorted(base << shift for base in (8, 12) for shift in range(11))


def _groups(params: Params, host: Host) -> list[Group]:
    entries = params["entries"]

    def chase(name: str, spacing: int) -> Arm:
        lines = region(name, params["pages"], entries * spacing, host)
        return Arm(name, "reach", {"entries": entries, "spacing": spacing}, {"lines": lines})

    return [Group((chase("plain", base_page_bytes(host)), chase("packed", LINE_BYTES)))]


REACH = Experiment(
    name="reach",
    summary="TLB levels and the cost of a miss, from timing",
    parameters=[
        pages_parameter("base", "thp"),
        Parameter("entries", between(parse_count, 1, 1 << 20), ENTRIES, "base pages visited"),
    ],
    groups=_groups,
    seconds_per_round=1.8,
)
