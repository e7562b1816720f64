/* Asks the kernel how many faults and switches a block really made, and who else wants the CPU. */
#include "syscost.h"

#include <sched.h>
#include <sys/resource.h>

/* A block of milliseconds rarely escapes every kernel thread, and is none the worse for it. */
#define HARMLESS_ABSENCE 0.01
/* A process that is busy takes more than this share of a CPU that is offered for this long. */
#define RIVALS_SHARE 0.25
#define OFFER_NS 10000000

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

/* The share of the time between two readings for which this thread was not running. */
static double absence(const struct usage *first, const struct usage *last)
{
    return 1 - (double)(last->cpu_ns - first->cpu_ns) / (double)(last->wall_ns - first->wall_ns);
}

/* Whether another process is runnable on this CPU, which is found out once in each round. Such a
 * rival slows every context switch, even between its own turns, and no count of switches shows it. */
bool sc_has_rival(void)
{
    static struct usage first, last;
    if (!first.wall_ns) {
        read_usage(&first);
        do {
            sched_yield();
            read_usage(&last);
        } while (last.wall_ns - first.wall_ns < OFFER_NS);
    }
    return last.counts.ru_nivcsw > first.counts.ru_nivcsw && absence(&first, &last) > RIVALS_SHARE;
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
    return absence(&before, &after) > HARMLESS_ABSENCE ? preemptions : 0;
}
