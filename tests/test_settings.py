"""Bad input is refused before anything runs, with its cause."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import syscost as sc
from syscost.experiments import job, pages
from syscost.experiments.request import make_request
from syscost.host.limits import Headroom
from syscost.units import parse_size


@pytest.fixture(autouse=True)
def nothing_runs(monkeypatch):
    monkeypatch.setattr(job.Job, "prepare", lambda _: pytest.fail("something ran"))


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4096", 4096),
        ("64KiB", 65536),
        (" 100 mib ", 100 << 20),
        ("1.5MiB", 3 << 19),
        ("2G", 2 << 30),
        (np.int64(8), 8),
        (1e6, 1_000_000),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@settings(max_examples=300)
@given(st.text("0123456789.eE-_ kMGiBx") | st.floats() | st.integers() | st.none())
def test_any_size_is_whole_bytes_or_a_clear_error(value):
    try:
        size = parse_size(value)
    except sc.SyscostError:
        return
    assert isinstance(size, int)
    assert size >= 0


@pytest.mark.parametrize(
    ("experiment", "given_settings", "cause"),
    [
        ("swep", {}, "Did you mean 'sweep'"),
        ("sweep", {"wws": 1}, "Unknown parameter 'wws'"),
        ("sweep", {"pages": "giant"}, "Bad pages.*base, thp, hugetlb"),
        ("sweep", {"wss": "lots"}, "Bad wss.*not a size"),
        ("sweep", {"wss": "100MB"}, "decimal or binary"),
        ("sweep", {"wss": -1}, "not negative"),
        ("sweep", {"wss": 0}, "less than one stride"),
        ("sweep", {"wss": "512TiB"}, "needs .* of memory"),
        ("sweep", {"stride": 12}, "multiple of 8"),
        ("sweep", {"reads": 1.5}, "whole number"),
        ("sweep", {"reads": True}, "not a number"),
        ("sweep", {"reads": []}, "no values"),
        ("sweep", {"reads": "1,000"}, "write 1000"),
        ("sweep", {"reads": 1, "rate": 100}, "not both"),
        ("sweep", {"rate": "nan"}, "finite"),
        ("sweep", {"tax_ns": 100}, "only to treatment=seccomp"),
        ("sweep", {"treatment": "seccomp", "call": "vdso"}, "never enters the kernel"),
        ("sweep", {"reads": range(100), "hot_pages": range(100)}, "10,000 points"),
        ("sweep", {"reads": range(10**15)}, "limit of 5,000 points"),
        ("sweep", {"reads": np.array(3)}, "neither a value nor a list"),
        ("syscall", {"budget": 0}, "Bad budget"),
        ("syscall", {"rounds": 0}, "Bad rounds"),
        ("syscall", {"cpu": 99999}, "CPU 99999"),
        ("syscall", {"resume": True}, "needs out"),
        ("syscall", {"out": "/"}, "it is a folder"),
    ],
)
def test_refusals(experiment, given_settings, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        sc.measure(experiment, **given_settings)


def test_the_memory_check_counts_every_working_set_and_names_the_limit(monkeypatch):
    limit = Headroom(300 << 20, "the cgroup limit memory.max")
    monkeypatch.setattr(pages, "memory_headroom", lambda: limit)
    make_request("sweep", {"wss": "150MiB"})
    with pytest.raises(sc.SyscostError, match=r"memory\.max leaves 300 MiB"):
        sc.measure("sweep", wss="150MiB", pages=["base", "thp"])


def test_a_grid_is_every_distinct_combination():
    grid = make_request("sweep", {"wss": "1MiB,1024KiB,2MiB", "reads": np.array([1, 2])}).grid
    assert [(p["wss"] >> 20, p["reads"]) for p in grid] == [(1, 1), (1, 2), (2, 1), (2, 2)]
