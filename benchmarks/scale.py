"""Do time and memory grow no faster than the grid, the working set and the number of runs?

Each case runs in a fresh process, as `scale.py CASE FACTOR FOLDER`.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

import syscost as sc
from common import Result
from syscost.core.installation import REFERENCE_RUNS
from syscost.core.run import load_run, save_run
from syscost.host.procfs import parse_fields

_FACTOR = 10
# Work that is exactly linear takes 10 times as long, give or take noise. Quadratic work takes 100.
_MOST_GROWTH = 12
_REPEATS = 2
# Spent at once, so that each point gets its fewest sets and no budget caps the time.
_NO_BUDGET_S = 0.001
# A sweep about as large as the default one.
_RECORDED = REFERENCE_RUNS / "huge-pages.parquet"
_RUNS = 5

Work = Callable[[], object]


def _sweep(folder: Path, **settings: object) -> Work:
    options = {"budget": _NO_BUDGET_S, "out": folder / "run.parquet", "progress": False}
    return lambda: sc.measure("sweep", **options, **settings).to_json()  # type: ignore[arg-type]


def measuring_a_grid(factor: int, folder: Path) -> Work:
    return _sweep(folder, hot_pages=range(64, 64 + factor))


def measuring_a_working_set(factor: int, folder: Path) -> Work:
    return _sweep(folder, wss=f"{100 * factor}MiB")


def analysing_a_grid(factor: int, folder: Path) -> Work:
    """The recorded points, again and again with one more hot page. Only the time is of use."""
    run, path = load_run(_RECORDED), folder / "run.parquet"
    own = run.samples[run.samples["point"].isin(run.results)]
    points, tables = list(run.points), [run.samples]
    for more in range(1, factor):
        tables.append(own.assign(point=own["point"] + len(points)))
        points += [
            replace(point, params=point.params | {"hot_pages": point.params["hot_pages"] + more})
            for point in run.results.values()
        ]
    save_run(replace(run, points=tuple(points), samples=pd.concat(tables)), path)

    def analyse() -> object:
        loaded = sc.load(path)
        return loaded.to_json(), sc.fit(loaded), sc.explain(loaded)

    return analyse


def _copies(factor: int, folder: Path) -> list[Path]:
    paths = [folder / f"{number}.parquet" for number in range(_RUNS * factor)]
    return [Path(shutil.copy(_RECORDED, path)) for path in paths]


def fleet_of_runs(factor: int, folder: Path) -> Work:
    _copies(factor, folder)
    return lambda: sc.fleet(folder).to_json()


def fit_of_runs(factor: int, folder: Path) -> Work:
    paths = _copies(factor, folder)
    return lambda: sc.fit(*paths)


def comparison_of_runs(factor: int, folder: Path) -> Work:
    treated = {path.stem: path for path in _copies(factor, folder)}
    return lambda: sc.compare(_RECORDED, treated).to_json()


_CASES = {
    case.__name__: (case, sizes)
    for case, sizes in (
        (measuring_a_grid, "21 to 210 points"),
        (analysing_a_grid, "22 to 220 points"),
        (measuring_a_working_set, "100 to 1,000 MiB"),
        (fleet_of_runs, f"{_RUNS} to {_RUNS * _FACTOR}"),
        (fit_of_runs, f"{_RUNS} to {_RUNS * _FACTOR}"),
        (comparison_of_runs, f"{_RUNS} to {_RUNS * _FACTOR}"),
    )
}


def _cost_here(name: str, factor: int, folder: Path) -> tuple[float, float]:
    """The faster of two tries, so that imports are left out; and MiB with the largest worker."""
    work, seconds = _CASES[name][0](factor, folder), []
    for _ in range(_REPEATS):
        started = time.monotonic()
        work()
        seconds.append(time.monotonic() - started)
    # Its own ru_maxrss would start from that of the process which ran it.
    own_kib = int(parse_fields(Path("/proc/self/status").read_text())["VmHWM"].split()[0])
    return min(seconds), (own_kib + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def _cost(name: str, factor: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, name, str(factor), folder]
        return list(json.loads(subprocess.check_output(command)))


def scale() -> Iterator[Result]:
    for name, (_, sizes) in _CASES.items():
        costs = zip(_cost(name, 1), _cost(name, _FACTOR), strict=True)
        for (small, large), (what, unit, spec) in zip(
            costs, (("time", "s", ".2f"), ("peak memory", "MiB", ",.0f")), strict=True
        ):
            yield Result(
                f"{name.replace('_', ' ').capitalize()}, {sizes}: {what}",
                f"{small:{spec}} to {large:{spec}} {unit}, {large / small:.1f}×",
                f"linear: {_MOST_GROWTH}× with noise",
                large / small <= _MOST_GROWTH,
            )


if __name__ == "__main__":
    print(json.dumps(_cost_here(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))))
