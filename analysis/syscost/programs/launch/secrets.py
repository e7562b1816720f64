"""Masks passwords and tokens in commands and messages, before they are shown or stored."""

import os
import re
from collections.abc import Iterable, Sequence

MASK = "***"

_NAME = (
    r"[\w.-]{0,40}(?:(?<!by)pass(?:word|wd|phrase)?|[_-]pw|(?<!^)(?<!old)pwd|secret|token|dsn"
    r"|credentials?|cookie|auth(?:orization)?|(?<!hot)(?<!mon)key)(?:[_-][\w-]{1,20})?"
)
# A very short value, a path, or the columns of sort's --key are no secret.
_NOT_PLAIN = r"(?!\./|/\w+/|--|[^\s\0]{1,2}(?:\0|$| -)|\d,\d\w?(?:[\s\0]|$))"
_VALUE = r"""("[^"\0]+"|'[^'\0]+'|[^\s\0"']+)"""
# The short options by which well-known clients take a password. Words are joined by NUL.
_SHORT_OPTIONS = {
    r"mysql\w*|mariadb[\w-]*|7z[ar]?": "-p",
    r"(?:redis|valkey)-\w+|memtier_benchmark": r"-a[\s\0]",
    r"sshpass|mongo\w*": r"-p[\s\0]?",
    r"sqlcmd|(?:un)?zip|mosquitto_\w+|ipmitool": r"-P[\s\0]?",
    r"ldap\w+": r"-w[\s\0]",
    "openssl": r"-[kK][\s\0]",
    "curl|ab": r"(?:-u|--user|-A)[\s\0=]?[^\s\0:]*:",
}
# The first group of each is a secret.
_PATTERNS = [
    # A whole argument, which may hold spaces and quotes; and then a part of one.
    re.compile(rf"(?i)(?:^|\0)(?:{_NAME}(?:=|: )|-{_NAME}\0){_NOT_PLAIN}([^\0]+)"),
    re.compile(
        rf"""(?i)(?<![\w./-]){_NAME}["']?(?: ?= ?|: ?)(?:Bearer |Basic )?{_NOT_PLAIN}{_VALUE}"""
    ),
    re.compile(rf"(?i)(?:\s-{_NAME}|\bBearer|identified by|password(?= ')) {_NOT_PLAIN}{_VALUE}"),
    re.compile(r"://(?:[^\s\0/:@]*:|(?=[^\s\0/:@]{8}))([^\s\0]+)@"),
    # What looks like a generated key: long, with scattered digits and letters of both cases.
    re.compile(
        r"(?<![\w/.-])(?=(?:[\w-]*?\d[A-Za-z]){2})(?=[\w-]*[a-z])(?=[\w-]*[A-Z])"
        r"(\w[\w-]{23,})(?![\w/.])"
    ),
    *(
        re.compile(rf"(?s)\b(?:{tool})[\s\0](?:.*?[\s\0])??{option}((?<=\0)[^\0]+|{_VALUE})")
        for tool, option in _SHORT_OPTIONS.items()
    ),
]
# Variables that tune a runtime, and values that are too plain to be secrets.
_TUNING = re.compile(
    r"(LD|MALLOC|GLIBC|MIMALLOC|TCMALLOC|OMP|GOMP|KMP|MKL|OPENBLAS|LC|XZ|RUBY_GC|DOTNET)_\w+"
    r"|_RJEM_MALLOC_CONF|GO(GC|MAXPROCS|MEMLIMIT|DEBUG)|PYTHON\w+|\w*JAVA\w*_OPT\w+|NODE_OPTIONS"
    r"|\w*PATH|TMPDIR|LANG|TZ"
)
_PLAIN = re.compile(r"-?[\d.]{1,9}[A-Za-z]{0,3}|[a-z,+=-]{0,10}|[A-Z]{1,9}|(\.?/|\{dir\}|-)\S*")
# A shorter text would be found by chance, where it is no secret.
_SHORTEST_SOUGHT = 6


def secrets_in(words: Sequence[str]) -> set[str]:
    """Returns the secrets that a command's words are seen to hold."""
    text = "\0".join(words)
    return {found[1].strip("'\"") for pattern in _PATTERNS for found in pattern.finditer(text)}


def mask(text: str, known: Iterable[str] = ()) -> str:
    """Returns the text without its secrets, those in `known`, or those in the environment."""
    named = (v for n, v in os.environ.items() if re.fullmatch(_NAME, n, re.I) and v[:1] != "/")
    for secret in sorted({*known, *named}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SOUGHT:
            text = text.replace(secret, MASK)
    for pattern in _PATTERNS:
        text = pattern.sub(
            lambda m: m.string[m.start() : m.start(1)] + MASK + m.string[m.end(1) : m.end()], text
        )
    # An argument that is not UTF-8 could be neither printed nor stored.
    return text.encode(errors="replace").decode()


def mask_words(words: Sequence[str]) -> list[str]:
    """Returns a command's words without their secrets."""
    return mask("\0".join(words), secrets_in(words)).split("\0")


def mask_variable(name: str, value: str) -> str:
    """Returns the value of an environment variable if it is known to be harmless, or the mask."""
    is_harmless = _TUNING.fullmatch(name) or _PLAIN.fullmatch(value)
    return mask(value) if is_harmless and not re.fullmatch(_NAME, name, re.I) else MASK
