"""Process 1 of as_root.py's guest. As any other process it only rehearses, and changes nothing."""

import ctypes
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from syscost import Measurement, SyscostError, trial
from syscost.experiments.catalog import make_request
from syscost.results.measure import measure_request
from syscost.sampling.request import Request

MIB = 1 << 20
_LIMIT_BYTES = 400 * MIB
_CGROUPS = Path("/sys/fs/cgroup")
_THP, _POOL = Path("/sys/kernel/mm/transparent_hugepage/enabled"), Path("/proc/sys/vm/nr_hugepages")
_SHARED = "data = mmap.mmap(-1, 32 << 20, mmap.MAP_SHARED | {flags}); data[::4096] = bytes(8192)"
_MAP_HUGETLB = 0x40000
# What was tried, what happened, what should happen, and whether it did.
Outcome = tuple[str, str, str, bool]


def _mount(kind: str, folder: Path | str, options: str = "") -> None:
    Path(folder).mkdir(exist_ok=True)
    words = (kind.encode(), os.fsencode(folder), kind.encode(), ctypes.c_ulong(0), options.encode())
    assert ctypes.CDLL(None).mount(*words) == 0, kind


def _request(experiment: str, **settings: object) -> Request:
    return make_request(experiment, settings, budget=0.3, rounds=1)


def _measured(request: Request) -> Measurement:
    return measure_request(request, None, False, False)


def _attempt(plan: Callable[[], Request]) -> str:
    """The share of the memory that was on huge pages, or else the error."""
    try:
        regions = _measured(plan())._run.rounds[0]["regions"]
    except SyscostError as error:
        return str(error)
    if not regions:
        return "it ran"
    return f"{sum(r['huge_after'] for r in regions) / sum(r['bytes'] for r in regions):.0%} huge"


def _pages(kind: str) -> str:
    return _attempt(lambda: _request("reach", entries=2048, pages=kind))


def _stream(size: int) -> Request:
    return _request("sweep", treatment="none", reads=64, wss=size)


def _expect(what: str, found: str, words: str) -> Outcome:
    return what, found, f"“{words}”", bool(re.search(rf"(?<!\w){re.escape(words)}", found))


def _huge_pages() -> Iterator[Outcome]:
    _THP.write_text("always")
    yield _expect("THP always, base pages", _pages("base"), "0% huge")
    yield _expect("THP always, thp", _pages("thp"), "100% huge")
    _THP.write_text("never")
    collapses = [int(part) for part in os.uname().release.split(".")[:2]] >= [6, 1]
    refusal = "Ask root to write madvise"
    yield _expect("THP never, thp", _pages("thp"), "100% huge" if collapses else refusal)
    faults = _attempt(lambda: _request("faults", pages="thp", size=4 * MIB, batch=1))
    yield _expect("THP never, faults on thp", faults, refusal)
    _POOL.write_text("1")
    yield _expect("A pool of one page", refusal := _pages("hugetlb"), "vm.nr_hugepages=")
    _POOL.write_text(re.findall(r"nr_hugepages=(\d+)", refusal)[0])
    yield _expect("The pool that it asked for", _pages("hugetlb"), "100% huge")


def _tried(script: str, change: str) -> str:
    """The verdict and the evidence of one round."""
    command = [sys.executable, "-IS", "-c", f"import mmap, time; {script}; time.sleep(2)"]
    row = trial(command, change, rounds=1, method="sequential", progress=False).table.iloc[0]
    return (
        f"applied: {row['evidence']}; {row['verdict']}" if row["applied"] else str(row["verdict"])
    )


def _trials() -> Iterator[Outcome]:
    _THP.write_text("madvise")
    for mode, change, words in (
        ("never", "thp", "shmem_enabled is never"),
        ("advise", "thp", "collapsed from outside"),
        ("within_size", "no-thp", "applied: 0%"),
    ):
        _THP.with_name("shmem_enabled").write_text(mode)
        found = _tried(_SHARED.format(flags=0), change)
        yield _expect(f"shmem_enabled {mode}, a trial of {change}", found, words)
    _POOL.write_text("16")
    found = _tried(_SHARED.format(flags=_MAP_HUGETLB), "thp")
    yield _expect("A trial of thp on hugetlb pages", found, "from the hugetlb pool")
    if (small := _THP.with_name("hugepages-64kB") / "enabled").exists():
        usual = _THP.with_name("hugepages-2048kB") / "enabled"
        usual.write_text("never")
        small.write_text("always")
        found = _tried("data = b'x' * (32 << 20)", "no-thp")
        yield _expect("Only mTHP, a trial of no-thp", found, "applied: 0%")
        usual.write_text("inherit")
        small.write_text("never")


def _flush() -> Iterator[Outcome]:
    check = _measured(_request("sweep", treatment="flush", reads=0)).flush_checks["base"]
    figure = f"{check.flush_ns} and {check.control_ns} simulated ns a page"
    holds = check.flushes and not check.control_flushes
    yield "The flush and its control", figure, "only the first flushes", holds


def _largest_allowed() -> int:
    for size in range(_LIMIT_BYTES, 0, -4 * MIB):
        with suppress(SyscostError):
            _stream(size)
            return size
    raise AssertionError("nothing fits")


def _cgroup(version: str) -> Iterator[Outcome]:
    planned_before, group = _stream(2 * _LIMIT_BYTES), _CGROUPS / "limited"
    if version == "2":
        _mount("cgroup2", _CGROUPS)
        (_CGROUPS / "cgroup.subtree_control").write_text("+memory +hugetlb +cpu")
    else:
        _mount("cgroup", _CGROUPS, "memory,hugetlb,cpu")
    suffix = "max" if version == "2" else "limit_in_bytes"
    limit = f"memory.{suffix}"
    group.mkdir()
    (group / limit).write_text(str(_LIMIT_BYTES))
    (group / "cgroup.procs").write_text("1")
    name, largest = f"cgroup v{version} of {_LIMIT_BYTES // MIB} MiB", _largest_allowed()
    yield _expect(f"{name}, twice that", _attempt(lambda: _stream(2 * _LIMIT_BYTES)), limit)
    found = _attempt(lambda: _stream(largest - 4 * MIB))
    yield _expect(f"{name}, about the most allowed ({largest // MIB} MiB)", found, "0% huge")
    yield _expect(
        f"{name}, set after planning", _attempt(lambda: planned_before), "memory runs out"
    )
    _POOL.write_text("16")
    (group / f"hugetlb.2MB.{suffix}").write_text(str(2 * MIB))
    yield _expect(f"cgroup v{version} of one hugetlb page", _pages("hugetlb"), "cgroup")
    (group / ("cpu.max" if version == "2" else "cpu.cfs_quota_us")).write_text("50000")
    found = _tried("sum(range(10**6))", "none")
    yield _expect(f"cgroup v{version} of half a CPU", found, "quota of 0.5 CPUs throttled it")


def _in_guest() -> None:
    for kind, folder in (
        ("devtmpfs", "/dev"),
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("tmpfs", "/tmp"),
    ):
        _mount(kind, folder)
    version = os.environ["CGROUP_VERSION"]
    steps = [_flush(), _huge_pages(), _trials()] if version == "2" else []
    with Path("/dev/ttyS1").open("w", buffering=1) as port:
        for what, *rest in (outcome for step in (*steps, _cgroup(version)) for outcome in step):
            kernel = ".".join(os.uname().release.split(".")[:2])
            print(json.dumps([f"Linux {kernel}: {what}", *rest]), file=port)
        print("null", file=port)
        signal.pause()


if __name__ == "__main__":
    if os.getpid() == 1 and "CGROUP_VERSION" in os.environ:
        _in_guest()
    else:
        print(*_flush(), _pages("hugetlb"), _tried(_SHARED.format(flags=0), "thp"))
