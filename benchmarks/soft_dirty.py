"""Do a probe's own page faults stay out of its figures, on a kernel that has soft-dirty bits?

This machine's kernel may lack them, so the probe runs in a guest. SYSCOST_KERNEL names its image,
such as Debian's. It needs QEMU, cpio and a static busybox. Only counts are wanted, so the guest is
emulated.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import syscost
from common import Result

_IN_THE_GUEST = """
import json, os, subprocess, time
import syscost as sc
from syscost.programs.launch.procfs import usage_of
from syscost.programs.probe.memory import clear_referenced, flush_write_protects

def faults(process, act):
    before = usage_of(process.pid).faults
    act(), time.sleep(0.5)
    return usage_of(process.pid).faults - before

found = {"has_bits": flush_write_protects()}
brief = {"treatment": "none", "progress": False}
command = ["/awkward", "rewrites-memory"]
with subprocess.Popen(command) as process:
    time.sleep(3)
    found["flush"] = faults(process, lambda: clear_referenced(process.pid, flush=True))
    found["pid"] = faults(process, lambda: sc.probe(pid=process.pid, rounds=2, **brief))
    found["trace"] = faults(process, lambda: sc.probe(pid=process.pid, trace=True, **brief))
    process.kill()
endless = sc.probe(command, warm_up=3, **brief)
found["endless"], found["wss"] = endless.values["page_faults_per_s"], endless.values["wss"]
found["alone"] = os.wait4(subprocess.Popen([*command, "300"]).pid, 0)[2].ru_minflt
whole = sc.probe([*command, "300"], rounds=3, seconds=60, **brief).samples
found["whole"] = float((whole["probe_faults"] * whole["probe_cpu_s"]).max())
print("FOUND", json.dumps(found))
"""
_INIT = """#!/busybox sh
for kind in proc sysfs devtmpfs; do
    place=$(echo $kind | /busybox sed 's/sysfs/sys/; s/devtmpfs/dev/')
    /busybox mkdir -p /$place && /busybox mount -t $kind none /$place
done
/busybox mkdir -p /tmp /bin && /busybox --install -s /bin
PATH=/bin {python} /guest.py
/busybox poweroff -f
"""
_PAGES = 8192
# Large packages that a probe does not import.
_UNUSED = re.compile(
    "jupyter|playwright|mypy|vl_convert|notebook|debugpy|jedi|babel|/tests?/|\\.a$"
)


def _files() -> Iterator[Path]:
    """Yields this Python with its packages and syscost, and the libraries that they load."""
    folders = {sysconfig.get_path(name) for name in ("stdlib", "purelib")}
    folders |= {str(Path(syscost.__file__).parent), str(Path(sys.executable).parent)}
    files = [Path(sys.executable).resolve(), Path(sys.prefix) / "pyvenv.cfg"]
    for folder in folders:
        inside = (path for path in Path(folder).rglob("*") if not path.is_dir())
        files += (p for p in inside if folder.endswith("syscost") or not _UNUSED.search(str(p)))
    programs = [files[0], *(path for path in files if path.suffix == ".so")]
    loaded = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    yield from {*files, *map(Path, re.findall(r"(/\S+) \(0x", loaded))}


def soft_dirty() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        root, image = Path(name) / "root", Path(name) / "initramfs"
        for file in filter(Path.exists, _files()):
            (copy := root / os.path.normpath(file)[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
        shutil.copy(shutil.which("busybox") or "busybox", root)
        source = Path(__file__).parents[1] / "tests" / "subjects" / "awkward.c"
        subprocess.run(["cc", "-O1", "-pthread", source, "-o", root / "awkward"], check=True)
        (root / "guest.py").write_text(_IN_THE_GUEST)
        (root / "init").write_text(_INIT.format(python=sys.executable))
        (root / "init").chmod(0o755)
        with image.open("wb") as archive:
            packing = "find . | cpio --quiet -o -H newc"
            subprocess.run(packing, shell=True, cwd=root, stdout=archive, check=True)
        qemu = "qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 2 -m 6G -nographic -nic none"
        boot = ["-kernel", os.environ["SYSCOST_KERNEL"], "-initrd", str(image), "-no-reboot"]
        words = [*qemu.split(), *boot, "-append", "console=ttyS0 quiet panic=-1"]
        console = subprocess.check_output(words, stdin=subprocess.DEVNULL, timeout=1500).decode()
    if "FOUND" not in console:
        raise RuntimeError(console[-3000:])
    found = json.loads(console.partition("FOUND")[2].splitlines()[0])
    checks = {
        "flush": ("Faults that one flush causes", f"at least {_PAGES}", found["flush"] >= _PAGES),
        "pid": ("Faults that `--pid` causes", "0", found["pid"] == 0),
        "trace": ("Faults that `--pid --trace` causes", "none", None),
        "endless": ("A probe's faults per CPU-second", "under 100", found["endless"] < 100),
        "alone": ("Faults in a whole life alone", "none", None),
        "whole": (
            "The most in a probe's round",
            "within 500",
            found["whole"] < found["alone"] + 500,
        ),
        "wss": ("Its working set", "32 to 34 MiB", 32 << 20 <= found["wss"] <= 34 << 20),
    }
    yield Result("The guest has soft-dirty bits", str(found["has_bits"]), "True", found["has_bits"])
    for key, (what, target, met) in checks.items():
        yield Result(what, f"{found[key]:,.0f}", target, met)
