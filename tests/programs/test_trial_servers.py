"""Trials of servers: their bursts, their warm-up, their latencies and their verdicts."""

import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

import syscost as sc
from support import FIXTURES, HOST, MIB, built, cli_here, timed, timing
from syscost.core.run import Point, Run
from syscost.host.limits import Headroom
from syscost.programs.launch import launcher
from syscost.programs.launch.procfs import Usage
from syscost.programs.launch.starter import RunTotals
from syscost.programs.trial import schedule, servers
from syscost.programs.trial.load_output import requests_in, take_log
from syscost.programs.trial.verdict import chance_of_ranks

# It answers each connection with how many it has had, after running the first argument.
SERVER = """
import itertools, os, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
exec(sys.argv[2])
for count in itertools.count(1):
    listener.accept()[0].sendall(f"{os.getpid()} {count}".encode())
"""
# It runs its argument, which may set `rate` and `more`, and prints a summary as wrk does.
CLIENT = """
import socket, sys
server, count = map(int, socket.create_connection(("127.0.0.1", int(sys.argv[1]))).recv(99).split())
rate, more = 1000, ""
exec(sys.argv[2])
print(f"Latency 1.00ms - 9.00ms -\\n50% 1.00ms\\n99% {count}.00ms")
print(f"2000 requests in {2000 / rate:.2f}s,\\n{more}Requests/sec: {rate}")
"""


def python(script, code=""):
    return [sys.executable, "-IS", "-c", script, "{port}", code]


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_BURSTS", 3)
    monkeypatch.setattr(servers, "_LEAST_PATIENCE_S", 0)


def trial(server="", load="", rounds=1, **options):
    server, load = python(SERVER, server), python(CLIENT, load)
    return sc.trial(server, load=load, rounds=rounds, progress=False, **options)


def first_row(run):
    return run.to_json()["rows"][0]


def test_redis_is_filled_once_and_then_gives_latencies_for_each_request(program, tmp_path):
    server = [program("redis-server"), "--bind", "127.0.0.1", "--port", "{port}", "--save", ""]
    setup = "redis-benchmark -h 127.0.0.1 -p {port} -t set -r 100000000 -n 20000 -d 1000 -P 50"
    load = "redis-benchmark -h 127.0.0.1 -p {port} --csv -t ping_inline,get -c 4 -n 1000"
    options = ("--rounds", 2, "--setup", setup, "--load", load, "--out", tmp_path / "a", "--json")
    done = cli_here("trial", *options, "--", *server, "--dir", "{dir}")
    (row,), run = json.loads(done.stdout)["rows"], sc.load(tmp_path / "a")
    assert row["method"] == "alternating" and set(run.samples["iterations"]) == {2000}
    assert 25 * MIB < row["peak_bytes"]["value"] < 50 * MIB
    assert 200 < row["ns"]["value"] < 1e6 and row["requests_per_s"]["value"] > 100
    assert 1000 < row["p50_ns"]["value"] <= row["p99_ns"]["value"] <= row["max_ns"]["value"]
    assert all(row[f"{name}_change"]["value"] > -1 for name in ("p50", "p99", "max"))
    assert "CPU time for one request" in repr(run) and "was warmed up for" in repr(run)


@timed
def test_a_delay_in_one_request_of_twenty_is_found_in_p99_alone(program, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_BURSTS", 1)
    monkeypatch.setattr(servers, "_GAIN", 0.9)
    load = [program("redis-benchmark"), "-p", "{port}", "--csv", "-t", "ping_inline"]
    load += ["-c", "1", "-n", "1000"]
    server = [built("delaying_server"), "{port}"]
    run = sc.trial(server, "env:DELAY_US=20000", load=load, rounds=1, progress=False)
    with timing():
        assert float(run.estimate("treated_p99_ns")) == pytest.approx(20.2e6, rel=0.25)
        assert float(run.estimate("treated_p50_ns")) < 1e6


def test_each_copy_gets_its_setup_once_and_then_the_same_bursts_in_turn():
    run = trial(setup=python(CLIENT, "assert count == 1"), rounds=2)
    # The client's p99 is the number of connections that its server has had.
    counts = (
        (run.samples["p99_ns"] / 1e6).round().groupby([run.samples["round"], run.samples["set"]])
    )
    assert first_row(run)["method"] == "alternating" and len(run.samples) == 2 * 3 * 3
    assert (counts.nunique() == 1).all() and counts.min().min() >= 3
    assert set(counts.first().groupby("round").diff().dropna()) == {1}


def test_a_slow_start_is_left_out_as_warm_up(monkeypatch):
    monkeypatch.setattr(servers, "_LEAST_CPU_S", 1)
    run = trial(load="rate = min(1000 * 2**count, 32_000)")
    assert float(run.estimate("requests_per_s")) == pytest.approx(32_000)
    assert float(run.estimate("warm_up_ns")) > 0 and "still getting faster" not in " ".join(
        repr(run).split()
    )
    endless = trial(load="rate = 1000 * 2**count", budget=0.1)
    assert "still getting faster" in first_row(endless)["verdict"]


def test_warming_outlasts_a_pause_between_a_compilers_steps():
    costs = [20, 8, 4, 2, 2, 2.1, 2, 1, 1.02, *[1] * 13]
    stops = [n for n in range(1, 23) if servers.has_stopped_improving(costs[:n], [1] * n)]
    assert stops == [22] and servers.bursts_to_warm(costs) == 8
    assert servers.has_stopped_improving([1, 1.01, 0.99, 1], [1] * 4)
    creeping = [0.98**n for n in range(40)]
    assert not any(servers.has_stopped_improving(creeping[:n], [1] * n) for n in range(40))


SHARED_MEMORY = """
import atexit, mmap, signal
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
name = "/dev/shm/syscost-test-" + {name}
try:
    file = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    atexit.register(os.unlink, name)
except FileExistsError:
    file = os.open(name, os.O_RDWR)
os.ftruncate(file, 4096)
memory = mmap.mmap(file, 4096)
"""
SPINNING = "import threading; threading.Thread(target=exec, args=['while 1: pass']).start()"


@pytest.mark.parametrize(
    ("server", "why"),
    [
        (SHARED_MEMORY.format(name="str(os.getpid())"), None),
        (SHARED_MEMORY.format(name="str(os.environ['NAME'])"), "had shared memory in common"),
        ("open(os.environ['LOG'], 'a')", "it writes"),
        (SPINNING, "keeps a CPU busy even with no load"),
    ],
    ids=["own memory", "one name", "a file", "spinning"],
)
def test_copies_run_at_once_only_if_they_leave_each_other_alone(server, why, tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    monkeypatch.setenv("NAME", tmp_path.parent.parent.name)
    monkeypatch.setattr(servers, "_MOST_SETTLING_S", 1 if why else 10)
    monkeypatch.setattr("syscost.programs.launch.run._REST_S", 0.01)
    run = trial(server, warm_up=0.2 if server is SPINNING else 0)
    assert first_row(run)["method"] == ("sequential" if why else "alternating")
    assert first_row(run)["rounds"] == 1 and (why or "") in " ".join(run.warnings)
    assert not list(Path("/dev/shm").glob("syscost-test-*"))


def test_a_long_trial_is_announced_and_copies_that_do_not_fit_run_in_sequence(monkeypatch, capsys):
    monkeypatch.setattr(schedule, "_USUAL_BUDGET_S", 0.01)
    sizes = {}
    for room in (1000, 100):
        headroom = Headroom(room * MIB, "the limit")
        monkeypatch.setattr(schedule, "memory_headroom", lambda headroom=headroom: headroom)
        run = trial("data = b'x' * (40 << 20)")
        said = " ".join(capsys.readouterr().err.split())
        assert said.startswith("The trial will take up to about") and "for 1 round," in said
        sizes[first_row(run)["method"]] = float(said.split("needs ")[1].split(" MiB")[0])
    assert "too few" not in said
    monkeypatch.setattr(schedule, "_LONGEST_DEFAULT_S", 0.01)
    assert first_row(trial(rounds=None))["rounds"] == 1
    assert "too few rounds for a verdict" in " ".join(capsys.readouterr().err.split())
    assert 40 < sizes["sequential"] < 60 and 120 < sizes["alternating"] < 180
    assert "too little memory" in " ".join(run.warnings)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"setup": "false"}, "The setup did not succeed. false failed"),
        ({"load": "assert count == 1"}, "only once in --setup"),
        ({"load": "import os; os.kill(server, 9)"}, "ended by signal 9"),
        (
            {"load": "count < 2 or sys.exit()"},
            "printed no summary of its requests, although it had",
        ),
    ],
)
def test_a_failing_setup_load_or_server_is_named(options, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        trial(**options)


def test_a_server_may_write_only_in_its_first_run(tmp_path):
    row = first_row(trial(f"os.path.exists('{tmp_path}/cache') or os.mkdir('{tmp_path}/cache')"))
    assert (row["method"], row["rounds"]) == ("alternating", 1)


def test_what_a_load_changes_is_told_before_it_is_repeated(tmp_path, monkeypatch):
    log, told_after = tmp_path / "log", []
    monkeypatch.setattr("syscost.programs.launch.run._REST_S", 0.01)
    monkeypatch.setattr(launcher, "tell", lambda text: told_after.append((log.read_text(), text)))
    trial(load=f"open('{log}', 'a').write('x')")
    # The other tests may have the core, and the wait for it is told too.
    ((bursts, text),) = (told for told in told_after if "Another syscost" not in told[1])
    assert bursts == "x" and f"writes {log}" in text and "its load run many times" in text


def test_copies_whose_folders_do_not_fit_run_in_sequence(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2 * MIB))
    run = trial("open(os.environ['TMPDIR'] + '/data', 'wb').write(os.urandom(1 << 20))")
    assert first_row(run)["method"] == "sequential" and "too little room" in " ".join(run.warnings)


@pytest.mark.parametrize(
    ("own_s", "threads", "servers_s", "busy"),
    [(0.95, 1, 0.5, 0.95), (0.4, 1, 1.6, 0.4), (0.4, 4, 1.6, 0.2), (1.2, 2, 0.8, 1)],
)
def test_on_a_full_machine_the_bottleneck_takes_more(own_s, threads, servers_s, busy, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    load = RunTotals(Usage(own_s), 1.0, 0, False)
    assert servers._load_busy(load, threads, servers_s) == pytest.approx(busy)


@timed
@pytest.mark.parametrize(
    ("work", "is_paced"),
    [
        ("sum(range(8_000_000))", False),
        ("end = time.time() + 0.3\nwhile time.time() < end: pass", True),
    ],
)
def test_any_other_load_is_timed_whole_unless_it_takes_a_set_time(work, is_paced, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_BURSTS", 1)
    monkeypatch.setattr(servers, "_GAIN", 0.9)
    server = SERVER.replace(
        "listener.accept()[0].sendall(",
        f"client = listener.accept()[0]; exec({work!r}); client.sendall(",
    )
    server, load = python(f"import time\n{server}"), python(CLIENT, "sys.exit()")
    run = sc.trial(server, load=load, rounds=1, progress=False)
    row = first_row(run)
    assert (
        row["wall_ns"]["value"] > 1e7 and "printed no such summary" in row["p99_change"]["reason"]
    )
    assert "for one burst" in repr(run) and "are not counted" in " ".join(run.warnings)
    with timing():
        assert ("set time" in row["verdict"]) == is_paced


def test_an_interrupt_keeps_the_finished_rounds_and_leaves_no_server(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    measure, bursts = servers.Server.measure, iter(range(3 * 3 + 4))

    def interrupted(server):
        if next(bursts, None) is None:
            raise KeyboardInterrupt
        measure(server)

    monkeypatch.setattr(servers.Server, "measure", interrupted)
    before = set(psutil.Process().children(recursive=True))
    run = trial(rounds=5)
    assert not run.complete and first_row(run)["rounds"] == 1
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not list(tmp_path.glob("syscost-*/"))


def test_switches_are_unknown_if_workers_end_with_their_clients():
    worker = "c = listener.accept()[0]; os.system('sleep 0.15'); c.sendall("
    server = python(SERVER.replace("listener.accept()[0].sendall(", worker))
    run = sc.trial(server, load=python(CLIENT), rounds=1, progress=False)
    assert "have ended" in first_row(run)["switches"]["reason"]
    assert first_row(trial())["switches"]["value"] > 0


def test_a_setup_needs_a_load():
    with pytest.raises(sc.SyscostError, match="setup applies only to a server"):
        sc.trial("true", setup="true")


def test_a_held_rate_gives_latencies_and_no_throughput():
    row = first_row(trial(load="print('Thread calibration: mean lat.: 1ms')"))
    assert row["throughput_change"]["value"] is None is row["elapsed_change"]["value"]
    assert "fixed rate" in row["throughput_change"]["reason"] and row["p50_change"]["value"] == 0


def test_a_latency_that_the_tool_did_not_print_names_its_flag(program):
    server = [program("redis-server"), "--port", "{port}", "--bind", "127.0.0.1", "--save", ""]
    load = "redis-benchmark -h 127.0.0.1 -p {port} -q -t get -n 2000"
    run = sc.trial([*server, "--dir", "{dir}"], load=load, rounds=1, progress=False)
    row = first_row(run)
    assert row["p50_change"]["value"] is not None and "--csv" in row["p99_change"]["reason"]
    assert any("(p99, max)" in warning and "--csv" in warning for warning in run.warnings)


@timed
def test_a_load_that_computes_is_busier_than_one_that_waits():
    loads = ("sum(range(3_000_000))", "import time; time.sleep(0.15)")
    computing, waiting = (float(trial(load=load).estimate("load_busy")) for load in loads)
    with timing():
        assert computing > 2 * waiting > 0


def test_failed_requests_and_a_quota_reach_the_verdict(monkeypatch):
    clean = first_row(trial())["verdict"]
    assert "failed" not in clean and "quota" not in clean
    periods = iter(range(10_000))
    monkeypatch.setattr(servers, "throttled_periods", lambda: next(periods))
    failing = "more = 'Non-2xx or 3xx responses: 20\\n'"
    said = first_row(trial(load=failing))["verdict"]
    assert said.startswith("cannot resolve: requests failed: 1% of them with the change, and 1%")
    assert "CPU quota" in said and "throttled the program in 1 of 1 round" in said


def test_only_the_log_in_the_runs_own_folder_is_taken(tmp_path):
    for name in ("log.71", "log.71.1", "log.txt", "other.71"):
        (tmp_path / name).write_text("line\n")
    assert not take_log(["pgbench", "--log-prefix=log", "--log-prefix={dir}/../log"], tmp_path)
    assert take_log(["pgbench", "--log-prefix", "{dir}/log"], tmp_path) == "line\n" * 2
    assert sorted(file.name for file in tmp_path.iterdir()) == ["log.txt", "other.71"]


@pytest.mark.parametrize(
    ("output", "count"),
    [
        ("Running 1s test @ x\n 500 requests in 1.00s, 1MB read\nRequests/sec: 500.00\n", 500),
        ("number of transactions actually processed: 70/70\ntps = 35.0 (without x)\n", 70),
        ("total time: 2.0s\ntotal number of events: 90\n", 90),
        ("====== GET ======\n40 requests completed in 1.0 seconds\n40.0 requests per second", 40),
        ("hello", None),
    ],
)
def test_each_load_tools_requests_are_counted(output, count):
    found = requests_in(output, ["tool"])
    assert (found and found.made) == count


@pytest.mark.parametrize(
    ("script", "count"),
    [
        ("redis-benchmark -q -n 700 -t get | head -n 5", 700),
        ("nice -n 5 redis-benchmark -q -t get|tail -n 5", 100_000),
        ("redis-benchmark -q -n $N", None),
        ("./load.sh -n 5", None),
    ],
)
def test_only_redis_benchmarks_own_count_is_believed(script, count):
    found = requests_in("GET: 40.0 requests per second, p50=0.1 msec\n", ["sh", "-c", script])
    assert (found and found.made) == count


@pytest.mark.parametrize(
    ("options", "is_coarse"),
    [("-n 6000", False), ("--threads 2 -n 6000", True), ("--threads 2 -n 600000", False)],
)
def test_redis_benchmarks_threads_give_no_rate_for_a_short_run(options, is_coarse):
    found = requests_in(
        "GET: 23904.38 requests per second\n", ["redis-benchmark", *options.split()]
    )
    assert ("too coarse" in found.why_no_rate) == is_coarse


def test_a_load_whose_requests_fail_is_an_error():
    output = "Running 1s test @ x\n9 requests in 1.00s, 1MB read\nNon-2xx or 3xx responses: 9\n"
    with pytest.raises(sc.SyscostError, match="9 failed"):
        requests_in(output + "Requests/sec: 9.00\n", ["wrk"])


def made_up(noise=0.005, seed=1, rounds=9, step_ns=0, **factors):
    """A server's trial, in which the change multiplies each named column by its factor."""
    chance, blocks = np.random.default_rng(seed), []
    usual = {"elapsed_ns": 1e8, "running_ns": 1e8, "p50_ns": 1e5, "p99_ns": 1e6, "max_ns": 5e6}
    for number, arm in ((n, arm) for n in range(rounds) for arm in ("plain", "twin", "treated")):
        own = {
            name: value * np.exp(noise * chance.standard_t(3))
            * (factors.get(name, 1) if arm == "treated" else 1)
            for name, value in (usual | {"peak_bytes": 100 * MIB}).items()
        }  # fmt: skip
        steps = {f"{name}_step_ns": step_ns for name in ("p50", "p99", "max")}
        zeros = ("user_ns", "system_ns", "collapsing_ns", "faults", "switches", "reads_and_writes")
        labels = {"point": 0, "round": number, "set": 0, "arm": arm, "iterations": 5000}
        others = dict.fromkeys((*zeros, "huge_share", "turn_ms"), 0) | {"applied": 1}
        blocks.append(labels | own | steps | others)
    change = {"applied": True, "method": "alternating"}
    plan = {"trial": {"program": "x", "is_server": True, "per_request": True, "changes": [change]}}
    logs = ({"started_s": 0.0, "throttled_periods": 0, "regions": [], "refusals": []},) * rounds
    points = (Point({"change": "thp"}, "measured"),)
    return sc.Trial(Run("trial", points, pd.DataFrame(blocks), HOST, plan, logs))


@pytest.mark.parametrize(
    ("factors", "words"),
    [
        (
            {"running_ns": 0.8, "elapsed_ns": 0.8, "p99_ns": 0.89, "peak_bytes": 1.03},
            "25.0% more requests a second (25.0 to 25.0), and p99 11.0% lower (11.0 to 11.0), "
            "for 3% more memory",
        ),
        (
            {"running_ns": 0.8, "elapsed_ns": 0.8, "p99_ns": 1.5},
            "p99 50.0% higher (50.0 to 50.0), but 25.0% more requests a second (25.0 to 25.0)",
        ),
        (
            {"max_ns": 3, "p99_ns": 0.5, "running_ns": 0.8, "elapsed_ns": 1.1},
            "maximum latency 200% higher (200 to 200), but 25.0% more requests a second (25.0 to "
            "25.0), p99 50.0% lower (50.0 to 50.0), and 10.0% more CPU time (10.0 to 10.0)",
        ),
        (
            {"running_ns": 1.25, "elapsed_ns": 1.25},
            "20.0% fewer requests a second (20.0 to 20.0); any change in p99 is between 0.00% and "
            "0.00%",
        ),
    ],
)
def test_a_verdict_is_what_an_operator_would_say(factors, words):
    assert first_row(made_up(noise=0, **factors))["verdict"] == words


@pytest.mark.parametrize(("busy", "is_named"), [(0.95, True), (0.8, False)])
def test_a_load_that_is_the_bottleneck_is_named_with_the_cpu_time(busy, is_named):
    run = made_up(running_ns=0.95, elapsed_ns=0.7)._run
    said = first_row(sc.Trial(replace(run, samples=run.samples.assign(load_busy=busy))))["verdict"]
    assert ("the load was the bottleneck" in said) == ("% less CPU time" in said) == is_named


def test_no_effect_is_told_from_too_much_noise():
    assert first_row(made_up(noise=0.002))["verdict"].startswith("no effect found: any change in")
    assert first_row(made_up(noise=0.2))["verdict"].startswith("cannot resolve: the change in")


def test_six_figures_give_no_more_false_findings_than_one():
    rows = [first_row(made_up(noise=0.1, seed=seed)) for seed in range(100)]
    names = ("throughput", "p50", "p99", "max")
    names = ("overhead", "memory_overhead", *(f"{name}_change" for name in names))
    by_intervals = sum(any(row[n]["low"] * row[n]["high"] > 0 for n in names) for row in rows)
    by_verdicts = sum(not row["verdict"].startswith("cannot resolve") for row in rows)
    assert by_intervals >= 15 and by_verdicts <= 5


def test_the_chance_of_ranks_is_that_of_every_possible_order():
    sums = Counter(abs(sum(ranks) - 6) for ranks in np.ndindex(*[3] * 6))
    for ranks in ([1] * 6, [-1] * 5 + [0], [1, 1, 1, 0, 0, -1], [0] * 6):
        as_far = sum(count for total, count in sums.items() if total >= abs(sum(ranks)))
        assert chance_of_ranks(pd.Series(ranks)) == pytest.approx(as_far / 3**6)


def test_a_change_of_one_printed_step_is_no_finding():
    coarse = made_up(noise=0, step_ns=8000, p50_ns=1.07)
    change = coarse.estimate("p50_change")
    assert (change.low, change.high) == pytest.approx((-0.01, 0.15))
    assert "p50" not in first_row(coarse)["verdict"]
    assert "p50 7.0% higher" in first_row(made_up(noise=0, p50_ns=1.07))["verdict"]


def test_a_stall_in_one_burst_is_in_the_maximum_and_the_rate():
    run = made_up(noise=0)._run
    bursts = pd.concat([run.samples.assign(set=number) for number in range(8)], ignore_index=True)
    is_stalled = (bursts["set"] == 3) & (bursts["arm"] == "treated")
    bursts.loc[is_stalled, ["max_ns", "running_ns", "p99_ns"]] *= 9
    row = sc.Trial(replace(run, samples=bursts)).table.iloc[0]
    changes = row[["max_change", "throughput_change", "p99_change"]]
    assert list(changes) == pytest.approx([8, -0.5, 0])


def test_the_chart_has_each_percentile_beside_its_a_a():
    panels = made_up(p99_ns=0.9).chart().to_dict()
    titles = [panel["layer"][0]["encoding"]["x"]["axis"]["title"] for panel in panels["vconcat"]]
    assert titles[:4] == [
        f"Change in {name}" for name in ("requests a second", "p50", "p99", "maximum latency")
    ]
    drawn = [{row.get("what") for row in rows} for rows in panels["datasets"].values()]
    assert drawn.count({"with the change", "A/A"}) == len(titles)


def test_a_released_trial_of_a_server_opens_with_its_latencies_unknown():
    run = sc.load(FIXTURES / "trial-server-format-1.parquet")
    row = first_row(run)
    assert row["overhead"]["value"] == pytest.approx(0.0181, abs=1e-4) and row["rounds"] == 6
    assert row["p99_change"]["value"] is None and "not record" in row["p99_change"]["reason"]
    assert repr(run) and run.chart().to_dict()
