"""The sampler, every kernel, the simulator and the probe's library run clean under sanitizers."""

import importlib.util
import os
import subprocess

import pytest

import syscost as sc
from support import CHECKOUT, SUBJECTS, built
from syscost.experiments.catalog import EXPERIMENTS, make_request
from syscost.experiments.kernel import own_experiment
from syscost.experiments.syscall import CALLS, OPERATIONS
from syscost.sampling.declaration import Bench
from syscost.sampling.plan import Event, Visit
from syscost.sampling.request import declare
from syscost.sampling.worker import decode_records, encode_plan
from syscost.treatments.catalog import REAL, TREATMENTS

SOURCES = CHECKOUT / "kernels_c"
COMPILER = ["cc", "-Og", "-std=gnu11", "-pthread", "-fno-sanitize-recover=all", f"-I{SOURCES}"]
# Looking for leaks takes ptrace, which a container may forbid.
ENVIRONMENT = {"ASAN_OPTIONS": "detect_leaks=0"} | dict(os.environ)
# Software events, which need no PMU: the task's clock and its page faults.
EVENTS = [Event("core", "cpu_cycles", 1, 1), Event("core", "instructions", 1, 2)]
STAND_INS = [name for name in TREATMENTS if name not in REAL]
PAGES = {"pages": "base,thp,hugetlb"}
# Odd sizes, so that no last element happens to have room after it.
SETTINGS = {
    "syscall": {"call": [*CALLS, *OPERATIONS]},
    "sweep": PAGES
    | {"treatment": STAND_INS, "pattern": "stream,chase", "wss": 70_008, "stride": [8, 200]}
    | {"hot_pages": "0,7", "reads": "0,1001"},
    "reach": PAGES | {"entries": "1,77"},
    "faults": PAGES | {"size": "2100KiB", "touch_every": "1,7", "batch": [1, 5, 999]},
    "batching": {"message_bytes": "8,1000", "batch": "1,7,1024"},
    "switches": {"wss": "0,1000"},
    "mixed": {"treatment": "flush,placebo,none", "hot_pages": "0,7", "syscalls": 3, "faults": 3},
    "pollution": {"footprint": "0,5000", "wss": "1KiB,9000"},
    "cold": PAGES
    | {"call": "read,open", "pattern": "reuse,sparse,code", "bytes_between_calls": "0,5000"},
    "invalidation": {"hot_pages": "0,7", "invalidated": "1,2,35"},
    "itlb": PAGES | {"entries": "1,77"},
    "shootdown": {"pages": "1,35"},
    "wss": PAGES | {"treatment": "none,flush", "pattern": "reuse,chase", "wss": "64,70008,3MiB"},
}


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    program = tmp_path_factory.mktemp("sanitized") / "worker"
    sources = [*SOURCES.glob("*.c"), *SOURCES.glob("simulator/*.c")]
    # At a fixed address, since older ASans collide with a newer kernel's random ones.
    flags = ["-fsanitize=address,undefined", "-no-pie", "-ldl", "-o", program]
    subprocess.run([*COMPILER, SUBJECTS / "sanitized.c", *sources, *flags], check=True)

    def run(*words, plan="", **variables):
        options = {"input": plan.encode(), "env": ENVIRONMENT | variables, "timeout": 200}
        return subprocess.run([program, *words], capture_output=True, **options)

    return run


def check_a_round(sanitized, request, **variables):
    bench = Bench(request.host, request.cpu, request.worker)
    groups = declare(request, request.experiment.calibrate(request.grid, bench))[1]
    order = sorted(range(len(groups)), key=lambda number: groups[number].stage)
    # The sampler sizes the blocks of every other visit.
    visits = [Visit(number, 2, 2, iterations=3 if number % 2 else None) for number in order]
    waiting = {"patience_ns": 1_000_000, "quiet_cycles": 1, "gap_ns": 1000}
    plan = encode_plan(groups, visits, EVENTS, cpu=request.cpu, seed=1, **waiting)
    done = sanitized(plan=plan, **variables)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    records = decode_records(done.stdout)
    assert len(records.visits) + len(records.refusals) == len(groups)
    assert len(records.visits) >= len(groups) / 4


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_under_every_treatment(sanitized, name):
    check_a_round(sanitized, make_request(name, SETTINGS[name]))


@pytest.mark.parametrize("name", ["sweep", "syscall"])
def test_ssbd_and_a_real_profile(sanitized, tmp_path, name):
    profile = tmp_path / "profile.json"
    profile.write_text('{"defaultAction": "SCMP_ACT_ALLOW"}')
    settings = {"treatment": ["none", "ssbd", f"seccomp:{profile}"], "call": "read"}
    small = {"wss": 70_008, "reads": 1001} if name == "sweep" else {}
    check_a_round(sanitized, make_request(name, settings | small))


def test_tables_reread_and_no_working_set(sanitized):
    settings = {"tables": "reread", "pattern": "reuse", "wss": "0,200KiB", "reads": "1,9000"}
    check_a_round(sanitized, make_request("sweep", settings))


@pytest.mark.parametrize("prepare", ["", "void sc_own_prepare(void) {}"])
def test_a_users_own_code(sanitized, tmp_path, prepare):
    """Not through cffi, whose library would need Python in the worker."""
    source, library = tmp_path / "own.c", tmp_path / "own.so"
    source.write_text(
        """
        #include <sys/syscall.h>
        #include <unistd.h>
        long count;
        struct { const char *name; long *total; } sc_own_metrics[] = {{"count", &count}, {0}};
        void sc_own_open(const long *settings) {}
        void sc_own_close(void) {}
        void sc_own_help(long index) {}
        long sc_own_run(long steps, long tag) { while (steps--) syscall(SYS_getppid); return 0; }
        """
        + prepare
    )
    subprocess.run([*COMPILER, "-shared", "-fPIC", source, "-o", library], check=True)
    kernel = sc.Kernel("mine", source.read_text() + "void helper(long index) {}", time_limit=60)
    request = make_request(own_experiment(kernel, ["n"]), {"treatment": STAND_INS, "n": 1})
    check_a_round(sanitized, request, SYSCOST_OWN_KERNEL=str(library))


def test_the_simulator_in_every_configuration(sanitized):
    done = sanitized("simulate")
    assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.mark.parametrize(
    ("misuse", "finding"), [("overrun", "heap-buffer-overflow"), ("divide", "division by zero")]
)
def test_each_sanitizer_can_fail(sanitized, misuse, finding):
    done = sanitized(misuse)
    assert done.returncode
    assert finding in done.stderr.decode()


def test_the_probes_library_has_no_undefined_behaviour(tmp_path, monkeypatch):
    shared = [SOURCES / f"{name}.c" for name in ("failure", "filter", "flush", "mapping", "plan")]
    flags = ["-fsanitize=undefined", "-fvisibility=hidden", "-shared", "-fPIC"]
    shim = tmp_path / "shim.so"
    subprocess.run([*COMPILER, *flags, *SOURCES.glob("probe/*.c"), *shared, "-o", shim], check=True)
    usual, asked = importlib.util.find_spec, []

    def find_spec(name, *rest):
        asked.append(name)
        if name == "syscost._shim":
            return importlib.util.spec_from_file_location(name, shim)
        return usual(name, *rest)

    monkeypatch.setattr(importlib.util, "find_spec", find_spec)
    monkeypatch.setenv("UBSAN_OPTIONS", f"log_path='{tmp_path / 'finding'}'")
    for treatment in ("seccomp", "flush"):
        options = {"treatment": treatment, "seconds": 0.3, "rounds": 1, "progress": False}
        probed = sc.probe([built("probe_subject"), "child"], **options)
        assert probed.to_json()["seen_share"] > 0.5
    assert "syscost._shim" in asked
    assert [path.read_text() for path in tmp_path.glob("finding*")] == []
