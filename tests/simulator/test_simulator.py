"""Cases small enough to work out by hand, and a comparison with cachegrind."""

import pytest

import syscost as sc
from cachegrind import build_subject, with_cachegrind, with_simulator
from support import KIB, MIB
from syscost.simulator.machine import CacheLevel, Geometry, SimulatedLoop, Simulator

ABSENT = CacheLevel(0, 1, 0)
ROOMY = (CacheLevel(4096, 4096, 1), ABSENT, ABSENT)
TLBS = (CacheLevel(2, 2, 0), CacheLevel(8, 8, 7))
PAGE = 4096


def machine(caches=ROOMY, tlbs=TLBS, **options):
    """Memory takes 100 cycles."""
    return Simulator(Geometry("by hand", caches, tlbs, 100, 1.0), **options)


def counts_of(simulator, addresses):
    simulator.read(list(addresses))
    return simulator.take_counts()


def lines(*numbers):
    return [64 * number for number in numbers]


def test_lru_evicts_the_least_recently_used():
    simulator = machine((CacheLevel(2, 2, 1), ABSENT, ABSENT), translate=False)
    # 0 and 1 miss, 0 hits, 2 evicts 1, 0 hits, 1 misses.
    counts = counts_of(simulator, lines(0, 1, 0, 2, 0, 1))
    assert (counts["misses"][0], counts["cycles"]) == (4, 4 * 100 + 2)


@pytest.mark.parametrize("sets", [4, 3])
def test_lines_conflict_only_within_a_set(sets):
    simulator = machine((CacheLevel(sets, 1, 1), ABSENT, ABSENT), translate=False)
    assert counts_of(simulator, lines(0, 1, 0, 1))["misses"][0] == 2
    assert counts_of(simulator, lines(sets, 0, sets, 0, 1))["misses"][0] == 4


def test_each_level_catches_what_fits_in_it():
    caches = (CacheLevel(2, 2, 1), CacheLevel(4, 4, 10), CacheLevel(8, 8, 30))
    for count, cycles in ((2, 1), (4, 10), (8, 30), (9, 100)):
        simulator = machine(caches, translate=False)
        counts_of(simulator, lines(*range(count)))
        assert counts_of(simulator, lines(*range(count)))["cycles"] == count * cycles


def test_a_walk_reads_four_tables_and_later_ones_skip_what_is_cached():
    simulator = machine()
    first = counts_of(simulator, [0])
    assert (first["walks"], first["walk_reads"], first["cycles"]) == (1, 4, 7 + 400 + 100)
    # Page 1's entry shares a line with page 0's, page 8's is on the next line, and page 512
    # is under another page table, so its directory entry is read again too.
    for page, reads, cycles in ((1, 1, 1), (8, 1, 100), (512, 2, 1 + 100)):
        counts = counts_of(simulator, [page * PAGE])
        assert (counts["walk_reads"], counts["walk_cycles"]) == (reads, cycles)


@pytest.mark.parametrize(("pages", "first_misses", "walks"), [(2, 0, 0), (8, 8, 0), (9, 9, 9)])
def test_two_levels_of_tlb(pages, first_misses, walks):
    simulator, lap = machine(), range(0, pages * PAGE, PAGE)
    counts_of(simulator, lap)
    counts = counts_of(simulator, lap)
    assert (counts["first_tlb_misses"], counts["walks"]) == (first_misses, walks)


def test_a_huge_page_takes_one_entry_and_a_shorter_walk():
    counts = counts_of(machine(huge_pages=True), range(0, 2 * MIB, PAGE))
    assert (counts["walks"], counts["walk_reads"]) == (1, 3)


@pytest.mark.parametrize(
    ("options", "walks"),
    [({}, 0), ({"kpti": True, "pcid": True}, 0), ({"kpti": True}, 3 + 2 + 1)],
)
def test_only_kpti_without_pcid_walks_again_after_each_call(options, walks):
    """Three hot pages, two kernel pages, and the entry area on the way out."""
    simulator, loop = machine(**options), SimulatedLoop(PAGE, 64, 0, hot_pages=3, kernel_pages=2)
    simulator.run(loop, 2)
    simulator.take_counts()
    simulator.run(loop, 10)
    assert simulator.take_counts()["walks"] == 10 * walks


def test_kpti_has_a_second_top_table():
    def cold_lines(**options):
        simulator = machine(**options)
        simulator.syscall(kernel_pages=1)
        return simulator.take_counts()["misses"][0]

    # Two walks of four tables and two lines of data. The walks share the top table only
    # without KPTI, but read different lines of it either way.
    assert cold_lines() == cold_lines(kpti=True, pcid=True) == 10
    shared, split = machine(), machine(kpti=True, pcid=True)
    for simulator in (shared, split):
        simulator.syscall(kernel_pages=1)
        simulator.take_counts()
    # This address's top entry is on the line that the kernel's own walk has just read.
    neighbour = [(1 << 47) + (1 << 39)]
    assert [counts_of(s, neighbour)["walk_cycles"] for s in (shared, split)] == [301, 400]


@pytest.mark.parametrize(
    ("prefetch", "references", "cycles"),
    [("off", 128, 128 * 100), ("l2", 128, 2 * 100 + 126 * 10), ("llc", 254, 2 * 100 + 126 * 30)],
)
def test_the_prefetcher_fetches_all_but_the_first_line_of_each_page(prefetch, references, cycles):
    caches = (CacheLevel(2, 2, 1), CacheLevel(4, 4, 10), CacheLevel(8, 8, 30))
    counts = counts_of(machine(caches, translate=False, prefetch=prefetch), lines(*range(128)))
    assert (counts["references"][2], counts["misses"][2], counts["cycles"]) == (
        references,
        128,
        cycles,
    )


@pytest.mark.parametrize(
    ("adaptive", "size", "low", "high"),
    [(False, 2, 0, 0), (True, 2, 0.4, 0.5), (True, 1, 1, 1)],
)
def test_the_adaptive_policy_keeps_part_of_a_stream_that_lru_loses(adaptive, size, low, high):
    """No policy can hit more than half of a cycle that is twice the cache's size."""
    entries = 1 << 15
    simulator = machine(
        (ABSENT, ABSENT, CacheLevel(entries, 16, 30)), translate=False, adaptive_llc=adaptive
    )
    lap = lines(*range(size * entries))
    counts_of(simulator, lap * 3)
    assert low <= 1 - counts_of(simulator, lap)["misses"][2] / len(lap) <= high


@pytest.mark.parametrize(
    "work", [(300_000, 48 * KIB, 1), (300_000, 2 * MIB, 1), (300_000, 3 * MIB, 50)]
)
def test_misses_match_cachegrind(program, tmp_path, work):
    program("valgrind")
    caches = (32 * KIB, 8), (MIB, 16)
    theirs, _ = with_cachegrind(build_subject(tmp_path), work, *caches)
    assert with_simulator(work, *caches)[0] == pytest.approx(theirs, rel=0.01)
    assert min(theirs) > 500


@pytest.fixture(scope="module")
def simulated():
    return sc.simulate("c5", l2=["256KiB", "2MiB"], pcid=[False, True], entry_lines=0)


def test_entry_lines_cost_nothing_in_l1_and_a_trip_to_the_llc_each_past_l2():
    table = sc.simulate("c5", pcid=True, hot_pages=0, entry_lines=[0, 5], reads=[64, 32768]).table
    added = table.pivot(index="reads", columns="entry_lines", values="added_ns")
    # The LLC takes 70 cycles and L1 takes 4, at 3 GHz.
    assert list(added[5] - added[0]) == pytest.approx([0, 5 * (70 - 4) / 3], abs=1)


def test_the_jump_follows_l2_and_pcid_removes_it(simulated):
    anomalies = sc.explain(simulated).anomalies
    assert not any(anomaly.line["pcid"] for anomaly in anomalies if anomaly.high_bytes < 4 * MIB)
    jumps = {
        a.line["l2"]: a.high_bytes for a in anomalies if (a.cause, a.direction) == ("l2", "up")
    }
    assert set(jumps) == {256 * KIB, 2 * MIB}
    assert all(l2 <= place <= 1.5 * l2 for l2, place in jumps.items())


def test_a_simulated_sweep_is_an_ordinary_run(simulated, tmp_path):
    simulated.save(tmp_path / "run")
    assert sc.load(tmp_path / "run").to_json() == simulated.to_json()
    assert set(simulated.table["provenance"]) == {"simulated"}
    with pytest.raises(sc.SyscostError, match="differ in pcid, l2"):
        sc.fit(simulated)
    assert sc.fit(sc.simulate("c5", hot_pages=[8, 64])).provenance == "simulated"


def test_geometry_comes_from_a_run():
    reach = sc.Study("reference")["reach"]
    host = sc.simulate(reach, reads=64).host
    assert [c["bytes"] for c in host["caches"]] == [c["bytes"] for c in reach.host["caches"]]
    assert host["tlb_entries"] == reach.tlb.levels[-1].entries


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("c6", {}, "Unknown machine"),
        ("c5", {"l2": "8GiB"}, "Bad l2"),
        ("c5", {"wss": "4KiB", "stride": "8KiB"}, "one stride"),
        ("c5", {"wss": "4GiB", "policy": "adaptive", "stride": 8}, "the limit is"),
    ],
)
def test_refusals(name, settings, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        sc.simulate(name, **settings)
