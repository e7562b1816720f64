"""Each of the calls that need setting up is really made, once an iteration, and succeeds."""

import re

import pytest

import syscost as sc
from support import TOTAL, group_for, traced
from syscost.experiments.catalog import make_request
from syscost.experiments.syscall import OPERATIONS

AS_TRACED = {
    "write": r"write\(\d+, .*, 64\) += 64",
    "stat": r'stat\w*\(.*"/dev/null".* = 0',
    "open": r'open\w*\(.*"/dev/null", O_RDONLY\) += \d',
    "mmap": r"mmap\(NULL, \d+, PROT_READ, MAP_SHARED, .* = 0x",
    "munmap": r"munmap\(\w+, (4096|16384|65536)\) += 0",
    "poll": r"poll\(.* = 10",
    "epoll_wait": r"epoll_p?wait\(.* = 10",
    "futex_wake": r"futex\(\w+, FUTEX_WAKE_PRIVATE, 1\) += 0",
    "send": r"sendto\(.* = 64",
    "recv": r"recvfrom\(.* = 64",
    "fork": r"clone\(.* = \d",
}


@pytest.mark.parametrize("call", OPERATIONS)
def test_each_iteration_makes_the_call_once(program, tmp_path, call):
    log = traced(program, group_for("syscall", call=call), tmp_path)
    # The set-up tries it once, and the interpreter's own start makes a few of some.
    assert TOTAL < len(re.findall(AS_TRACED[call], log)) < TOTAL + 15


def test_they_are_measured_only_when_asked_for_and_not_in_a_sweep():
    assert not {params["call"] for params in make_request("syscall", {}).grid} & set(OPERATIONS)
    with pytest.raises(sc.SyscostError, match="Unknown value 'fork'"):
        sc.measure("sweep", call="fork")
