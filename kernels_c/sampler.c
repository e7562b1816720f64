/* The one sampler. A set is one short block of each arm, in a fresh random order, so that
 * whatever disturbs the machine falls on all arms alike. It keeps every block:
 * filtering and statistics belong to the analysis. */
#include "syscost.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Arms within this factor of the slowest share its block length, so they do equal work. */
#define COMPARABLE 4
#define WARM_ITERATIONS 2
/* With its untimed parts, a block may last this many times the usual length. */
#define LONGEST_STRETCH 4
/* How long a helper may take to return, where the arm has no time limit. */
#define HELPER_LIMIT_S 5
/* One set in this many may go ahead on a shared core, to show what that costs. */
#define SETS_PER_SHARED 16

/* What a `sample` line asks for. Without `iterations`, a block lasts about `block_ns`. */
struct visit {
    uint64_t group, min_sets, max_sets, iterations;
    int64_t budget_ns, block_ns;
};

/* The whole time of some iterations, and the part that counts if the kernel timed that itself. */
struct times {
    int64_t whole_ns, part_ns;
};

/* The time between sets, and the part of it that a shared core caused. */
struct waits {
    int64_t whole_ns, held_ns;
};

struct arm {
    const struct sc_kernel *kernel;
    void *state;
    uint64_t iterations, total_iterations, checksum;
    struct sc_metrics metrics;
    /* Whether its faults and switches are counted, and the switches that an iteration makes. */
    bool audited;
    uint64_t own_switches;
    bool has_rival;
    unsigned time_limit_s;
    struct sc_setting *setting;
};

/* One arm's place in a set. */
struct block {
    struct arm *arm;
    size_t position;
    int64_t khz;
};

uint64_t sc_visits;

/* For code that may never return: SIGALRM ends the process unless the limit is lifted in time. */
static void limit_time(const struct arm *arm, bool on)
{
    if (arm->time_limit_s)
        alarm(on ? arm->time_limit_s : 0);
}

static struct times time_iterations(struct arm *arm, uint64_t iterations)
{
    int64_t start = sc_now_ns();
    uint64_t checksum = arm->kernel->run(iterations, arm->state);
    int64_t elapsed = sc_now_ns() - start;
    arm->checksum += checksum;
    arm->total_iterations += iterations;
    int64_t part = arm->kernel->timed_ns ? arm->kernel->timed_ns(arm->state) : SC_MISSING;
    return (struct times){elapsed, part};
}

static int64_t block_length_ns(struct arm *arm, uint64_t iterations)
{
    struct times times = time_iterations(arm, iterations);
    int64_t least_ns = times.whole_ns / LONGEST_STRETCH;
    if (times.part_ns == SC_MISSING)
        return times.whole_ns;
    return times.part_ns > least_ns ? times.part_ns : least_ns;
}

/* How many iterations fill a block: an even number, or one where two would not fit. */
static uint64_t fit_block(struct arm *arm, int64_t block_ns)
{
    for (uint64_t iterations = 1;; iterations *= 4) {
        int64_t first = block_length_ns(arm, iterations), second = block_length_ns(arm, iterations);
        int64_t ns = first < second ? first : second;
        if (ns > block_ns && iterations == 1)
            return 1;
        if (ns > block_ns / 4) {
            uint64_t pairs = iterations * (uint64_t)block_ns / (uint64_t)ns / 2;
            return pairs ? 2 * pairs : 2;
        }
    }
}

static void size_blocks(struct arm *arms, size_t arm_count, const struct visit *visit)
{
    uint64_t fewest = UINT64_MAX;
    for (struct arm *arm = arms; arm < arms + arm_count; arm++) {
        limit_time(arm, true);
        if (arm->kernel->renew)
            arm->iterations = 1;
        else if (visit->iterations)
            arm->iterations = visit->iterations;
        else
            arm->iterations = fit_block(arm, visit->block_ns);
        limit_time(arm, false);
        if (arm->iterations < fewest)
            fewest = arm->iterations;
    }
    for (struct arm *arm = arms; arm < arms + arm_count; arm++)
        if (arm->iterations <= COMPARABLE * fewest)
            arm->iterations = fewest;
}

static long preemptions(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

static void time_block(struct arm *arm, size_t position, int64_t khz)
{
    const struct sc_kernel *kernel = arm->kernel;
    limit_time(arm, true);
    long preemptions_before = preemptions();

    /* Untimed work undoes the previous arm. Long iterations leave that to `settle`. */
    if (kernel->settle)
        kernel->settle(arm->state);
    if (kernel->renew)
        kernel->renew(arm->state);
    else if (arm->iterations > 1 || !kernel->settle)
        time_iterations(arm, WARM_ITERATIONS);

    if (arm->audited)
        sc_start_audit();
    int64_t canary_before = sc_time_canary();
    sc_start_helper_counts();
    sc_start_counters();
    struct times times = time_iterations(arm, arm->iterations);
    sc_stop_counters();
    sc_stop_helper_counts();
    int64_t canary_after = sc_time_canary();
    if (arm->audited)
        sc_stop_audit();
    long preempted = preemptions() - preemptions_before;
    limit_time(arm, false);

    struct sc_metrics *metrics = &arm->metrics;
    if (arm->audited)
        preempted = sc_record_audit(metrics, arm->own_switches * arm->iterations);
    preempted += sc_record_helpers(metrics);
    sc_record(metrics, "position", (int64_t)position);
    sc_record(metrics, "elapsed_ns", times.part_ns == SC_MISSING ? times.whole_ns : times.part_ns);
    sc_record(metrics, "canary_ns", canary_before > canary_after ? canary_before : canary_after);
    sc_record(metrics, "khz", khz);
    sc_record(metrics, "preemptions", preempted);
    if (arm->own_switches)
        sc_record(metrics, "rival_runnable", arm->has_rival);
    if (times.part_ns == SC_MISSING)
        sc_record_counters(metrics);
    if (kernel->report)
        kernel->report(arm->state, metrics);
    metrics->blocks++;
}

static void time_given_block(void *given)
{
    const struct block *block = given;
    time_block(block->arm, block->position, block->khz);
}

static void time_set(struct arm *arms, size_t arm_count, size_t *order)
{
    for (size_t i = 0; i < arm_count; i++) {
        size_t other = sc_random_below(i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    sc_next_counters();
    int64_t khz = sc_estimate_khz();
    for (size_t position = 0; position < arm_count; position++) {
        struct block block = {&arms[order[position]], position, khz};
        sc_run_under(block.arm->setting, time_given_block, &block);
    }
}

/* The waits between sets are no part of the budget. */
static struct waits time_sets(struct arm *arms, size_t arm_count, const struct visit *visit)
{
    int64_t deadline = sc_now_ns() + visit->budget_ns;
    size_t *order = sc_allocate(NULL, arm_count, sizeof *order);
    for (size_t i = 0; i < arm_count; i++)
        arms[i].metrics.capacity = visit->max_sets;
    struct waits waits = {0};
    uint64_t shared_left = visit->max_sets / SETS_PER_SHARED;
    for (uint64_t set = 0; set < visit->max_sets; set++) {
        if (set >= visit->min_sets && sc_now_ns() - waits.whole_ns >= deadline)
            break;
        waits.whole_ns += sc_wait_until_due();
        bool shared = !sc_core_is_quiet();
        if (shared && shared_left && set >= visit->min_sets) {
            shared_left--;
        } else if (shared) {
            int64_t held_ns = sc_wait_for_quiet();
            waits.whole_ns += held_ns;
            waits.held_ns += held_ns;
        }
        sc_await_helpers();
        time_set(arms, arm_count, order);
    }
    free(order);
    return waits;
}

static bool open_arm(struct arm *arm, const char *arm_line)
{
    arm->kernel = sc_find_kernel(arm_line);
    arm->state = sc_allocate(NULL, 1, arm->kernel->state_bytes);
    if ((arm->audited = sc_has(arm_line, "own_switches")))
        arm->own_switches = sc_number(arm_line, "own_switches");
    arm->has_rival = arm->own_switches && sc_has_rival();
    arm->time_limit_s = (unsigned)sc_number_or(arm_line, "time_limit_s", 0);
    limit_time(arm, true);
    bool ready = arm->kernel->setup(arm->state, arm_line);
    limit_time(arm, false);
    return ready && sc_open_setting(&arm->setting, arm_line);
}

static size_t read_helper_cpus(const struct arm *arm, const char *arm_line, uint64_t *cpus)
{
    bool helped = arm->kernel->help && sc_has(arm_line, "helper_cpus");
    return helped ? sc_numbers(arm_line, "helper_cpus", cpus, SC_MAX_HELPERS) : 0;
}

/* Helpers run through the blocks of every arm, so every arm must ask for the same ones. */
static bool start_helpers(const struct arm *arms, const char *const *arm_lines, size_t arm_count)
{
    static uint64_t cpus[SC_MAX_HELPERS], others[SC_MAX_HELPERS];
    size_t count = read_helper_cpus(arms, arm_lines[0], cpus);
    for (size_t i = 1; i < arm_count; i++)
        if (read_helper_cpus(&arms[i], arm_lines[i], others) != count ||
            memcmp(cpus, others, count * sizeof *cpus) || (count && arms[i].kernel != arms->kernel))
            sc_die("the arms of a group must share their helpers, unlike: %s", arm_lines[i]);
    return sc_start_helpers(cpus, count, arms->kernel->help, arms->state);
}

static void close_arm(struct arm *arm)
{
    limit_time(arm, true);
    if (arm->kernel->cleanup)
        arm->kernel->cleanup(arm->state);
    limit_time(arm, false);
    sc_close_setting(arm->setting);
    free(arm->state);
    sc_free_metrics(&arm->metrics);
}

static void print_arms(const struct arm *arms, size_t arm_count)
{
    for (const struct arm *arm = arms; arm < arms + arm_count; arm++) {
        fprintf(sc_records,
                "%s{\"iterations\":%" PRIu64 ",\"total_iterations\":%" PRIu64
                ",\"checksum\":%" PRIu64 ",\"metrics\":",
                arm == arms ? "" : ",", arm->iterations, arm->total_iterations, arm->checksum);
        sc_print_metrics(&arm->metrics);
        fputc('}', sc_records);
    }
}

void sc_sample(const char *sample_line, const char *const *arm_lines, size_t arm_count)
{
    struct arm *arms = sc_allocate(NULL, arm_count, sizeof *arms);
    const struct visit visit = {
        .group = sc_number(sample_line, "group"),
        .min_sets = sc_number(sample_line, "min_sets"),
        .max_sets = sc_number(sample_line, "max_sets"),
        .iterations = sc_number_or(sample_line, "iterations", 0),
        .budget_ns = (int64_t)sc_number(sample_line, "budget_ns"),
        .block_ns = (int64_t)sc_number(sample_line, "block_ns"),
    };
    sc_visits++;
    size_t opened = 0;
    bool ready = true;
    for (; ready && opened < arm_count; opened++)
        ready = open_arm(&arms[opened], arm_lines[opened]);

    if (ready && start_helpers(arms, arm_lines, arm_count)) {
        /* Not before, since an arm that is refused leaves the rest of its line unread. */
        sc_require_all_read();
        size_blocks(arms, arm_count, &visit);
        int64_t start = sc_now_ns();
        struct waits waits = time_sets(arms, arm_count, &visit);
        fprintf(sc_records,
                "{\"record\":\"group\",\"group\":%" PRIu64 ",\"sampling_ns\":%" PRId64
                ",\"waiting_ns\":%" PRId64 ",\"held_ns\":%" PRId64 ",\"arms\":[",
                visit.group, sc_now_ns() - start - waits.whole_ns, waits.whole_ns, waits.held_ns);
        print_arms(arms, arm_count);
        fputs("]}\n", sc_records);
    } else {
        fprintf(sc_records,
                "{\"record\":\"refusal\",\"group\":%" PRIu64 ",\"reason\":\"%s\",\"cause\":\"%s\"}\n",
                visit.group, sc_refusal(), sc_refusal_cause());
    }
    sc_stop_helpers(arms->time_limit_s ? arms->time_limit_s : HELPER_LIMIT_S);
    while (opened)
        close_arm(&arms[--opened]);
    free(arms);
}
