"""Whether counting events, or another syscost on the machine, moves a measurement."""

import json
import os
import random
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any

from common import SYSCOST, Result, listed, sets
from syscost.core.schemas import Host
from syscost.experiments.catalog import make_request
from syscost.sampling.counting import choose_events
from syscost.study.runs import measure_together

_SOFTWARE, _TASK_CLOCK = 1, 1
_SKYLAKE: Host = {
    "cpu": {"vendor": "GenuineIntel", "family": "6", "model": "85"},
    "pmu": {"name": "cpu", "type": 4, "hybrid": False},
}
_COUNTED: dict[str, tuple[str, dict[str, object]]] = {
    "ns": ("syscall", {"call": "getppid"}),
    "switch_ns": ("switches", {"cores": 1, "between": "processes", "wss": 0}),
    "refill_ns": ("sweep", {"reads": 0, "hot_pages": 256}),
    "translation_ns": ("reach", {"pages": "base", "entries": 512}),
}
_COUNTED_REPEATS, _COUNTED_BUDGET_S = 9, 1.4
_TOGETHER, _TOGETHER_REPEATS = 4, 5
_FLUSH = ["measure", "sweep", *sets(reads=0, hot_pages=256), "--budget", "6", "--json"]


def counters_on() -> Iterator[Result]:
    """Without a PMU, Intel's groups stand in as software events, which cost a switch as much."""
    ratios = defaultdict(list)
    for _ in range(_COUNTED_REPEATS):
        requests = {}
        for quantity, (experiment, settings) in _COUNTED.items():
            request = make_request(experiment, settings, _COUNTED_BUDGET_S)
            stand_ins = [
                replace(event, type=_SOFTWARE, config=_TASK_CLOCK)
                for event in choose_events(_SKYLAKE)
            ]
            arms = {"on": request.events or stand_ins, "off": None, "again": None}
            for arm in random.sample(list(arms), len(arms)):
                requests[f"{quantity} {arm}"] = replace(request, events=arms[arm])
        runs = measure_together(requests, None, False)
        for quantity in _COUNTED:
            assert runs[f"{quantity} on"].estimate("cpu_cycles").value, "nothing was counted"
            off = float(runs[f"{quantity} off"].estimate(quantity))
            for arm in ("on", "again"):
                ratios[quantity, arm].append(
                    float(runs[f"{quantity} {arm}"].estimate(quantity)) / off
                )
    for quantity, (experiment, _) in _COUNTED.items():
        shift, a_a = (median(ratios[quantity, arm]) - 1 for arm in ("on", "again"))
        each = listed(sorted(ratio - 1 for ratio in ratios[quantity, "on"]), "+.1%")
        figure = f"{shift:+.1%} (A/A {a_a:+.1%}), the median of {each}"
        yield Result(f"`{quantity}` of {experiment}, on over off", figure, "2%", abs(shift) <= 0.02)


def _at_once(count: int) -> list[dict[str, Any]]:
    def on_two_cpus() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])

    options: dict[str, Any] = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        "preexec_fn": on_two_cpus,
    }
    started = [subprocess.Popen([*SYSCOST, *_FLUSH], **options) for _ in range(count)]
    return [json.loads(process.communicate()[0]) for process in started]


def four_at_once() -> Iterator[Result]:
    """Each four are set against the mean of the lone runs just before and after them."""
    lone, crowds = _at_once(1), []
    for _ in range(_TOGETHER_REPEATS):
        crowds.append(_at_once(_TOGETHER))
        lone += _at_once(1)
    for quantity in ("ns", "refill_ns"):
        alone = [run["rows"][0][quantity]["value"] for run in lone]
        shifts = [
            2 * run["rows"][0][quantity]["value"] / (alone[turn] + alone[turn + 1]) - 1
            for turn, crowd in enumerate(crowds)
            for run in crowd
        ]
        agree = sum(abs(shift) <= 0.05 for shift in shifts)
        figure = (
            f"{agree} of {len(shifts)} within 5%, from {min(shifts):+.1%} to {max(shifts):+.1%}; "
            f"the lone runs gave {listed(alone, '.0f')}"
        )
        yield Result(f"`{quantity}` of a flush sweep", figure, "all", agree == len(shifts))
    runs = [run for crowd in crowds for run in crowd]
    quiet = sum(run["rows"][0]["conditions"] == "quiet" for run in runs)
    yield Result("Those that were quiet", f"{quiet} of {len(runs)}")
    yield Result("Their median wait for a core", f"{median(r['queued_s'] for r in runs):.1f} s")
