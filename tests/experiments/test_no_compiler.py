"""Whatever needs a compiler names what is missing."""

import sys

import pytest

import syscost as sc
from syscost.host.description import describe_host
from syscost.machines.doctor import described_capabilities
from syscost.results.measure import measure_source


@pytest.fixture(params=["no C compiler: absent-cc", "headers are missing"])
def lacking(request, monkeypatch, tmp_path):
    if "compiler" in request.param:
        monkeypatch.setenv("CC", "absent-cc -pthread")
    else:
        monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    return request.param


def test_own_code_needs_one_even_where_the_kernels_are_built(lacking):
    with pytest.raises(sc.SyscostError, match=lacking):
        measure_source("long step(void) { return 1; }", {})
    assert lacking in described_capabilities(describe_host(0))["compiler"].remedy


def test_unbuilt_kernels_are_put_down_to_it(lacking, monkeypatch):
    monkeypatch.setitem(sys.modules, "syscost._kernels", None)
    for measure in (lambda: sc.measure("syscall"), lambda: sc.Study("quick")["calls"]):
        with pytest.raises(sc.SyscostError, match=f"not built.*{lacking}.*reinstall"):
            measure()
    assert lacking in sc.doctor().capabilities["kernels"].remedy
