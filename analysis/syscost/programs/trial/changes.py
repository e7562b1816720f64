"""The changes that a trial can try, and the parsing of their names.

Each change says how it starts the program, and verifies from /proc that it took hold. Pages that a
program does not put on huge pages itself are collapsed from outside.
"""

import contextlib
import ctypes
import difflib
import errno
import os
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from syscost.core.errors import SyscostError, unknown_name
from syscost.core.units import GIB, MIB, counted, format_size
from syscost.host.description import INDIRECT_BRANCH, STORE_BYPASS, describe_host
from syscost.host.mitigations import STIBP, active_mitigations, is_switched_on
from syscost.host.procfs import read_choice
from syscost.programs.launch import procfs
from syscost.programs.launch.command import parse_command
from syscost.programs.launch.procfs import bytes_in, mappings, syscall
from syscost.programs.launch.run import LaunchOptions
from syscost.programs.launch.secrets import MASK, mask, mask_variable, mask_words
from syscost.treatments.profiles import INSTRUCTION_BYTES, compile_profile, forced_mitigations

Segment = Literal["data", "code"]

_MOST_CHANGES = 16
_MADV_COLLAPSE = 25
_HUGE_PAGE_BYTES, _BASE_PAGES_IN_HUGE = 2 * MIB, 512
# A smaller move in the share of memory on huge pages is no trial of them.
_LEAST_HUGE_SHARE = 0.1
# With less than this share on huge pages, the request has not reached the program's allocator.
_REACHED_SHARE = 0.5
# A program with less memory than this is too small for huge pages.
_LEAST_ANONYMOUS_BYTES = 4 * MIB
# The lines of /proc/PID/status that a change may alter, and the starter's flag for two of them.
_THP_ENABLED = "THP_enabled"
_SPECULATION_FLAGS = {STORE_BYPASS: "-s", INDIRECT_BRANCH: "-b"}


def _collapsible_ranges(
    process: int, segment: Segment, spare_bytes: float
) -> Iterator[tuple[int, int]]:
    """Yields the start and length of each range that is worth collapsing, up to 1 GiB each."""
    for start, end, access, is_file, _, sizes in mappings(process):
        wanted = "x" in access if segment == "code" else access == "rw-p" and not is_file
        if not wanted or end - start < _HUGE_PAGE_BYTES:
            continue
        small = bytes_in(sizes, "Rss") - bytes_in(sizes, "AnonHugePages", "FilePmdMapped")
        # One touched page is enough for a whole huge one, so a sparse range could fill the memory.
        could_take = min(end - start, small * _BASE_PAGES_IN_HUGE)
        if small >= (1 if segment == "code" else _HUGE_PAGE_BYTES / 2) and could_take < spare_bytes:
            yield from ((at, min(GIB, end - at)) for at in range(start, end, GIB))


def collapse(process: int, segment: Segment, spare_bytes: float) -> tuple[float, str | None]:
    """Moves a process's data or code onto huge pages, as far as the kernel allows.

    Returns the CPU time that this took, and the reason if the kernel may not be asked at all.
    """
    spent_s = 0.0
    if (handle := syscall("pidfd_open", process, 0)) < 0:
        return 0, None if handle == -errno.ESRCH else "this kernel or sandbox lacks pidfd_open"
    try:
        for extent in _collapsible_ranges(process, segment, spare_bytes):
            vector = bytes((ctypes.c_size_t * 2)(*extent))
            began_s = time.thread_time()
            result = syscall("process_madvise", handle, vector, 1, _MADV_COLLAPSE, 0)
            spent_s += time.thread_time() - began_s
            if result in (-errno.EPERM, -errno.EACCES):
                return 0, "only a process with CAP_SYS_NICE may collapse another's pages"
            if result == -errno.ENOSYS:
                return 0, "this kernel or sandbox lacks process_madvise"
    finally:
        os.close(handle)
    return spent_s, None


@dataclass
class Observations:
    """What /proc showed of one run, over all the looks at it."""

    looks: int = 0
    # Each value that a line of any process's status has had.
    states: dict[str, set[str]] = field(default_factory=dict)
    # The seccomp filters that it started with, besides the watch's.
    filters: int = 0
    # The files that it executed and mapped, and the libraries that it was told to preload.
    programs: set[str] = field(default_factory=set)
    mapped: set[str] = field(default_factory=set)
    preloads: set[str] = field(default_factory=set)
    # The peak of each. In `own_bytes`, a page that several processes share counts once.
    own_bytes: int = 0
    anonymous_bytes: int = 0
    huge_bytes: int = 0
    huge_file_bytes: int = 0
    # How many threads it had at each look, and how many wanted a CPU at each step of a pilot.
    threads: list[int] = field(default_factory=list)
    runnable: list[int] = field(default_factory=list)
    # The CPU time that collapsing its pages took this process, and why that was not allowed.
    collapsing_s: float = 0.0
    why_not_collapsed: str | None = None

    @property
    def huge_share(self) -> float:
        return self.huge_bytes / self.anonymous_bytes if self.anonymous_bytes else 0.0

    def note_status(self, process: int) -> dict[str, str]:
        """Notes the lines of a process's status that a change may alter, and returns them all."""
        status = procfs.read_fields(process, "status")
        for name in status.keys() & {STORE_BYPASS, INDIRECT_BRANCH, _THP_ENABLED}:
            self.states.setdefault(name, set()).add(status[name])
        return status

    def look(self, processes: Sequence[int]) -> None:
        """Notes the threads, files and memory that the processes have now."""
        self.looks += 1
        self.threads.append(sum(int(self.note_status(p).get("Threads", 0)) for p in processes))
        for process in processes:
            lines = (
                line.split(maxsplit=5) for line in procfs.read_file(process, "maps").split("\n")
            )
            files = [words[5] for words in lines if words[5:] and words[5].startswith("/")]
            if files and "/_starter." not in files[0]:  # Until its exec, it is the starter.
                self.mapped.update(files)
                self.programs.add(files[0])
            for setting in procfs.read_file(process, "environ").split("\0"):
                if setting.startswith("LD_PRELOAD="):
                    self.preloads.update(setting.partition("=")[2].replace(":", " ").split())
        rollups = [procfs.read_file(process, "smaps_rollup") for process in processes]

        def most(so_far: int, *names: str) -> int:
            return max(so_far, sum(bytes_in(text, *names) for text in rollups))

        self.own_bytes = most(self.own_bytes, "Pss_Anon", "Pss_Shmem")
        self.anonymous_bytes = most(self.anonymous_bytes, "Anonymous")
        self.huge_bytes = most(self.huge_bytes, "AnonHugePages")
        self.huge_file_bytes = most(self.huge_file_bytes, "FilePmdMapped")


class Verification(NamedTuple):
    """Whether a change took hold, and what showed that."""

    applied: bool
    # What was seen, as a clause.
    text: str


@dataclass(frozen=True)
class Change:
    """A setting under which a whole program runs, and how to verify that it took hold."""

    # As it is shown and stored, with its secrets masked.
    name: str
    options: LaunchOptions = field(default_factory=LaunchOptions)
    # It is given the observations of the baseline, and those of the changed run.
    verify: Callable[[Observations, Observations], Verification] = lambda *_: Verification(
        True, "nothing was changed"
    )
    # What is moved onto huge pages from outside while it runs.
    collapse: Segment | None = None
    # Whether, given what was seen of a changed run, its data must be collapsed too.
    needs_collapse: Callable[[Observations], bool] = lambda _seen: False
    # Why it cannot be tried.
    problem: str | None = None


def _huge_words(plain: Observations, changed: Observations) -> str:
    return (
        f"{changed.huge_share:.0%} of its {format_size(changed.anonymous_bytes)} of anonymous "
        f"memory was on huge pages, against {plain.huge_share:.0%}"
    )


def _verify_thp(plain: Observations, changed: Observations) -> Verification:
    words = _huge_words(plain, changed)
    if changed.huge_share - plain.huge_share >= _LEAST_HUGE_SHARE:
        return Verification(True, words)
    if plain.huge_share > _REACHED_SHARE:
        why = "it has them already, so try no-thp"
    elif changed.anonymous_bytes < _LEAST_ANONYMOUS_BYTES:
        why = "it is too small or too brief for them"
    elif "1" not in changed.states.get(_THP_ENABLED, "1"):
        why = "they are disabled for this process"
    elif read_choice(Path("/sys/kernel/mm/transparent_hugepage/enabled")) in ("never", None):
        why = "transparent huge pages are off on this system"
    else:
        why = "its allocator did not ask for them, or the kernel had none"
    return Verification(False, f"{words}: {why}")


def _thp() -> Change:
    """Returns the change that asks for huge pages, of each allocator that has a switch.

    The memory of any other allocator is collapsed from outside.
    """
    switches = (
        ("GLIBC_TUNABLES", ":", "glibc.malloc.hugetlb=1"),
        ("MALLOC_CONF", ",", "thp:always"),
        ("JAVA_TOOL_OPTIONS", " ", "-XX:+UseTransparentHugePages"),
    )
    options = LaunchOptions(
        environment={
            name: between.join(filter(None, (os.environ.get(name), switch)))
            for name, between, switch in switches
        }
    )

    def is_missed(seen: Observations) -> bool:
        return seen.huge_share < _REACHED_SHARE and seen.anonymous_bytes >= _LEAST_ANONYMOUS_BYTES

    return Change("thp", options, _verify_thp, needs_collapse=is_missed)


def _verify_no_thp(plain: Observations, changed: Observations) -> Verification:
    if plain.huge_share - changed.huge_share >= _LEAST_HUGE_SHARE:
        return Verification(True, _huge_words(plain, changed))
    return Verification(False, f"{_huge_words(plain, changed)}: it has next to none to lose")


def _verify_code(plain: Observations, changed: Observations) -> Verification:
    if plain.huge_share >= _LEAST_HUGE_SHARE:
        return Verification(
            False, "its data is on huge pages, and the baseline cannot lose only those of its code"
        )
    if changed.huge_file_bytes:
        return Verification(True, f"{format_size(changed.huge_file_bytes)} of it was on huge pages")
    return Verification(
        False,
        "none of its code came onto huge pages, which takes 2 MiB of code that is aligned in its "
        "file as in memory, and a kernel and file system that support them",
    )


def _speculation(name: str, line: str) -> Change:
    """Returns the change that asks for the mitigation which that line of its status shows."""
    # That line also shows IBPB, so it can change where STIBP does not.
    is_inert = name == "stibp" and not any(
        each.name == STIBP.name and each.opt_in for each in active_mitigations(describe_host(0))
    )

    def verify(plain: Observations, changed: Observations) -> Verification:
        before, after = (sorted(s.states.get(line, ["not shown"])) for s in (plain, changed))
        words = f'{line} was "{" and ".join(after)}", against "{" and ".join(before)}"'
        if not all(map(is_switched_on, after)) or any(map(is_switched_on, before)):
            return Verification(False, words)
        if is_inert:
            why = (
                "this kernel does not switch STIBP for a process, as where it sees no hyperthreads"
            )
            return Verification(False, f"{words}, but {why}")
        return Verification(True, words)

    return Change(name, LaunchOptions(flags=(_SPECULATION_FLAGS[line],)), verify)


def seccomp_change(name: str, program: bytes) -> Change:
    """Returns the change that runs the program under a seccomp filter, given as classic BPF."""

    def verify(plain: Observations, changed: Observations) -> Verification:
        return Verification(
            changed.filters > plain.filters,
            f"the kernel showed {counted(changed.filters, 'seccomp filter')} on it, against "
            f"{plain.filters}; the new one has {len(program) // INSTRUCTION_BYTES:,} instructions",
        )

    return Change(name, LaunchOptions(filter=program), verify)


def _profile(name: str, path: str) -> Change:
    """Returns the change that applies a profile, and what the kernel would switch on with it."""
    change = seccomp_change(name, compile_profile(path))
    lines = {mitigation.status_line for mitigation in forced_mitigations(path, describe_host(0))}
    flags = tuple(flag for line, flag in _SPECULATION_FLAGS.items() if line in lines)
    return replace(change, options=replace(change.options, flags=flags))


def _unloaded(preloads: Iterable[str], seen: Observations) -> Verification | None:
    """Returns a failure if a library that was to be preloaded is mapped nowhere.

    The loader only warns of that, and runs the program without it.
    """
    for library in sorted(preloads):
        stem = Path(library).resolve().name.partition(".so")[0]
        if not any(Path(file).name.startswith(stem) for file in seen.mapped):
            why = "it is missing or is no library, or the program is static, setuid or too brief"
            return Verification(False, f"{mask(library)} was not seen in its memory: {why}")
    return None


def _environment(name: str, setting: str) -> Change:
    """Returns the change that sets a variable, given as NAME=VALUE."""
    variable, equals, value = setting.partition("=")
    if not (variable and equals) or "\0" in setting:
        raise SyscostError("It should be env:NAME=VALUE.")

    def verify(_plain: Observations, changed: Observations) -> Verification:
        if os.environ.get(variable) == value:
            return Verification(False, f"{variable} has that value already")
        if variable == "LD_LIBRARY_PATH" and value:
            offered = (file for folder in value.split(":") for file in Path(folder).glob("*.so*"))
            if changed.mapped.isdisjoint(str(file.resolve()) for file in offered):
                return Verification(False, "no library from there was seen in its memory")
        if variable in ("LD_PRELOAD", "LD_AUDIT") and value:
            missing = _unloaded(value.replace(":", " ").split(), changed)
            return missing or Verification(True, "the library was in its memory")
        return Verification(True, f"{variable} was in its environment")

    secrets = (value,) if mask_variable(variable, value) != value else ()
    return Change(name, LaunchOptions(environment={variable: value}, secrets=secrets), verify)


def _wrapped(name: str, wrapper: str) -> Change:
    """Returns the change that runs the command under a wrapper."""

    def verify(plain: Observations, changed: Observations) -> Verification:
        # An emulator has the program's files mapped too. A brief program may never be seen.
        if (
            plain.programs
            and not plain.programs & changed.mapped
            and changed.looks * 3 < plain.looks
        ):
            return Verification(False, "the wrapper ended without being seen to run the command")
        missing = _unloaded(changed.preloads - plain.preloads, changed)
        return missing or Verification(True, "the wrapper ran, and succeeded")

    return Change(name, LaunchOptions(wrapper=parse_command(wrapper, "wrapper")), verify)


def _other_command(name: str, command: str) -> Change:
    """Returns the change that runs another command in the program's place."""
    options = LaunchOptions(command=parse_command(command, "command"))
    return Change(
        name, options, lambda *_: Verification(True, "the other command ran, and succeeded")
    )


_PLAIN: dict[str, Callable[[], Change]] = {
    "none": lambda: Change("none"),
    "thp": _thp,
    "no-thp": lambda: Change("no-thp", LaunchOptions(flags=("-n",)), _verify_no_thp),
    "thp-code": lambda: Change("thp-code", verify=_verify_code, collapse="code"),
    "ssbd": lambda: _speculation("ssbd", STORE_BYPASS),
    "stibp": lambda: _speculation("stibp", INDIRECT_BRANCH),
}
_WITH_ARGUMENT: dict[str, Callable[[str, str], Change]] = {
    "seccomp": _profile,
    "env": _environment,
    "under": _wrapped,
    "command": _other_command,
}
_CHOICES = (*_PLAIN, "seccomp:PROFILE.json", "env:NAME=VALUE", "under:WRAPPER", "command:OTHER")


def _takes_argument(name: str) -> bool:
    kind, colon, _ = name.strip().partition(":")
    return bool(colon) and kind in _WITH_ARGUMENT


def split_changes(text: str) -> list[str]:
    """Splits at each comma, unless it is part of an argument, as in `under:taskset -c 0,1`."""
    names: list[str] = []
    for part in text.split(","):
        is_change = part.strip().lower() in _PLAIN or _takes_argument(part)
        # Within an argument, only what is nearly a change's name is taken for a mistyped one.
        kind, colon, _ = part.strip().partition(":")
        known, likeness = (_WITH_ARGUMENT, 0.66) if colon else (_PLAIN, 0.74)
        is_typo = difflib.get_close_matches(kind, known, cutoff=likeness)
        if names and _takes_argument(names[-1]) and not (is_change or is_typo):
            names[-1] += f",{part}"
        else:
            names.append(part)
    return names


def masked_name(name: str) -> str:
    """Returns a change's name as it is shown and stored."""
    kind, colon, argument = name.partition(":")
    if kind == "env":
        variable, equals, value = argument.partition("=")
        return f"env:{variable}={mask_variable(variable, value)}" if equals else mask(name)
    with contextlib.suppress(ValueError):
        if (masked := mask_words(words := shlex.split(argument))) != words:
            return f"{kind}{colon}{shlex.join(masked)}"
    return kind + colon + mask(argument)


def _parse_change(name: str) -> Change:
    if name.lower() in _PLAIN:
        return _PLAIN[name.lower()]()
    if not _takes_argument(name):
        raise unknown_name("change", mask(name), _CHOICES)
    kind, _, argument = name.partition(":")
    try:
        return _WITH_ARGUMENT[kind](masked_name(name), argument)
    except SyscostError as error:
        return Change(masked_name(name), problem=str(error))


def parse_changes(given: str | Iterable[str]) -> list[Change]:
    """Returns the changes. One with a bad argument holds its problem, and the rest still run."""
    if isinstance(given, str):
        given = split_changes(given)
    names = list(given) if isinstance(given, Iterable) else []
    if not 0 < len(names) <= _MOST_CHANGES or not all(isinstance(name, str) for name in names):
        raise SyscostError(f"Bad change: give from 1 to {_MOST_CHANGES} of {', '.join(_CHOICES)}.")
    changes, seen = [], Counter[str]()
    for change in map(_parse_change, dict.fromkeys(name.strip() for name in names)):
        seen[change.name] += 1
        if seen[change.name] == 1:
            changes.append(change)
        elif MASK in change.name:  # They differ only in a secret.
            changes.append(replace(change, name=f"{change.name} ({seen[change.name]})"))
    if all(change.problem for change in changes):
        raise SyscostError(" ".join(f"Bad change {c.name}. {c.problem}" for c in changes))
    return changes
