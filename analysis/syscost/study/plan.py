"""The runs of a study. It measures them once, on one schedule, and the notebooks read them."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from syscost.core.errors import unknown_name
from syscost.core.installation import REFERENCE_RUNS, why_no_compiling
from syscost.core.parameters import parse_settings
from syscost.core.run import BLOCK_COLUMNS, Point, Run, load_run
from syscost.core.schemas import Host
from syscost.core.units import KIB, MIB
from syscost.experiments.catalog import find_experiment, make_request
from syscost.experiments.kernel import stored_kernel
from syscost.experiments.wss import WSS_SIZES
from syscost.results.recording import CELL_RUNS, budget_share
from syscost.sampling.request import Quoted, Request
from syscost.stats.estimate import MIN_ROUNDS

# A few runs by themselves get this long in all, so that their rounds can be a second apart.
_LEAST_TOTAL_S = 9.0
# The budget of a run of a lesson's own C. On one schedule it need not wait between its rounds.
_OWN_KERNEL_S = 0.8


class Planned(NamedTuple):
    """One of the study's runs: what to measure, and how long its first six rounds may take."""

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
    "calls": Planned("syscall", 1, {}),
    "reach": Planned("reach", 2, {}, {"entries": [*_powers(8, 2048), 3072, 4096, 6144]}),
    "hot-pages": Planned(
        "sweep",
        3,
        {
            "reads": 0,
            "hot_pages": [0, *_powers(16, 8192)],
            "treatment": ["flush", "placebo", "none"],
        },
        {"hot_pages": [0, 16, 64, 256, 512, 1024, 4096, 8192]},
    ),
    "huge-pages": Planned(
        "sweep",
        2.5,
        {"pattern": "chase", "wss": "64MiB", "pages": ["base", "thp"], "reads": _powers(4, 4096)},
        {"wss": "16MiB", "reads": _powers(4, 1024, 4)},
    ),
    "flush": Planned(
        "sweep",
        3.5,
        {"wss": ["256KiB", "100MiB"], "pages": ["base", "thp"], "reads": [0, *_powers(64, 131072)]},
        {"wss": ["256KiB", "32MiB"], "reads": [0, *_powers(64, 65536, 4)]},
    ),
    "jump": Planned(
        "sweep",
        8,
        {"treatment": ["flush", "placebo", "none"], "pattern": "reuse", "reads": _JUMP_READS},
        {"wss": "32MiB", "reads": [*_powers(256, 65536), 196608, 393216]},
    ),
    "tables": Planned(
        "sweep",
        2,
        {"pattern": "reuse", "wss": "64MiB", "tables": ["cold", "reread"], "reads": _ABOUT_L2},
        {"wss": "16MiB", "reads": _powers(512, 65536)},
    ),
    "patterns": Planned(
        "sweep",
        2,
        {"pattern": ["stream", "reuse", "chase"], "wss": "4MiB", "reads": _powers(512, 65536)},
        {"reads": _powers(1024, 65536)},
    ),
    "wss": Planned(
        "wss",
        4.5,
        {"wss": [size for size in WSS_SIZES if size <= 128 * MIB]},
        {"wss": _powers(8 * KIB, 64 * MIB), "pages": "base"},
    ),
    "wss-flush": Planned(
        "sweep",
        2.5,
        {
            "rate": 20_000,
            "pattern": ["stream", "chase"],
            "wss": [0, *_powers(64 * KIB, 64 * MIB, 4)],
        },
        {"wss": [0, *_powers(256 * KIB, 16 * MIB, 4)]},
    ),
    "hit-ratio": Planned(
        "sweep",
        3,
        {"rate": 50_000, "wss": _powers(256 * KIB, 64 * MIB, 4)},
        {"wss": _powers(256 * KIB, 4 * MIB, 4)},
    ),
    "seccomp": Planned(
        "sweep",
        1,
        {"treatment": "seccomp", "wss": "256KiB", "reads": [0, *_powers(64, 16384, 4)]},
    ),
    # A pass over more would outlast a time slice, and so never be quiet beside a busy process.
    "faults": Planned("faults", 2, {"size": "4MiB"}, {"size": "2MiB", "batch": [1, 16, 32, 512]}),
    "batching": Planned("batching", 1, {}, {"batch": [1, 4, 64]}),
    "switches": Planned("switches", 1, {"wss": [0, "32KiB", "128KiB"]}, {"wss": [0, "32KiB"]}),
    "mixed": Planned("mixed", 1.5, {}, {"syscalls": [0, 4], "faults": [0, 1]}),
    "pollution": Planned(
        "pollution",
        1.5,
        {"wss": _powers(8 * KIB, 512 * KIB)},
        {"wss": _powers(8 * KIB, 128 * KIB, 4), "footprint": [0, "128KiB", "512KiB"]},
    ),
    # Only the default sizes stop sooner for sparse work, which maps 64 times as much as it reads.
    "cold": Planned("cold", 3, {"pattern": ["reuse", "sparse", "code"]}),
    "cold-filter": Planned(
        "cold", 1, {"treatment": "seccomp", "bytes_between_calls": _powers(32 * KIB, 8 * MIB)}
    ),
    "itlb": Planned("itlb", 1, {}, {"entries": _powers(8, 2048)}),
    "invalidation": Planned("invalidation", 1, {}, {"hot_pages": [64, 256]}),
}

# About a quarter of the L2 cache between calls, or about twice its size.
_EITHER_SIDE_OF_L2 = " or ".join(
    f"{times} / 1.3 <= bytes_between_calls / @l2 <= {times} * 1.3" for times in (0.25, 2)
)
# The figures that the lessons' findings quote, by their run or by the name of a lesson's kernel.
# Where a finding takes the difference of two, each needs more than the usual precision.
QUOTED = {
    "calls": Quoted(["ns"], "call in ('function', 'getpid')"),
    "reach": Quoted(["translation_ns"], "pages == 'base' and 2048 <= entries <= 6144"),
    "hot-pages": Quoted(["refill_ns"], "treatment == 'flush' and 0 < hot_pages <= 256"),
    "jump": Quoted(["refill_ns"], f"treatment == 'flush' and ({_EITHER_SIDE_OF_L2})"),
    "patterns": Quoted(["refill_ns"], _EITHER_SIDE_OF_L2),
    "tables": Quoted(["refill_ns"], _EITHER_SIDE_OF_L2),
    "seccomp": Quoted(["added_ns"], "reads <= 64"),
    "faults": Quoted(
        ["ns"],
        "pages == 'base' and order == 'sequential' and touch_every == 1 and batch in (1, 32)",
        precision=0.04,
    ),
    "batching": Quoted(["ns"], "batch == 64 and method != 'io_uring'", 0.04),
    "switches": Quoted(["switch_ns"], "cores == 1 and between == 'threads' and wss == 0"),
    "mixed": Quoted(["ns", "added_ns"]),
    "pollution": Quoted(
        ["direct_ns", "indirect_ns"], f"footprint == {128 * KIB} and wss == {32 * KIB}"
    ),
    "cold": Quoted(["ns"], f"pattern == 'reuse' and ({_EITHER_SIDE_OF_L2})"),
    "cold-filter": Quoted(["path_ns"], _EITHER_SIDE_OF_L2),
    "itlb": Quoted(["refill_ns_per_page"], "pages == 'base' and entries <= 1024"),
    "invalidation": Quoted(["added_ns"], "hot_pages != 64"),
    "unmap": Quoted(["ns"], "op == 'munmap'"),
}

# A stored study may lack these, and its notebooks still replay.
LATER_RUNS = ("tables", "patterns", "wss", "wss-flush", "hit-ratio", "cold", "cold-filter")


def study_request(name: str, quick: bool, effort: float = 1) -> Request:
    """Returns the request for one of the study's runs, with the points that fit this machine."""
    if name not in STUDY:
        raise unknown_name("run", name, STUDY)
    planned = STUDY[name]
    settings = {**planned.settings, **(planned.quick if quick else {})}
    budget_s = planned.budget_s * budget_share(quick) * effort
    request = make_request(planned.experiment, settings, budget_s, MIN_ROUNDS, what_fits=True)
    return replace(request, quoted=QUOTED.get(name), is_incidental=True)


def spaced_out(requests: Mapping[str, Request], quick: bool = False) -> dict[str, Request]:
    """Returns requests for one schedule, with more time if their rounds would be too close."""
    total_s = sum(request.budget_s for request in requests.values())
    factor = max(_LEAST_TOTAL_S * budget_share(quick) / total_s, 1) if requests else 1
    return {name: replace(each, budget_s=factor * each.budget_s) for name, each in requests.items()}


def study_requests(names: Sequence[str], quick: bool) -> dict[str, Request]:
    """Returns the requests for some of the study's runs, which are to be measured together."""
    return spaced_out({name: study_request(name, quick) for name in names}, quick)


def kernel_requests(code: str, quick: bool, effort: float = 1) -> dict[str, Request]:
    """Returns a request for each run of C that lessons with that `code` will ask for, by its name.

    The reference study says which those are. A lesson then finds its run made already.
    """

    def request_like(run: Run) -> Request:
        budget_s = _OWN_KERNEL_S * budget_share(quick) * effort
        request = make_request(stored_kernel(run), run.plan["settings"], budget_s, MIN_ROUNDS)
        return replace(request, quoted=QUOTED.get(run.experiment), is_incidental=True)

    paths = [] if why_no_compiling() else sorted(REFERENCE_RUNS.glob(f"{CELL_RUNS}/measure*"))
    runs = {f"{CELL_RUNS}/{path.stem}": load_run(path) for path in paths}
    asked = {
        n: r for n, r in runs.items() if "source" in r.plan and r.plan["source"].strip() in code
    }
    # Each waits for the compiler.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(asked, pool.map(request_like, asked.values()), strict=True))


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
    rounds = min(request.rounds, MIN_ROUNDS)
    return replace(request, budget_s=request.budget_s * budget_share(True), rounds=rounds)
