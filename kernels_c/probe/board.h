/* The memory that the probe shares with every process of the user's program. This file is also
 * cffi's declaration of it, so it has no preprocessor lines: include <stdint.h> first. */

enum { SC_CALL_NUMBERS = 512, SC_TALLIES = 64, SC_SLICES = 16384 };

/* What follows or taxes each call. The twin is a second plain arm, for an A/A test. */
enum sc_arm { SC_IDLE, SC_PLAIN, SC_TWIN, SC_TAXED, SC_FLUSHED, SC_INERT };

/* What all threads did under one turn of an arm. A thread joins a slice after its next call. */
struct sc_slice {
    uint64_t arm, cpu_ns, toggling_ticks, calls, waits, bytes, sleeps, preemptions, faults;
    uint64_t sibling_calls; /* by threads other than their process's first */
};

struct sc_timing {
    int64_t samples, weight, weighted_ns;
};

struct sc_board {
    /* Slices follow the clock, so nothing need wake to change them. The last never ends. */
    uint64_t first_tick, ticks_per_slice;
    /* The treatment: the filter's work, or the plan lines of the two mprotect calls. */
    uint64_t tax_steps;
    char flushing[96], inert[96];
    /* Programs that loaded the shim, and the error of one that could not be treated. */
    uint64_t programs, untreated_errno, threads;
    /* CPU time that went on setting the treatment up, and is not the program's own. */
    uint64_t setup_ns;
    /* On request, a program times what the shim's code and its filter add to an untreated call. */
    uint64_t times_itself;
    double wrapper_ns, filter_ns;
    /* The CPU times of a sample of the untreated calls: those that kept their CPU, and those that
     * were switched out. Each stands for as many as its weight. They need `timing` to be set. */
    uint64_t timing;
    double ns_per_tick;
    struct sc_timing timings[512][2];
    /* Threads take turns at the tallies, so that few share a cache line. */
    uint64_t calls[64][512];
    struct sc_slice slices[16384];
};
