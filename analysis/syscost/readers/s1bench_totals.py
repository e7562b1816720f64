"""The totals of Brendan Gregg's s1bench, run alone or by its series script."""

import re
import statistics

from syscost.readers.numbers import read_number
from syscost.readers.report import IN_A_SWEEP, Group, Report, Timing, Values, with_cpu_time
from syscost.readers.text import Text

MARK = re.compile(r"^RUN: [0-9]")
_RUN_FIELDS = ("syscalls", "elapsed_s", "user_s", "system_s")


def _figures(words: list[str], label: str, count: int) -> list[float] | None:
    """What follows a label, which the series script puts after `RAW: reads run`."""
    own = words[3:] if words[0] == "RAW:" else words
    if own[:1] != [label] or not "".join(own[1:2]).isdigit():
        return None
    if len(own) != count + 1:
        raise ValueError(f"a {label} line has {len(own) - 1} figures, and not {count}")
    return [read_number(word) for word in own[1:]]


def read(text: Text) -> Report | None:
    if not text.has("RUN:", "OUT:"):
        return None
    runs: list[Values] = []
    rates, settings, swept = [], set(), 0
    parameters: dict[str, str] = {}
    for words in text.words:
        if figures := _figures(words, "RUN:", 5):
            runs.append(with_cpu_time(dict(zip(_RUN_FIELDS, figures, strict=False))))
        elif figures := _figures(words, "RATES:", 3):
            rates.append(figures[2])
        elif figures := _figures(words, "INPUT:", 5):
            settings.add(tuple(figures[1:4]))
            parameters |= dict(zip(("wss", "reads", "stride"), words[-4:-1], strict=True))
        elif words[0] == "OUT:" and len(words) > 5 and words[1].isdigit():
            swept += len(words) - 5
        if words[0] == "RAW:" and len(words) > 1 and words[1].isdigit():
            settings.add((read_number(words[1]),))
            parameters["reads"] = words[1]
    if not runs and not swept:
        return None
    if not runs or len(settings) > 1:
        unknown = dict.fromkeys((*_RUN_FIELDS, "syscalls_per_s"), IN_A_SWEEP)
        return Report("s1bench", {"runs": swept or len(runs)}, unknown)
    values = {name: sum(run[name] for run in runs) for name in runs[0]} | {"runs": len(runs)}
    if rates:
        values["syscalls_per_s"] = statistics.fmean(rates)
    # Each run lasts a set time, so the time that can differ is that of one call.
    each = [run["elapsed_s"] / run["syscalls"] for run in runs if run["syscalls"]]
    timings = {"call_s": Timing.of(each)} if each else {}
    group = Group(values, timings, ("",), parameters=parameters)
    return Report("s1bench", values, groups={"": group})
