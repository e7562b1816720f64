"""Runs all of syscost inside a guest, under the settings that only root can make.

The guest's files are those that a rehearsal opens here. It needs QEMU, strace and cpio, and boots
SYSCOST_KERNEL. This machine's own settings are never touched.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import Result
from syscost.host.limits import choose_cpu
from syscost.machines.boots.qemu import Machine, find_qemu, running

_INSIDE = Path(__file__).with_name("as_root_guest.py")
_LOADER = "/lib64/ld-linux-x86-64.so.2"
_NOT_FILES = ("/proc", "/sys", "/dev", "/etc")
_MEMORY_BYTES, _TIMEOUT_S = 3 << 30, 600


def _opened_in_rehearsal(log: Path) -> set[Path]:
    trace = ["strace", "-f", "-z", "-e", "trace=%file", "-o", str(log)]
    subprocess.run([*trace, sys.executable, _INSIDE], check=True, stdout=subprocess.DEVNULL)
    named = map(os.path.normpath, re.findall(r'"(/[^"]*)"', log.read_text()))
    files = {Path(name) for name in (*named, _LOADER) if not name.startswith(_NOT_FILES)}
    return {path for path in files if path.is_file()}


def _initramfs() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        for path in _opened_in_rehearsal(Path(scratch, "log")):
            copy = root / path.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
        start = f"import runpy, sys; sys.path[:0] = {sys.path}\n"
        start += f"sys.pycache_prefix = {sys.pycache_prefix!r}\n"
        start += f"runpy.run_path({str(_INSIDE)!r}, run_name='__main__')\n"
        (root / "init").write_text(f"#!{sys.executable}\n{start}")
        (root / "init").chmod(0o755)
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        command = ["cpio", "--quiet", "-o", "-H", "newc"]
        return subprocess.check_output(command, input=names.encode(), cwd=root)


def as_root() -> Iterator[Result]:
    if not (kernel := os.environ.get("SYSCOST_KERNEL")):
        yield Result("A guest", "unknown: set SYSCOST_KERNEL to a kernel image")
        return
    cpus = (choose_cpu(),)
    machine = Machine(find_qemu(), Path(kernel), _initramfs(), "tcg", _MEMORY_BYTES, cpus, 0)
    for version in (2, 1):
        with running(machine, f"CGROUP_VERSION={version} SYSCOST_CACHE=", lambda: None) as link:
            link.allow(_TIMEOUT_S, "finish")
            while result := json.loads(link.read_line()):
                yield Result(*result)
