"""The kernels build for arm64 without a warning, and do the same work there under emulation."""

import subprocess

import pytest

from support import CHECKOUT, SUBJECTS
from syscost.experiments.catalog import make_request
from syscost.sampling.plan import Visit
from syscost.sampling.request import declare
from syscost.sampling.worker import decode_records, encode_plan

SOURCES = CHECKOUT / "kernels_c"
FLAGS = ["-O2", "-std=gnu11", "-Wall", "-Wextra", "-Werror"]
PAGE = 16384
TOTAL = 3 * (4 + 2)


@pytest.fixture(scope="module")
def worker(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm64")
    (folder / "main.c").write_text("int sc_run_round(void); int main() { return sc_run_round(); }")
    compiler = [program("aarch64-linux-gnu-gcc"), *FLAGS]
    sources = [folder / "main.c", *SOURCES.glob("*.c"), *SOURCES.glob("simulator/*.c")]
    subprocess.run([*compiler, "-static", *sources, "-o", folder / "worker"], check=True)
    return [program("qemu-aarch64"), "-p", str(PAGE), folder / "worker"]


def test_the_probes_library_builds_and_a_program_runs_under_it(program, tmp_path):
    shared = [SOURCES / f"{name}.c" for name in ("failure", "filter", "flush", "mapping", "plan")]
    compiler = [program("aarch64-linux-gnu-gcc"), *FLAGS, "-pthread"]
    sources = [*SOURCES.glob("probe/*.c"), *shared]
    subprocess.run(
        [*compiler, "-shared", "-fPIC", *sources, "-o", tmp_path / "shim.so"], check=True
    )
    subject = SUBJECTS / "probe_subject.c"
    subprocess.run([*compiler, subject, "-o", tmp_path / "subject"], check=True)
    emulator = [program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    preload = ["-E", f"LD_PRELOAD={tmp_path / 'shim.so'}"]
    done = subprocess.run(
        [*emulator, *preload, tmp_path / "subject", "cancel"], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("experiment", "settings", "checksum"),
    [
        ("itlb", {"pages": "base", "entries": 50}, TOTAL * 50),
        ("reach", {"pages": "base", "entries": 2}, TOTAL // 2 * (PAGE + 64)),
        ("batching", {"method": "mmsg", "batch": 5}, sum(range(5 * TOTAL + 1))),
        ("switches", {"between": "threads", "cores": 1, "wss": 640}, TOTAL * 21),
        ("pollution", {"call": "none", "wss": 1024}, TOTAL * 4 * sum(range(0, 1024, 64))),
        # Not `faults`: the emulator's mincore answers in the host's pages.
        ("mixed", {"syscalls": 0, "switches": 0, "faults": 1, "treatment": "none"}, TOTAL),
    ],
)
def test_a_plan_for_16_kib_pages_runs(worker, experiment, settings, checksum):
    request = make_request(experiment, settings)
    request.host.update(architecture="aarch64", page_bytes=PAGE)
    groups = declare(request, request.grid)[1]
    plan = encode_plan(groups, [Visit(0, 3, 3, iterations=4)], cpu=request.cpu, seed=1)
    done = subprocess.run(worker, input=plan.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    assert decode_records(done.stdout).visits[0]["arms"][0]["checksum"] == checksum
