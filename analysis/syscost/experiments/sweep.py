"""`sweep`: what a treatment adds to a loop, against its syscall rate and its use of memory."""

from collections.abc import Sequence
from typing import Any

from syscost.errors import SyscostError
from syscost.experiments.calibration import MAX_READS, calibrate_sweep
from syscost.experiments.declaration import Experiment
from syscost.experiments.pages import pages_parameter
from syscost.experiments.sweep_arms import sweep_checks, sweep_groups
from syscost.experiments.syscall import USER_MODE_CALLS, call_parameter
from syscost.experiments.treatments import TAX_PARAMETER, treatment_parameter, treatment_provenance
from syscost.parameters import Parameter, between, distinct, make_grid, one_of
from syscost.run import Params
from syscost.units import GIB, MIB, format_size, parse_count, parse_number, parse_size

# Half steps from 256 KiB to 8 MiB, where a large L2 and the TLB's reach lie close together.
_READS = sorted([0, *(16 << shift for shift in range(15)), *(6144 << shift for shift in range(5))])
_WORD_BYTES = 8
_MAX_CHASE_NODES = (1 << 32) - 1

_PARAMETERS = [
    treatment_parameter("flush"),
    TAX_PARAMETER,
    call_parameter("close"),
    pages_parameter("base"),
    Parameter("wss", parse_size, [100 * MIB], "working-set size"),
    Parameter("stride", between(parse_size, _WORD_BYTES, GIB), [64], "bytes between reads"),
    Parameter("pattern", one_of("stream", "chase"), ["stream"], "order of reads: stream, chase"),
    Parameter("work", between(parse_count, 0, 1000), [6], "multiplies after each streamed read"),
    Parameter("hot_pages", between(parse_count, 0, 1 << 16), [64], "pages revisited after a call"),
    Parameter("rate", between(parse_number, 10, 10**9), [None], "calls per second, for reads"),
    Parameter("reads", between(parse_count, 0, MAX_READS), _READS, "reads per call"),
]


def _check(params: Params) -> None:
    wss, stride = params["wss"], params["stride"]
    if stride % _WORD_BYTES:
        raise SyscostError(f"Bad stride: {stride} is not a multiple of {_WORD_BYTES} bytes.")
    if params["reads"] != 0 and wss < stride:
        raise SyscostError(
            f"Bad wss: {format_size(wss)} is less than one stride of {format_size(stride)}. "
            "For no working set, use reads=0."
        )
    if params["pattern"] == "chase" and wss // stride > _MAX_CHASE_NODES:
        raise SyscostError("Bad wss: a chase holds fewer than 2**32 strides.")
    if params["treatment"] == "seccomp" and params["call"] in USER_MODE_CALLS:
        raise SyscostError(
            f"call={params['call']} never enters the kernel, so seccomp cannot tax it."
        )


def _grid(parameters: Sequence[Parameter], settings: dict[str, list[Any]]) -> list[Params]:
    if "rate" in settings and "reads" in settings:
        raise SyscostError("Give reads or rate, not both: a rate is reached by choosing the reads.")
    if "tax_ns" in settings and "seccomp" not in settings.get("treatment", []):
        raise SyscostError("tax_ns applies only to treatment=seccomp.")
    if any(settings.get("work", [])) and settings.get("pattern") == ["chase"]:
        raise SyscostError("work applies only to pattern=stream.")
    grid = make_grid(parameters, settings | ({"reads": [None]} if "rate" in settings else {}))
    for params in grid:
        _check(params)
        if params["treatment"] != "seccomp":
            params["tax_ns"] = None
        if params["pattern"] == "chase":
            params["work"] = 0
    return distinct(grid)


SWEEP = Experiment(
    name="sweep",
    summary="a treatment's overhead against syscall rate, working set and page size",
    parameters=_PARAMETERS,
    groups=sweep_groups,
    grid=_grid,
    calibrate=calibrate_sweep,
    checks=sweep_checks,
    provenance=treatment_provenance,
    seconds_per_round=1.8,
)
