"""Several syscosts on one machine. The cores here are made up, so other tests hold none of them."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from support import SYSCOST, cli_here, wait_until
from syscost.host import claims
from syscost.host.claims import claim_cores
from syscost.host.limits import choose_cpu
from syscost.study.make import measuring_with
from syscost.study.plan import study_request

HOLDER = """
import pathlib, sys
from syscost.host.claims import claim_cores
with claim_cores([int(sys.argv[1])], root=pathlib.Path(sys.argv[2])):
    print(flush=True)
    input()
"""


@pytest.fixture
def root(machine, monkeypatch):
    """Two cores of two hyperthreads each."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _pid: {0, 1, 2, 3})
    monkeypatch.setattr(claims, "_ours", claims._ThisThread())
    lists = enumerate(["0,2", "1,3"] * 2)
    return machine(
        {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": s for n, s in lists}
    )


@contextmanager
def held_by_another(cpu, root):
    command = [sys.executable, "-c", HOLDER, str(cpu), root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline()
            yield holder
        finally:
            holder.kill()


def test_a_free_core_is_taken_and_not_the_busy_ones_other_hyperthread(root):
    with held_by_another(1, root), claim_cores([3], movable=True, root=root) as turn:
        assert turn == (2, 0, False)


def test_a_chosen_cpu_is_waited_for_and_comes_free_when_its_holder_is_killed(root):
    with held_by_another(3, root) as holder, claim_cores([3], False, holder.kill, root) as turn:
        assert (turn.cpu, turn.crowded) == (3, False)
        assert turn.waited_s > 0


def test_a_holder_that_never_lets_go_is_waited_for_only_once(root, monkeypatch):
    monkeypatch.setattr(claims, "LONGEST_WAIT_S", 0.5)
    waits = []
    with held_by_another(3, root):
        for _ in range(2):
            waits.append(0)
            with claim_cores([3], False, lambda: waits.append(1), root) as turn:
                assert turn.crowded
    assert waits[-2:] == [1, 0]


def test_a_claim_within_a_claim_does_not_wait_for_itself(root):
    with claim_cores([3], root=root), claim_cores([3, 2], root=root) as turn:
        assert turn == (3, 0, False)


def test_claims_on_two_cores_in_opposite_orders_neither_deadlock_nor_overlap(root):
    inside, turns = [], []

    def claimant(cpus):
        for _ in range(3):
            with claim_cores(cpus, root=root) as turn:
                inside.append(cpus)
                threading.Event().wait(0.02)
                turns.append((len(inside), turn.crowded))
                inside.pop()

    threads = [threading.Thread(target=claimant, args=[cpus]) for cpus in ([2, 3], [3, 2]) * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert turns == [(1, False)] * 12


def test_a_measurement_says_that_it_waits_and_blames_no_neighbour(tmp_path):
    cpu, log = choose_cpu(), tmp_path / "log"
    words = ["measure", "syscall", "--set", "call=getpid", "--rounds", "2", "--budget", "0.2"]
    with log.open("w") as messages:
        with claim_cores([cpu]):
            command = [*SYSCOST, *words, "--cpu", str(cpu), "--json"]
            waiter = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=messages)
            wait_until(lambda: "they take turns" in log.read_text() or waiter.poll() is not None)
        run = json.loads(waiter.communicate()[0])
    assert log.read_text().count("they take turns") == 1
    assert run["complete"]
    assert run["queued_s"] > 0


def test_a_study_refuses_a_cpu_that_is_not_ours_and_writes_nothing(tmp_path):
    done = cli_here("study", "--cpu", 99999, "--out", tmp_path / "study")
    assert done.returncode == 2
    assert "CPU 99999 is not one" in done.stderr
    assert not (tmp_path / "study").exists()


def test_a_studys_options_reach_every_request_and_are_then_forgotten():
    first = min(os.sched_getaffinity(0))
    with measuring_with(first, counters=False):
        request = study_request("calls", quick=True)
    assert (request.cpu, request.movable, request.events) == (first, False, None)
    assert study_request("calls", quick=True).movable
