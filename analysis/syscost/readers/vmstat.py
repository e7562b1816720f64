"""`vmstat` with an interval: the whole host's context switches, and how busy its CPUs were."""

import statistics

from syscost.readers.numbers import read_number
from syscost.readers.report import Report
from syscost.readers.text import Text

_NEEDED = ("in", "cs", "us", "sy", "id")
_NEARLY_IDLE = 0.05


def _samples(text: Text) -> tuple[list[dict[str, float]], int] | None:
    """The rows of real intervals, and how many rows did not fit the header."""
    header: list[str] = []
    samples, misfits, since_boot = [], 0, True
    for words in text.words:
        if not words[0].isdigit():
            names = [word.lower() for word in words[:40]]
            if all(name in names for name in _NEEDED):
                header = names[names.index("r") if "r" in names else 0 :]
            elif "vmstat" in names:  # a prompt, and so a fresh start
                since_boot = True
        elif header and len(words) > len(_NEEDED):
            # With -t the header ends in a time zone, and each row in a date and a time.
            stamped = ":" in words[-1]
            cells = words[:-2] if stamped else words
            if len(cells) != len(header) - stamped or not all(map(str.isdigit, cells)):
                misfits += 1
            elif not since_boot:
                row = dict(zip(header, cells, strict=False))
                samples.append({name: read_number(row.get(name, "")) for name in _NEEDED})
            since_boot = False
    return (samples, misfits) if header else None


def read(text: Text) -> Report | None:
    if not text.has("cs", "CS", "Cs") or not (found := _samples(text)):
        return None
    samples, misfits = found
    warnings = [f"Rows that do not fit vmstat's header are left out: {misfits}."] * bool(misfits)
    if not samples:
        reason = "vmstat's first row is the average since boot, and there is no other; run vmstat 1"
        return Report(
            "vmstat", {"samples": 0}, {"context_switches_per_s": reason}, warnings, "host"
        )
    values = {
        "samples": len(samples),
        "context_switches_per_s": statistics.fmean(row["cs"] for row in samples),
        "busy_share": statistics.fmean(row["us"] + row["sy"] for row in samples) / 100,
    }
    if values["busy_share"] < _NEARLY_IDLE:
        warnings.append("The host was nearly idle, so vmstat's whole percentages of CPU are rough.")
    return Report("vmstat", values, warnings=warnings, scope="host")
