"""The mitigations that a boot has on, and the boot parameters that change them."""

from typing import Any

from syscost.host.description import SOFTWARE_EMULATOR, Host
from syscost.host.mitigations import Payer, by_flaw

UNMITIGATED = "mitigations=off"
# The boots worth comparing, by architecture. The first is the baseline.
CONFIGURATIONS = {
    "x86_64": {
        "nopti": "The baseline: no PTI",
        "pti=on": "PTI, with PCID where the CPU has it",
        "pti=on nopcid": "PTI with a TLB flush on every entry to the kernel",
        UNMITIGATED: "No optional mitigation at all, for their share of a syscall",
    },
    "aarch64": {
        "kpti=0": "The baseline: no KPTI",
        "kpti=1": "KPTI, which keeps the TLB's entries",
        UNMITIGATED: "No optional mitigation at all, for their share of a syscall",
    },
}
_STATE = ("pti", "pcid", "invpcid", "mitigations", "thp")


def is_emulator(host: Host) -> bool:
    return host.get("hypervisor") == SOFTWARE_EMULATOR


def active_mitigations(host: Host) -> list[str]:
    """Returns the flaws against which something runs, or may run."""
    return [
        f"{flaw} (perhaps)" if all(each.payer is Payer.UNKNOWN for each in found) else flaw
        for flaw, found in by_flaw(host).items()
        if found
    ]


def is_unmitigated(host: Host) -> bool:
    """Returns whether mitigations=off was given and obeyed. Before 5.2 it may be ignored."""
    asked = [word for word in host.get("boot_parameters", []) if word.startswith("mitigations=")]
    still_on = host.get("pti") or by_flaw(host).get("spectre_v2")
    return asked[-1:] == [UNMITIGATED] and not still_on


def state_of(host: Host) -> str:
    """Such as `PTI on, no PCID`."""
    if is_unmitigated(host):
        return "mitigations off"
    if host.get("pti") is None:
        return "PTI unknown"
    if not host["pti"]:
        return "PTI off"
    pcid: dict[Any, str] = {True: "PCID", False: "no PCID", None: "PCID unknown"}
    return f"PTI on, {pcid[host.get('pcid')]}"


def same_state(first: Host, second: Host) -> bool:
    """Whether two boots report the same, whatever their command lines asked for."""
    return all(first.get(key) == second.get(key) for key in _STATE)


def unmet_requests(cmdline: str, host: Host) -> list[str]:
    """What a command line asked for, and the booted kernel did not do."""
    words, unmet = cmdline.split(), []
    if "pti=on" in words and host["pti"] is False:
        why = "a later parameter or mitigations=off overrides it, or the kernel lacks it"
        unmet.append(f"PTI is off: {why}")
    if {"nopti", "pti=off"} & set(words) and host["pti"]:
        unmet.append("PTI is on")
    if "nopcid" in words and host["pcid"]:
        unmet.append("PCID is on")
    if host["pti"] and "nopcid" not in words and host["pcid"] is False:
        unmet.append("PCID is off, since this CPU offers none")
    if UNMITIGATED in words and not is_unmitigated(host):
        unmet.append("mitigations are still on")
    return unmet
