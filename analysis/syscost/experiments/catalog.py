"""The experiments, by name."""

from syscost.errors import unknown_name
from syscost.experiments.declaration import Experiment
from syscost.experiments.reach import REACH
from syscost.experiments.sweep import SWEEP
from syscost.experiments.syscall import SYSCALL

EXPERIMENTS = {experiment.name: experiment for experiment in (SYSCALL, SWEEP, REACH)}


def find_experiment(name: str) -> Experiment:
    if not isinstance(name, str) or name not in EXPERIMENTS:
        raise unknown_name("experiment", name, EXPERIMENTS)
    return EXPERIMENTS[name]
