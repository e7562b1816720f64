"""The lines in which a shell or a tool says that a run did not finish."""

import re
from enum import Enum, auto
from typing import NamedTuple


class Cause(Enum):
    # It was killed, crashed, or never started.
    DIED = auto()
    # Ctrl-C, which is also the usual way to stop a tool that only watches.
    INTERRUPTED = auto()
    # An exit status that some programs, such as diff, give after doing all their work.
    STATUS = auto()
    # A benchmark says so itself, or its figures do.
    BENCHMARK = auto()


class Failure(NamedTuple):
    """Why a run's figures are not those of its whole work. `reason` continues "The run"."""

    reason: str
    cause: Cause = Cause.BENCHMARK


_LONGEST_LINE, _LONGEST_QUOTE = 1000, 160
# From here up, a status is that of timeout, of a command that cannot start, or of a signal.
_LEAST_FATAL_STATUS = 124
_SIGNAL = (
    "(?:Killed|Terminated|Aborted|Hangup|Segmentation fault|Bus error|Illegal instruction|"
    "Floating point exception|Bad system call|Trace/breakpoint trap|Alarm clock|"
    "(?:CPU time|File size) limit exceeded)"
)
_LINES = {
    Cause.DIED: (
        # From bash and dash, or from perf after the command's name.
        rf"(?:^(?:\S++ )??|\.\.\. ?)(?<![^:.] ){_SIGNAL}(?:$| \.?/)",
        rf"line [0-9]++: [0-9]++ {_SIGNAL}|\(core dumped\)",
        r"^(?:Killed: 9|Terminated: 15|Abort trap: 6|Segmentation fault: 11)$",
        rf"^(?:zsh:|\[[0-9]++\] [0-9]++) (?i:{_SIGNAL}|abort|illegal hardware)",
        # From GNU's, BusyBox's and BSD's time, hyperfine, fish and strace.
        r"[Cc]ommand terminated (?:by signal|abnormally|with non-zero)",
        r"(?:terminated by signal|\+\+\+ killed by) SIG",
        r"^-?(?:ba|da|z)?sh: .*(?:not found|No such file or directory|Permission denied)",
        r"^Workload failed: ",
    ),
    Cause.INTERRUPTED: (r"^\^C(?!\[)|\^C$|^\S++(?<=:) Interrupt$|^KeyboardInterrupt$",),
    Cause.BENCHMARK: (
        r"[Cc]lient [0-9]++ (?:script [0-9]++ )?aborted|Run was aborted",
        r"^FATAL: ",
        r"Error from server: |^Error: (?:Server closed|Connection reset)|^Could not connect to ",
    ),
}
_PATTERNS = {cause: re.compile("|".join(lines)) for cause, lines in _LINES.items()}
_EXITED = re.compile(r"Command exited with non-zero status ([0-9]{1,3})")


def exit_failure(status: int) -> Failure:
    cause = Cause.STATUS if 0 < status < _LEAST_FATAL_STATUS else Cause.DIED
    return Failure(f"failed, and exited with non-zero status {status}", cause)


def failure_in(line: str) -> Failure | None:
    """Returns the failure that a line reports, if it reports one."""
    line = line[:_LONGEST_LINE]
    if exited := _EXITED.search(line):
        return exit_failure(int(exited[1]))
    for cause, pattern in _PATTERNS.items():
        if pattern.search(line):
            ending = "was interrupted and " if cause is Cause.INTERRUPTED else ""
            shown = line[:_LONGEST_QUOTE]
            return Failure(f"{ending}did not finish, as the line {shown!r} shows", cause)
    return None
