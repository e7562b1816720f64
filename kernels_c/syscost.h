/* The sampler, the kernels that it times, and the helpers that they share.
 *
 * One process runs one round: it reads a plan and writes records, both plain text
 * (docs/formats.md). Nothing here knows about Python.
 */
#ifndef SYSCOST_H
#define SYSCOST_H

#define _GNU_SOURCE 1
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/types.h>
#include <time.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define SC_LINE_BYTES 64
#define SC_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* round.c: run the plan on standard input, write records to standard output. */
int sc_run_round(void);
extern FILE *sc_records;

/* process.c */
bool sc_pin(size_t cpu);
void sc_die_with(pid_t parent);
int64_t sc_threads_sharing_cpu(void);

/* identity.c: what only the compiled code can tell about itself and the CPU. */
const char *sc_compiler(void);
const char *sc_compiler_flags(void);
const char *sc_hypervisor(void);
void sc_cpuid(unsigned leaf, unsigned subleaf, unsigned registers[4]);

/* plan.c: a plan line is a verb followed by key=value words. A word of a watched line that
 * nothing reads ends the round. sc_has does not count as reading. */
const char *sc_watch_line(const char *text);
void sc_require_all_read(void);
void sc_forget_lines(void);
bool sc_has(const char *line, const char *key);
void sc_word(const char *line, const char *key, char *word, size_t size);
uint64_t sc_number(const char *line, const char *key);
uint64_t sc_number_or(const char *line, const char *key, uint64_t otherwise);
/* Reads a list such as 2,3,5, and returns its length. */
size_t sc_numbers(const char *line, const char *key, uint64_t *numbers, size_t most);
/* The place of the key's word among the choices, which end with NULL. */
size_t sc_choice(const char *line, const char *key, const char *const *choices);
#define SC_CHOICE(line, key, ...) sc_choice(line, key, (const char *const[]){__VA_ARGS__, NULL})

/* failure.c: sc_refuse notes why this machine cannot run an arm and returns false. A cause is
 * a word by which sampling/remedies.py finds the remedy. sc_die ends the process, for a bad plan
 * or a fault in the middle of timing. */
bool sc_refuse_for(const char *cause, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define sc_refuse(...) sc_refuse_for("", __VA_ARGS__)
const char *sc_refusal(void);
const char *sc_refusal_cause(void);
void sc_die(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
void *sc_allocate(void *old, size_t count, size_t size);

/* metrics.c: the named numbers of an arm's blocks, one column per name. */
struct sc_column {
    const char *name;
    int64_t *values;
};
struct sc_metrics {
    struct sc_column *columns;
    size_t column_count, capacity, blocks;
};
#define SC_MISSING INT64_MIN
void sc_record(struct sc_metrics *metrics, const char *name, int64_t value);
void sc_print_metrics(const struct sc_metrics *metrics);
void sc_free_metrics(struct sc_metrics *metrics);

/* A kernel is one timed loop. Only `setup` and `run` are required. */
struct sc_kernel {
    const char *name;
    size_t state_bytes;
    bool (*setup)(void *state, const char *arm_line);
    /* Returns a checksum of the work, which keeps the loop alive and lets tests audit it. */
    uint64_t (*run)(uint64_t iterations, void *state);
    /* Before each block, restores what the previous arm may have evicted. */
    void (*settle)(void *state);
    /* For a loop that uses something up: renews it, untimed. A block is then one iteration. */
    void (*renew)(void *state);
    /* For a loop that times only part of each iteration: that part of the latest `run`, or
     * SC_MISSING if the whole of it counts. Counters cannot be split so, and are left out. */
    int64_t (*timed_ns)(void *state);
    /* Called over and over by a thread on each of the plan's `helper_cpus`, from after the last
     * arm's `setup` until before the first `cleanup`. It gets the state of the group's first arm. */
    void (*help)(void *state, size_t index);
    /* After each block, records the kernel's own metrics for the latest `run`. */
    void (*report)(void *state, struct sc_metrics *metrics);
    void (*cleanup)(void *state);
};

/* catalog.c */
const struct sc_kernel *sc_find_kernel(const char *arm_line);

/* sampler.c: time a group of arms in interleaved blocks, and print their records. */
/* How many visits this round has begun. */
extern uint64_t sc_visits;
void sc_sample(const char *sample_line, const char *const *arm_lines, size_t arm_count);

/* helpers.c: the threads that call a kernel's `help`. With none started, the rest do nothing. */
#define SC_MAX_HELPERS 1024
bool sc_start_helpers(const uint64_t *cpus, size_t count, void (*help)(void *, size_t), void *state);
/* Waits a little for any helper that another process has pushed off its CPU. */
void sc_await_helpers(void);
/* The calls that all the helpers have finished. It costs one cache miss for each helper. */
uint64_t sc_helper_calls(void);
void sc_start_helper_counts(void);
void sc_stop_helper_counts(void);
long sc_record_helpers(struct sc_metrics *metrics);
void sc_stop_helpers(unsigned time_limit_s);

/* counters.c: with no counters opened, the others do nothing. */
void sc_open_counter(const char *line);
void sc_next_counters(void);
void sc_start_counters(void);
void sc_stop_counters(void);
void sc_record_counters(struct sc_metrics *metrics);
void sc_report_counters(void);

/* audit.c: the kernel's own count of a block's faults and switches. */
bool sc_has_rival(void);
void sc_start_audit(void);
void sc_stop_audit(void);
long sc_record_audit(struct sc_metrics *metrics, uint64_t own_switches);

/* canary.c: two fixed loops that show the state of the core. */
int64_t sc_time_canary(void);
int64_t sc_estimate_khz(void);
void sc_allow_waiting(int64_t patience_ns, int64_t quiet_cycles, int64_t gap_ns);
/* These spend the round's patience, and return how long they waited. With none left, every
 * core counts as quiet. */
int64_t sc_wait_until_due(void);
int64_t sc_wait_for_quiet(void);
bool sc_core_is_quiet(void);

/* random.c */
void sc_seed(uint64_t seed);
uint64_t sc_random_below(uint64_t bound);

/* regions.c: named memory, mapped at first use and shared by arms for the whole round. */
enum sc_pages { SC_BASE, SC_THP, SC_HUGETLB };
enum sc_pages sc_read_pages(const char *line);
struct sc_region {
    char name[64];
    enum sc_pages pages;
    size_t bytes, page_bytes;
    char *start;
    size_t huge_bytes;
    char refusal[160];
    const char *refusal_cause;
    /* The layout last written, so that arms which share it neither rebuild nor rewind it. */
    size_t nodes, spacing, cursor;
    uint64_t key;
    /* The last visit that read it as a working set, and how many nodes that had. */
    uint64_t read_in_visit;
    size_t read_nodes;
};
void sc_declare_region(const char *line);
struct sc_region *sc_open_region(const char *line, const char *key);
void sc_report_regions(void);

/* mapping.c */
char *sc_map_guarded(size_t bytes, size_t alignment, int flags);
void sc_unmap_guarded(char *start, size_t bytes);
size_t sc_base_page_bytes(void);

/* chains.c: link `nodes` lines, `spacing` bytes apart, into one random cycle of offsets. */
void sc_link_chain(struct sc_region *region, size_t nodes, size_t spacing);
size_t sc_node_offset(size_t node, size_t spacing, size_t page_bytes);
/* Leaves the caches as one lap of the chase would, in a fraction of its time. */
void sc_prime_chain(struct sc_region *region);

/* itlb.c: code that jumps once through each of `lines` lines, in a random order, and counts them. */
bool sc_write_code(struct sc_region *code, size_t lines, size_t spacing);
static inline uint64_t sc_run_code(const struct sc_region *code, uint64_t count)
{
    return ((uint64_t(*)(uint64_t))code->start)(count);
}

/* single_reads.c: how many of some reads, each timed alone, did not go to memory. */
#define SC_SAMPLE_READS 32
struct sc_tally {
    uint64_t timed, cached;
};
/* Returns the word that was read. */
uint64_t sc_time_read(const char *line, struct sc_tally *tally);
/* Times them in a random order. */
void sc_time_reads(const char **lines, size_t count, struct sc_tally *tally);
void sc_record_tally(struct sc_metrics *metrics, struct sc_tally tally);

/* working_set.c: without a region, its "reads" are work that touches no memory. */
enum sc_pattern { SC_STREAM, SC_REUSE, SC_CHASE };
struct sc_working_set {
    struct sc_region *region;
    size_t nodes, stride;
    enum sc_pattern pattern;
};
bool sc_open_working_set(struct sc_working_set *set, const char *arm_line);
uint64_t sc_read_working_set(const struct sc_working_set *set, uint64_t reads, uint64_t work);
void sc_rewarm_working_set(const struct sc_working_set *set);
/* Times about that many of the reads that the loop would come to next. */
struct sc_tally sc_sample_working_set(const struct sc_working_set *set, uint64_t reads);

/* flush.c: an mprotect that invalidates the whole TLB, two entries, or none. */
struct sc_toggle {
    char *start;
    size_t bytes;
    int other_protection;
    bool toggled;
};
bool sc_open_toggle(struct sc_toggle *toggle, const char *arm_line);
void sc_flip(struct sc_toggle *toggle);
void sc_close_toggle(struct sc_toggle *toggle);

/* filter.c: it works on a call if each condition's word is at its offset in `seccomp_data`. */
#define SC_STEP_BITS 11 /* 2,047 steps, within the limit of 4,096 instructions */
struct sc_filter {
    struct {
        uint32_t offset, word;
    } conditions[2];
    size_t condition_count;
    /* The number of steps, or the offset at which each call has its own. */
    uint32_t steps;
    bool steps_are_at;
};
bool sc_install_filter(const struct sc_filter *filter);
unsigned sc_write_tax(void *program, unsigned steps);

/* treatment.c: what an arm adds to its loop. A loop says which kinds it applies: SC_FLUSH if it
 * calls sc_apply_treatment, and SC_TAX if it passes `tag` as its syscalls' sixth argument. */
enum { SC_FLUSH = 1, SC_TAX = 2 };
struct sc_treatment {
    struct sc_toggle toggle;
    uint64_t tag;
};
bool sc_open_treatment(struct sc_treatment *treatment, const char *arm_line, unsigned applied);
void sc_close_treatment(struct sc_treatment *treatment);

static inline bool sc_flushes(const struct sc_treatment *treatment)
{
    return treatment->toggle.start;
}

static inline void sc_apply_treatment(struct sc_treatment *treatment)
{
    if (sc_flushes(treatment))
        sc_flip(&treatment->toggle);
}

/* setting.c: SSBD or a real filter, around any kernel's blocks. An arm without one has NULL. */
struct sc_setting;
bool sc_open_setting(struct sc_setting **opened, const char *arm_line);
void sc_run_under(struct sc_setting *setting, void (*work)(void *), void *argument);
void sc_close_setting(struct sc_setting *setting);

/* calls.c */
enum sc_call_kind { SC_FUNCTION, SC_VDSO, SC_SYSCALL };
struct sc_call {
    enum sc_call_kind kind;
    long number, descriptor;
    char buffer[SC_LINE_BYTES];
};
bool sc_open_call(struct sc_call *call, const char *arm_line);
/* SC_TAX if the call enters the kernel, and otherwise 0. */
unsigned sc_call_treatments(const struct sc_call *call);
uint64_t sc_make_call(struct sc_call *call, const struct sc_treatment *treatment);
void sc_close_call(struct sc_call *call);

/* partner.c: a second thread or process, which takes one turn for each hand-over. */
struct sc_partner {
    /* Both run in the partner. `begin` may be NULL, and `turn` gives the reply. */
    bool (*begin)(void *context, const char *arm_line);
    uint32_t (*turn)(void *context);
    void *context;
    const char *arm_line;
    uint64_t cpu;
    int there[2], back[2];
    pthread_t thread;
    pid_t process;
    bool started;
};
bool sc_open_pipes(struct sc_partner *partner);
bool sc_start_partner(struct sc_partner *partner, const char *arm_line);
uint32_t sc_hand_over(struct sc_partner *partner);
void sc_send_word(int descriptor, uint32_t word);
uint32_t sc_receive_word(int descriptor);
void sc_close_partner(struct sc_partner *partner);

/* ring.c: the process's one io_uring. A transfer is one syscall, and returns how many of its
 * messages went whole. */
#define SC_MAX_BATCH 1024
bool sc_open_ring(void);
size_t sc_ring_transfer(bool sending, int socket, char *messages, size_t count, size_t bytes);

/* stalls.c: the times of a block's equal slices of work. */
struct sc_slices {
    uint64_t *ticks;
    size_t count, capacity;
    double allowance_ns;
};
void sc_sort_ticks(uint64_t *ticks, size_t count);
void sc_open_slices(struct sc_slices *slices, size_t capacity, double allowance_ns);
int64_t sc_stalled_ns(struct sc_slices *slices);
void sc_close_slices(struct sc_slices *slices);

/* clock.c */
double sc_ns_per_tick(void);
int64_t sc_clock_step_ns(void);

static inline int64_t sc_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* For timing part of an iteration. clock_gettime would touch about five pages of its
 * own, and after a flush their misses would be charged to the loop. */
static inline uint64_t sc_ticks(void)
{
#if defined(__x86_64__)
    uint32_t low, high;
    __asm__ volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
    return (uint64_t)high << 32 | low;
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("dsb ld; isb; mrs %0, cntvct_el0; isb" : "=r"(ticks) : : "memory");
    return ticks;
#else
    return (uint64_t)sc_now_ns();
#endif
}

static inline int64_t sc_ticks_to_ns(uint64_t ticks)
{
    return (int64_t)((double)ticks * sc_ns_per_tick() + 0.5);
}

/* Volatile, so that the compiler can neither drop nor merge the read. */
static inline uint64_t sc_load(const char *address)
{
    return *(const volatile uint64_t *)address;
}

/* Follows a chain from `*cursor`; each read needs the one before it. */
static inline uint64_t sc_chase(const char *start, size_t *cursor, uint64_t hops)
{
    uint64_t checksum = 0, offset = *cursor;
    while (hops--) {
        offset = sc_load(start + offset);
        checksum += offset;
    }
    *cursor = offset;
    return checksum;
}

#endif
