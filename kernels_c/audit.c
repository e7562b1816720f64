/* Asks the kernel how many faults and switches a block really made. */
#include "syscost.h"

#include <sys/resource.h>

/* A block of milliseconds rarely escapes every kernel thread, and is none the worse for it. */
#define HARMLESS_ABSENCE 0.01

static struct usage {
    struct rusage counts;
    int64_t cpu_ns, wall_ns;
} before, after;

static void read_usage(struct usage *usage)
{
    struct timespec cpu;
    getrusage(RUSAGE_THREAD, &usage->counts);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
    usage->cpu_ns = cpu.tv_sec * INT64_C(1000000000) + cpu.tv_nsec;
    usage->wall_ns = sc_now_ns();
}

void sc_start_audit(void)
{
    read_usage(&before);
}

void sc_stop_audit(void)
{
    read_usage(&after);
}

/* Returns the block's preemptions. Being preempted by a partner that it woke is not one. */
long sc_record_audit(struct sc_metrics *metrics, uint64_t own_switches)
{
    long preemptions = after.counts.ru_nivcsw - before.counts.ru_nivcsw;
    long switches = preemptions + after.counts.ru_nvcsw - before.counts.ru_nvcsw;
    sc_record(metrics, "counted_faults", after.counts.ru_minflt - before.counts.ru_minflt);
    sc_record(metrics, "counted_switches", switches);
    if (own_switches)
        return switches > (long)own_switches ? switches - (long)own_switches : 0;

    double wall_ns = (double)(after.wall_ns - before.wall_ns);
    double absent_ns = wall_ns - (double)(after.cpu_ns - before.cpu_ns);
    return absent_ns > HARMLESS_ABSENCE * wall_ns ? preemptions : 0;
}
