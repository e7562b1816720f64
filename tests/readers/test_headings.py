"""Runs under different headings or prompts in one paste are groups, and repeats are not."""

import pytest

import syscost as sc
from outputs import TEXTS


def timed(seconds):
    return f"\nreal\t0m{seconds:.3f}s\nuser\t0m{seconds - 1:.3f}s\nsys\t0m1.000s\n"


def elapsed(text):
    return {label: own["elapsed_s"] for label, own in sc.read(text).groups.items()}


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ("Before:", "After:", ["Before", "After"]),
        ("before", "after", ["before", "after"]),
        ("## Laptop", "## Server", ["Laptop", "Server"]),
        ("# 5.4", "# 6.1", ["5.4", "6.1"]),
        ("**Stock:**\n```console", "```\n**Tuned:**\n```", ["Stock", "Tuned"]),
        ("=== A ===", "=== B ===", ["A", "B"]),
        ("==> a.txt <==", "==> b.txt <==", ["a.txt", "b.txt"]),
        ("Stock\n-----", "Tuned\n-----", ["Stock", "Tuned"]),
        ("Zen 5", "\nXeon 6", ["Zen 5", "Xeon 6"]),
        ("runc", "gVisor (runsc)", ["runc", "gVisor (runsc)"]),
        ("- stock", "- tuned", ["stock", "tuned"]),
        ("config: a", "config: b", ["config: a", "config: b"]),
        ("THREADS=1", "THREADS=2", ["THREADS=1", "THREADS=2"]),
        ("It was fast.", "\nNow it is slow.", ["It was fast.", "Now it is slow."]),
        ("Linux a 5.4 #1 10:00:00", "Linux a 6.1 #1 11:00:00", ["Linux a 5.4", "Linux a 6.1"]),
        ("pti=off", "pti=on", ["pti=off", "pti=on"]),
        ("4.14.11", "4.14.12", ["4.14.11", "4.14.12"]),
        ("My results:\n\nOld:", "New:", ["Old", "New"]),
        ("", "With the patch I get:", ["(no heading)", "With the patch I get"]),
        ("$ time ./a", "$ time ./b", ["time ./a", "time ./b"]),
        ("me@ant:~$ time ./a", "me@bee:~$ time ./a", ["ant", "bee"]),
        ("[root@ant tmp]# time ./a", "[root@ant tmp]# time ./a -x", ["time ./a", "time ./a -x"]),
        ("$ cat a.txt", "$ cat b.txt", ["cat a.txt", "cat b.txt"]),
        (
            "# time ./a",
            "# echo 1 > /sys/kernel/debug/x86/pti_enabled\n# time ./a",
            ["(no heading)", "after echo 1 > /sys/kernel/debug/x86/pti_enabled"],
        ),
    ],
)
def test_each_heading_starts_a_group(first, second, labels):
    text = f"{first}\n{timed(9)}{timed(11)}{second}\n{timed(12)}{timed(13)}"
    assert elapsed(text) == dict(zip(labels, (10, 12.5), strict=True))
    assert sc.read(text).values["elapsed_s"] is None
    overhead = sc.compare(text).estimate("overhead", time="elapsed")
    assert overhead.low < overhead.value == pytest.approx(0.25)


@pytest.mark.parametrize(
    "above",
    [
        "Run {}:",
        "=== trial #{} ===",
        "{}.",
        "Results:",
        "$ time ./job",
        "$ cat run{}.txt",
        "$ time ./job\nProcessed 10{} rows",
        "\nScore 10{}",
        "Checksum f{}e0",
        "# started on Fri Dec 25 02:36:2{} 2026",
    ],
)
def test_repeats_stay_repeats(above):
    values = sc.read("".join(f"{above.format(n)}\n{timed(9 + n)}" for n in (1, 2, 3))).values
    assert (values["runs"], values["elapsed_s"]) == (3, 11)


NO_RUNS = ("hyperfine.json", "hyperfine.csv", "lscpu-json", "probe-json", "sweep")


@pytest.mark.parametrize("name", [name for name in TEXTS if name not in NO_RUNS])
def test_every_tools_output_is_parted_by_headings(name):
    alone = sc.read(TEXTS[name])
    groups = sc.read(f"Before:\n{TEXTS[name]}\nAfter:\n{TEXTS[name]}").groups
    if alone.groups:
        sides = ("Before", "After")
        assert groups == {f"{s}: {k}": own for s in sides for k, own in alone.groups.items()}
    else:
        known = {key: value for key, value in alone.values.items() if value is not None}
        assert groups == {"Before": known, "After": known}


# hyperfine numbers a command that comes again, and a table of names may give each only once.
@pytest.mark.parametrize("name", sorted({*TEXTS} - {*NO_RUNS, "hyperfine.txt", "rates-by-name"}))
def test_no_tools_own_lines_are_taken_for_headings(name):
    once, thrice = (sc.read(TEXTS[name] * times).groups for times in (1, 3))
    assert set(thrice) == set(once)


def test_a_heading_may_come_back_or_share_a_line_with_its_run():
    text = "".join(
        f"{side}, run {n}:{timed(t + n)}"
        for n in (1, 2)
        for side, t in zip("AB", (2, 4), strict=True)
    )
    assert elapsed(text) == {"A": 3.5, "B": 5.5}
    lines = "before: Simple syscall: 0.1 microseconds\nafter: Simple syscall: 0.3 microseconds\n"
    assert sc.compare(lines).estimate("overhead").value == pytest.approx(2)
    assert elapsed("real 1.00 <- pti off\nreal 2.00 (pti on)\n") == {"pti off": 1, "pti on": 2}


def test_a_before_and_an_after_from_different_tools_get_a_warning():
    reading = sc.read(f"Before:\n{TEXTS['strace.txt']}After:{timed(3)}")
    assert any("read as one workload" in warning for warning in reading.warnings)


def test_a_programs_varying_output_does_not_part_perfs_repeats():
    assert not sc.read("".join(f"Score {n}\n{TEXTS['perf-plain.txt']}" for n in (7, 8))).groups


def test_tests_under_each_heading_are_compared_with_their_namesakes():
    text = f"# After\n## read{timed(11)}## write{timed(30)}"
    text += f"# Before\n## read{timed(10)}## write{timed(20)}"
    table = sc.compare(text).table.query("time == 'elapsed'").set_index("label")
    assert dict(table["overhead"]) == pytest.approx({"After: read": 0.1, "After: write": 0.5})


def test_each_groups_count_is_set_against_its_own_time():
    counts = TEXTS["strace.txt"]
    groups = sc.read(f"Before:\n{counts}{timed(3)}After:\n{counts}{timed(5)}").groups
    assert [own["syscalls_per_cpu_s"] for own in groups.values()] == [6045 / 3, 6045 / 5]


def test_headings_over_different_tools_or_counts_leave_one_workload():
    text = f"Calls:\n{TEXTS['strace.txt']}Time:{timed(3)}Host:\n{TEXTS['lscpu']}"
    assert sc.read(text).values["syscalls_per_cpu_s"] == 6045 / 3
    turns = "$ sar -w 1 1\n10:00:00 proc/s cswch/s\n10:00:01 0.00 80.00\n"
    turns += "$ sar -B 1 1\n10:00:05 pgpgin/s fault/s\n10:00:06 0.00 30.00\n"
    values = sc.read(turns).values
    assert (values["context_switches_per_s"], values["page_faults_per_s"]) == (80, 30)


def test_repeats_of_a_traced_command_are_averaged():
    reading = sc.read(f"$ strace -fc ./job\n{TEXTS['strace.txt']}" * 3)
    assert (reading.values["syscalls"], reading.calls["read"]) == (6045, 3001)
