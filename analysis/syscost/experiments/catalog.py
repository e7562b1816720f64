"""The experiments, by name."""

from syscost.errors import unknown_name
from syscost.experiments.batching import BATCHING
from syscost.experiments.declaration import Experiment
from syscost.experiments.faults import FAULTS
from syscost.experiments.invalidation import INVALIDATION
from syscost.experiments.itlb import ITLB
from syscost.experiments.mixed import MIXED
from syscost.experiments.pollution import POLLUTION
from syscost.experiments.reach import REACH
from syscost.experiments.sweep import SWEEP
from syscost.experiments.switches import SWITCHES
from syscost.experiments.syscall import SYSCALL

_IN_ORDER = (
    SYSCALL,
    SWEEP,
    REACH,
    FAULTS,
    BATCHING,
    SWITCHES,
    MIXED,
    POLLUTION,
    INVALIDATION,
    ITLB,
)
EXPERIMENTS = {experiment.name: experiment for experiment in _IN_ORDER}


def find_experiment(name: str) -> Experiment:
    if not isinstance(name, str) or name not in EXPERIMENTS:
        raise unknown_name("experiment", name, EXPERIMENTS)
    return EXPERIMENTS[name]
