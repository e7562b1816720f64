"""Every string that Linux prints of its mitigations, with what runs and who pays for it.

The strings are those of arch/x86/kernel/cpu/bugs.c from 4.14 to 6.18, and of arm64's
proton-pack.c. Each has its answer as `name/event/payer`.
"""

import itertools

import pytest

from syscost.host.mitigations import Payer, active_mitigations, is_unmitigated, mitigated_flaws
from syscost.machines.bill import make_bill
from syscost.machines.prices import Prices

EVENTS = {
    "entry": "kernel entry",
    "syscall": "syscall",
    "switch": "context switch",
    "branch": "indirect branch in the kernel",
    "return": "function return in the kernel",
    "code": "the program's own code",
    "copy": "copy from user memory",
    "gather": "AVX gather",
    "random": "RDRAND or RDSEED",
    "swap": "swapping a page",
    "crossing": "entering or leaving a VM",
    "guest": "running a VM",
    "?": "unknown",
}
PAYERS = {
    "all": Payer.EVERY_PROGRAM,
    "asking": Payer.ASKING,
    "filtered": Payer.FILTERED,
    "vm": Payer.VM_HOST,
    "?": Payer.UNKNOWN,
}
VERW, VM_VERW = "buffer clearing/entry/all", "buffer clearing for VMs/crossing/vm"
RETPOLINES, LFENCE = "retpolines/branch/all", "LFENCE retpolines/branch/all"
EIBRS, UNLISTED = "enhanced IBRS/branch/all", "other Spectre v2 mitigations/?/?"
USERCOPY, INVERSION = "Spectre v1 barriers/copy/all", "PTE inversion/swap/all"
SAFE_RET, STUFFING = "Safe RET/return/all", "call depth tracking/return/all"
ENTRY_IBPB, VM_IBPB = "IBPB on entry/entry/all", "IBPB for VMs/crossing/vm"
VM_BHB, ARM_BHB = "branch history clearing for VMs/crossing/vm", "branch history clearing/entry/all"
CLEAR = "Mitigation: Clear CPU buffers"
ATTEMPTED = "Vulnerable: Clear CPU buffers attempted, no microcode"
SSB = "Mitigation: Speculative Store Bypass disabled"


def joined(*parts):
    """Returns each string that one choice from every part makes, with all of their answers."""
    return {
        "".join(words for words, _ in chosen): [each for _, answers in chosen for each in answers]
        for chosen in itertools.product(*(part.items() for part in parts))
    }


def inert(*strings):
    return {words: [] for words in strings}


SMT = inert(*(f"; SMT {s}" for s in ("vulnerable", "disabled", "mitigated", "Host state unknown")))
L1D = {
    "vulnerable": [],
    "flush not necessary": [],
    "conditional cache flushes": ["L1D flushing/crossing/vm"],
    "cache flushes": ["L1D flushing/crossing/vm"],
    "EPT disabled": ["shadow page tables/guest/vm"],
}
EIBRS_MODES = joined(
    {"Mitigation: Enhanced IBRS": [EIBRS], "Mitigation: Enhanced / Automatic IBRS": [EIBRS]},
    {"": [], " + LFENCE": [LFENCE], " + Retpolines": [RETPOLINES]},
)
V2_MODES = EIBRS_MODES | {
    "Vulnerable": [],
    "Mitigation: Retpolines": [RETPOLINES],
    "Mitigation: LFENCE": [LFENCE],
    "Vulnerable: LFENCE": [LFENCE],
    "Mitigation: IBRS": ["IBRS/entry/all"],
    "Mitigation: Full generic retpoline": [RETPOLINES],
    "Mitigation: Full AMD retpoline": [LFENCE],
    "Vulnerable: Minimal generic ASM retpoline": ["retpolines in assembly code/branch/all"],
    "Vulnerable: Minimal AMD ASM retpoline": [LFENCE],
}
V2_SUFFIXES = [
    {
        "IBPB: disabled": [],
        "IBPB: conditional": ["IBPB/switch/asking"],
        "IBPB: always-on": ["IBPB/switch/all"],
        "IBPB": ["IBPB/switch/?"],
    },
    inert("IBRS_FW"),
    {"STIBP: disabled": [], "STIBP: conditional": ["STIBP/code/asking"]}
    | {words: ["STIBP/code/all"] for words in ("STIBP: forced", "STIBP: always-on", "STIBP")},
    {"RSB filling": ["RSB filling/switch/all"]},
    inert("PBRSB-eIBRS: Not affected", "PBRSB-eIBRS: Vulnerable")
    | {"PBRSB-eIBRS: SW sequence": ["PBRSB sequence/crossing/vm"]},
    inert("BHI: Not affected", "BHI: Vulnerable", "BHI: Vulnerable (Syscall hardening enabled)")
    | {
        "BHI: BHI_DIS_S": ["BHI_DIS_S/branch/all"],
        "BHI: SW loop, KVM: SW loop": ["branch history clearing/syscall/all", VM_BHB],
        "BHI: Retpoline": [RETPOLINES],
        "BHI: Vulnerable, KVM: SW loop": [VM_BHB],
        "BHI: Syscall hardening, KVM: SW loop": [VM_BHB],
    },
]


def spectre_v2(separator):
    """Returns every mode with each suffix alone, and one mode with every combination of them."""
    parts = [{separator + words: runs for words, runs in part.items()} for part in V2_SUFFIXES]
    each = {words: runs for part in parts for words, runs in part.items()}
    combined = joined({"Mitigation: IBRS": ["IBRS/entry/all"]}, *(p | {"": []} for p in parts))
    return joined(V2_MODES, each, inert("", " - vulnerable module loaded")) | combined


STRINGS = {
    "meltdown": {
        "Mitigation: PTI": ["PTI/entry/all"],
        "Unknown (XEN PV detected, hypervisor mitigation required)": ["Xen's PTI/entry/?"],
    },
    "spectre_v1": {
        "Mitigation: __user pointer sanitization": [USERCOPY],
        "Mitigation: usercopy/swapgs barriers and __user pointer sanitization": [
            USERCOPY,
            "swapgs barriers/entry/all",
        ],
        "Vulnerable: __user pointer sanitization and usercopy barriers only; no swapgs barriers": [
            USERCOPY
        ],
    },
    "spectre_v2": V2_MODES
    | spectre_v2("; ")
    | spectre_v2(", ")
    | {
        "Vulnerable: LFENCE": [LFENCE, UNLISTED],
        "Vulnerable: eIBRS with unprivileged eBPF": [EIBRS, UNLISTED],
        "Vulnerable: eIBRS+LFENCE with unprivileged eBPF and SMT": [EIBRS, LFENCE, UNLISTED],
        "Vulnerable: Unprivileged eBPF enabled": [ARM_BHB, UNLISTED],
    }
    | joined(
        {
            "Mitigation: CSV2": [],
            "Mitigation: Branch predictor hardening": ["branch predictor hardening/switch/all"],
        },
        {"": [], ", but not BHB": [], ", BHB": [ARM_BHB]},
    ),
    "spec_store_bypass": {
        SSB: ["SSBD/code/all"],
        f"{SSB} via prctl": ["SSBD/code/asking"],
        f"{SSB} via prctl and seccomp": ["SSBD/code/filtered"],
    },
    "l1tf": {
        "Mitigation: PTE Inversion": [INVERSION],
        "Mitigation: Page Table Inversion": [INVERSION],
    }
    | joined(
        {"Mitigation: PTE Inversion; VMX: ": [INVERSION]},
        joined(L1D, inert("", ", SMT vulnerable", ", SMT disabled"))
        | joined(inert("SMT vulnerable, L1D ", "SMT disabled, L1D "), L1D),
    ),
    "mds": joined({"Vulnerable": [], CLEAR: [VERW], ATTEMPTED: [VERW]}, SMT),
    "tsx_async_abort": inert("Mitigation: TSX disabled")
    | joined({CLEAR: [VERW], ATTEMPTED: [VERW]}, SMT),
    "mmio_stale_data": inert("Unknown: No mitigations")
    | joined({CLEAR: [VM_VERW], ATTEMPTED: [VM_VERW]}, SMT),
    "reg_file_data_sampling": {
        "Vulnerable: No microcode": [],
        "Mitigation: Clear Register File": [VERW],
    },
    "tsa": {
        "Vulnerable: No microcode": [],
        ATTEMPTED: [VERW],
        CLEAR: [VERW],
        f"{CLEAR}: user/kernel boundary": [VERW],
        f"{CLEAR}: VM": [VM_VERW],
    },
    "itlb_multihit": inert("KVM: Mitigation: VMX unsupported", "KVM: Mitigation: VMX disabled")
    | inert("KVM: Vulnerable", "Processor vulnerable")
    | {"KVM: Mitigation: Split huge pages": ["split huge pages/guest/vm"]},
    "srbds": inert("Vulnerable: No microcode", "Mitigation: TSX disabled")
    | {
        "Mitigation: Microcode": ["SRBDS microcode/random/all"],
        "Unknown: Dependent on hypervisor status": ["SRBDS microcode/random/?"],
    },
    "gather_data_sampling": {
        "Vulnerable: No microcode": [],
        "Mitigation: AVX disabled, no microcode": ["no AVX/code/all"],
        "Mitigation: Microcode": ["GDS microcode/gather/all"],
        "Mitigation: Microcode (locked)": ["GDS microcode/gather/all"],
        "Unknown: Dependent on hypervisor status": ["GDS microcode/gather/?"],
    },
    "retbleed": {
        "Mitigation: IBRS": ["IBRS/entry/all"],
        "Mitigation: Enhanced IBRS": [EIBRS],
        "Mitigation: Stuffing": [STUFFING],
        "Vulnerable: untrained return thunk on non-Zen uarch": ["return thunks/return/all"],
        "Vulnerable: untrained return thunk / IBPB on non-AMD based uarch": [
            "return thunks or IBPB on entry/entry/all"
        ],
    }
    | joined(
        {
            "Mitigation: untrained return thunk": ["return thunks/return/all"],
            "Mitigation: IBPB": [ENTRY_IBPB],
        },
        inert("; SMT disabled", "; SMT vulnerable", "; SMT enabled with STIBP protection"),
    ),
    "spec_rstack_overflow": inert("Vulnerable: No microcode", "Vulnerable: Microcode, no safe RET")
    | {
        "Mitigation: SMT disabled": [],
        "Vulnerable: Safe RET, no microcode": [SAFE_RET],
        "Mitigation: Safe RET": [SAFE_RET],
        "Mitigation: Reduced Speculation": ["reduced speculation/guest/vm"],
    }
    | joined(
        {
            "Vulnerable": [],
            "Mitigation: microcode": [],
            "Mitigation: safe RET": [SAFE_RET],
            "Mitigation: IBPB": [ENTRY_IBPB],
            "Mitigation: IBPB on VMEXIT only": [VM_IBPB],
        },
        inert("", ", no microcode"),
    ),
    "indirect_target_selection": {
        "Mitigation: Vulnerable, KVM: Not affected": [],
        "Mitigation: Aligned branch/return thunks": ["aligned thunks/branch/all"],
        "Mitigation: Retpolines, Stuffing RSB": [RETPOLINES, STUFFING],
    },
    "vmscape": {
        "Mitigation: IBPB before exit to userspace": [VM_IBPB],
        "Mitigation: IBPB on VMEXIT": [VM_IBPB],
    },
    "old_microcode": inert("Unknown: running under hypervisor"),
    "ghostwrite": {},
}
RATES = {"syscalls": 1e5, "context_switches": 1e4, "page_faults": 0.0}


def billed(flaw, state, **facts):
    """Returns the bill of an unfiltered program, in a guest whose CPU has no published costs."""
    host = {"mitigations": {flaw: state}, "pti": False, "hypervisor": "KVM", "seccomp": False}
    return make_bill(Prices(host | facts), RATES, host)


@pytest.mark.parametrize("flaw", STRINGS)
def test_every_string_is_billed_to_those_who_pay(flaw):
    for state, answers in (STRINGS[flaw] | inert("Not affected", "Vulnerable")).items():
        parts = (answer.split("/") for answer in answers)
        expected = {(name, EVENTS[event], PAYERS[payer]) for name, event, payer in parts}
        bill = billed(flaw, state)
        assert {(c.mitigation, c.event, c.payer) for c in bill.charges} == expected, state
        owed = {name for name, _, payer in expected if payer in (PAYERS["all"], PAYERS["?"])}
        assert set(bill.unpriced) == owed, state
        assert bill.overhead.value == (None if owed else 0), state


@pytest.mark.parametrize(
    ("flaw", "state", "names"),
    [
        ("next_year", "Mitigation: Something new", ["next_year: Something new"]),
        ("next_year", "Vulnerable: Safe RET, no microcode", ["next_year: Safe RET"]),
        ("mds", "Vulnerable: Half done; SMT disabled", ["mds: Half done"]),
        ("spectre_v2", "Vulnerable; BHI: New loop", ["spectre_v2: BHI: New loop"]),
        ("mds", None, ["mds"]),
    ],
)
def test_words_that_are_not_known_are_not_free(flaw, state, names):
    bill = billed(flaw, state)
    assert bill.unpriced == names and bill.overhead.value is None
    assert [charge.provenance for charge in bill.charges] == ["unknown"]


def test_only_a_guest_attempts_to_clear_buffers_for_tsa():
    assert billed("tsa", ATTEMPTED, hypervisor="none").overhead.value == 0
    assert billed("mds", ATTEMPTED, hypervisor="none").unpriced == ["buffer clearing"]


@pytest.mark.parametrize(
    ("ssbd", "parameters", "payer"),
    [
        ("via prctl", [], Payer.ASKING),
        ("via prctl", ["spectre_v2_user=seccomp"], Payer.FILTERED),
        ("via prctl and seccomp", [], Payer.FILTERED),
        ("via prctl and seccomp", ["spectre_v2_user=prctl"], Payer.ASKING),
    ],
)
def test_a_filter_switches_on_ibpb_and_stibp_where_the_kernel_is_set_to(ssbd, parameters, payer):
    states = {"spectre_v2": "Vulnerable, IBPB: conditional, STIBP: conditional"}
    states["spec_store_bypass"] = f"{SSB} {ssbd}"
    found = active_mitigations({"mitigations": states, "boot_parameters": parameters})
    assert {m.name: m.payer for m in found if m.name != "SSBD"} == {"IBPB": payer, "STIBP": payer}


def test_boots_and_the_host_table_read_the_same_words():
    states = {
        "spec_rstack_overflow": "Vulnerable: Safe RET, no microcode",
        "srbds": "Unknown: Dependent on hypervisor status",
        "tsx_async_abort": "Mitigation: TSX disabled",
    }
    listed = mitigated_flaws({"mitigations": states})
    assert listed == ["spec_rstack_overflow", "srbds (perhaps)"]
    for state, is_off in [("Mitigation: CSV2, but not BHB", True), ("Vulnerable: LFENCE", False)]:
        host = {"boot_parameters": ["mitigations=off"], "mitigations": {"spectre_v2": state}}
        assert is_unmitigated(host) == is_off
