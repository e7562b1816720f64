"""The runs of a study. It measures them once, on one schedule, and the notebooks read them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from syscost.core.errors import unknown_name
from syscost.core.parameters import parse_settings
from syscost.core.run import BLOCK_COLUMNS, Point, Run
from syscost.core.schemas import Host
from syscost.core.units import KIB, MIB
from syscost.experiments.catalog import find_experiment, make_request
from syscost.experiments.wss import WSS_SIZES
from syscost.results.recording import QUICK_BUDGET_SHARE
from syscost.sampling.request import DEFAULT_ROUNDS, Request

_QUICK_ROUNDS = 7


class Planned(NamedTuple):
    """One of the study's runs: what to measure, and for how long."""

    experiment: str
    budget_s: float
    settings: Mapping[str, object]
    # The settings that a quick study replaces.
    quick: Mapping[str, object] = {}


def _powers(first: int, last: int, factor: int = 2) -> list[int]:
    """Returns `first`, and its multiples by each power of `factor` up to `last`."""
    return [first] if first * factor > last else [first, *_powers(first * factor, last, factor)]


# From 4 KiB to 24 MiB between calls, in half steps.
_JUMP_READS = sorted(_powers(64, 262144) + _powers(96, 393216))
# From 32 KiB to 4 MiB, which is within the reach of most TLBs.
_ABOUT_L2 = sorted(_powers(512, 65536) + _powers(6144, 49152))

STUDY = {
    "calls": Planned("syscall", 5, {}),
    "reach": Planned("reach", 8, {}, {"entries": _powers(8, 8192)}),
    "hot-pages": Planned(
        "sweep",
        9,
        {
            "reads": 0,
            "hot_pages": [0, *_powers(16, 8192)],
            "treatment": ["flush", "placebo", "none"],
        },
        {"hot_pages": [0, 16, 64, 256, 512, 1024, 4096, 8192]},
    ),
    "huge-pages": Planned(
        "sweep",
        11,
        {"pattern": "chase", "wss": "64MiB", "pages": ["base", "thp"], "reads": _powers(4, 4096)},
        {"wss": "16MiB", "reads": _powers(4, 1024, 4)},
    ),
    "flush": Planned(
        "sweep",
        21,
        {"wss": ["256KiB", "100MiB"], "pages": ["base", "thp"], "reads": [0, *_powers(64, 131072)]},
        {"wss": ["256KiB", "32MiB"], "reads": [0, *_powers(64, 65536, 4)]},
    ),
    "jump": Planned(
        "sweep",
        17,
        {"treatment": ["flush", "placebo", "none"], "pattern": "reuse", "reads": _JUMP_READS},
        {"wss": "32MiB", "reads": [*_powers(256, 262144), 393216]},
    ),
    "tables": Planned(
        "sweep",
        8,
        {"pattern": "reuse", "wss": "64MiB", "tables": ["cold", "reread"], "reads": _ABOUT_L2},
        {"wss": "16MiB", "reads": _powers(512, 65536)},
    ),
    "patterns": Planned(
        "sweep",
        6,
        {"pattern": ["stream", "reuse", "chase"], "wss": "4MiB", "reads": _powers(512, 65536)},
        {"reads": _powers(1024, 65536)},
    ),
    "wss": Planned(
        "wss",
        9,
        {"wss": [size for size in WSS_SIZES if size <= 128 * MIB]},
        {"wss": _powers(8 * KIB, 64 * MIB), "pages": "base"},
    ),
    "wss-flush": Planned(
        "sweep",
        6,
        {
            "rate": 20_000,
            "pattern": ["stream", "chase"],
            "wss": [0, *_powers(64 * KIB, 64 * MIB, 4)],
        },
        {"wss": [0, *_powers(256 * KIB, 16 * MIB, 4)]},
    ),
    "hit-ratio": Planned(
        "sweep",
        7,
        {"rate": 50_000, "wss": _powers(256 * KIB, 64 * MIB, 4)},
        {"wss": _powers(256 * KIB, 4 * MIB, 4)},
    ),
    "seccomp": Planned(
        "sweep",
        6,
        {"treatment": "seccomp", "wss": "256KiB", "reads": [0, *_powers(64, 16384, 4)]},
    ),
    "faults": Planned("faults", 8, {}, {"size": "2MiB", "batch": [1, 16, 32, 512]}),
    "batching": Planned("batching", 3, {}, {"batch": [1, 4, 64]}),
    "switches": Planned("switches", 4, {"wss": [0, "32KiB", "128KiB"]}, {"wss": [0, "32KiB"]}),
    "mixed": Planned("mixed", 6, {}, {"syscalls": [0, 4], "faults": [0, 1]}),
    "pollution": Planned(
        "pollution",
        6,
        {"wss": _powers(8 * KIB, 512 * KIB)},
        {"wss": _powers(8 * KIB, 128 * KIB, 4), "footprint": [0, "128KiB", "512KiB"]},
    ),
    "cold": Planned("cold", 9, {"pattern": ["reuse", "sparse", "code"]}),
    "cold-filter": Planned(
        "cold", 3, {"treatment": "seccomp", "bytes_between_calls": _powers(32 * KIB, 8 * MIB)}
    ),
    "itlb": Planned("itlb", 5, {}, {"entries": _powers(8, 2048)}),
    "invalidation": Planned("invalidation", 3, {}, {"hot_pages": [64, 256]}),
}

# A stored study may lack these, and its notebooks still replay.
LATER_RUNS = ("tables", "patterns", "wss", "wss-flush", "hit-ratio", "cold", "cold-filter")


def study_request(name: str, quick: bool) -> Request:
    """Returns the request for one of the study's runs, with the points that fit this machine."""
    if name not in STUDY:
        raise unknown_name("run", name, STUDY)
    planned = STUDY[name]
    settings, budget_s, rounds = planned.settings, planned.budget_s, DEFAULT_ROUNDS
    if quick:
        settings = {**settings, **planned.quick}
        budget_s, rounds = budget_s * QUICK_BUDGET_SHARE, _QUICK_ROUNDS
    return make_request(planned.experiment, settings, budget_s, rounds, what_fits=True)


def not_recorded(name: str, host: Host) -> Run:
    """Returns a run with no results, for a study that is older than that run."""
    planned = STUDY[name]
    experiment = find_experiment(planned.experiment, planned.settings)
    grid = experiment.grid(
        experiment.parameters, parse_settings(experiment.parameters, planned.settings)
    )
    reason = f"This study has no {name} run. A new study, or SOURCE = 'live', would measure it."
    points = tuple(
        Point(params, experiment.provenance(params), "result", reason) for params in grid
    )
    samples = pd.DataFrame(columns=[*BLOCK_COLUMNS, "elapsed_ns"])
    return Run(experiment=experiment.name, points=points, samples=samples, host=host)


def quickened(request: Request) -> Request:
    """Returns a request for the same points, in the time that a quick study would give them."""
    rounds = min(request.rounds, _QUICK_ROUNDS)
    return replace(request, budget_s=request.budget_s * QUICK_BUDGET_SHARE, rounds=rounds)
