"""Trials against known answers, against hyperfine, and on real programs."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import syscost as sc
from common import Result, listed

PROFILE = "seccomp:/usr/share/containers/seccomp.json"
_EXTRA_WORK, _SECONDS_EACH, _COVERAGE_TRIALS = 0.04, 20, 96

_PYTHON_JOB = "d = {i * 7919 % 1000003: str(i) for i in range(600000)}; sum(map(len, d.values()))"
_SQL = """
    create table t (id integer primary key, text);
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 200000)
    insert into t select i, hex(i * 2654435761 % 1000003) from n;
    create index by_text on t (text); select count(distinct text) from t;"""
_GO_JOB = """package main
func main() {
    counts := map[uint64]uint64{}
    for i, x := 0, uint64(1); i < 3000000; i++ {
        x = x*6364136223846793005 + 1442695040888963407
        counts[x>>45]++
    }
}
"""

Job = dict[str, Any]


def tried(job: Job, change: str | list[str], **options: Any) -> sc.Measurement:
    own = {name: value for name, value in job.items() if name != "command"}
    return sc.trial(job["command"], change, progress=False, **own | options)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def _known_work(folder: Path) -> str:
    source, program = Path(__file__).with_name("known_work.c"), folder / "known_work"
    subprocess.run(["cc", "-O2", "-static", source, "-o", program], check=True)
    return str(program)


def _known_pair(folder: Path, seconds: float) -> tuple[str, str, float]:
    """Returns a command of about that length, one with 4% more steps, and its true overhead."""
    program = _known_work(folder)

    def cpu_s(steps: int) -> float:
        return (
            float(tried({"command": f"{program} {steps} 64"}, "none", rounds=3).estimate("ns"))
            / 1e9
        )

    start_s, sample = cpu_s(0), 10_000_000
    steps = round(seconds / (cpu_s(sample) - start_s) * sample)
    more = round(steps * (1 + _EXTRA_WORK))
    return (
        f"{program} {steps} 64",
        f"{program} {more} 64",
        _EXTRA_WORK * seconds / (seconds + start_s),
    )


def _hyperfine(folder: Path, commands: list[str], runs: int) -> float:
    report = folder / "hyperfine.json"
    words = ["hyperfine", "-N", "-w", "1", "-r", str(runs), "--export-json", str(report)]
    subprocess.run([*words, *commands], check=True, capture_output=True)
    before, after = (result["mean"] for result in json.loads(report.read_text())["results"])
    return float(after / before - 1)


def trial_known_effect() -> Iterator[Result]:
    ours, theirs, rounds = [], [], []
    with scratch_folder() as folder:
        plain, longer, truth = _known_pair(folder, 0.5)
        for _ in range(4):
            run = tried({"command": plain}, f"command:{longer}", budget=_SECONDS_EACH)
            ours.append(100 * (float(run.estimate("overhead")) - truth))
            rounds.append(run.plan["rounds"])
            theirs.append(100 * (_hyperfine(folder, [plain, longer], _SECONDS_EACH - 1) - truth))
    worst, their_worst = (max(map(abs, errors)) for errors in (ours, theirs))
    yield Result("hyperfine's error for a known 4%, in points", listed(theirs, "+.2f"))
    yield Result(
        "A trial's error for the same, in at most 20 s",
        f"{listed(ours, '+.2f')}, after {listed(rounds, 'd')} rounds",
        "at most 0.3, or a fifth of hyperfine's",
        worst <= max(0.3, their_worst / 5),
    )


def trial_coverage() -> Iterator[Result]:
    """Each trial stops by its own rule, which is part of what is tested."""
    with scratch_folder() as folder:
        plain, longer, truth = _known_pair(folder, 0.025)
        runs = [
            tried({"command": plain}, f"command:{longer}", budget=2.6)
            for _ in range(_COVERAGE_TRIALS)
        ]
    for what, name, true in (("A/A", "a_a", 0.0), ("A known 4%", "overhead", truth)):
        found = [run.estimate(name) for run in runs]
        held = sum(estimate.low is not None and estimate.contains(true) for estimate in found)
        width = statistics.median(50 * ((e.high or 0) - (e.low or 0)) for e in found)
        figure = f"{held} of {len(found)}, at a median of ±{width:.2f} points"
        yield Result(
            f"{what}: intervals that hold the truth",
            figure,
            "90–99%",
            0.9 <= held / len(found) <= 0.99,
        )


def _xz(folder: Path) -> Job:
    chance = random.Random(0)
    words = [chance.randbytes(chance.randrange(1, 6)).hex() for _ in range(20_000)]
    (folder / "text").write_text(" ".join(chance.choices(words, k=110_000)))
    return {"command": ["xz", "-c", folder / "text"]}


def _sqlite(_folder: Path) -> Job:
    return {"command": ["sqlite3", ":memory:", _SQL]}


def _python(_folder: Path) -> Job:
    return {"command": [sys.executable, "-S", "-c", _PYTHON_JOB]}


def _go(folder: Path) -> Job:
    (folder / "map.go").write_text(_GO_JOB)
    subprocess.run(["go", "build", "map.go"], cwd=folder, check=True)
    return {"command": [folder / "map"]}


def _chase(folder: Path) -> Job:
    return {"command": [_known_work(folder), "1500000", "65536"]}


def _against_sequential(name: str, make: Callable[[Path], Job], change: str) -> Result:
    with scratch_folder() as folder:
        job = make(folder)
        twins = tried(job, change, budget=30, method="twins")
        apart = tried(job, change, budget=55, rounds=200, method="sequential")
    ours, theirs = (run.estimate("overhead") for run in (twins, apart))
    warned = "taking turns biases it" in twins.table["verdict"].iloc[0]
    return Result(
        f"{name} under `{change}`: twins, and {apart.plan['rounds']} sequential rounds",
        f"{ours:+.1%}, and {theirs:+.1%}{'; it warned' if warned else ''}",
        "inside the second's interval, or a warning",
        theirs.contains(float(ours)) or warned,
    )


def trial_turns_on_pages() -> Iterator[Result]:
    yield _against_sequential("A chase through 64 MiB", _chase, "thp")
    yield _against_sequential("xz", _xz, "thp")


def trial_turns_on_ssbd() -> Iterator[Result]:
    yield _against_sequential("SQLite", _sqlite, "ssbd")
    yield _against_sequential("A Go map", _go, "ssbd")


def _table(jobs: dict[str, Callable[[Path], Job]], budget: float) -> Iterator[Result]:
    for name, make in jobs.items():
        with scratch_folder() as folder:
            run = tried(make(folder), ["thp", "ssbd", PROFILE], budget=budget)
        for row in run.to_json()["rows"]:
            figure = row["verdict"]
            if row["rounds"]:
                cpu, a_a = (run.estimate(n, change=row["change"]) for n in ("overhead", "a_a"))
                figure += f"; CPU time {cpu:+.1%}; A/A {a_a:+.1%}; {row['method']}"
            yield Result(f"{name} under `{row['change'].partition(':')[0]}`", figure)


def trial_programs() -> Iterator[Result]:
    yield from _table({"xz": _xz, "SQLite": _sqlite, "Python": _python, "Go": _go}, 35)


def trial_against_model() -> Iterator[Result]:
    """The model is fitted to a sweep, and given the rate of calls that the program's words fix."""
    blocks = 150_000
    with scratch_folder() as folder:
        jobs = {
            "dd": ({"command": f"dd if=/dev/zero of=/dev/null bs=512 count={blocks}"}, 2 * blocks),
            "Go, with next to no calls,": (_go(folder), 0),
        }
        sweep: dict[str, Any] = {"wss": "256KiB", "hot_pages": 0, "reads": [0, 16, 64, 256, 1024]}
        runs = {name: tried(job, ["ssbd", PROFILE], budget=15) for name, (job, _) in jobs.items()}
        for change in (PROFILE, "ssbd"):
            model = sc.fit(sc.measure("sweep", treatment=change, budget=9, progress=False, **sweep))
            for name, (_, calls) in jobs.items():
                rate = calls / float(runs[name].estimate("ns", change=change)) * 1e9
                predicted = sc.predict(model, syscalls_per_s=rate).overhead
                measured = runs[name].estimate("overhead", change=change)
                what = f"{name} under `{change.partition(':')[0]}`: predicted, and tried"
                yield Result(what, f"{predicted:.1%}, and {measured:.1%}")


BENCHMARKS = (
    trial_known_effect,
    trial_coverage,
    trial_turns_on_pages,
    trial_turns_on_ssbd,
    trial_programs,
    trial_against_model,
)
