"""`own`: a user's own C, with its own settings, under the usual treatments."""

import re
from collections.abc import Sequence
from typing import Any

from syscost.errors import SyscostError
from syscost.experiments.calibration import calibrate_tax
from syscost.experiments.compiler import calls_syscall
from syscost.experiments.declaration import Experiment
from syscost.experiments.plan import Arm, Group
from syscost.experiments.sweep_arms import kernel_work_checks
from syscost.experiments.treatments import (
    TAX_PARAMETER,
    Args,
    arms_for_kernel_work,
    treatment_parameter,
    treatment_provenance,
)
from syscost.host.description import Host
from syscost.parameters import Parameter, between, distinct, make_grid
from syscost.run import BLOCK_COLUMNS, Params
from syscost.units import parse_size

_TREATMENT_PARAMETERS = [treatment_parameter("none"), TAX_PARAMETER]
_MOST_SETTINGS = 16
# A setting becomes a column of the run's tables, and a variable beside the user's functions.
_TAKEN = re.compile(
    "|".join(BLOCK_COLUMNS)
    + "|step|step_result|setup|cleanup|role|rounds|provenance|conditions|position|khz|preemptions"
    + "|quantity|value|low|high|series|label|end|rate|reads|pages|pcid|cores|overhead"
    + r"|throughput_loss|bytes_between_calls|(\w+_)?(ns|cycles)|sc_\w*|\w+_(low|high)"
)


def own_settings(settings: Sequence[str]) -> list[str]:
    """The names that become C variables."""
    names = [name for name in settings if name not in (p.name for p in _TREATMENT_PARAMETERS)]
    if len(names) > _MOST_SETTINGS:
        raise SyscostError(f"A kernel takes at most {_MOST_SETTINGS} settings of its own.")
    for name in names:
        if not re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII):
            raise SyscostError(f"The setting {name!r} cannot be the name of a C variable.")
        if _TAKEN.fullmatch(name):
            raise SyscostError(
                f"syscost uses the name {name} itself. Call the setting something else."
            )
    return names


def own_experiment(source: str, names: Sequence[str], time_limit_s: int) -> Experiment:
    def grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
        taxed = "seccomp" in settings.get("treatment", [])
        if taxed and not calls_syscall(source):
            raise SyscostError(
                "seccomp can tax only the calls made through syscall(), and this code has none. "
                "Write syscall(SYS_getppid) for getppid()."
            )
        if "tax_ns" in settings and not taxed:
            raise SyscostError("tax_ns applies only to treatment=seccomp.")
        points = make_grid(parameters, settings)
        points = [p if p["treatment"] == "seccomp" else p | {"tax_ns": None} for p in points]
        return distinct(points)

    def groups(params: Params, host: Host) -> list[Group]:
        """The plain loop has a group of its own, so that it runs before any seccomp filter."""
        args: Args = {f"setting{number}": params[name] for number, name in enumerate(names)}
        args["time_limit_s"] = time_limit_s
        treated = arms_for_kernel_work(params, host)
        return [
            Group((Arm("plain", "own", args),)),
            Group(
                tuple(Arm(name, "own", args | extra) for name, extra in treated.items()),
                stage=int(params["treatment"] == "seccomp"),
            ),
        ]

    own = [Parameter(name, between(parse_size, 0, 1 << 53), [], "your own") for name in names]
    return Experiment(
        name="own",
        summary="your own C",
        parameters=[*_TREATMENT_PARAMETERS, *own],
        groups=groups,
        grid=grid,
        calibrate=calibrate_tax,
        checks=kernel_work_checks,
        provenance=treatment_provenance,
        seconds_per_round=1.2,
    )
