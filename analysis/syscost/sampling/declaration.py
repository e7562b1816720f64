"""What an experiment declares: its parameters, the arms of each point, and its analysis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from syscost.core.parameters import Parameter, make_grid
from syscost.core.run import Params
from syscost.core.schemas import Host
from syscost.sampling.plan import Arm, Check, Group
from syscost.sampling.worker import Records
from syscost.stats.summary import Analysis


class Unavailable(Exception):
    """This machine cannot run one point. It takes the reason, and then any remedy."""


class Bench(NamedTuple):
    """Where the rounds will be timed, which may be inside a guest."""

    host: Host
    cpu: int
    worker: Callable[..., Records]


@dataclass(frozen=True, kw_only=True)
class Experiment(Analysis):
    """All that there is to know of an experiment. The first four fields are enough for one."""

    name: str
    summary: str
    parameters: Sequence[Parameter]
    # The arms of one point.
    groups: Callable[[Params, Host], list[Group]]
    # Settings to points; the place for rules that span parameters.
    grid: Callable[[Sequence[Parameter], dict[str, list[Any]]], list[Params]] = make_grid
    # Completes the points with what must be measured first.
    calibrate: Callable[[list[Params], Bench], list[Params]] = lambda grid, _bench: grid
    # What `calibrate` chose for a stored point, from its arms; and the point before that choice.
    recall: Callable[[Sequence[Arm]], Params] = lambda _arms: {}
    as_asked: Callable[[Params], Params] = lambda params: params
    checks: Callable[[list[Params], Host], list[Check]] = lambda _grid, _host: []
    provenance: Callable[[Params], str] = lambda _params: "measured"
    # The settings that a stored point may leave blank, or may lack as well.
    optional_settings: Mapping[str, Literal["blank", "absent"]] = field(default_factory=dict)
    # The default budget.
    seconds_per_round: float = 1.5
    # Whether to spread the sets over the wait between rounds. A time that has no paired arm
    # needs it, to meet the core's quiet spells.
    paced: bool = False
