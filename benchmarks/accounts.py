"""Is a probe's account true to the kernel's own times, and does its advice save what it says?"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import syscost as sc
from common import SPINNER, Result, beside
from programs import Program, account_subject, whole_programs

_UNPROBED_RUNS, _POINTS = 8, 0.05
_REOPEN = """
import json, sys
kept = open(sys.argv[1], "rb", 0) if sys.argv[2:] else None
for _ in range(100_000):
    file = kept or open(sys.argv[1], "rb", 0)
    file.seek(0)
    json.loads(file.read(4096))
"""
_LOG = """
import sys
out = open(1, "wb", 512 if sys.argv[1:] else 0)
for number in range(500_000):
    out.write(b"%d squared is %d\\n" % (number, number * number))
"""


def _unprobed(program: Program) -> tuple[float, float]:
    """Returns a run's system time and whole CPU time. As in a probe, it writes to a pipe."""
    with subprocess.Popen(
        program.command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as run:
        assert run.stdout
        while os.read(run.stdout.fileno(), 1 << 20):
            # A reader that woke for every write would add to the writer's system time.
            time.sleep(0.001)
        used = os.wait4(run.pid, 0)[2]
    return used.ru_stime, used.ru_utime + used.ru_stime


def kernel_share() -> Iterator[Result]:
    """Default probes, with unprobed runs before and after each. The neighbour is a spinner."""
    with tempfile.TemporaryDirectory() as folder:
        programs = whole_programs(Path(folder))
        for label, neighbour in (("alone", []), ("beside two spinners", SPINNER)):
            for program in programs:
                with beside(neighbour), beside(neighbour, min(os.sched_getaffinity(0))):
                    runs = [_unprobed(program) for _ in range(_UNPROBED_RUNS)]
                    account = sc.probe(program.command, twins=False, progress=False).account
                    runs += [_unprobed(program) for _ in range(_UNPROBED_RUNS)]
                system_s, cpu_s = map(sum, zip(*runs, strict=True))
                kernel, truth = account["user"].map(lambda user: 1 - user), system_s / cpu_s
                whole = sum(part.value or 0 for part in account.values())
                yield Result(
                    f"{program.name}, {label}: {truth:.1%} unprobed",
                    f"{kernel:.1%}, of which {account['other_kernel'].value:.1%} is not attributed",
                    "5 points",
                    abs(float(kernel) - truth) <= _POINTS and abs(whole - 1) < 1e-9,
                )


def largest_part() -> Iterator[Result]:
    """Each kind of program is linked both ways, since the shim cannot time a static one's calls."""
    modes = {"calls": "calls", "faults": "refaults", "switches": "switches", "user": "user"}
    with tempfile.TemporaryDirectory() as folder:
        for flags in ([], ["-static"]):
            subject = account_subject(Path(folder), *flags)
            for part, mode in modes.items():
                account = sc.probe([subject, mode, "1000000000"], progress=False).account
                shares = {name: share.value or 0 for name, share in account.items()}
                yield Result(
                    f"{'Static' if flags else 'Dynamic'}, bound by {part}",
                    ", ".join(f"{name} {share:.0%}" for name, share in shares.items()),
                    part,
                    max(shares, key=shares.__getitem__) == part,
                )


def advice_savings() -> Iterator[Result]:
    """Each tip is tried with its own change if it has one, and otherwise on the mended program."""
    with tempfile.TemporaryDirectory() as folder:
        subject, settings = account_subject(Path(folder)), Path(folder) / "settings.json"
        settings.write_text('{"level": 3, "name": "seven"}')
        python, dd = f"{sys.executable} -I -S", "dd if=/dev/zero of=/dev/null status=none"
        for name, script in {"log": _LOG, "reopen": _REOPEN}.items():
            (Path(folder) / name).write_text(script)
        cases = {
            "dd's small reads": (
                f"{dd} bs=64 count=1600000",
                f"{dd} ibs=1024 obs=64 count=100000",
                "Batch read",
            ),
            "Python's small writes": (f"{python} {folder}/log", None, "Batch write"),
            "Python reopens a file": (f"{python} {folder}/reopen {settings}", None, "Keep open"),
            "C reopens a file": (f"{subject} reopens 100000", None, "Keep open"),
            "malloc and free": (f"{subject} refaults 15", None, "Reuse"),
            "mmap and munmap": (f"{subject} remaps 200", None, "Reuse"),
            "Growing memory": (f"{subject} grows 8", None, "Put"),
        }
        inside = 0
        for name, (command, mended, action) in cases.items():
            advice = sc.probe(command, treatment="none", seconds=5, progress=False).advice
            if not (tip := next((tip for tip in advice if tip.action.startswith(action)), None)):
                yield Result(name, "no such advice")
                continue
            change = tip.change or f"command:{mended or f'{command} mended'}"
            trial = sc.trial(command, change=change, budget=20, progress=False)
            saved = trial.estimate("overhead").map(lambda overhead: -overhead)
            inside += tip.saving.contains(float(saved))
            yield Result(f"{name}: {tip.action}", f"predicted {tip.saving:.0%}, saved {saved:.0%}")
    yield Result(
        "Inside its range", f"{inside} of {len(cases)}", "4 in 5", inside >= 0.8 * len(cases)
    )


BENCHMARKS = (kernel_share, largest_part, advice_savings)
