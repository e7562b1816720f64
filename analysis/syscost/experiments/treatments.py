"""What each treatment adds to a loop, as arguments that any kernel's arms can take."""

import re

from syscost.host.description import Host
from syscost.parameters import Parameter, between, one_of
from syscost.run import Params
from syscost.units import parse_count

TREATMENTS = ("none", "placebo", "flush", "seccomp")
TAX_PARAMETER = Parameter(
    "tax_ns", between(parse_count, 10, 100_000), [500], "the seccomp filter's work"
)

Args = dict[str, int | str]


def treatment_parameter(default: str, choices: tuple[str, ...] = TREATMENTS) -> Parameter:
    return Parameter("treatment", one_of(*choices), [default], ", ".join(choices))


def treatment_provenance(params: Params) -> str:
    return "measured" if params["treatment"] == "none" else "emulated"


def _selective(host: Host) -> bool:
    """From 5.19 mprotect invalidates only what changed; before, the whole range asked for."""
    return tuple(int(part) for part in re.findall(r"\d+", host["kernel"])[:2]) >= (5, 19)


def invalidating(entries: int, span: int, host: Host) -> tuple[Args, Args]:
    """An mprotect that invalidates `entries` pages, and its twin that invalidates none."""
    span = span if _selective(host) else entries
    some: Args = {"toggle": "read", "span": span, "second_page": entries - 1}
    # Write-only is read-write to an x86 MMU, so nothing changes; elsewhere, map no pages.
    if host["architecture"] == "x86_64" and _selective(host):
        return some, some | {"toggle": "write"}
    return some, {"toggle": "read", "span": span}


def toggles(host: Host) -> dict[str, Args]:
    """The mprotect calls that invalidate the whole TLB, two entries, and nothing."""
    # One page more than the kernel invalidates singly: 33 on x86, up to 2**21 on arm64.
    span = 34 if host["architecture"] == "x86_64" else (1 << 21) + 2
    two, nothing = invalidating(2, span, host)
    return {"all": invalidating(span, span, host)[0], "two": two, "nothing": nothing}


def arms_for_kernel_work(params: Params, host: Host) -> dict[str, Args]:
    """As `treated_arms`, for a loop that does real work in the kernel.

    The kernel lives on huge pages. Where a hypervisor splits those, the usual control loses their
    entries, which a flush keeps, and so would cost more than the flush.
    """
    if params["treatment"] != "flush":
        return treated_arms(params, host)
    calls = toggles(host)
    return {"treated": calls["all"], "inert": calls["nothing"]}


def treated_arms(params: Params, host: Host) -> dict[str, Args]:
    """The arms that the point's treatment compares, by name."""
    calls = toggles(host)
    variants: dict[str, dict[str, Args]] = {
        "none": {"treated": {}, "control": {}},
        "placebo": {"treated": calls["two"], "control": calls["nothing"]},
        "flush": {"treated": calls["all"], "control": calls["two"]},
        "seccomp": {
            "treated": {"tax_steps": params.get("tax_steps", 1)},
            "control": {"tax_steps": 0},
        },
    }
    arms = variants[params["treatment"]]
    # Huge pages can make the control flush too, and then `inert` stands in for it.
    if params["treatment"] == "flush" and (params["pages"] != "base" or params.get("needs_inert")):
        arms["inert"] = calls["nothing"]
    return arms
