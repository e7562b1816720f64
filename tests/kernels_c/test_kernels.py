"""The compiled loops do the work that the plan asks for, so the compiler has kept them."""

import os
import re
import subprocess
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from support import ITERATIONS, SETS, TOTAL, arms_of, group_for, timed, timing, traced
from syscost.host.limits import choose_cpu, second_core
from syscost.sampling.plan import Arm, Group, Visit
from syscost.sampling.worker import WorkerError, worker_command


def counted(program, group, tmp_path):
    """The count of each syscall that the worker made."""
    return Counter(re.findall(r"^(\w+)\(", traced(program, group, tmp_path), re.MULTILINE))


@pytest.mark.parametrize(
    ("call", "result"),
    [("function", 1), ("vdso", 1), ("getppid", os.getpid()), ("close", -1), ("read", 64)],
    ids=["function", "vdso", "getppid", "close", "read"],
)
def test_each_call_returns_its_result_once_per_iteration(call, result):
    (arm,) = arms_of(group_for("syscall", call=call))
    assert arm["total_iterations"] == TOTAL
    assert arm["checksum"] == TOTAL * result % 2**64


def test_kernel_sees_exactly_the_planned_syscalls(program, tmp_path):
    assert counted(program, group_for("syscall", call="getppid"), tmp_path)["getppid"] == TOTAL


def test_every_treated_iteration_makes_its_call_and_its_mprotect(program, tmp_path):
    settings = {"call": "getppid", "reads": 8, "wss": "64KiB"}
    plain = counted(program, group_for("sweep", 0, **settings), tmp_path)
    flushed = counted(program, group_for("sweep", 1, **settings), tmp_path)
    per_arm = TOTAL + 2 * SETS  # settling makes two bare calls before each block
    assert plain["getppid"] == per_arm
    assert flushed["getppid"] == flushed["mprotect"] - plain["mprotect"] == 2 * per_arm


def checksum_of(**settings):
    """Of the plain loop alone, since timing single reads between blocks moves it on."""
    group = group_for("sweep", call="function", hot_pages=0, **settings)
    args = {key: value for key, value in group.arms[0].args.items() if key != "timed_reads"}
    return arms_of(replace(group, arms=(replace(group.arms[0], args=args),)))[0]["checksum"]


@pytest.mark.parametrize(
    ("wss", "stride", "reads", "work"),
    [(65536, 64, 100, 6), (8 << 20, 4096, 7, 0), (1000, 24, 50, 1)],
)
def test_stream_reads_the_planned_words_and_keeps_its_place(wss, stride, reads, work):
    settings = {"wss": wss, "stride": stride, "reads": reads, "work": work}
    offsets = (read % (wss // stride) * stride for read in range(TOTAL * reads))
    assert checksum_of(**settings) == sum(offsets) + TOTAL


@pytest.mark.parametrize("reads", [100, 5000])
def test_reuse_reads_the_streams_words_three_times(reads):
    settings = {"wss": "8MiB", "reads": reads}
    once, thrice = (checksum_of(pattern=p, **settings) - TOTAL for p in ("stream", "reuse"))
    assert thrice == 3 * once


@pytest.mark.parametrize("pattern", ["stream", "reuse", "chase"])
def test_work_with_no_working_set_maps_no_memory(pattern):
    group = group_for("sweep", call="function", hot_pages=0, wss=0, reads=10, pattern=pattern)
    assert not group.arms[0].regions
    assert arms_of(group)[0]["checksum"] == TOTAL * (10 + 1)


@pytest.mark.parametrize("lines", [1, 2, 3, 65, 1000, 4097])
def test_a_chase_of_any_length_is_one_cycle(lines):
    total = checksum_of(wss=64 * lines, reads=lines, pattern="chase")
    assert total == TOTAL * (sum(range(0, 64 * lines, 64)) + 1)


def test_timing_in_slices_reads_the_same_words():
    settings = {"call": "function", "hot_pages": 0, "wss": "64KiB", "reads": 9000}
    sliced = group_for("sweep", 1, treatment="none", **settings)
    (arm,) = arms_of(replace(sliced, arms=sliced.arms[:1]))
    assert arm["checksum"] == checksum_of(wss="64KiB", reads=9000)
    assert len(arm["metrics"]["stalled_ns"]) == SETS


def test_every_hot_page_is_revisited_after_every_call():
    page = os.sysconf("SC_PAGESIZE")
    (arm,) = arms_of(group_for("sweep", call="function", hot_pages=50, reads=0))
    assert arm["checksum"] == TOTAL * (sum(i * 9 * page + i * 64 for i in range(50)) + 1)


def test_reach_chases_both_layouts_in_whole_laps():
    page, laps = os.sysconf("SC_PAGESIZE"), TOTAL // 2
    plain, packed = arms_of(group_for("reach", entries=2, pages="base"))
    assert (plain["checksum"], packed["checksum"]) == (laps * (page + 64), laps * 64)


def test_arms_alternate_in_a_random_order():
    group = group_for("sweep", 1, treatment="none", reads=0)
    first, second = (a["metrics"]["position"] for a in arms_of(group, Visit(0, 200, 200)))
    assert all(a + b == 1 for a, b in zip(first, second, strict=True))
    assert 60 < sum(first) < 140


def test_a_bad_plan_is_an_error_that_names_the_line():
    with pytest.raises(WorkerError, match="unknown kernel in: arm kernel=missing"):
        arms_of(Group((Arm("plain", "missing", {}),)))


ROUND = f"round cpu={choose_cpu()} seed=1"
REGION = "region name=r pages=base page_bytes=65536 bytes=65536"
SAMPLE = "sample group=0 min_sets=1 max_sets=1 budget_ns=0 block_ns=1000"
CALL = "arm kernel=call call=getpid"
REACH = "arm kernel=reach entries=2 spacing=64 lines=r"
SWEEP = "arm kernel=sweep call=close hot_pages=0"
READING = f"{SWEEP} reads=1 data=r wss=64 stride=8 work=0 priming_passes=0"
FAULTS = "arm kernel=faults own_bytes=65536 page_bytes=65536 batch=1 items=1 touch_every=1"


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ([f"{ROUND} sead=2"], "nothing reads sead=2 in: round"),
        ([f"{REGION} colour=1"], "nothing reads colour=1 in: region"),
        (["counter group=g metric=m type=1 config=1 cpu=0 x=1"], "nothing reads x=1 in: counter"),
        ([CALL, f"{SAMPLE} sets=2"], "nothing reads sets=2 in: sample"),
        ([f"{CALL} call=read", SAMPLE], "nothing reads call=read"),
        ([f"{CALL} quickly", SAMPLE], "nothing reads quickly"),
        ([REACH, f"{REACH} toggle=read span=34", SAMPLE], "nothing reads toggle=read"),
        ([f"{CALL} toggle=read span=34", SAMPLE], "nothing reads toggle=read"),
        (["arm kernel=call call=vdso tax_steps=9", SAMPLE], "nothing reads tax_steps=9"),
        ([f"{REACH} helper_cpus=0", SAMPLE], "nothing reads helper_cpus=0"),
        ([f"{SWEEP} reads=0 span=34", SAMPLE], "nothing reads span=34"),
        ([f"{READING} pattern=chsae", SAMPLE], "unknown pattern in"),
        ([f"{SWEEP} reads=0 toggle=x span=34", SAMPLE], "unknown toggle in"),
        ([REGION.replace("base", "small")], "unknown pages in"),
        ([f"{FAULTS} pages=small order=random", SAMPLE], "unknown pages in"),
        ([f"{FAULTS} pages=base order=any", SAMPLE], "unknown order in"),
        (["arm kernel=batching items=1 message_bytes=8 method=x", SAMPLE], "unknown method in"),
        (["arm kernel=switches between=thread", SAMPLE], "unknown between in"),
        ([CALL], "never samples"),
    ],
)
def test_a_key_or_word_that_nothing_reads_ends_the_round(lines, complaint):
    plan = "\n".join([ROUND, REGION, *lines, ""])
    done = subprocess.run(worker_command(), input=plan, capture_output=True, text=True)
    assert done.returncode == 1
    assert complaint in done.stderr
    assert '"group"' not in done.stdout


def test_a_chain_that_does_not_fit_its_region_is_refused():
    arm = group_for("reach", entries=8, pages="base").arms[0]
    with pytest.raises(WorkerError, match="do not fit"):
        arms_of(Group((replace(arm, args=arm.args | {"entries": 9}),)))


def test_the_worker_runs_on_a_python_without_memory_files(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert arms_of(group_for("syscall", call="function"))[0]["checksum"] == TOTAL


LIBRARY = """
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
static volatile long counted;
const struct { const char *name; volatile long *total; } sc_own_metrics[] = {{"n", &counted}, {0}};
static long step(void);
static void setup(void);
void sc_own_open(const long *settings) { setup(); }
void sc_own_close(void) {}
long sc_own_run(long count, long tag) { long sum = 0; while (count--) sum += step(); return sum; }
"""
NO_SETUP = "static void setup(void) {}"
NO_STEP = "static long step(void) { return 0; }"


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Compiles a library for the `own` kernel, and times one arm for each set of arguments."""

    def run(code, *arms, **options):
        command = ["cc", "-O2", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", tmp_path / "own"]
        subprocess.run(command, input=LIBRARY + code, text=True, check=True)
        monkeypatch.setenv("SYSCOST_OWN_KERNEL", str(tmp_path / "own"))
        return arms_of(Group(tuple(Arm("plain", "own", args) for args in arms or [{}])), **options)

    return run


@pytest.fixture
def helped():
    if (cpu := second_core(choose_cpu())) is None:
        pytest.skip("needs a second core")
    return {"helper_cpus": cpu, "time_limit_s": 1}


@timed
def test_each_step_is_prepared_and_its_time_holds_none_of_that(own):
    code = """
    static long ready;
    void sc_own_prepare(void) { usleep(200); ready = 1; }
    static long step(void) { long was = ready; ready = 0; counted += 3; return was; }"""
    (arm,) = own(NO_SETUP + code)
    assert arm["checksum"] == TOTAL
    assert set(arm["metrics"]["n"]) == {3 * ITERATIONS}
    with timing():
        assert np.median(arm["metrics"]["elapsed_ns"]) / ITERATIONS < 2000


def test_helpers_run_on_their_cpus_during_the_blocks(own, helped):
    code = """
    static volatile long cpus[2] = {-1, -1};
    void sc_own_help(long index) { cpus[index] = sched_getcpu(); sched_yield(); }
    static long step(void) { while (cpus[0] < 0 || cpus[1] < 0); return cpus[0] + cpus[1]; }"""
    cpu = helped["helper_cpus"]
    two = {"helper_cpus": f"{cpu},{cpu}"}
    for arm in own(NO_SETUP + code, two, two):
        assert arm["checksum"] == TOTAL * 2 * cpu
        assert set(arm["metrics"]["threads_sharing_cpu"]) == {0}


def test_a_blocks_helper_calls_are_counted_and_a_sleeping_helper_is_stopped(own, helped):
    code = """
    static int there[2], back[2];
    static char byte;
    static void setup(void) { if (pipe(there) || pipe(back)) abort(); }
    void sc_own_help(long index) { if (read(there[0], &byte, 1) > 0) !write(back[1], &byte, 1); }
    static long step(void) { return write(there[1], &byte, 1) + read(back[0], &byte, 1); }"""
    (arm,) = own(code, helped)
    # The last call of a block may be counted in the next.
    assert all(abs(calls - ITERATIONS) <= 1 for calls in arm["metrics"]["helper_calls"])


def test_a_helper_that_never_returns_ends_the_round(own, helped):
    with pytest.raises(WorkerError, match="a helper did not return within 1 s"):
        own(NO_SETUP + NO_STEP + "void sc_own_help(long index) { for (;;); }", helped)


def test_helpers_belong_to_a_whole_group_and_to_other_cpus(own, helped):
    code = NO_SETUP + NO_STEP + "void sc_own_help(long index) {}"
    with pytest.raises(WorkerError, match="must share their helpers"):
        own(code, helped, {})
    with pytest.raises(WorkerError, match="cannot share CPU"):
        own(code, {"helper_cpus": choose_cpu()})


def test_a_thread_that_the_code_starts_is_seen_on_the_workers_cpu(own):
    code = """
    static void *rest(void *unused) { pause(); return 0; }
    static void setup(void) { pthread_t thread; pthread_create(&thread, 0, rest, 0); }"""
    (arm,) = own(code + NO_STEP)
    assert set(arm["metrics"]["threads_sharing_cpu"]) == {1}
