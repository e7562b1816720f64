"""`syscall`: what one call costs, from a plain function call to a small read."""

from syscost.experiments.declaration import Experiment, Unavailable
from syscost.experiments.plan import Arm, Group
from syscost.host.description import Host
from syscost.parameters import Parameter, one_of
from syscost.run import Params

USER_MODE_CALLS = ("function", "vdso")
CALLS = (*USER_MODE_CALLS, "invalid", "getpid", "getppid", "close", "read")


def call_parameter(*default: str) -> Parameter:
    return Parameter("call", one_of(*CALLS), default, "the call: " + ", ".join(CALLS))


def check_call(call: str, host: Host) -> None:
    if call == "invalid" and host["seccomp"]:
        raise Unavailable(
            "A seccomp filter, probably a container's, would answer or punish an invalid syscall "
            "before the kernel saw it. Use call=getpid as the empty syscall."
        )


def _groups(params: Params, host: Host) -> list[Group]:
    check_call(params["call"], host)
    return [Group((Arm("plain", "call", {"call": params["call"]}),))]


SYSCALL = Experiment(
    name="syscall",
    summary="the cost of one call in a tight loop",
    parameters=[call_parameter(*CALLS)],
    groups=_groups,
    seconds_per_round=1.8,
    paced=True,
)
