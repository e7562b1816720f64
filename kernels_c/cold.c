/* The `cold` kernel: an iteration does some work, and then times two calls, each on its own.
 * The first finds the kernel's code and data as the work left them, and the second finds them warm.
 *
 * An arm with no memory to work on spins for as long as the last work took. Whatever makes its
 * first call dear is then someone else's doing. */
#include "syscost.h"

#include <stdlib.h>

extern const struct sc_kernel sc_call_kernel, sc_operation_kernel;

struct cold {
    /* The loop of the `syscall` experiment that makes the call, and its state. */
    const struct sc_kernel *caller;
    void *call, *empty_call;
    struct sc_working_set data;
    struct sc_region *code;
    struct sc_treatment treatment;
    bool waits;
    uint64_t iterations;
    int64_t work_ns, first_ns, second_ns;
};

static uint64_t last_work_ticks;

static uint64_t work(struct cold *cold)
{
    uint64_t start = sc_ticks(), checksum = 0;
    if (cold->waits)
        while (sc_ticks() - start < last_work_ticks)
            ;
    else if (cold->code)
        checksum = sc_run_code(cold->code, 0);
    else
        checksum = sc_read_working_set(&cold->data, cold->data.nodes, 0);
    uint64_t ticks = sc_ticks() - start;
    last_work_ticks = cold->waits ? last_work_ticks : ticks;
    cold->work_ns += sc_ticks_to_ns(ticks);
    return checksum;
}

/* Some calls have to be undone, and their loop says which part of its time was the call. */
__attribute__((noinline)) static int64_t time_call(const struct sc_kernel *caller, void *call)
{
    uint64_t before = sc_ticks();
    caller->run(1, call);
    uint64_t ticks = sc_ticks() - before;
    int64_t part_ns = caller->timed_ns ? caller->timed_ns(call) : SC_MISSING;
    return part_ns == SC_MISSING ? sc_ticks_to_ns(ticks) : part_ns;
}

static uint64_t run(uint64_t iterations, void *state)
{
    struct cold *cold = state;
    uint64_t checksum = 0;
    cold->iterations = iterations;
    cold->work_ns = cold->first_ns = cold->second_ns = 0;
    while (iterations--) {
        checksum += work(cold);
        sc_apply_treatment(&cold->treatment);
        /* The work left the stopwatch cold too. Warm it, and then see what it adds. */
        time_call(&sc_call_kernel, cold->empty_call);
        int64_t stopwatch_ns = time_call(&sc_call_kernel, cold->empty_call);
        cold->first_ns += time_call(cold->caller, cold->call) - stopwatch_ns;
        cold->second_ns += time_call(cold->caller, cold->call) - stopwatch_ns;
    }
    return checksum;
}

static int64_t timed_ns(void *state)
{
    return ((struct cold *)state)->first_ns;
}

/* Every iteration ends with warm calls, so a long one needs no others before it. */
static void settle(void *state)
{
    struct cold *cold = state;
    time_call(cold->caller, cold->call);
}

static bool open_work(struct cold *cold, const char *arm_line)
{
    cold->waits = sc_number_or(arm_line, "waits", 0);
    if (!sc_has(arm_line, "code"))
        return sc_open_working_set(&cold->data, arm_line);
    return (cold->code = sc_open_region(arm_line, "code")) &&
           sc_write_code(cold->code, sc_number(arm_line, "lines"), SC_LINE_BYTES);
}

static bool setup(void *state, const char *arm_line)
{
    struct cold *cold = state;
    bool is_operation = SC_CHOICE(arm_line, "caller", "call", "operation");
    cold->caller = is_operation ? &sc_operation_kernel : &sc_call_kernel;
    cold->call = sc_allocate(NULL, 1, cold->caller->state_bytes);
    cold->empty_call = sc_allocate(NULL, 1, sc_call_kernel.state_bytes);
    return cold->caller->setup(cold->call, arm_line) &&
           sc_call_kernel.setup(cold->empty_call, "arm call=function") &&
           sc_open_treatment(&cold->treatment, arm_line, SC_FLUSH) && open_work(cold, arm_line);
}

static void report(void *state, struct sc_metrics *metrics)
{
    const struct cold *cold = state;
    sc_record(metrics, "work_ns", cold->work_ns);
    sc_record(metrics, "warm_ns", cold->second_ns);
    sc_record(metrics, "resolution_ns", sc_clock_step_ns() / (int64_t)cold->iterations);
}

static void cleanup(void *state)
{
    struct cold *cold = state;
    cold->caller->cleanup(cold->call);
    sc_close_treatment(&cold->treatment);
    free(cold->call);
    free(cold->empty_call);
}

const struct sc_kernel sc_cold_kernel = {
    .name = "cold",
    .state_bytes = sizeof(struct cold),
    .setup = setup,
    .run = run,
    .timed_ns = timed_ns,
    .settle = settle,
    .report = report,
    .cleanup = cleanup,
};
