"""Does a quick study complete on a restricted host, and say what it left out?

tests/subjects/sandbox.c restricts the study's own processes, and changes nothing else.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from common import SYSCOST, Result

_SANDBOX = Path(__file__).parents[1] / "tests" / "subjects" / "sandbox.c"
_NOBODY = 65534
_GIB = 1 << 30


class Restriction(NamedTuple):
    facilities: Sequence[str] = ()
    # What the study's warnings must mention.
    left_out: Sequence[str] = ()
    folder: str = "study"


_ALONE = {
    "unprivileged": Restriction(["capabilities"]),
    "one_cpu": Restriction(["cpus"], ["only one core"]),
    "no_thp": Restriction(["thp"], ["PR_SET_THP_DISABLE"]),
    "data_limit": Restriction([f"data={2 * _GIB}"]),
    "address_limit": Restriction([f"address={4 * _GIB}"], ["ulimit -v"]),
    "seccomp": Restriction(["perf", "io_uring"], ["io_uring was refused", "A seccomp filter"]),
    "spaces": Restriction(folder="a folder with spaces"),
}
_TOGETHER = Restriction(
    [name for each in _ALONE.values() for name in each.facilities],
    [words for each in _ALONE.values() for words in each.left_out],
    _ALONE["spaces"].folder,
)


def _can_be_nobody(sandbox: Path, home: Path) -> bool:
    """Not if this is no root, or if Python or syscost lies in a private folder."""
    command = [str(sandbox), f"user={_NOBODY}", *SYSCOST, "--version"]
    return subprocess.run(command, cwd=home, capture_output=True).returncode == 0


def _study_under(restriction: Restriction) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        sandbox, home = Path(scratch, "sandbox"), Path(scratch, restriction.folder)
        subprocess.run(["cc", _SANDBOX, "-o", sandbox], check=True)
        home.mkdir()
        facilities = list(restriction.facilities)
        if "capabilities" in facilities and _can_be_nobody(sandbox, home):
            facilities[facilities.index("capabilities")] = f"user={_NOBODY}"
            for folder in (scratch, home):
                os.chown(folder, _NOBODY, _NOBODY)
        command = [*SYSCOST, "study", "--quick", "--out", str(home / "out"), "--json"]
        started = time.monotonic()
        done = subprocess.run(
            [sandbox, ",".join(facilities), *command] if facilities else command,
            cwd=home,
            env=os.environ | {"HOME": str(home), "TMPDIR": str(home)},
            capture_output=True,
            text=True,
        )
        what = f"Quick study with {', '.join(facilities) or 'no sandbox'}, in `{home.name}`"
        if done.returncode or not (home / "out" / "index.html").exists():
            cause = " ".join(done.stderr.split())[-300:]
            yield Result(what, f"exit {done.returncode}: {cause}", "completes", False)
            return
    yield Result(what, f"completed in {time.monotonic() - started:.0f} s", "completes", True)
    if expected := restriction.left_out:
        warnings = " ".join(json.loads(done.stdout)["warnings"])
        said = [words for words in expected if words in warnings]
        yield Result("Its warnings name", "; ".join(said), "; ".join(expected), said == expected)


def _benchmark(name: str, restriction: Restriction) -> Callable[[], Iterator[Result]]:
    def benchmark() -> Iterator[Result]:
        return _study_under(restriction)

    benchmark.__name__ = f"host_{name}"
    return benchmark


BENCHMARKS = [_benchmark(*named) for named in (_ALONE | {"all": _TOGETHER}).items()]
