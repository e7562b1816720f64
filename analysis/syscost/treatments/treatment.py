"""What a treatment declares, and `none`, the plainest one, which takes the defaults."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from syscost.core.errors import Notice
from syscost.core.parameters import Parameter
from syscost.core.run import Params, Run
from syscost.core.schemas import Host
from syscost.sampling.declaration import Bench
from syscost.sampling.plan import Args, Arm, Check
from syscost.stats.rounds import PerRound
from syscost.stats.summary import Row, Timed


class Loop(NamedTuple):
    """What a treatment must know of the loop that it is added to."""

    # False for a loop like the sweep's, which makes one cheap call in an iteration.
    works_in_kernel: bool = False
    # How many times the treatment is applied in an iteration.
    applications: Callable[[Params], float] = lambda _params: 1


def treated_minus_control(timed: Timed, _loop: Loop, points: set[int], metric: str) -> PerRound:
    """Returns the usual effect: the treated arm minus its control, at the numbered points."""
    return timed.blocks.difference("treated", "control", metric).only(points)


@dataclass(frozen=True, kw_only=True)
class Treatment:
    """Something that a treated arm adds to a loop, with the hooks that measure it."""

    name: str
    # The arms that it compares, by name, as arguments that any kernel takes.
    arms: Callable[[Params, Host, Loop], dict[str, Args]]
    provenance: str = "emulated"
    # Settings of its own, which are blank at the other treatments' points.
    parameters: Sequence[Parameter] = ()
    # Later stages change the worker for good, and so run last.
    stage: int = 0
    # Completes its points, in place, with what must be measured first.
    calibrate: Callable[[list[Params], Bench, Loop], None] = lambda _points, _bench, _loop: None
    # Reads that back from the arms of a stored plan, so that a repeat uses the same.
    recall: Callable[[Sequence[Arm]], Params] = lambda _arms: {}
    # The extra points that verify or correct its own.
    checks: Callable[[list[Params], Host, Loop], list[Check]] = lambda _points, _host, _loop: []
    # What it adds to a metric of the blocks, at the numbered points.
    effect: Callable[[Timed, Loop, set[int], str], PerRound] = treated_minus_control
    notices: Callable[[Run, Sequence[Row], Loop], Iterable[Notice]] = lambda _run, _rows, _loop: ()


# An A/A test: two arms that are both the plain loop.
NONE = Treatment(name="none", provenance="measured", arms=lambda *_: {"treated": {}, "control": {}})
