"""Compiles a seccomp profile, in Docker's and Podman's format, into the filter that runc would.

libseccomp compiles the rules. What runc adds to it is in runc's libcontainer/seccomp.
"""

import ctypes
import errno
import functools
import json
import os
import platform
import struct
import tempfile
from collections.abc import Iterable
from typing import Annotated

import msgspec

from syscost.core.errors import SyscostError
from syscost.core.files import PathLike, as_path, read_start
from syscost.core.schemas import Host
from syscost.host.description import kernel_version
from syscost.host.mitigations import Mitigation, Payer, active_mitigations

_MOST_FILE_BYTES = 4 << 20
# The kernel's limit on a filter's length, and the size of one instruction of classic BPF.
MOST_INSTRUCTIONS, INSTRUCTION_BYTES = 4096, 8
# A rule may depend on the container's capabilities. These are the ones that Docker grants.
_CAPABILITIES = {
    f"CAP_{name}"
    for name in (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
        *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    )
}
# A profile's conditions name architectures as Go does.
_GO_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
_ERRNO, _TRACE, _MOST_ERRNO = 0x0005_0000, 0x7FF0_0000, 4095
_ACTIONS = {
    "SCMP_ACT_KILL": 0,
    "SCMP_ACT_KILL_THREAD": 0,
    "SCMP_ACT_KILL_PROCESS": 0x8000_0000,
    "SCMP_ACT_TRAP": 0x0003_0000,
    "SCMP_ACT_ERRNO": _ERRNO,
    "SCMP_ACT_TRACE": _TRACE,
    "SCMP_ACT_LOG": 0x7FFC_0000,
    "SCMP_ACT_ALLOW": 0x7FFF_0000,
}
_ALLOWING = ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")
_OPERATORS = {
    f"SCMP_CMP_{name}": number
    for number, name in enumerate(("NE", "LT", "LE", "EQ", "GE", "GT", "MASKED_EQ"), 1)
}
_SPEC_ALLOW = "SECCOMP_FILTER_FLAG_SPEC_ALLOW"
_FLAGS = (
    _SPEC_ALLOW,
    *(f"SECCOMP_FILTER_FLAG_{name}" for name in ("TSYNC", "LOG", "WAIT_KILLABLE_RECV")),
)
# With rules for more calls than this, runc sets SCMP_FLTATR_CTL_OPTIMIZE to get a binary tree.
_MOST_IN_A_LIST, _OPTIMIZE, _BINARY_TREE = 32, 8, 2
# libseccomp's architectures. The kernel shows x32 as x86-64, with a bit set in the call's number.
_X86_64, _X32, _X32_BIT = 0xC000_003E, 0x4000_003E, 1 << 30
# Classic BPF's opcodes, and the offsets in struct seccomp_data.
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_SET, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_Word = Annotated[int, msgspec.Meta(ge=0)]
_Errno = Annotated[int, msgspec.Meta(ge=0, le=_MOST_ERRNO)]


class _Argument(msgspec.Struct, rename="camel"):
    """A test of one of a call's arguments."""

    index: Annotated[int, msgspec.Meta(ge=0, le=5)]
    op: str
    value: _Word = 0
    value_two: _Word = 0


class _Condition(msgspec.Struct, rename="camel"):
    """The hosts and containers that a rule includes or excludes."""

    arches: list[str] | None = None
    caps: list[str] | None = None
    min_kernel: str | None = None


class _Rule(msgspec.Struct, rename="camel"):
    """An action for some calls: one entry of a profile's `syscalls`."""

    action: str
    names: list[str] | None = None
    name: str | None = None
    args: list[_Argument] | None = None
    errno_ret: _Errno | None = None
    errno: str | None = None
    includes: _Condition | None = None
    excludes: _Condition | None = None

    @property
    def calls(self) -> list[str]:
        return [*(self.names or ()), *filter(None, [self.name])]

    @property
    def verdict(self) -> int:
        return _action(self.action, self.errno_ret, self.errno)

    @property
    def applies(self) -> bool:
        return all(_condition_parts(self.includes)) and not any(_condition_parts(self.excludes))


class _Family(msgspec.Struct, rename="camel"):
    """An architecture, and the others that run on it."""

    architecture: str
    sub_architectures: list[str] | None = None


class _Profile(msgspec.Struct, rename="camel"):
    """A profile's JSON, with the parts that affect its filter."""

    default_action: str
    default_errno_ret: _Errno | None = None
    default_errno: str | None = None
    architectures: list[str] | None = None
    arch_map: list[_Family] | None = None
    syscalls: list[_Rule] | None = None
    flags: list[str] | None = None

    @property
    def default(self) -> int:
        return _action(self.default_action, self.default_errno_ret, self.default_errno)

    @property
    def calls(self) -> list[str]:
        """The calls that the rules for this machine name, whatever their actions."""
        return [name for rule in self.syscalls or () if rule.applies for name in rule.calls]

    @property
    def exceptions(self) -> list[_Rule]:
        """The rules for this machine that do something other than the default."""
        return [r for r in self.syscalls or () if r.verdict != self.default and r.applies]


class _Comparison(ctypes.Structure):
    """libseccomp's struct scmp_arg_cmp."""

    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise SyscostError(
            "A seccomp profile needs libseccomp, which was not found. Install it (libseccomp2)."
        ) from None
    library.seccomp_init.restype = ctypes.c_void_p
    library.seccomp_arch_native.restype = ctypes.c_uint32
    library.seccomp_arch_resolve_name.restype = ctypes.c_uint32
    return library


def why_no_profiles() -> str | None:
    """Returns why profiles cannot be compiled here, or None if they can."""
    try:
        _library()
    except SyscostError as error:
        return str(error)
    return None


def _action(name: str, number: int | None, word: str | None) -> int:
    """Returns what a filter returns for an action, given its errno as a number or a word."""
    if name not in _ACTIONS:
        raise ValueError(f"the action {name!r} is not one of {', '.join(_ACTIONS)}")
    if word:
        number = int(word) if word.isdecimal() else getattr(errno, word, None)
        if not isinstance(number, int) or number > _MOST_ERRNO:
            raise ValueError(f"the errno {word!r} is unknown")
    if _ACTIONS[name] not in (_ERRNO, _TRACE):
        return _ACTIONS[name]
    return _ACTIONS[name] | (errno.EPERM if number is None else number)


def _condition_parts(condition: _Condition | None) -> list[bool]:
    """Returns whether each part of a condition holds here."""
    if condition is None:
        return []
    found = [name in _CAPABILITIES for name in condition.caps or ()]
    if condition.arches:
        found.append(_GO_NAMES.get(platform.machine(), platform.machine()) in condition.arches)
    if condition.min_kernel:
        found.append(kernel_version(platform.release()) >= kernel_version(condition.min_kernel))
    return found


def _architectures(profile: _Profile) -> list[int]:
    """Returns this machine's architecture, and then the others that the profile allows on it."""
    library = _library()

    def token(name: str) -> int:
        return int(
            library.seccomp_arch_resolve_name(name.removeprefix("SCMP_ARCH_").lower().encode())
        )

    names = list(profile.architectures or ())
    for family in profile.arch_map or ():
        if token(family.architecture) == library.seccomp_arch_native():
            names += family.sub_architectures or ()
    return list(dict.fromkeys([library.seccomp_arch_native(), *filter(None, map(token, names))]))


def _number(name: str, architecture: int = 0) -> int:
    """Returns a call's number, by default on this machine.

    It is -1 for a name that libseccomp does not know, and less for another architecture's call.
    """
    resolve = _library().seccomp_syscall_resolve_name_arch
    return int(resolve(ctypes.c_uint32(architecture), name.encode()))


def _enosys_stub(profile: _Profile) -> bytes:
    """Returns code that answers ENOSYS to calls numbered above all that an allow-list names.

    Such a call is newer than the profile. The C library falls back to an older one on ENOSYS, as
    from clone3 to clone, but gives up on EPERM. Other calls go on to the code after the stub.
    """
    if profile.default_action in (*_ALLOWING, "SCMP_ACT_TRACE"):
        return b""
    code: list[tuple[int, int, int, int]] = []
    for architecture in reversed(_architectures(profile)):
        last = max((_number(name, architecture) for name in profile.calls), default=0)
        if last <= 0:
            continue
        shown_as = _X86_64 if architecture == _X32 else architecture
        mode_bit = _X32_BIT if shown_as == _X86_64 else 0
        # Each is an opcode, how many to skip if true and if false, and an operand.
        code = [
            (_LOAD, 0, 0, _ARCHITECTURE),
            (_IF_EQUAL, 0, 4, shown_as),
            (_LOAD, 0, 0, _NUMBER),
            (_IF_SET, 0, 2, mode_bit) if architecture == _X32 else (_IF_SET, 2, 0, mode_bit),
            (_IF_ABOVE, 0, 1 + len(code), last),
            (_RETURN, 0, 0, _ERRNO | errno.ENOSYS),
            *code,
        ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)


def _add_rule(context: ctypes.c_void_p, rule: _Rule) -> None:
    library, arguments, action = _library(), rule.args or [], ctypes.c_uint32(rule.verdict)
    if unknown := {argument.op for argument in arguments} - set(_OPERATORS):
        raise ValueError(f"the operator {min(unknown)!r} is not one of {', '.join(_OPERATORS)}")
    tests = [_Comparison(a.index, _OPERATORS[a.op], a.value, a.value_two) for a in arguments]
    # Container runtimes take several tests of one argument as alternatives.
    repeats = len({argument.index for argument in arguments}) < len(arguments)
    for name in rule.calls:
        # A profile names the calls of every architecture, and of later kernels.
        if (number := _number(name)) == -1:
            continue
        for each in [[test] for test in tests] if repeats else [tests]:
            array = (_Comparison * len(each))(*each)
            if failure := library.seccomp_rule_add_array(context, action, number, len(each), array):
                raise ValueError(f"libseccomp refused its rule for {name}: {os.strerror(-failure)}")


def _compile(profile: _Profile) -> bytes:
    """Returns the filter as classic BPF. Raises a ValueError if the profile is unusable."""
    library = _library()
    if unknown := set(profile.flags or ()) - set(_FLAGS):
        raise ValueError(f"the flag {min(unknown)!r} is not one of {', '.join(_FLAGS)}")
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(profile.default)))
    if not context:
        raise ValueError(f"libseccomp refused its default action, {profile.default_action}")
    try:
        for architecture in _architectures(profile)[1:]:
            library.seccomp_arch_add(context, ctypes.c_uint32(architecture))
        # Some releases of libseccomp mishandle a tree of no rules. Before 2.5 it has only lists.
        has_rules = any(_number(name) >= 0 for rule in profile.exceptions for name in rule.calls)
        if len(profile.calls) > _MOST_IN_A_LIST and has_rules:
            library.seccomp_attr_set(context, _OPTIMIZE, _BINARY_TREE)
        for rule in profile.exceptions:
            _add_rule(context, rule)
        with tempfile.TemporaryFile() as file:
            if failure := library.seccomp_export_bpf(context, file.fileno()):
                raise ValueError(f"libseccomp could not compile it: {os.strerror(-failure)}")
            file.seek(0)
            program = _enosys_stub(profile) + file.read()
    finally:
        library.seccomp_release(context)
    if len(program) > MOST_INSTRUCTIONS * INSTRUCTION_BYTES:
        raise ValueError(f"its filter is longer than the kernel's {MOST_INSTRUCTIONS} instructions")
    return program


@functools.lru_cache(8)
def _parse_and_compile(content: bytes) -> tuple[_Profile, bytes]:
    profile = msgspec.json.decode(content.decode(json.detect_encoding(content)), type=_Profile)
    return profile, _compile(profile)


def _read(path: PathLike) -> tuple[_Profile, bytes]:
    try:
        return _parse_and_compile(read_start(as_path(path), _MOST_FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise SyscostError(f"{path} is not a usable seccomp profile: {error}.") from None


def compile_profile(path: PathLike) -> bytes:
    """Returns the profile's filter for this machine, as classic BPF."""
    return _read(path)[1]


def forced_mitigations(path: PathLike, host: Host) -> list[Mitigation]:
    """Returns the mitigations that the host's kernel would switch on along with this filter.

    runc prevents that with SPEC_ALLOW, unless the profile has flags and that is not among them.
    """
    flags = _read(path)[0].flags or [_SPEC_ALLOW]
    return (
        []
        if _SPEC_ALLOW in flags
        else [m for m in active_mitigations(host) if m.payer is Payer.FILTERED]
    )


def forbidden_calls(path: PathLike, names: Iterable[str]) -> list[str]:
    """Returns the named syscalls that the profile may refuse. Other names are passed over."""
    profile = _read(path)[0]

    def is_allowed(name: str) -> bool:
        own = [rule for rule in profile.exceptions if name in rule.calls]
        if any(rule.action not in _ALLOWING for rule in own):
            return False
        return profile.default_action in _ALLOWING or any(not rule.args for rule in own)

    return [name for name in dict.fromkeys(names) if _number(name) >= 0 and not is_allowed(name)]
