"""Opens a run file, and checks its points against the declaration of its experiment."""

from pathlib import Path
from typing import Any

from syscost.core.errors import SyscostError
from syscost.core.parameters import Parameter
from syscost.core.run import Run, load_run
from syscost.core.schemas import Amount, Positive, Scalar, check_type
from syscost.experiments.catalog import EXPERIMENTS
from syscost.experiments.kernel import has_own_code, stored_experiment
from syscost.treatments.catalog import TREATMENTS

# Only the points with that treatment have these.
_OF_TREATMENTS = {p.name: "absent" for each in TREATMENTS.values() for p in each.parameters}


def _type_of(parameter: Parameter, is_optional: bool) -> Any:
    """Simulated and imported runs have words and sizes that `measure` would not take."""
    if not parameter.default:
        return Scalar
    if isinstance(parameter.default[0], str):
        return str
    try:
        parameter.parse(0)
    except SyscostError:
        # A table may have a zero where the setting does not apply.
        return Amount if is_optional else Positive
    return Amount


def check_settings(run: Run) -> None:
    """Raises a ValueError if a point lacks a setting, or has one that cannot be analysed."""
    is_own = run.experiment not in EXPERIMENTS and has_own_code(run)
    experiment = stored_experiment(run) if is_own else EXPERIMENTS.get(run.experiment)
    if experiment is None:
        return
    optional = {**_OF_TREATMENTS, **experiment.optional_settings}
    for parameter in experiment.parameters:
        name, kind = parameter.name, _type_of(parameter, parameter.name in optional)
        for number, point in run.results.items():
            place = f"header.points[{number}].params.{name}"
            if name not in point.params and optional.get(name) != "absent":
                raise ValueError(f"{place} is missing")
            check_type(point.params.get(name), kind | None if name in optional else kind, place)


def open_run_file(path: Path) -> Run:
    run = load_run(path)
    try:
        check_settings(run)
    except ValueError as error:
        raise SyscostError(f"{path} is damaged: {error}.") from None
    return run
