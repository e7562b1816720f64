"""Load generators' latencies, as they are read and compared."""

import json

import pytest

import syscost as sc
from outputs import TEXTS

WRK, PGBENCH, SYSBENCH = TEXTS["wrk.txt"], TEXTS["pgbench.txt"], TEXTS["sysbench.txt"]
REDIS_HEADER, REDIS_SET, *_ = TEXTS["redis.csv"].splitlines(keepends=True)
WRK2 = """Running 30s test @ http://a/
  Thread calibration: mean lat.: 1.20ms, rate sampling interval: 10ms
    Latency     1.20ms    0.52ms  12.50ms   68.46%
  Latency Distribution (HdrHistogram - Recorded Latency)
 50.000%    1.20ms
 99.000%    9.10ms
 99.900%   11.00ms
  Latency Distribution (HdrHistogram - Uncorrected Latency (measured without taking delays in))
 50.000%  800.00us
 99.000%    2.00ms
  60000 requests in 30.00s, 19.81MB read
Requests/sec:   2000.00
"""
HISTOGRAM = """Latency histogram (values are in milliseconds)
       value  ------------- distribution ------------- count
       0.243 |*                                        40
       0.252 |**************************************** 1900
       4.028 |*                                        59
      20.000 |                                         1
"""
EVENTS = "total time: 1.0s\ntotal number of events: 2000\nLatency (ms):\nmax: 20.11\n"
TRANSACTIONS = "number of transactions actually processed: 1000/1000\ntps = 900.0 (without x)\n"
LOG = "".join(f"0 {n} {n * 10} 0 1798727690 {n}\n" for n in range(1, 1001))


def latencies_ms(text):
    values = sc.read(text).values
    found = (values[f"{name}_latency_s"] for name in ("p50", "p99", "max"))
    return [seconds and round(seconds * 1000, 6) for seconds in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (WRK, [1.25, 2.03, 2.91]),
        (WRK2, [1.2, 9.1, 12.5]),
        (REDIS_HEADER + REDIS_SET, [4.919, 14.279, 20.575]),
        ((REDIS_HEADER + REDIS_SET).replace('"', ""), [4.919, 14.279, 20.575]),
        (HISTOGRAM + EVENTS, [0.252, 4.028, 20.11]),
        (EVENTS + "99th percentile: 4.03\n", [None, 4.03, 20.11]),
        (EVENTS + "95th percentile: 4.03\n", [None, None, 20.11]),
        (TRANSACTIONS + LOG, [5, 9.9, 10]),
    ],
)
def test_each_tools_latencies_are_read(text, expected):
    assert latencies_ms(text) == expected


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (WRK.replace("99%", "").replace("50%", ""), "--latency"),
        ("GET: 40.0 requests per second, p50=0.1 msec\n", "--csv"),
        (SYSBENCH, "--histogram"),
        (HISTOGRAM.replace(" 1900", " 900") + EVENTS, "--histogram"),
        (PGBENCH, "--log"),
        (TRANSACTIONS + LOG[: len(LOG) // 2], "the whole log"),
        (WRK.replace("1487 requests", "999 requests"), "1,000 timed requests"),
        (f"$ redis-benchmark --csv -n 500\n{REDIS_HEADER}{REDIS_SET}", "1,000 timed requests"),
        (f"$ redis-benchmark --csv -n 5000 -P 16\n{REDIS_HEADER}{REDIS_SET}", "1,000 timed"),
    ],
)
def test_a_missing_p99_is_unknown_with_its_remedy(text, remedy):
    reading, (row,) = sc.read(text), sc.compare(text, text).to_json()["rows"]
    assert reading.values["p99_latency_s"] is None and remedy in reading.unknown["p99_latency_s"]
    assert row["p99_change"]["value"] is None and remedy in row["p99_change"]["reason"]


def test_at_a_held_rate_the_latencies_are_the_answer():
    before = WRK2 + WRK2.replace("9.10ms", "9.20ms")
    comparison = sc.compare(before, before.replace(" 9.", " 10."))
    assert comparison.estimate("p99_ns").value == pytest.approx(9.15e6)
    assert comparison.estimate("treated_p99_ns").value == pytest.approx(10.15e6)
    tail = comparison.estimate("p99_change")
    assert tail.value == pytest.approx(1 / 9.15) and tail.low > 0
    assert comparison.estimate("p50_change").contains(0)
    assert comparison.estimate("overhead").value is None
    assert "higher" in repr(comparison) and "throughput_loss" not in repr(comparison)
    assert "p99 latency" in json.dumps(comparison.chart().to_dict())
    assert comparison.chart("overhead").title.text == "Nothing to chart"
    assert "Treated p99 latency (ms)" in json.dumps(comparison.chart("treated_p99_ns").to_dict())


def test_sysbenchs_ignored_errors_are_failed_requests():
    assert sc.read("ignored errors: 12 (1.20 per sec.)\n" + EVENTS).values["failed_requests"] == 12


def test_failed_requests_spoil_a_comparisons_verdict():
    slower = WRK.replace("2.03ms", "2.50ms") * 2
    failing = slower.replace("Requests/sec", "  Non-2xx or 3xx responses: 30\nRequests/sec")
    assert "higher" in repr(sc.compare(WRK * 2, slower))
    spoilt = repr(sc.compare(WRK * 2, failing))
    assert "requests failed" in spoilt and "higher" not in spoilt
