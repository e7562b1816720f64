"""How long does the default comparison of boots take under emulation, and does it show PTI?"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import syscost as sc
from common import Result, syscost

_TARGET_S = 180
# A flush under PTI may add this share of what it adds without.
_FAR_LESS = 0.25


def emulated_boots() -> Iterator[Result]:
    """The image is SYSCOST_KERNEL, or else one in /boot."""
    kernel = os.environ.get("SYSCOST_KERNEL") or max(Path("/boot").glob("vmlinuz-*"), default=None)
    if not kernel:
        yield Result("Default comparison", "unknown: set SYSCOST_KERNEL", f"{_TARGET_S} s", False)
        return
    with tempfile.TemporaryDirectory() as folder:
        printed, seconds = syscost("boots", "--kernel", kernel, "--accel", "tcg", "--out", folder)
    yield Result("Default comparison", f"{seconds:.0f} s", f"{_TARGET_S} s", seconds <= _TARGET_S)

    right = [boot["pti"] == ("pti=on" in boot["cmdline"]) for boot in printed["boots"]]
    yield Result("Guests whose PTI is as asked", f"{sum(right)} of {len(right)}", "all", all(right))

    lines = ["nopti", "pti=on"]
    boots = sc.boots(kernel, cmdlines=lines, defaults=False, experiments="flush", accel="tcg")
    off, on = (boots.run(line).estimate("refill_ns") for line in lines)
    yield Result(
        "A flush's refill, `pti=on` against `nopti` (simulated)",
        f"{on} ns against {off} ns",
        f"under {_FAR_LESS:.0%}",
        on.high is not None and off.low is not None and on.high < _FAR_LESS * off.low,
    )
