"""Reads one count of `perf stat`, from a line in its plain, CSV or JSON layout."""

import itertools
import re
from typing import NamedTuple

from syscost.readers.numbers import is_not_finite, is_number, quoted, read_grouped, read_number
from syscost.readers.text import LETTER

# Each value's events, best first.
EVENT_NAMES = {
    "cpu_s": ("task-clock", "task-clock-msecs", "cpu-clock", "cpu-clock-msecs"),
    "elapsed_s": ("duration_time",),
    "user_s": ("user_time",),
    "system_s": ("system_time",),
    "syscalls": ("raw_syscalls:sys_enter", "raw_syscalls:sys_exit"),
    "context_switches": ("context-switches", "cs", "sched:sched_switch"),
    "page_faults": ("page-faults", "faults"),
    "minor_faults": ("minor-faults",),
    "major_faults": ("major-faults",),
    "cycles": ("cycles", "cpu-cycles", "cpu_cycles", "cpu_clk_unhalted.thread"),
    "instructions": ("instructions", "inst_retired.any", "inst_retired"),
    "dtlb_load_misses": (
        "dtlb-load-misses",
        "dtlb_load_misses.miss_causes_a_walk",
        "dtlb_load_misses.walk_completed",
    ),
    "itlb_load_misses": (
        "itlb-load-misses",
        "itlb_misses.miss_causes_a_walk",
        "itlb_misses.walk_completed",
    ),
    "llc_references": ("llc-loads", "longest_lat_cache.reference", "cache-references"),
    "llc_misses": ("llc-load-misses", "longest_lat_cache.miss", "cache-misses"),
}
# The value of a count that perf printed as inf or nan.
NOT_FINITE = "infinite or not a number"
ONE_SYSCALL = "syscalls:sys_enter_"
_KNOWN = {event for events in EVENT_NAMES.values() for event in events}
_EVENT = re.compile(r"(?:(\w++)/)?([\w.-]++(?::(?:sys|sched)_\w++)?)(?:[:/]+([a-zA-Z]{0,8})/?)?")
_NAMES = "|".join(map(re.escape, sorted(_KNOWN, key=len, reverse=True)))
NAMED_EVENT = re.compile(
    rf"(?=[a-z])(?<![a-z])(?:{_NAMES}|{ONE_SYSCALL}\w++)(?![a-z])", re.IGNORECASE
)
# With -x, an event follows its unit, or its count and an empty unit.
_SEPARATED = re.compile(
    rf"(?:(?P<unit>msec|ns)|[0-9>])(?P<marks>[^\w<>]{{1,12}}+)"
    rf"(?P<event>(?P<pmu>(?:cpu|arm|apple)\w*+/)?(?:{_NAMES}|{ONE_SYSCALL}\w++)"
    r"(?(pmu)(?::[a-z]++)?/[a-z]*+|(?::[a-z]{1,8}+)?))",
    re.IGNORECASE,
)
_UNITS = {"msec": 1e-3, "(msec)": 1e-3, "ns": 1e-9}
_TIMESTAMP = re.compile(r"[0-9]{1,10}\.[0-9]{9}")
_CPU = re.compile(r"CPU[0-9]+")
# A socket, die, core, cache or node, which the number of its CPUs follows.
_AGGREGATE = re.compile(r"[SN][0-9]++(?:-[A-Z]++[0-9]++)*+")
_THREAD = re.compile(r"-[0-9]{1,8}$")
# A thread's name has up to 15 bytes of any kind, and its id and then its count follow it.
_THREAD_NAME = re.compile(
    rf"(?:{_TIMESTAMP.pattern}\W ?)?+(.{{1,16}})-[0-9]{{1,8}}+[^\w.<-]{{1,3}}+(?:[0-9]|<not)"
)
# In the plain layout, a cgroup stands between the event and any comment or percentage.
_CGROUP = re.compile(r"(?:\(msec\) )?([\w/].*?)(?: #(?: .*)?| [(\[].*%[)\]])?")
_CSV_FIGURE = re.compile(r"[0-9][0-9.,'’ ]*+%?")
_SHARE = re.compile(r"[(\[] ?([0-9]{1,3}[.,][0-9]{2})%[)\]]$")
_JSON_FIELD = re.compile(
    r'"([\w-]{1,20})" ?: ?(?:"([^"]{0,200})"|([0-9]{1,30}(?:[.,][0-9]{1,30})?))'
)
_JSON_CPU_PLACES = ("cpu", "core", "die", "socket", "node", "cache", "cluster")
_MOST_FIELDS_BEFORE_EVENT = 12


class PerfEvent(NamedTuple):
    """An event as perf names it. `cpu_core/cycles/u` has all three parts."""

    pmu: str
    name: str
    modifiers: str


class PerfCount(NamedTuple):
    """What one line of `perf stat` says of one event."""

    event: PerfEvent
    # A number, in seconds for a time; or perf's reason for having none.
    value: float | str
    # The end of the interval, with -I.
    time: float | None
    # The CPU, core or thread, where perf counted each apart.
    place: str
    per_cpu: bool
    # The part of the time in which the counter ran.
    share: float | None
    cgroup: str = ""


def _event(word: str) -> PerfEvent | None:
    if not (match := _EVENT.fullmatch(word)):
        return None
    name = match[2].lower()
    known = name in _KNOWN or name.startswith(ONE_SYSCALL)
    return PerfEvent(match[1] or "", name, match[3] or "") if known else None


def _value(event: PerfEvent, word: str, unit: str) -> float | str:
    if word.startswith("<not"):
        return word.strip("<>")
    if is_not_finite(word):
        return NOT_FINITE
    number = read_grouped(word)  # perf never prints a count with three decimals.
    if event.name in EVENT_NAMES["cpu_s"]:
        # With no unit, old versions print milliseconds with a fraction, and new ones whole ns.
        return number * _UNITS.get(unit, 1e-9 if number.is_integer() else 1e-3)
    return number * 1e-9 if event.name.endswith("_time") else number


def _count(
    event: PerfEvent, before: list[str], unit: str, separator: str, share: float | None, cgroup: str
) -> PerfCount | None:
    """Returns an event's count, or None if the line is only prose.

    `before` holds the fields up to the event: perhaps a time and a place, and then the count.
    """
    fields = [field for field in before if field and field != "summary"]
    if fields and fields[-1].lower() in _UNITS:
        unit = fields.pop().lower()
    time = float(fields.pop(0)) if len(fields) > 1 and _TIMESTAMP.fullmatch(fields[0]) else None
    if not fields:
        return None
    if _CPU.fullmatch(fields[0]) or _AGGREGATE.fullmatch(fields[0]):
        per_cpu, start = True, 1 if fields[0].startswith("CPU") else 2
    else:
        threads = (place + 1 for place, field in enumerate(fields) if _THREAD.search(field))
        per_cpu, start = False, max(threads, default=0)
    # A comma may be both the separator and the decimal mark, and a space may group digits.
    word = separator.join(fields[start:])
    if not re.fullmatch(r"<not [a-z]+>|-?(?:inf|nan)|[-0-9][-+0-9.,eE '’]*+", word):
        if time is None and (separator == " " or share is None):
            return None  # It may be prose that names an event.
        raise ValueError(f"its count of {event.name}, {quoted(word)}, is not a number")
    value = _value(event, word, unit)
    return PerfCount(event, value, time, " ".join(fields[:start]), per_cpu, share, cgroup)


def _find_event(fields: list[str]) -> tuple[int, PerfEvent] | None:
    for place, field in enumerate(fields[1:_MOST_FIELDS_BEFORE_EVENT], 1):
        if field[:1].isalpha() and (event := _event(field)):
            return place, event
    return None


def _from_plain(line: str) -> PerfCount | None:
    words = line.partition("#")[0].split(" ")
    if not (found := _find_event(words)):
        return None
    place, event = found
    share = _SHARE.search(line[-12:])
    unit = "".join(words[place + 1 : place + 2])
    cgroup, running = _csv_tail(words[place + 1 :], " ")
    if running is None:
        named = _CGROUP.fullmatch(" ".join(line.split(" ")[place + 1 :]))
        cgroup = named[1] if named and not _CSV_FIGURE.fullmatch(named[1]) else ""
        running = read_number(share[1]) / 100 if share else None
    return _count(event, words[:place], unit, " ", running, cgroup)


def _csv_tail(after: list[str], separator: str) -> tuple[str, float | None]:
    """Returns the cgroup, and the part of the time in which the counter ran.

    After the event come perhaps a cgroup and a variance, then a run time and its percentage.
    """
    name = list(itertools.takewhile(lambda field: not _CSV_FIGURE.fullmatch(field), after))
    cgroup, after = separator.join(filter(None, name)), after[len(name) :]
    variance = max((i + 1 for i, field in enumerate(after[:3]) if field.endswith("%")), default=0)
    numbers = [field for field in after[variance : variance + 4] if is_number(field)]
    if len(numbers) < 2:
        return cgroup, None
    split = len(numbers) > 2 and numbers[1].isdigit() and numbers[2].isdigit()
    return cgroup, read_number(".".join(numbers[1:3]) if split else numbers[1]) / 100


def _from_any_separator(line: str) -> PerfCount | None:
    """Reads a line that `perf stat -x` wrote with any separator.

    The separator is whatever stands before the event, and may also occur in its name.
    """
    if not (match := _SEPARATED.search(line)) or not (event := _event(match["event"])):
        return None
    marks = re.sub('[ "]', "", match["marks"])
    half = marks[: len(marks) // 2]
    separator = half if half * 2 == marks and not match["unit"] else marks
    after = line[match.end() :].lstrip(' "')
    if not separator or not after.startswith(separator):
        return None
    before, rest = (
        [field.strip(' "') for field in part.split(separator)]
        for part in (line[: match.start("event")], after[len(separator) :])
    )
    cgroup, share = _csv_tail(rest, separator)
    return _count(event, before, "", separator, share, cgroup)


def _from_csv(line: str) -> PerfCount | None:
    for separator in filter(line.__contains__, ";|,"):
        fields = [field.strip(' "') for field in line.split(separator)]
        if found := _find_event(fields):
            place, event = found
            cgroup, share = _csv_tail(fields[place + 1 :], separator)
            return _count(event, fields[:place], "", separator, share, cgroup)
    return None


def _from_json(line: str) -> PerfCount | None:
    """Reads a line of JSON by pattern, since a decimal comma makes perf's JSON invalid."""
    fields = {name: text or number for name, text, number in _JSON_FIELD.findall(line)}
    if "counter-value" not in fields or not (event := _event(fields.get("event", ""))):
        return None
    cpus = [fields[name] for name in _JSON_CPU_PLACES if name in fields]
    time, share = fields.get("interval"), fields.get("pcnt-running")
    return PerfCount(
        event,
        _value(event, fields["counter-value"], fields.get("unit", "")),
        read_number(time) if time else None,
        " ".join(cpus) or fields.get("thread", ""),
        bool(cpus),
        read_number(share) / 100 if share else None,
        fields.get("cgroup", ""),
    )


def read_count(line: str) -> PerfCount | None:
    """Returns the count on a line, or None if it is not that of an event known here."""
    if not LETTER.search(line):
        return None
    if '"counter-value"' in line:
        return _from_json(line)
    if (thread := _THREAD_NAME.match(line)) and not _SEPARATED.search(thread[1]):
        # The name may hold a separator, a # or an event's name. The id tells threads apart.
        line = f"{line[: thread.start(1)]}thread{line[thread.end(1) :]}"
    return _from_any_separator(line) or _from_plain(line) or _from_csv(line)
