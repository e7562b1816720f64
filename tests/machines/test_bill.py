"""The bill of a kernel's mitigations, on hosts whose costs are known."""

import ctypes
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

import syscost as sc
from support import FIXTURES, HOST, cli_here, cli_json, made_up_run
from syscost.host.description import STORE_BYPASS, describe_host
from syscost.host.limits import choose_cpu
from syscost.machines import bill as billing, doctor, prices
from syscost.machines.prices import published_cpu
from syscost.results.measurement import Measurement

SPECTRE = "Mitigation: Retpolines; IBPB: conditional; IBRS_FW; STIBP: disabled; RSB filling"
STATES = {"spectre_v2": SPECTRE, "mds": "Mitigation: Clear CPU buffers; SMT vulnerable"}
RATES = "syscalls_per_cpu_s,context_switches_per_cpu_s\n100000,10000\n"
OLD_SSBD = {
    "spec_store_bypass": "Mitigation: Speculative Store Bypass disabled via prctl and seccomp"
}
ASKS_FOR_SSBD = """
import ctypes, os
ctypes.CDLL(None).prctl(53, *map(ctypes.c_ulong, (0, 4, 0, 0)))
print(flush=True)
while True: os.getppid()
"""


def cpu(family, model, stepping=3, vendor="GenuineIntel"):
    return {"vendor": vendor, "family": str(family), "model": str(model), "stepping": str(stepping)}


def boot(ns, pti=True, states=STATES, model=94, **facts):
    """A made-up run of getpid, on a Skylake desktop at 3 GHz."""
    host = HOST | {"cpu": cpu(6, model), "pti": pti, "pcid": True, "mitigations": states}
    return Measurement(
        made_up_run([({"call": "getpid"}, {"plain": ns})], "syscall", host=host | facts)
    )


def can_ask_for_ibpb():
    return ctypes.CDLL(None).prctl(52, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 3


def by_name(bill):
    return {charge.mitigation: charge for charge in bill.charges}


def test_published_cycles_times_a_programs_rates_are_its_bill():
    bill = sc.bill(boot(500), RATES)
    charges = by_name(bill)
    assert charges["PTI"].ns.value == approx(2 * 191 / 3)
    assert {charge.provenance for charge in bill.charges} == {"published"}
    # A process pays for a conditional IBPB only if it asks.
    assert bill.overhead.value == approx(((382 + 518) * 110_000 + 130 * 10_000) / 3e9)
    assert bill.unpriced == ["retpolines"] and charges["IBPB"].overhead.value > 0
    assert "is incomplete" in repr(bill).splitlines()[0] and "Behrens" in repr(bill)


def test_an_unlisted_cpu_without_pti_is_unknown_and_not_free():
    bill = sc.bill(boot(500, pti=False, model=143), RATES)
    assert {charge.provenance for charge in bill.charges} == {"unknown"}
    assert bill.overhead.value is None and "0.00%" not in repr(bill)
    assert "PTI is off, but every program pays for 3 other" in repr(bill)


def test_boots_price_what_they_differ_in_and_nothing_twice():
    full, nopti, bare = boot(500), boot(350, pti=False), boot(100, False, {"mds": "Vulnerable"})
    charges = by_name(sc.bill(full, RATES, boots=[bare, nopti, full]))
    measured = {name: c.ns.value for name, c in charges.items() if c.provenance == "measured"}
    assert measured == approx({"PTI": 150, "buffer clearing, retpolines": 250})
    assert set(charges) - set(measured) == {"IBPB", "RSB filling"}


def test_emulated_boots_and_other_cpus_price_nothing():
    for boots, why in [
        (sc.load_boots("reference"), "emulated"),
        ([boot(100, pti=False, model=85), boot(500, model=85)], "another kind of CPU"),
    ]:
        bill = sc.bill(boot(500), boots=boots)
        assert why in bill.warnings[0]
        assert "measured" not in {charge.provenance for charge in bill.charges}
    with pytest.raises(sc.SyscostError, match="Bad boots"):
        sc.bill(boot(500), boots=[boot(500)])


def test_only_a_host_of_vms_pays_for_what_guards_them():
    bill = sc.bill(boot(500, False, {"mmio_stale_data": STATES["mds"]}), RATES)
    assert bill.overhead.value == 0 and [(c.opt_in, c.paid) for c in bill.charges] == [
        (True, False)
    ]
    assert "not paid" in repr(bill) and "every program pays" not in repr(bill)


def test_clearing_without_the_microcode_is_not_given_the_published_cost():
    state = "Vulnerable: Clear CPU buffers attempted, no microcode; SMT vulnerable"
    bill = sc.bill(boot(500, False, {"mds": state}), RATES)
    assert bill.unpriced == ["buffer clearing"] and bill.overhead.value is None


def test_a_total_is_not_zero_while_something_else_may_be_paid():
    never_switches = "syscalls_per_cpu_s,context_switches_per_cpu_s\n100000,0\n"
    bill = sc.bill(boot(500, False, {"spectre_v2": SPECTRE}), never_switches)
    assert by_name(bill)["RSB filling"].overhead.value == 0 and bill.overhead.value is None
    assert sc.bill(boot(500, None, {"meltdown": "Not affected"}), RATES).overhead.value is None


@pytest.mark.parametrize(
    ("process", "paid"),
    [
        ({"seccomp": True, "speculation": {STORE_BYPASS: "thread force mitigated"}}, True),
        ({"seccomp": False, "speculation": {STORE_BYPASS: "thread mitigated"}}, True),
        ({"seccomp": True, "speculation": {STORE_BYPASS: "thread vulnerable"}}, False),
        ({"seccomp": False}, False),
        ({"seccomp": True}, None),
    ],
)
def test_a_filtered_program_pays_for_ssbd_on_an_old_kernel(process, paid):
    run = sc.load(FIXTURES / "probe-format-1.parquet")._run
    probe = sc.Probe(replace(run, host=run.host | {"mitigations": OLD_SSBD} | process))
    bill = sc.bill(probe)
    assert by_name(bill)["SSBD"].paid is paid
    assert (bill.overhead.value, bill.unpriced) == ((0, []) if paid is False else (None, ["SSBD"]))
    assert ("SPEC_ALLOW" in " ".join(bill.warnings)) == (paid is None)


def test_pasted_rates_do_not_say_whether_their_program_is_filtered():
    assert sc.bill(boot(500, False, OLD_SSBD, seccomp=False), RATES).unpriced == ["SSBD"]


def test_a_probe_records_the_state_of_the_process_that_it_watches():
    if describe_host(0)["speculation"].get(STORE_BYPASS) != "thread vulnerable":
        pytest.skip("SSBD cannot be switched for one process here")
    words = [sys.executable, "-S", "-c", ASKS_FOR_SSBD]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as program:
        try:
            program.stdout.readline()
            probe = sc.probe(pid=program.pid, rounds=1, seconds=0.1, progress=False)
        finally:
            program.kill()
    assert "SSBD" in sc.bill(probe).unpriced


@pytest.fixture
def zen_3_guest(monkeypatch):
    """Makes this machine a guest on a CPU whose IBPB has a published cost of 808 cycles."""
    host = describe_host(choose_cpu()) | {"cpu": cpu(25, 1, vendor="AuthenticAMD")}
    host |= {"hypervisor": "KVM", "mitigations": STATES}
    for module in (billing, doctor):
        monkeypatch.setattr(module, "describe_host", lambda _cpu: host)
    monkeypatch.setattr(doctor, "_tried", lambda _progress: {})
    return host


@pytest.mark.parametrize(
    ("timed", "provenance"),
    [(sc.Estimate(3174, 2800, 3500), "measured"), (sc.Estimate(), "unknown")],
)
def test_doctor_and_the_bill_agree_on_ibpb_and_a_runs_bill_times_nothing(
    zen_3_guest, monkeypatch, timed, provenance
):
    monkeypatch.setattr(billing, "barrier_ns", lambda: timed)
    for bill in (sc.doctor(progress=False).bill, sc.bill()):
        assert (by_name(bill)["IBPB"].ns, by_name(bill)["IBPB"].provenance) == (timed, provenance)
    recorded = by_name(sc.bill(boot(500, **zen_3_guest)))["IBPB"]
    assert recorded.ns.value is None and "doctor" in recorded.note


@pytest.mark.parametrize(("hypervisor", "ns"), [("KVM", None), ("none", approx(808 / 3))])
def test_another_machines_ibpb_says_what_the_published_cost_leaves_out(zen_3_guest, hypervisor, ns):
    elsewhere = zen_3_guest | {"machine": "another", "hypervisor": hypervisor}
    charge = by_name(sc.bill(boot(500, **elsewhere)))["IBPB"]
    assert charge.ns.value == ns and "808 cycles" in charge.note and "barrier alone" in charge.note


def test_a_barrier_without_an_interval_is_unknown(monkeypatch):
    if not can_ask_for_ibpb():
        pytest.skip("IBPB cannot be switched for one process here")
    monkeypatch.setattr(prices, "_ROUNDS", 3)
    assert prices.barrier_ns() == sc.Estimate()


def test_a_cpu_is_matched_to_its_own_row_alone():
    kinds = [cpu(6, 85, 7), cpu(6, 85, 4), *(cpu(25, m, vendor="AuthenticAMD") for m in (1, 17))]
    assert [published_cpu({"cpu": kind}) for kind in kinds] == ["Cascade Lake", None, "Zen 3", None]


def test_timing_the_barrier_leaves_this_thread_as_it_was():
    before = Path("/proc/thread-self/status").read_text().partition("Speculation")[2].split()[:6]
    assert (prices.barrier_ns() is not None) == can_ask_for_ibpb()
    after = Path("/proc/thread-self/status").read_text().partition("Speculation")[2].split()[:6]
    assert after == before


def test_the_command_bills_a_saved_probe_on_its_own_host():
    path = FIXTURES / "probe-format-1.parquet"
    found, probe = cli_json("bill", path, run=cli_here), sc.load(path)
    assert found["host"] == probe.host
    filling = next(c for c in found["charges"] if c["mitigation"] == "RSB filling")
    expected = filling["ns"]["value"] * round(probe.values["context_switches_per_s"]) / 1e9
    assert filling["overhead"]["value"] == approx(expected)
