/* The one sampler. A set is one short block of each arm, in a fresh random order, so that
 * whatever disturbs the machine falls on all arms alike. It keeps every block:
 * filtering and statistics belong to the analysis. */
#include "syscost.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

static const struct sc_kernel *const kernels[] = {
    &sc_call_kernel,
    &sc_sweep_kernel,
    &sc_reach_kernel,
};

/* Arms within this factor of the slowest share its block length, so they do equal work. */
#define COMPARABLE 4
#define WARM_ITERATIONS 2

struct arm {
    const struct sc_kernel *kernel;
    void *state;
    uint64_t iterations, total_iterations, checksum;
    struct sc_metrics metrics;
};

static int64_t time_iterations(struct arm *arm, uint64_t iterations)
{
    int64_t start = sc_now_ns();
    uint64_t checksum = arm->kernel->run(iterations, arm->state);
    int64_t elapsed = sc_now_ns() - start;
    arm->checksum += checksum;
    arm->total_iterations += iterations;
    return elapsed;
}

/* How many iterations fill a block: an even number, or one where two would not fit. */
static uint64_t fit_block(struct arm *arm, int64_t block_ns)
{
    for (uint64_t iterations = 1;; iterations *= 4) {
        int64_t first = time_iterations(arm, iterations), second = time_iterations(arm, iterations);
        int64_t ns = first < second ? first : second;
        if (ns > block_ns && iterations == 1)
            return 1;
        if (ns > block_ns / 4) {
            uint64_t pairs = iterations * (uint64_t)block_ns / (uint64_t)ns / 2;
            return pairs ? 2 * pairs : 2;
        }
    }
}

static void size_blocks(struct arm *arms, size_t arm_count, const char *sample_line)
{
    bool fixed = sc_has(sample_line, "iterations");
    uint64_t fewest = UINT64_MAX;
    for (struct arm *arm = arms; arm < arms + arm_count; arm++) {
        arm->iterations = fixed ? sc_number(sample_line, "iterations")
                                : fit_block(arm, (int64_t)sc_number(sample_line, "block_ns"));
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
    long preemptions_before = preemptions();

    /* Untimed work undoes the previous arm. Long iterations leave that to `settle`. */
    if (kernel->settle)
        kernel->settle(arm->state);
    if (arm->iterations > 1 || !kernel->settle)
        time_iterations(arm, WARM_ITERATIONS);

    int64_t canary_before = sc_time_canary();
    sc_start_counters();
    int64_t elapsed = time_iterations(arm, arm->iterations);
    sc_stop_counters();
    int64_t canary_after = sc_time_canary();
    long preempted = preemptions() - preemptions_before;

    struct sc_metrics *metrics = &arm->metrics;
    sc_record(metrics, "position", (int64_t)position);
    sc_record(metrics, "elapsed_ns", elapsed);
    sc_record(metrics, "canary_ns", canary_before > canary_after ? canary_before : canary_after);
    sc_record(metrics, "khz", khz);
    sc_record(metrics, "preemptions", preempted);
    sc_record_counters(metrics);
    if (kernel->report)
        kernel->report(arm->state, metrics);
    metrics->blocks++;
}

static void time_set(struct arm *arms, size_t arm_count, size_t *order)
{
    for (size_t i = 0; i < arm_count; i++) {
        size_t other = sc_random_below(i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    int64_t khz = sc_estimate_khz();
    for (size_t position = 0; position < arm_count; position++)
        time_block(&arms[order[position]], position, khz);
}

/* Returns the time spent waiting for a quiet core, which is no part of the budget. */
static int64_t time_sets(struct arm *arms, size_t arm_count, const char *sample_line)
{
    uint64_t min_sets = sc_number(sample_line, "min_sets");
    uint64_t max_sets = sc_number(sample_line, "max_sets");
    int64_t deadline = sc_now_ns() + (int64_t)sc_number(sample_line, "budget_ns");
    size_t *order = sc_allocate(NULL, arm_count, sizeof *order);
    for (size_t i = 0; i < arm_count; i++)
        arms[i].metrics.capacity = max_sets;
    int64_t waited = 0;
    for (uint64_t set = 0; set < max_sets; set++) {
        if (set >= min_sets && sc_now_ns() - waited >= deadline)
            break;
        waited += sc_wait_for_quiet();
        time_set(arms, arm_count, order);
    }
    free(order);
    return waited;
}

static bool open_arm(struct arm *arm, const char *arm_line)
{
    size_t i = 0;
    while (!sc_is(arm_line, "kernel", kernels[i]->name))
        if (++i == SC_COUNT(kernels))
            sc_die("unknown kernel in: %s", arm_line);
    arm->kernel = kernels[i];
    arm->state = sc_allocate(NULL, 1, arm->kernel->state_bytes);
    return arm->kernel->setup(arm->state, arm_line);
}

static void close_arm(struct arm *arm)
{
    if (arm->kernel->cleanup)
        arm->kernel->cleanup(arm->state);
    free(arm->state);
    sc_free_metrics(&arm->metrics);
}

static void print_arms(const struct arm *arms, size_t arm_count)
{
    for (const struct arm *arm = arms; arm < arms + arm_count; arm++) {
        printf("%s{\"iterations\":%" PRIu64 ",\"total_iterations\":%" PRIu64
               ",\"checksum\":%" PRIu64 ",\"metrics\":",
               arm == arms ? "" : ",", arm->iterations, arm->total_iterations, arm->checksum);
        sc_print_metrics(&arm->metrics);
        putchar('}');
    }
}

void sc_sample(const char *sample_line, char *const *arm_lines, size_t arm_count)
{
    struct arm *arms = sc_allocate(NULL, arm_count, sizeof *arms);
    uint64_t group = sc_number(sample_line, "group");
    size_t opened = 0;
    bool ready = true;
    for (; ready && opened < arm_count; opened++)
        ready = open_arm(&arms[opened], arm_lines[opened]);

    if (ready) {
        size_blocks(arms, arm_count, sample_line);
        int64_t start = sc_now_ns();
        int64_t waited = time_sets(arms, arm_count, sample_line);
        printf("{\"record\":\"group\",\"group\":%" PRIu64 ",\"sampling_ns\":%" PRId64
               ",\"waiting_ns\":%" PRId64 ",\"arms\":[",
               group, sc_now_ns() - start - waited, waited);
        print_arms(arms, arm_count);
        puts("]}");
    } else {
        printf("{\"record\":\"refusal\",\"group\":%" PRIu64 ",\"reason\":\"%s\"}\n", group,
               sc_refusal());
    }
    while (opened)
        close_arm(&arms[--opened]);
    free(arms);
}
