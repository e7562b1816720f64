/* Two fixed loops that show the state of the core without hardware counters. */
#include "syscost.h"

#define CANARY_LAPS 100
#define CHAIN_LAPS 100
#define CHAIN_LINKS_PER_LAP 32
/* Readings in a row, about a block's length, before a lull counts as quiet. */
#define QUIET_STREAK 12

/* NOPs are limited by decode width alone, so they slow down when another thread, perhaps
 * another guest's, shares the physical core. */
__attribute__((noinline, aligned(64))) static void issue_nops(int laps)
{
    while (laps--)
        __asm__ volatile(".rept 128; nop; .endr");
}

int64_t sc_time_canary(void)
{
    issue_nops(4);
    int64_t start = sc_now_ns();
    issue_nops(CANARY_LAPS);
    return sc_now_ns() - start;
}

#if defined(__x86_64__)
#define CHAIN_LINK "imul %0, %0"
#define CYCLES_PER_LINK 3
#elif defined(__aarch64__)
#define CHAIN_LINK "add %0, %0, %0" /* multiply latency differs between Arm cores */
#define CYCLES_PER_LINK 1
#endif

#ifdef CHAIN_LINK
__attribute__((noinline)) static int64_t time_chain(int laps)
{
    uint64_t value = 3;
    int64_t start = sc_now_ns();
    while (laps--)
        __asm__ volatile(".rept 32; " CHAIN_LINK "; .endr" : "+r"(value) : : "cc");
    return sc_now_ns() - start;
}

/* A dependent chain takes a known number of cycles, even beside a busy sibling thread.
 * Timing two lengths cancels the cost of reading the clock. */
int64_t sc_estimate_khz(void)
{
    int64_t first = time_chain(1), second = time_chain(1);
    int64_t clock_ns = first < second ? first : second;
    int64_t ns = time_chain(1 + CHAIN_LAPS) - clock_ns;
    int64_t cycles = CHAIN_LAPS * CHAIN_LINKS_PER_LAP * CYCLES_PER_LINK;
    return ns > 0 ? cycles * 1000000 / ns : SC_MISSING;
}
#else
int64_t sc_estimate_khz(void)
{
    return SC_MISSING;
}
#endif

static int64_t patience_left_ns, most_quiet_cycles, set_gap_ns;

void sc_allow_waiting(int64_t patience_ns, int64_t quiet_cycles, int64_t gap_ns)
{
    patience_left_ns = patience_ns;
    most_quiet_cycles = quiet_cycles;
    set_gap_ns = gap_ns;
}

static bool core_is_quiet(void)
{
    int64_t khz = sc_estimate_khz();
    return khz == SC_MISSING || sc_time_canary() * khz / 1000000 <= most_quiet_cycles;
}

/* Sets fall due at a steady pace, so those that were held up follow at once. It spins, because
 * a CPU that sleeps wakes up cold. */
static int64_t wait_until_due(void)
{
    static int64_t due_ns;
    if (!set_gap_ns)
        return 0;
    int64_t start = sc_now_ns(), waited = 0;
    due_ns = due_ns ? due_ns + set_gap_ns : start;
    while (start + waited < due_ns && waited < patience_left_ns)
        waited = sc_now_ns() - start;
    patience_left_ns -= waited;
    return waited;
}

static int64_t wait_for_quiet(void)
{
    if (patience_left_ns <= 0 || core_is_quiet())
        return 0;
    int64_t start = sc_now_ns(), waited = 0;
    for (int streak = 0; streak < QUIET_STREAK && waited < patience_left_ns;) {
        streak = core_is_quiet() ? streak + 1 : 0;
        waited = sc_now_ns() - start;
    }
    patience_left_ns -= waited;
    return waited;
}

/* Spends the round's spare time before a set, and returns how long it waited. */
int64_t sc_wait_for_set(void)
{
    int64_t waited = wait_until_due();
    return waited + wait_for_quiet();
}
