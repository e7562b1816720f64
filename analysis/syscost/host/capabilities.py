"""What a machine can show, as far as its description tells."""

from dataclasses import dataclass

from syscost.extension import REMEDY
from syscost.host.description import Host


@dataclass(frozen=True)
class Capability:
    # None where it cannot be told.
    available: bool | None
    reason: str
    remedy: str | None = None


def described_capabilities(host: Host) -> dict[str, Capability]:
    built = (
        Capability(True, f"Built with {host['compiler']} {host['compiler_flags']}.")
        if host["compiler"]
        else Capability(False, "The C kernels are not built, so runs can only be replayed.", REMEDY)
    )
    return {"kernels": built, "kpti": _kpti(host), "pcid": _pcid(host)}


def _kpti(host: Host) -> Capability:
    if host["pti"] is None:
        return Capability(None, "Only the kernel log tells on this CPU.", "Search dmesg for KPTI.")
    if host["pti"]:
        return Capability(True, "PTI is on, so every syscall here includes its cost.")
    return Capability(
        False,
        "PTI is off, so the flush and seccomp treatments stand in for it.",
        "For the real thing, boot with pti=on.",
    )


def _pcid(host: Host) -> Capability:
    if host["pcid"] is None:
        return Capability(None, "PCID is an x86 feature; arm64 always tags its TLB entries.")
    if host["pcid"]:
        return Capability(True, "TLB entries survive a change of page tables.")
    return Capability(
        False,
        "Every change of page tables flushes the TLB.",
        "Boot without nopcid, or have the hypervisor pass the feature through.",
    )
