"""What to do when the worker refuses a group of arms."""

from collections.abc import Sequence

from syscost.host.description import Host
from syscost.notices import Obstacle
from syscost.sampling import pages
from syscost.sampling.plan import Group, regions_of
from syscost.sampling.wire import Refusal

# By the cause that the C code gives to sc_refuse_for.
_REMEDIES = {
    "seccomp": "Run outside the sandbox that forbids it, or use treatment=flush.",
    "ssbd": "It takes a CPU that has it, and the boot parameter spec_store_bypass_disable=prctl.",
    "io_uring-forbidden": (
        "A container's filter or kernel.io_uring_disabled forbids it; the other methods need none."
    ),
    "io_uring-old": "It takes Linux 5.7 or later; the other methods need none.",
    "io_uring-memory": "Raise the limit on locked memory (ulimit -l), or use another method.",
    "charge": (
        "They were mapped, so a cgroup's limit on them or on memory is in the way. "
        "Raise it, or use a smaller working set."
    ),
    "jumps": "It can on x86-64 and arm64; there, use fewer entries.",
    "io_uring-headers": "Rebuild syscost with the headers of Linux 5.7 or later.",
    "populate": "It takes Linux 5.14 or later; batch=1 does without it.",
    "socket-buffer": "Use a smaller batch or smaller messages, or raise net.core.wmem_max.",
    "executable": "A security policy forbids generated code; run outside that sandbox.",
    "processes": "Check the limit on processes: ulimit -u, or the cgroup's pids.max.",
}


def explain_refusal(
    refusal: Refusal, group: Group, groups: Sequence[Group], host: Host
) -> Obstacle:
    """Returns the worker's reason as a sentence, with the remedy."""
    reason, cause = refusal
    # A name from code keeps its spelling.
    sentence = f"{reason if '_' in reason.split()[0] else reason[0].upper() + reason[1:]}."
    if cause != "pages":
        return Obstacle(sentence, _REMEDIES.get(cause))
    memory = [*regions_of([group]), *pages.own_memory([group])]
    kind = next((region.pages for region in memory if region.pages != "base"), "base")
    wanted = [*regions_of(groups), *pages.own_memory(groups)]
    return Obstacle(sentence, pages.remedy(kind, wanted, host))
