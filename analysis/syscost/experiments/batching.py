"""`batching`: what a message costs when one syscall carries many."""

from syscost.errors import SyscostError
from syscost.experiments.declaration import Experiment
from syscost.experiments.plan import Arm, Group
from syscost.experiments.treatments import Args
from syscost.host.description import Host
from syscost.parameters import Parameter, between, one_of
from syscost.run import Params
from syscost.units import KIB, parse_count, parse_size

METHODS = ("single", "mmsg", "vectored", "io_uring")
# The most that sendmmsg and writev take.
_MAX_BATCH = 1024
_NUMBER_BYTES = 8


def _message_bytes(value: object) -> int:
    size = between(parse_size, _NUMBER_BYTES, 64 * KIB)(value)
    if size % _NUMBER_BYTES:
        raise SyscostError(f"{value!r} is not a multiple of {_NUMBER_BYTES} bytes")
    return int(size)


def _groups(params: Params, _host: Host) -> list[Group]:
    args: Args = {key: params[key] for key in ("method", "message_bytes")}
    return [Group((Arm("plain", "batching", args | {"items": params["batch"]}),))]


BATCHING = Experiment(
    name="batching",
    summary="time and syscalls per message over a local socket, by batch size",
    parameters=[
        Parameter("method", one_of(*METHODS), METHODS, ", ".join(METHODS)),
        Parameter("message_bytes", _message_bytes, [64], "size of a message"),
        Parameter(
            "batch",
            between(parse_count, 1, _MAX_BATCH),
            [1 << shift for shift in range(9)],
            "messages sent, then received, at a time",
        ),
    ],
    groups=_groups,
)
