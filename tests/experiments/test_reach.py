import numpy as np
import pytest

from support import HOST, made_up_run
from syscost import Measurement
from syscost.experiments.reach import ENTRIES


def reach_run(huge_share, entries=ENTRIES):
    """TLBs of 96 and 1,536 entries, a cache knee in both arms, and a passing bump at 384."""

    def translation(count):
        return 3 * (count > 96) + 20 * (count > 1536) + 5 * (count == 384)

    points = [
        (
            {"pages": pages, "entries": count},
            {"packed": (ns := 1.5 + 4 * (count > 512)), "plain": ns + share * translation(count)},
        )
        for pages, share in (("base", 1), ("thp", huge_share))
        for count in entries
    ]
    return Measurement(made_up_run(points, "reach", noise=0.005))


def test_levels_and_miss_costs():
    levels = reach_run(0).tlb.levels
    assert [(level.entries, level.reach_bytes) for level in levels] == [
        (96, 96 * 4096),
        (1536, 6 << 20),
    ]
    assert np.allclose([level.miss_ns.value for level in levels], [3, 23], rtol=0.02)


@pytest.mark.parametrize("first_rise", [2048, 3072, 4096])
def test_noise_at_the_knee_does_not_move_the_cost_of_a_miss(first_rise):
    def translation(count):
        return 2 * (count > 96) + 2.5 * (count >= first_rise) + max(count - 3072, 0) / 256

    points = [
        ({"pages": "base", "entries": count}, {"packed": 2, "plain": 2 + translation(count)})
        for count in ENTRIES
    ]
    run = made_up_run(points, "reach", noise=0.001, host=HOST | {"tlb_entries": 4096})
    assert Measurement(run).tlb.last_level.miss_ns.value == pytest.approx(16.5, rel=0.02)


@pytest.mark.parametrize(("share", "verdict"), [(0.02, "yes"), (0.35, "partly"), (0.8, "no")])
def test_whether_huge_pages_extend_reach(share, verdict):
    assert reach_run(share).tlb.huge_pages[0].extends_reach == verdict


@pytest.mark.parametrize("entries", [[8, 16, 32], [512, 1024, 4096]])
def test_a_range_that_cannot_place_the_levels_says_so(entries):
    run = reach_run(0, entries)
    assert not run.tlb.levels
    assert run.tlb.huge_pages[0].extends_reach == "unknown"
    assert any("No TLB level" in warning for warning in run.warnings)
