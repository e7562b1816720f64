"""The features that store a run in a way of their own, and the class that reads each."""

import pkgutil
from typing import Any

from syscost.run import Run

TRIAL = "trial"
# By the key that the feature adds to a run's plan. Each class is imported when it is first needed,
# so that the code which opens runs depends on no feature.
_CLASSES = {
    "probe": "syscost.programs.probe.result:Probe",
    TRIAL: "syscost.programs.trial.result:Trial",
}


def result_class(run: Run) -> Any:
    """Returns the class that reads this run, or None if it is an ordinary one."""
    name = _CLASSES.get(run.experiment) if run.experiment in run.plan else None
    return name and pkgutil.resolve_name(name)


def trial_analysis() -> Any:
    """Returns the `Analysis` of a trial, for one that is read from its table."""
    return pkgutil.resolve_name("syscost.programs.trial.analysis:ANALYSIS")
