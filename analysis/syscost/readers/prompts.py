"""Reads the commands that a paste shows above its output, which say what a tool was watching."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from syscost.readers.text import Text

_LONGEST = 1000
# As in `$ `, `me@box:~$ `, `[root@box tmp]# `, `sh-5.1# `, and the `+ ` of `set -x`.
_PROMPT = re.compile(
    r"(?:\([\w.-]++\) )?"
    r"(?P<place>\[?[\w.-]++@(?P<host>[\w.-]++)[^$#%>]{0,80}+|[~/][^\s$#%>]*+ ?|\w*sh-[0-9.]++)?"
    r"(?P<sign>[$#%>+❯➜]) (?P<command>.+)"
)
_PROGRAMS = (
    r"(?:sudo|time|perf|[sl]trace|docker|podman|taskset|numactl|cat|echo|sysctl|sar|(?:vm|mp|pid)"
    r"stat|hyperfine|wrk2?|pgbench|sysbench|(?:redis|valkey)-benchmark|lat_syscall|syscount\S*+)"
)
_COMMAND = re.compile(rf"(?:[A-Z_]++=\S*+ )*+(?:\.{{0,2}}/\w|{_PROGRAMS}(?: |$))")
_UNPROMPTED = re.compile(rf"(?:\S*/)?{_PROGRAMS} (?:[\w-]++ ){{0,2}}(?:--?[a-zA-Z]|\.?/)")
# The headers of strace's and perf's tables, and zsh's line of times.
_NOT_A_PROMPT = re.compile(r"[%#] time .*\b(?:seconds|calls|counts)\b|.*% cpu \S+ total$")
_TRACER = re.compile(r"(?:^|[ /'\"])(?:[sl]trace|perf trace|valgrind) ")
_CLIENT = re.compile(
    r"(?:^|[ /'\"])(?:docker|docker-compose|podman|nerdctl|kubectl|ctr|crictl|lxc|incus)"
    r"(?: \S++){0,4}? (?:run|exec|start|up)\b"
)
_TRACED = (
    "the command ran under a tracer, so most of its time and switches are the tracer's; "
    "time an untraced run"
)
OF_A_CLIENT = (
    "the command is a container's client, and the container's own calls and CPU time are not "
    "counted with it; run the tool inside the container"
)


class Prompt(NamedTuple):
    """A command that someone typed, and the host that the prompt names, if it names one."""

    host: str
    command: str


def read_prompt(line: str) -> Prompt | None:
    """Returns the command on a line, or None if the line is not a command."""
    if len(line) > _LONGEST or _NOT_A_PROMPT.match(line):
        return None
    if not (match := _PROMPT.fullmatch(line)):
        return Prompt("", line) if _UNPROMPTED.match(line) else None
    # The other signs also start headings, comments and lists.
    certain = match["place"] or match["sign"] in "$❯➜"
    command = match["command"]
    return Prompt(match["host"] or "", command) if certain or _COMMAND.match(command) else None


def _commands(text: Text) -> list[str]:
    return [prompt.command for line in text.lines if (prompt := read_prompt(line))]


def arguments(text: Text, tool: str) -> list[str]:
    """Returns what follows the pattern `tool` in each command that runs it."""
    name = re.compile(rf"(?:^|[ /'\"(])(?:{tool})(?: |$)")
    return [line[match.end() :] for line in _commands(text) if (match := name.search(line))]


def options(given: str, with_values: str) -> list[tuple[str, str]]:
    """Returns a tool's own options and their values, up to the command that it runs.

    `with_values` holds the letters of the short options that take a value.
    """
    found = []
    words = iter(given.split())
    for word in words:
        if word == "--" or not word.startswith("-"):
            break
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            found.append((name, value))
            continue
        for place, letter in enumerate(word[1:], 2):
            if letter in with_values:
                found.append((letter, (word[place:] or next(words, "")).strip("'\"")))
                break
            found.append((letter, ""))
    return found


def given_parameters(text: Text, tool: str, known: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Returns the parameters in the tool's last command, if the text shows one.

    `known` maps each name to a pattern of its options and to its default. One command is enough,
    because runs under different commands are read apart.
    """
    found = {}
    for command in arguments(text, tool)[-1:]:
        own = re.split("[|;]|&&", command)[0]
        is_whole = "$" not in own and not own.endswith("\\")
        for name, (option, default) in known.items():
            given = re.findall(rf"(?:^| )(?:{option})[ =]?([0-9][\w.]*+)", own)
            if given or is_whole:
                found[name] = [default, *given][-1]
    return found


def is_client(command: str) -> bool:
    """Returns whether a command only asks for work in a container, as `docker run` does."""
    return bool(_CLIENT.search(command[:_LONGEST]))


def why_not_the_workload(timed: Collection[str]) -> str | None:
    """Returns why these commands' CPU time is not that of the user's work, or None if it is."""
    if any(map(is_client, timed)):
        return OF_A_CLIENT
    return _TRACED if any(map(_TRACER.search, timed)) else None
