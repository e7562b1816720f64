"""Computes the per-point figures in data/ from Brendan Gregg's three s1bench logs.

Usage: summarise_s1bench.py NOPTI_LOG PCID_LOG NOPCID_LOG
"""

import sys

import syscost as sc
from syscost.core.installation import DATA
from syscost.stats.counters import COUNTS

NAMES = ("gregg-nopti", "gregg-pcid", "gregg-nopcid")
COLUMNS = ["wss", "stride", "reads", "rounds", "ns", "ns_low", "ns_high", *COUNTS]

if len(sys.argv) != 1 + len(NAMES):
    sys.exit(__doc__)
for name, log in zip(NAMES, sys.argv[1:], strict=True):
    table = sc.load(log).table[COLUMNS].rename(columns={"rounds": "runs"})
    table.to_csv(DATA / f"{name}.csv", index=False, float_format="%.7g")
