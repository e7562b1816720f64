"""Helpers for tests: the command line, processes, single groups, and made-up runs."""

import atexit
import functools
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest

from syscost.cli import main
from syscost.core.run import Point, Run
from syscost.experiments.catalog import make_request
from syscost.host.limits import choose_cpu
from syscost.results.measurement import Measurement
from syscost.sampling.plan import Visit
from syscost.sampling.request import declare
from syscost.sampling.worker import decode_records, encode_plan, run_worker, worker_command

SYSCOST = [sys.executable, "-m", "syscost"]
CHECKOUT = Path(__file__).parents[1]
FIXTURES = CHECKOUT / "tests" / "fixtures"
# C programs that tests compile and run.
SUBJECTS = CHECKOUT / "tests" / "subjects"
KIB, MIB = 1 << 10, 1 << 20
HOST = {
    "page_bytes": 4096,
    "caches": [
        {"level": 1, "bytes": 32 * KIB},
        {"level": 2, "bytes": MIB},
        {"level": 3, "bytes": 32 * MIB},
    ],
}


def cli(*words, **options):
    command = [*SYSCOST, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)


def cli_here(*words):
    """As `cli`, but in this process, which saves a second of imports."""
    command, out, err, status = ["syscost", *map(str, words)], io.StringIO(), io.StringIO(), 0
    with mock.patch("sys.argv", command), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return subprocess.CompletedProcess(command, status, out.getvalue(), err.getvalue())


def cli_json(*words, run=cli, **options):
    done = run(*words, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class TimingMiss(AssertionError):
    """An assertion about real times failed, which a busy neighbour can cause."""


@contextmanager
def timing():
    """Marks the assertions of a `@timed` test that depend on real times."""
    try:
        yield
    except AssertionError as error:
        raise TimingMiss(str(error)) from error


def timed(test):
    """Measures again if an assertion under `with timing()` fails, since a neighbour may take the
    core for the whole of one measurement. Any other failure ends the test at once."""

    @functools.wraps(test)
    def attempts(*args, **kwargs):
        for pause_s in (1, 3, 6):
            try:
                return test(*args, **kwargs)
            except TimingMiss as miss:
                warnings.warn(f"{test.__name__} is measuring again: {miss!r}", stacklevel=1)
                time.sleep(pause_s)
        return test(*args, **kwargs)

    return attempts


def skip_if_every_call_flushes(run):
    if run.host["pti"] and not run.host["pcid"]:
        pytest.skip("with PTI and no PCID, every system call flushes the TLB already")


@functools.cache
def built(name, *flags):
    """One of the tests' C programs, compiled into a folder whose name has a space."""
    folder = Path(tempfile.mkdtemp(prefix="syscost tests "))
    atexit.register(shutil.rmtree, folder)
    source = SUBJECTS / f"{name}.c"
    subprocess.run(["cc", "-O1", "-pthread", source, *flags, "-o", folder / name], check=True)
    return folder / name


def without(facilities, *command):
    """Runs a command in sandbox.c. Under a limit on files, Python would cut its .pyc short."""
    return subprocess.run(
        [built("sandbox"), facilities, *map(str, command)],
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=400,
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def workers_of(parent):
    """The live worker processes whose parent is `parent`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            fields = (folder / "stat").read_text().rpartition(")")[2].split()
            if int(fields[1]) == parent and b"sc_run_round" in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
        except OSError:
            continue
    return found


def busy_worker(parent, seconds=0.5):
    """One that is well into its work, unlike the brief ones that calibrate."""
    for pid in workers_of(parent):
        with suppress(psutil.Error):
            if psutil.Process(pid).cpu_times().user > seconds:
                return pid
    return None


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


SETS, ITERATIONS, WARM_UP = 5, 30, 2
TOTAL = SETS * (ITERATIONS + WARM_UP)
VISIT = Visit(0, SETS, SETS, iterations=ITERATIONS)


def group_for(experiment, which=0, **settings):
    request = make_request(experiment, settings)
    return declare(request, request.grid)[1][which]


def arms_of(group, visit=VISIT):
    return run_worker([group], [visit], choose_cpu(), seed=1).visits[0]["arms"]


def traced(program, group, tmp_path, *options, sets=SETS):
    """strace's log of a worker that runs the group."""
    visit = Visit(0, sets, sets, iterations=ITERATIONS)
    plan = encode_plan([group], [visit], cpu=choose_cpu(), seed=1)
    command = [program("strace"), *options, "-o", tmp_path / "log", *worker_command()]
    done = subprocess.run(command, input=plan.encode(), capture_output=True, check=True)
    assert decode_records(done.stdout).visits
    return (tmp_path / "log").read_text()


def sweep_params(**changes):
    return {
        "treatment": "flush",
        "pages": "base",
        "wss": 100 * MIB,
        "stride": 64,
        "pattern": "stream",
        "hot_pages": 64,
        "reads": 0,
    } | changes


def made_up_run(points, experiment="sweep", rounds=9, sets=5, noise=0.0, seed=0, host=HOST):
    """`points` are (params, arms) or (params, arms, role). An arm is its ns, or its metrics."""
    random = np.random.default_rng(seed)
    blocks = []
    for number, (_, arms, *_) in enumerate(points):
        for round_, set_ in np.ndindex(rounds, sets):
            for arm, metrics in arms.items():
                totals = metrics if isinstance(metrics, dict) else {"elapsed_ns": metrics}
                blocks.append(
                    {"point": number, "round": round_, "set": set_, "arm": arm, "iterations": 10}
                    | {"canary_ns": 700.0, "khz": 3e6, "preemptions": 0.0}
                    | {k: 10 * v * (1 + noise * random.normal()) for k, v in totals.items()}
                )
    logs = [
        {"started_s": float(i), "throttled_periods": 0, "regions": [], "refusals": []}
        for i in range(rounds)
    ]
    return Run(
        experiment,
        tuple(Point(params, "simulated", *role) for params, _, *role in points),
        pd.DataFrame(blocks),
        host,
        {"rounds": rounds},
        tuple(logs),
    )


def made_up_sweep(settings, cost, **options):
    """`cost(params)` gives the time added outside the hot pages, and inside them."""
    points = []
    for changes in settings:
        params = sweep_params(**changes)
        ns = 500 + 5 * params["reads"] + 5 * params["hot_pages"]
        outside, inside = cost(params)
        treated, control = {"elapsed_ns": ns + outside + inside}, {"elapsed_ns": ns}
        if hot_ns := 5 * params["hot_pages"]:
            treated["hot_ns"], control["hot_ns"] = hot_ns + inside, hot_ns
        points.append((params, {"plain": ns, "treated": treated, "control": control}))
    return Measurement(made_up_run(points, **options))
