"""The hardware events that a run may hold, and their columns in Gregg's tlbstat and pmcarch."""

# Each tool column's metric, and how many events one unit of it stands for.
TOOL_COUNTS = {
    "K_CYCLES": ("cpu_cycles", 1000),
    "K_INSTR": ("instructions", 1000),
    "DTLB_WALKS": ("dtlb_walks", 1),
    "ITLB_WALKS": ("itlb_walks", 1),
    "K_DTLBCYC": ("dtlb_walk_cycles", 1000),
    "K_ITLBCYC": ("itlb_walk_cycles", 1000),
    "BR_RETIRED": ("branches", 1),
    "BR_MISPRED": ("branch_misses", 1),
    "LLCREF": ("llc_references", 1),
    "LLCMISS": ("llc_misses", 1),
}
COUNTS = [metric for metric, _ in TOOL_COUNTS.values()]

# Each ratio's numerator and denominator. A hit ratio is one minus its fraction.
RATIOS = {
    "ipc": ("instructions", "cpu_cycles"),
    "dtlb_share": ("dtlb_walk_cycles", "cpu_cycles"),
    "itlb_share": ("itlb_walk_cycles", "cpu_cycles"),
    "branch_miss_ratio": ("branch_misses", "branches"),
    "llc_hit_ratio": ("llc_misses", "llc_references"),
    "cycles_per_walk": ("dtlb_walk_cycles", "dtlb_walks"),
}
TOOL_RATIOS = {
    "IPC": ("ipc", 1),
    "DTLB%": ("dtlb_share", 100),
    "ITLB%": ("itlb_share", 100),
    "BMR%": ("branch_miss_ratio", 100),
    "LLC%": ("llc_hit_ratio", 100),
}
