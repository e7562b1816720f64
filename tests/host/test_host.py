import pytest

from syscost.host.description import DESCRIBED_FILES, describe_host
from syscost.host.limits import cpu_quota, memory_headroom, throttled_periods, why_no_drawing
from syscost.host.procfs import ROOT, read_text

MIB = 1 << 20
VERSION_2 = {
    "proc/self/cgroup": "0::/outer/inner\n",
    "proc/self/mountinfo": "1 2 0:3 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
}


def test_without_cgroups_the_available_memory_is_the_limit(machine):
    assert memory_headroom(machine({})).bytes == 4096 * MIB


def test_an_ancestors_limit_counts_and_file_cache_is_reclaimable(machine):
    files = VERSION_2 | {
        "sys/fs/cgroup/outer/inner/memory.max": "max",
        "sys/fs/cgroup/outer/memory.high": 512 * MIB,
        "sys/fs/cgroup/outer/memory.current": 400 * MIB,
        "sys/fs/cgroup/outer/memory.stat": f"anon 1\ninactive_file {300 * MIB}\n",
    }
    assert memory_headroom(machine(files)) == (412 * MIB, "the cgroup limit memory.high")


def test_a_version_1_container_finds_its_limit_at_the_mount_point(machine):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc\n",
        "proc/self/mountinfo": "1 2 0:3 /docker/abc /sys/fs/cgroup/memory ro - cgroup c rw,memory",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 256 * MIB,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 56 * MIB,
    }
    assert memory_headroom(machine(files)).bytes == 200 * MIB


def test_a_soft_ulimit_counts(machine):
    limits = f"Max data size   {300 * MIB}   unlimited   bytes\nMax address space   unlimited\n"
    found = memory_headroom(machine({"proc/self/limits": limits}))
    assert found == (300 * MIB, "the process limit ulimit -d")


@pytest.mark.parametrize(("used_mib", "draws"), [(100, True), (500, False)])
def test_drawing_needs_room_under_a_ulimit(machine, used_mib, draws):
    limits = {"proc/self/limits": f"Max data size   {2432 * MIB}   unlimited   bytes\n"}
    root = machine(limits | {"proc/self/status": f"VmData:\t{used_mib << 10} kB\n"})
    assert (why_no_drawing(root) is None) == draws


def test_cpu_quota_and_throttling(machine):
    files = VERSION_2 | {
        "sys/fs/cgroup/outer/inner/cpu.max": "max 100000",
        "sys/fs/cgroup/outer/cpu.max": "50000 100000",
        "sys/fs/cgroup/outer/cpu.stat": "nr_periods 9\nnr_throttled 4\n",
    }
    root = machine(files)
    assert (cpu_quota(root), throttled_periods(root)) == (0.5, 4)


@pytest.mark.parametrize(
    ("line", "pti", "pcid"),
    [
        ("flags : fpu pti invpcid", True, False),
        ("flags : fpu pcid", False, True),
        ("Features : fp asimd", None, None),
    ],
)
def test_flags_match_whole_and_are_unknown_off_x86(machine, line, pti, pcid):
    host = describe_host(0, machine({"proc/cpuinfo": f"processor : 0\n{line}\n"}))
    assert (host["pti"], host["pcid"]) == (pti, pcid)


def test_only_boot_parameters_that_change_these_costs_are_kept(machine):
    line = "BOOT_IMAGE=/boot/vmlinuz root=UUID=1 ip=10.0.0.7 pti=on nopcid systemd.hostname=db1"
    host = describe_host(0, machine({"proc/cmdline": line}))
    assert host["boot_parameters"] == ["pti=on", "nopcid"]


def test_the_files_that_a_guest_sends_are_enough_to_describe_it(machine):
    paths = (path for pattern in DESCRIBED_FILES for path in ROOT.glob(pattern))
    copy = machine({str(path.relative_to(ROOT)): read_text(path) for path in paths})
    # A guest has no cgroups, and takes its host's tag. No file holds what CPUID says.
    not_sent = {"cpu_quota": None, "machine": None, "tlb_entries": None}
    assert describe_host(0, copy) == describe_host(0) | not_sent


def test_the_machine_tag_tells_machines_apart_without_revealing_their_id(machine):
    ids = ["0123456789abcdef" * 2, "0123456789abcdef" * 2, "fedcba9876543210" * 2, ""]
    tags = [describe_host(0, machine({"etc/machine-id": text}))["machine"] for text in ids]
    assert tags[0] == tags[1] != tags[2]
    assert tags[0] not in ids[0]
    assert tags[3] is None
