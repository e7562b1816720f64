"""Trials of real servers, against known answers and against the usual way of comparing them.

They need Debian's Redis, nginx, PostgreSQL, wrk and a JDK, and a user who is not root.
"""

import contextlib
import os
import re
import shlex
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import syscost as sc
from common import Result, listed
from trials import Job, scratch_folder, tried

_DELAY_US = 2000
_USUAL_A_A_TRIALS, _A_A_TRIALS, _A_A_BUDGET_S, _NGINX_A_A_TRIALS = 6, 20, 20, 4
_NGINX = """daemon off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c;
    uwsgi_temp_path d; scgi_temp_path e;
    server { listen 127.0.0.1:PORT; return 200 "hello"; }
}"""
# The keys have the form that redis-benchmark asks for, and each takes about 200 bytes.
_FILL = "for i = 0, {keys} do redis.call('set', string.format('key:%012d', i), ARGV[1]) end"
_KEYS_IN_500_MIB = 2_500_000
_CLAIM = re.compile("% (?:more|less|fewer|higher|lower|faster|slower)")
_POSTGRES = Path("/usr/lib/postgresql")


def _trial(job: Job, change: str | list[str], **options: Any) -> sc.Measurement:
    if not os.geteuid():
        raise RuntimeError("Run the benchmarks of servers as a user who is not root.")
    return tried(job, change, **options)


def _verdict(run: sc.Measurement) -> str:
    return str(run.table["verdict"].iloc[0])


def _redis(keys: int, requests: int = 30_000) -> Job:
    fill = ["eval", _FILL.format(keys=keys), "0", "x" * 100]
    return {
        "command": "redis-server --bind 127.0.0.1 --port {port} --save '' --dir {dir}",
        "setup": shlex.join(["redis-cli", "-p", "{port}", *fill]),
        "load": f"redis-benchmark -p {{port}} --csv -t get -r {keys} -c 8 -P 16 -n {requests}",
    }


def _wrk(seconds: int = 1, connections: int = 16) -> str:
    return f"wrk -t 1 -c {connections} -d {seconds}s --latency http://127.0.0.1:{{port}}/"


def _nginx(folder: Path) -> Job:
    (folder / "nginx.conf").write_text(_NGINX)
    template = shlex.quote(str(folder / "nginx.conf"))
    return {
        "command": "nginx -p {dir} -c nginx.conf -e stderr",
        "prepare": ["sh", "-c", f"sed s/PORT/{{port}}/ {template} > {{dir}}/nginx.conf"],
        "load": _wrk(),
    }


@contextlib.contextmanager
def _started_by_hand(job: Job) -> Iterator[Callable[[str], str]]:
    """Starts and fills a server without syscost. Yields a function that gives a client's output."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def words(command: str) -> list[str]:
        return shlex.split(command.replace("{port}", str(port)).replace("{dir}", str(folder)))

    def output(command: str) -> str:
        return subprocess.run(words(command), capture_output=True, text=True, check=True).stdout

    with (
        scratch_folder() as folder,
        subprocess.Popen(words(job["command"]), stdout=subprocess.DEVNULL) as server,
    ):
        try:
            time.sleep(1)
            output(job.get("setup", "true"))
            yield output
        finally:
            server.terminate()


def server_known_delay() -> Iterator[Result]:
    source = Path(__file__).parent.parent / "tests/subjects/delaying_server.c"
    load = "redis-benchmark -p {port} --csv -t ping_inline -c 1 -n 1000"
    with scratch_folder() as folder:
        subprocess.run(["cc", "-O2", source, "-o", folder / "server"], check=True)
        job = {"command": [folder / "server", "{port}"], "load": load}
        runs = [_trial(job, f"env:DELAY_US={_DELAY_US}", budget=40) for _ in range(4)]
    # A delayed request takes the delay, and then what any other does.
    errors = [
        100
        * (
            float(r.estimate("treated_p99_ns")) / (_DELAY_US * 1e3 + float(r.estimate("p50_ns")))
            - 1
        )
        for r in runs
    ]
    yield Result(
        "Error in p99, in percent, for a delay of 2 ms in 1 request of 20",
        listed(errors, "+.1f"),
        "within 10",
        max(map(abs, errors)) <= 10,
    )
    medians = [run.estimate("p50_change") for run in runs]
    yield Result(
        "Its change in p50",
        ", ".join(f"{change:+.0%}" for change in medians),
        "holds 0, and is not in the verdict",
        all(m.contains(0) and "p50" not in _verdict(r) for m, r in zip(medians, runs, strict=True)),
    )


def _usual_a_a(keys: int, seconds: float, per_second: float) -> float:
    """Returns the change in p99 from one long run to the next, each on a server of its own."""
    tails = []
    for _ in range(2):
        began = time.monotonic()
        with _started_by_hand(_redis(keys)) as output:
            output(_redis(keys)["load"])
            left_s = seconds / 2 - (time.monotonic() - began)
            printed = output(_redis(keys, round(left_s * per_second))["load"])
        tails.append(sc.read(printed).values["p99_latency_s"])
    return float(tails[1] / tails[0] - 1)


def _against_the_usual_way(count: int, **options: Any) -> tuple[list[sc.Measurement], Result]:
    """The trials and the usual way take turns, so that both meet the same machine."""
    keys, runs, usual = 100_000, [], []
    for _ in range(count):
        began = time.monotonic()
        runs.append(run := _trial(_redis(keys), "none", **options))
        seconds = time.monotonic() - began
        usual.append(100 * _usual_a_a(keys, seconds, float(run.estimate("requests_per_s"))))
    ours = [100 * float(run.estimate("p99_change")) for run in runs]
    our_sd, usual_sd = (statistics.pstdev(changes, mu=0) for changes in (ours, usual))
    return runs, Result(
        f"Spread of an A/A in p99 over {seconds:.0f} s, in points: the usual way, and a trial",
        f"{usual_sd:.1f} and {our_sd:.1f}, or {usual_sd / our_sd:.1f} times "
        f"({listed(usual, '+.1f')}; and {listed(ours, '+.1f')})",
        "at least 3 times",
        usual_sd >= 3 * our_sd,
    )


def _false_findings(what: str, runs: list[sc.Measurement]) -> Result:
    judged = [run for run in runs if run.estimate("p99_change").low is not None]
    claims = [verdict for verdict in map(_verdict, judged) if _CLAIM.search(verdict)]
    return Result(
        f"{what} whose verdict claims any effect",
        f"{len(claims)} of {len(judged)}{''.join(f'; {claim}' for claim in claims)}",
        "at most 1 in 10",
        len(judged) == len(runs) and len(claims) <= len(runs) / 10,
    )


def server_a_a() -> Iterator[Result]:
    runs, spread = _against_the_usual_way(_USUAL_A_A_TRIALS)
    yield from (spread, _false_findings("A/A trials of Redis with default settings", runs))


def server_brief_a_a() -> Iterator[Result]:
    runs, spread = _against_the_usual_way(_A_A_TRIALS, budget=_A_A_BUDGET_S)
    yield spread
    with scratch_folder() as folder:
        runs += [_trial(_nginx(folder), "none") for _ in range(_NGINX_A_A_TRIALS)]
    yield _false_findings("Brief A/A trials of Redis, and some of nginx,", runs)


def server_redis() -> Iterator[Result]:
    for _ in range(3):
        began = time.monotonic()
        run = _trial(_redis(_KEYS_IN_500_MIB), "thp")
        seconds, tail = time.monotonic() - began, run.estimate("p99_change")
        reach = 50 * ((tail.high or 1) - (tail.low or -1))
        size = float(run.estimate("peak_bytes")) / 2**20
        yield Result(
            f"Redis with {size:.0f} MiB under `thp`, with default settings",
            f"{_verdict(run)}; p99 {tail:+.1%}, or ±{reach:.1f} points; A/A "
            f"{run.estimate('p99_a_a'):+.1%}; in {seconds:.0f} s",
            "a verdict with p99 in 240 s, to ±5 points",
            seconds <= 240 and reach <= 5 and "p99" in _verdict(run) and size >= 500,
        )


def server_snapshots() -> Iterator[Result]:
    """Each burst has a snapshot. Redis's own time for its fork is the independent figure."""
    job, save = _redis(_KEYS_IN_500_MIB, 200_000), "redis-cli -p {port} bgsave"
    with _started_by_hand(job) as output:
        forks_ms = []
        for _ in range(5):
            output(save)
            while "rdb_bgsave_in_progress:1" in (state := output("redis-cli -p {port} info")):
                time.sleep(0.2)
            forks_ms += [int(us) / 1e3 for us in re.findall(r"latest_fork_usec:(\d+)", state)]
    calm = _trial(job, "none", rounds=1)
    load = ["sh", "-c", f"(sleep 0.1; {save} >/dev/null) & {job['load']}; wait"]
    run = _trial(job | {"load": load}, "thp")
    stalled, quiet, changed = (
        float(own.estimate(name)) / 1e6
        for own, name in ((run, "max_ns"), (calm, "max_ns"), (run, "treated_max_ns"))
    )
    yield Result("Redis's own time for a fork, in ms", listed(forks_ms, ".1f"))
    yield Result(
        "Its maximum latency: with no snapshots, with them, and with them under `thp`",
        f"{quiet:.1f}, {stalled:.1f} and {changed:.1f} ms; {_verdict(run)}",
        "the fork's stall is seen",
        stalled >= min(forks_ms) > quiet and "maximum latency" in _verdict(run),
    )


def server_jvm() -> Iterator[Result]:
    """The machine drifts, so a server is warmed for a minute both before the trial and after."""
    with scratch_folder() as folder:
        source = Path(__file__).with_name("Service.java")
        subprocess.run(["javac", "-d", folder, source], check=True)
        job = {"command": f"java -cp {folder} Service {{port}}", "load": _wrk(connections=4)}

        def warm_rates() -> list[float]:
            with _started_by_hand(job) as output:
                output(_wrk(60, connections=4))
                return [sc.read(output(job["load"])).values["requests_per_s"] for _ in range(10)]

        rates = [statistics.median(warm_rates()) for _ in range(2)]
        run = _trial(job, "none")
        rates += [statistics.median(warm_rates()) for _ in range(2)]
    ours = float(run.estimate("requests_per_s"))
    error = ours / statistics.median(rates) - 1
    yield Result(
        "A JVM's requests a second: a trial's baseline, and four warmed for a minute",
        f"{ours:,.0f} after {float(run.estimate('warm_up_ns')) / 1e9:.0f} s of warm-up, and "
        f"{listed(rates, ',.0f')}: {error:+.1%}; {_verdict(run)}",
        "within 10%",
        abs(error) <= 0.1,
    )


def server_postgres() -> Iterator[Result]:
    tools = max(_POSTGRES.glob("*/bin"))
    with scratch_folder() as folder:
        subprocess.run([tools / "initdb", "-N", folder / "empty"], check=True, capture_output=True)
        client = f"{tools}/pgbench -h 127.0.0.1 -p {{port}}"
        job = {
            "prepare": f"cp -a {folder}/empty {{dir}}/data",
            "command": f"{tools}/postgres -D {{dir}}/data -k {{dir}} -p {{port}} -c fsync=off",
            "setup": f"{client} -i -s 5 postgres",
            "load": f"{client} -n -S -c 4 -t 2500 --log --log-prefix={{dir}}/log postgres",
        }
        run = _trial(job, ["thp", "ssbd"])
    huge, mitigated = run.table["verdict"]
    is_named = "shmem_enabled" in huge and "vm.nr_hugepages" in huge
    has_figure = run.estimate("p99_change", change="thp").low is not None
    target = "a figure, or the setting that is in the way"
    yield Result("PostgreSQL with pgbench under `thp`", huge, target, is_named or has_figure)
    yield Result("The same under `ssbd`", f"{mitigated}; {run.table['method'].iloc[1]}")


BENCHMARKS = (
    server_known_delay,
    server_a_a,
    server_brief_a_a,
    server_redis,
    server_snapshots,
    server_jvm,
    server_postgres,
)
