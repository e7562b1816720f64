"""A probe's account of CPU time, the prices behind it, and the advice that follows from it."""

import errno
import json
import math
import mmap
import os
import shlex
import socket
import subprocess
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given, strategies as st
from pytest import approx

import syscost as sc
from support import FIXTURES, MIB, built, timed, timing
from syscost.programs.launch.procfs import Usage
from syscost.programs.launch.starter import RunTotals
from syscost.programs.probe import tracer
from syscost.programs.probe.account import Account, apportion, draw_up_account, kernel_share
from syscost.programs.probe.advice import Adviser
from syscost.programs.probe.calibration import ColdCurve, LoopCalibration
from syscost.programs.probe.calls import CallPricer
from syscost.programs.probe.findings import PARTS, CallCost
from syscost.programs.probe.shim import Tally

E = sc.Estimate
BRIEF = {"seconds": 0.3, "rounds": 1, "treatment": "none", "progress": False}
FOR_EVER = "1000000000"
LOOPS = LoopCalibration(
    call_ns={"getpid": 100, "read": 200, "write": 200, "open": 1000},
    switch_ns=2000,
    fault_ns=1000,
    huge_fault_shares=(0.05, 0.6),
)


def values(account):
    return [part.value for part in account.values()]


def test_what_the_prices_leave_is_other_kernel_time_and_an_excess_shrinks_them_alike():
    assert values(apportion(E(0.8), E(0.3), E(0.2), E(0.1))) == approx([0.2, 0.3, 0.2, 0.1, 0.2])
    assert values(apportion(E(0.6), E(3), E(2), E(1))) == approx([0.4, 0.3, 0.2, 0.1, 0])


def test_a_part_without_a_price_is_unknown_and_so_is_all_without_the_kernels_times():
    assert values(apportion(E(0.5), E(), E(0.1), E(0))) == [0.5, None, 0.1, 0, 0.4]
    assert values(apportion(E(), E(0.1), E(0.1), E(0))) == [None] * 5


def estimates(most):
    three = st.lists(st.floats(0, most, allow_subnormal=False), min_size=3, max_size=3).map(sorted)
    return three.map(lambda ordered: E(ordered[1], ordered[0], ordered[2]))


@given(estimates(1), estimates(6), estimates(6), estimates(6))
def test_an_account_sums_to_one_and_each_part_lies_within_its_bounds(
    kernel, calls, faults, switches
):
    account = apportion(kernel, calls, faults, switches)
    assert sum(values(account)) == approx(1) and account["user"].value == 1 - kernel.value
    assert all(0 <= p.low <= p.value + 1e-9 <= p.high + 2e-9 for p in account.values())


def test_the_kernel_share_leaves_out_the_probes_own_time():
    # The program alone takes 0.4 s of user time and 0.6 s of system time.
    assert kernel_share([Usage(1.3, 0.5, 0.8)], 0.1, 0.2).value == approx(0.6)


def test_rounds_that_saw_few_ticks_give_a_wide_interval_though_they_agree():
    brief, long = (kernel_share([Usage(s, s, 0)] * 9) for s in (0.002, 20))
    assert brief.value == long.value == 0 and brief.high > 0.1 > 0.01 > long.high


def test_there_is_no_kernel_share_where_most_of_the_time_is_in_unwaited_children():
    assert kernel_share([Usage(1.0, 0.1, 0.1)]) == kernel_share([Usage(math.nan, 0.5, 0.5)]) == E()


def tally(**calls):
    """Each call has the mean ns of 100 that kept their CPU, and the count and ns of the rest."""
    sums = [
        (
            100 + count,
            100 + count,
            100 + count,
            100 * ns + count * slept,
            count,
            count,
            count * slept,
        )
        for ns, count, slept in calls.values()
    ]
    return Tally(
        *(Counter(dict(zip(calls, column, strict=True))) for column in zip(*sums, strict=True))
    )


def test_a_switch_is_counted_once_and_not_in_the_call_that_slept_too():
    pricer = CallPricer(LOOPS, tally(poll=(500, 100, 5500)), None)
    calls = pricer.rank({"poll": 1}, 1e5)
    assert (calls[0].ns, calls[0].switch_ns) == (500, 2500)
    account = draw_up_account(E(0.5), pricer, calls, E(1e5), E(0), E(6e4))
    # Of the switches, 50,000 were timed at 5 µs, and the other 10,000 have the loop's price.
    assert values(account.parts) == approx([0.5, 0.05, 0, 0.27, 0.18])
    assert account.calls[0].cpu_share == approx(0.05)


def test_a_call_that_sleeps_because_it_does_more_keeps_that_time():
    (call,) = CallPricer(LOOPS, tally(fsync=(1000, 100, 101_000)), None).rank({"fsync": 1}, 1)
    assert (call.ns, call.switch_ns) == (50_000, 1000)


def test_a_loops_price_is_as_cold_as_the_work_between_calls_can_make_it():
    # The loop reads each byte three times, in 3 ns.
    sizes = [0, MIB, 2 * MIB, 8 * MIB]
    curve = ColdCurve(sizes, [3 * size for size in sizes], [1, 1, 2, 2], [1, 1, 1, 1])
    assert curve.coldness([4 * MIB], 4 * MIB) == 2
    assert curve.coldness([4 * MIB], 1000) == curve.coldness([4096], 4 * MIB) == 1
    assert curve.coldness([4 * MIB, 4096, 4096, 4096], 2 * MIB) == 1.25
    assert curve._replace(after_waiting=[1, 3, 3, 3]).coldness([4096], 4 * MIB) == 3
    (call,) = CallPricer(LOOPS, Tally(), None, coldness=2).rank({"read": 1}, 1)
    assert (call.ns, call.method) == (400, "priced from a loop")


def call(name, descriptor=3, result=10, file="stored", asked=10, by_shim=True, last=0, second=0):
    arguments = [descriptor, second, asked, last]
    return {
        "name": name,
        "arguments": arguments,
        "result": result,
        "file": file,
        "by_shim": by_shim,
    }


def advice(*calls, faults_per_s=0, peak_bytes=MIB, calls_per_s=1e4):
    """The advice for a program that makes those calls over and over."""
    rows = pd.DataFrame(calls * 50).assign(thread=1)
    costs = [
        CallCost(name, share, calls_per_s * share, 1000, 0.3 * share, None, failing, "")
        for name, share in rows["name"].value_counts(normalize=True).items()
        for failing in [rows[rows["name"] == name]["result"].lt(0).mean()]
    ]
    account = Account(apportion(E(0.9), E(0.3), E(faults_per_s / 1e6), E(0)), costs)
    totals = RunTotals(Usage(1, faults=faults_per_s), 1, peak_bytes, False)
    return Adviser(account, rows, LOOPS, faults_per_s, totals, True).advice()


SOCKET, OTHER_PIPE = {"file": "stream"}, {"file": "stream", "descriptor": 4}


@pytest.mark.parametrize(
    ("calls", "batched"),
    [
        ([call("read"), call("write", 4)], ["read", "write"]),
        ([call("newfstatat"), call("write", **SOCKET)], ["write"]),
        # A server has one request to read, and its client waits for the answer.
        ([call("epoll_wait"), call("recvfrom", asked=999, **SOCKET), call("writev", **SOCKET)], []),
        ([call("read", **SOCKET), call("write", **OTHER_PIPE)], []),
        ([call("read", asked=4096, **SOCKET)], []),
        ([call("sendto", **SOCKET), call("recvmsg", **SOCKET)], []),
        ([call("sendto", file="messages")], []),
        ([call("lseek"), call("read")], []),
        ([call("write"), call("fsync")], []),
        ([call("read"), call("close")], []),
        ([call("pread64")], []),
        ([call("write", result=4096)], []),
    ],
)
def test_only_calls_that_a_buffer_could_gather_are_advised_to_batch(calls, batched):
    assert sorted(tip.action for tip in advice(*calls)) == [
        f"Batch {n} calls by 16" for n in batched
    ]


def test_the_tracer_tells_files_streams_and_messages_apart(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        kinds = {
            "stored": [os.open(__file__, os.O_RDONLY), os.open("/dev/zero", os.O_RDONLY)],
            "stream": [os.open(tmp_path / "fifo", os.O_RDWR), *os.openpty(), os.dup(tcp.fileno())],
            "messages": [os.eventfd(0), os.dup(udp.fileno())],
        }
    for kind, descriptors in kinds.items():
        assert {tracer._kind_of_file(os.getpid(), each) for each in descriptors} == {kind}
        for each in descriptors:
            os.close(each)


def test_the_call_that_installs_the_filter_is_not_the_programs():
    probe = sc.probe(
        [built("account_subject"), "calls", "5000"], rounds=1, twins=False, progress=False
    )
    assert "newfstatat" in probe.calls and not {"seccomp", "prctl"} & set(probe.calls)


def test_failing_calls_get_advice_unless_an_event_loop_needs_them():
    (tip,) = advice(call("access", result=-errno.ENOENT), call("access", result=0))
    assert tip.action == "Avoid the access calls that fail"
    assert not advice(call("accept4", result=-errno.EAGAIN), call("accept4"))
    assert not advice(call("connect", result=-errno.EINPROGRESS))
    assert not advice(call("futex", result=-errno.ETIMEDOUT))


def test_a_file_that_is_opened_again_and_again_is_to_be_kept_open_unless_it_is_made_anew():
    (tip,) = advice(call("openat", asked=os.O_RDONLY), call("close"))
    assert tip.action.startswith("Keep open") and "of 1 file " in tip.note and not tip.change
    assert tip.saving.value == approx(0.3 * 49 / 50)
    assert not advice(call("openat", asked=os.O_WRONLY | os.O_TRUNC), call("close"))
    assert not advice(call("openat", asked=os.O_CREAT), call("close"), call("unlink"))
    assert not advice(*(call("openat", asked=0, file=f"/{n}") for n in range(300)))


def test_advice_on_faults_goes_by_where_they_come_from():
    def changes(*calls, **more):
        tips = advice(*calls, faults_per_s=500_000, calls_per_s=500, **more)
        return [(tip.action.split()[0], tip.change and tip.change[:18]) for tip in tips]

    fresh = {"second": 8 * MIB, "last": mmap.MAP_ANONYMOUS}
    in_malloc = [call(name, by_shim=False, **fresh) for name in ("mmap", "munmap")]
    assert changes(*in_malloc) == [("Reuse", "env:GLIBC_TUNABLES")]
    assert changes(call("mmap", **fresh), call("munmap")) == [("Reuse", None)]
    assert changes(call("mmap", **fresh), peak_bytes=2000 * MIB) == [("Put", "thp")]
    assert not changes(call("mmap", second=8 * MIB, last=mmap.MAP_SHARED), call("munmap"))
    assert not changes(call("getppid"), peak_bytes=30_000 * MIB)
    assert not changes(call("clone"), call("munmap"))


@timed
@pytest.mark.parametrize(
    ("mode", "flags", "part"),
    [
        *((part, (), part) for part in ("user", "calls")),
        ("yields", (), "switches"),
        ("remaps", (), "faults"),
        ("calls", ("-static",), "calls"),
    ],
)
def test_the_largest_part_is_what_the_program_is_bound_by(mode, flags, part):
    probe = sc.probe([built("account_subject", *flags), mode, FOR_EVER], **BRIEF | {"rounds": 2})
    shares = {name: share.value for name, share in probe.account.items()}
    assert list(shares) == list(PARTS) and sum(shares.values()) == approx(1)
    assert probe.costs["cpu_share"].sum() == approx(shares["calls"])
    with timing():
        assert max(shares, key=shares.get) == part


@timed
def test_a_call_is_timed_as_cold_as_the_program_left_it():
    hot, cold = (
        sc.probe([built("account_subject"), "cold_stat", FOR_EVER, str(size)], **BRIEF).costs.iloc[
            0
        ]
        for size in (0, 64 * MIB)
    )
    with timing():
        assert hot["method"] == cold["method"] == "timed in place" and cold["ns"] > 1.6 * hot["ns"]


@timed
def test_the_card_opens_with_the_account_and_its_trial_ends_the_faults():
    command = [str(built("account_subject")), "refaults", "8"]
    probe = sc.probe(command, **BRIEF | {"seconds": 60})
    title, bar, *rest = repr(probe).split("\n")
    assert title.startswith("Probe") and len(bar) == 62 and "Verdict" not in rest[2]
    assert probe._repr_html_().count("height:1.6em") == 5
    assert json.loads(json.dumps(probe.to_json()))["account"].keys() == PARTS.keys()
    assert shlex.split(probe.to_json()["perf_record"]) == ["perf", "record", "-g", "--", *command]
    with timing():
        assert "In the kernel, page faults cost the most" in " ".join(rest)
    trial = next(shlex.split(line) for line in rest if "syscost trial" in line)
    name, _, value = trial[3].removeprefix("change=env:").partition("=")
    with subprocess.Popen(trial[5:], env={name: value}) as mended:
        faults = os.wait4(mended.pid, 0)[2].ru_minflt
    assert faults < 2 * 64 * MIB / mmap.PAGESIZE


@timed
def test_a_reopened_file_is_found_and_its_name_is_not_stored(tmp_path):
    probe = sc.probe([built("account_subject"), "reopens", FOR_EVER], **BRIEF)
    assert "passwd" not in json.dumps(probe._run.plan)
    with timing():
        assert [tip.action[:9] for tip in probe.advice] == ["Keep open"]


@timed
def test_brief_processes_get_a_warning_and_no_advice_on_their_faults():
    probe = sc.probe([built("account_subject"), "forks", "300"], **BRIEF | {"seconds": 60})
    with timing():
        assert "before a timer tick" in " ".join(probe.warnings) and not probe.advice


def test_a_probe_from_a_release_without_an_account_says_so():
    probe = sc.load(FIXTURES / "probe-format-1.parquet")
    assert values(probe.account) == [None] * 5
    assert "saved by an older syscost" in " ".join(repr(probe).split())
