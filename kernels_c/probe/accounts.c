/* Keeps each thread's calls and CPU time by slice, and applies the slice's arm.
 *
 * A thread changes slice only as it leaves a call, and reads its own clock there. So its time
 * and its calls always belong to the same arm, however long it sleeps. */
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* So few that timing them adds well under 1% to a slice. */
#define TIMED_IN_A_SLICE 4
/* The two clocks never differ by this much unless the hypervisor has taken the CPU away. */
#define LEAST_STOLEN_NS 10000

struct sc_board *board;
static pthread_key_t thread_end;

struct clocks {
    long switches;
    uint64_t ticks;
    int64_t cpu_ns;
};

static __thread __attribute__((tls_model("initial-exec"))) struct {
    uint64_t *tally;
    long id;
    uint64_t slice, slice_ends;
    /* Counts since it joined the slice, and the kernel's running totals when it did. */
    struct sc_slice own, at_start;
    /* One call in `stride` is timed, on average. */
    uint64_t stride, until_timed;
    /* The calls that the next one stands for, or 0 if it is not to be timed. */
    int64_t weight;
    struct clocks before, after_timed;
    bool keeps_cpu, busy, sibling;
} thread;

static int64_t cpu_ns(void)
{
    struct timespec cpu = {0};
    OWN(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, (long)&cpu);
    return cpu.tv_sec * 1000000000 + cpu.tv_nsec;
}

static struct sc_slice running_totals(void)
{
    struct rusage usage = {0};
    int64_t now_ns = cpu_ns();
    OWN(SYS_getrusage, RUSAGE_THREAD, (long)&usage);
    return (struct sc_slice){
        .cpu_ns = (uint64_t)now_ns,
        .sleeps = (uint64_t)usage.ru_nvcsw,
        .preemptions = (uint64_t)usage.ru_nivcsw,
        .faults = (uint64_t)(usage.ru_minflt + usage.ru_majflt),
    };
}

static void hand_in(const struct sc_slice *now)
{
    struct sc_slice *slice = &board->slices[thread.slice];
    ADD(slice->cpu_ns, now->cpu_ns - thread.at_start.cpu_ns);
    ADD(slice->sleeps, now->sleeps - thread.at_start.sleeps);
    ADD(slice->preemptions, now->preemptions - thread.at_start.preemptions);
    ADD(slice->faults, now->faults - thread.at_start.faults);
    ADD(slice->toggling_ticks, thread.own.toggling_ticks);
    ADD(slice->calls, thread.own.calls);
    ADD(slice->sibling_calls, thread.sibling ? thread.own.calls : 0);
    ADD(slice->waits, thread.own.waits);
    ADD(slice->bytes, thread.own.bytes);
}

/* Without the fences of sc_ticks, which would slow every call. */
static inline uint64_t rough_ticks(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

static void join_slice(void)
{
    long id = OWN(SYS_gettid, 0);
    /* A signal handler may have interrupted this, and a vfork child borrows its parent's state. */
    if (thread.busy || (thread.tally && id != thread.id))
        return;
    thread.busy = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    struct sc_slice now = running_totals();
    if (thread.tally) {
        hand_in(&now);
    } else {
        thread.id = id;
        thread.sibling = id != OWN(SYS_getpid, 0);
        thread.tally = board->calls[ADD(board->threads, 1) % SC_TALLIES];
        pthread_setspecific(thread_end, &thread);
    }
    uint64_t number = (rough_ticks() - board->first_tick) / board->ticks_per_slice;
    thread.slice = number < SC_SLICES ? number : SC_SLICES - 1;
    thread.slice_ends = board->first_tick + (number + 1) * board->ticks_per_slice;
    thread.stride = thread.own.calls / TIMED_IN_A_SLICE + 1;
    thread.own = (struct sc_slice){.arm = board->slices[thread.slice].arm};
    thread.at_start = now;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    thread.busy = false;
}

static long enter(const struct call *call, int traits, uint64_t arm)
{
    /* As libc does, so that a thread which waits here can still be cancelled. */
    int cancel_type = 0;
    if (traits & CANCELS)
        pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &cancel_type);
    long result = arm == SC_TAXED ? enter_taxed(call) : enter_plainly(call);
    if (traits & CANCELS)
        pthread_setcanceltype(cancel_type, NULL);
    return result;
}

static struct clocks read_clocks(void)
{
    struct rusage usage = {0};
    OWN(SYS_getrusage, RUSAGE_THREAD, (long)&usage);
    struct clocks now = {.switches = usage.ru_nvcsw + usage.ru_nivcsw, .ticks = sc_ticks()};
    now.cpu_ns = cpu_ns();
    return now;
}

/* Has the next call timed. Reading a CPU clock just before it would warm the kernel for it, so that
 * is done here, at the end of the call before. Even here it disturbs the branch predictors, so a
 * thread that keeps its CPU makes do with the reading after its last timed call. */
static void time_the_next(void)
{
    static const uint64_t scramble = 0x9e3779b97f4a7c15, most_at_first = 64;
    /* A thread's first slice has no earlier one to show how many calls to expect. */
    if (thread.own.calls > 2 * TIMED_IN_A_SLICE * thread.stride)
        thread.stride += thread.own.calls < most_at_first ? thread.own.calls : most_at_first;
    thread.until_timed = (rough_ticks() * scramble >> 32) % (2 * thread.stride - 1);
    thread.weight = (int64_t)thread.stride;
    thread.before = thread.keeps_cpu ? thread.after_timed : read_clocks();
}

/* Times a call by the CPU's ticks, less any time for which the thread was off its CPU. */
static long enter_timed(const struct call *call, int traits, uint64_t arm)
{
    struct clocks before = thread.before;
    int64_t weight = thread.weight;
    thread.weight = 0;
    uint64_t first = sc_ticks(), start = sc_ticks();
    long result = enter(call, traits, arm);
    double ns = (double)(int64_t)(sc_ticks() - start - (start - first)) * board->ns_per_tick;
    struct clocks after = read_clocks();
    double running_ns = (double)(after.cpu_ns - before.cpu_ns);
    double away_ns = (double)(after.ticks - before.ticks) * board->ns_per_tick - running_ns;
    /* An absence that is longer than the call came before it, as in a wait for a mutex. */
    bool was_before = !thread.keeps_cpu && away_ns > ns && running_ns > ns;
    bool switched = after.switches != before.switches && !was_before;
    /* After an older reading, there is no telling whether it was away in this call. */
    if (switched || (away_ns > LEAST_STOLEN_NS && !was_before))
        ns = thread.keeps_cpu ? 0 : ns - away_ns;
    if (arm <= SC_TWIN && ns > 0 && thread.tally) {
        struct sc_timing *timing = &board->timings[call->number][switched];
        ADD(timing->samples, 1);
        ADD(timing->weight, weight);
        ADD(timing->weighted_ns, weight * (int64_t)ns);
    }
    thread.keeps_cpu = weight > 1 && after.switches == thread.after_timed.switches;
    thread.after_timed = after;
    return result;
}

long make_call(const struct call *call, int traits)
{
    if (board && !thread.busy && !thread.tally)
        join_slice();
    if (!thread.tally || thread.busy || (unsigned long)call->number >= SC_CALL_NUMBERS)
        return enter(call, traits, SC_PLAIN);

    ADD(thread.tally[call->number], 1);
    long result = (thread.weight ? enter_timed : enter)(call, traits, thread.own.arm);
    thread.own.calls++;
    thread.own.waits += (traits & WAITS) != 0;
    if (traits & MOVES_BYTES && result > 0)
        thread.own.bytes += (uint64_t)result;
    /* After the call, which must find the kernel as cold as the program left it. */
    if (rough_ticks() >= thread.slice_ends)
        join_slice();
    uint64_t arm = thread.own.arm;
    if (arm == SC_FLUSHED || arm == SC_INERT) {
        /* The calls that map a new toggle are not the program's. */
        thread.busy = true;
        thread.own.toggling_ticks += flip(arm == SC_FLUSHED);
        thread.busy = false;
    }
    if (board->timing && thread.tally && !thread.until_timed--)
        time_the_next();
    return result;
}

static void end_thread(void *unused)
{
    (void)unused;
    if (thread.tally)
        join_slice();
}

__attribute__((destructor)) static void end_program(void)
{
    end_thread(NULL);
}

static void open_toggles(void)
{
    thread.busy = true;
    reset_toggles();
    thread.busy = false;
}

/* Fork leaves a shared mapping empty in the child, and that would flush nothing. */
static void begin_child(void)
{
    thread.tally = NULL;
    thread.weight = 0;
    open_toggles();
}

/* Returns the least time of a read that fails, through the shim's wrapper or past it. */
static double quickest_read_ns(bool wrapped)
{
    enum { BATCHES = 40, READS = 100 };
    uint64_t least = UINT64_MAX;
    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t start = sc_ticks();
        for (int read = 0; read < READS; read++)
            wrapped ? wrap_read(-1, 0, 0, 0, 0, 0) : OWN(SYS_read, -1);
        uint64_t ticks = sc_ticks() - start;
        least = ticks < least ? ticks : least;
    }
    return (double)least * board->ns_per_tick / READS;
}

__attribute__((constructor)) static void begin_program(void)
{
    uint64_t began_ns = running_totals().cpu_ns;
    const char *path = getenv("SYSCOST_PROBE_BOARD");
    long file = path ? -EINTR : -1;
    while (file == -EINTR) /* The launcher's watch holds this call, so a signal can interrupt it. */
        file = OWN(SYS_openat, AT_FDCWD, (long)path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return;
    long start = OWN(SYS_mmap, 0, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    OWN(SYS_close, file);
    if (start < 0 || pthread_key_create(&thread_end, end_thread))
        return;

    board = (struct sc_board *)start;
    int programs_errno = errno;
    double bare_ns = board->times_itself ? quickest_read_ns(false) : 0;
    thread.busy = true; /* The calls that install the filter are not the program's. */
    if (board->tax_steps && !install_filter((unsigned)board->tax_steps))
        board->untreated_errno = (uint64_t)errno;
    thread.busy = false;
    if (board->times_itself) {
        board->filter_ns = quickest_read_ns(false) - bare_ns;
        board->wrapper_ns = quickest_read_ns(true) - bare_ns - board->filter_ns;
    }
    errno = programs_errno;
    open_toggles();
    pthread_atfork(NULL, NULL, begin_child);
    ADD(board->programs, 1);
    ADD(board->setup_ns, running_totals().cpu_ns - began_ns);
}
