/* The `call` kernel: one call per iteration, with nothing between calls.
 * Its time is a floor. Inside a program the same call finds colder caches. */
#include "syscost.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Beyond every table, and clear of the x32 bit: the kernel enters, finds nothing, and returns. */
#define UNASSIGNED_SYSCALL 100000

static const struct {
    const char *name;
    enum sc_call_kind kind;
    long number;
} calls[] = {
    {"function", SC_FUNCTION, 0},
    {"vdso", SC_VDSO, 0},
    {"invalid", SC_SYSCALL, UNASSIGNED_SYSCALL},
    {"getpid", SC_SYSCALL, SYS_getpid},
    {"getppid", SC_SYSCALL, SYS_getppid},
    {"close", SC_SYSCALL, SYS_close},
    {"read", SC_SYSCALL, SYS_read},
};

bool sc_open_call(struct sc_call *call, const char *arm_line)
{
    size_t i = 0;
    while (!sc_is(arm_line, "call", calls[i].name))
        if (++i == SC_COUNT(calls))
            sc_die("unknown call in: %s", arm_line);
    *call = (struct sc_call){.kind = calls[i].kind, .number = calls[i].number, .descriptor = -1};

    if (sc_has(arm_line, "tax_steps")) {
        if (!sc_install_tax())
            return false;
        call->tag = sc_tax_tag(sc_number(arm_line, "tax_steps"));
    }
    if (sc_is(arm_line, "call", "read") && (call->descriptor = open("/dev/zero", O_RDONLY)) < 0)
        return sc_refuse("/dev/zero could not be opened (%s)", strerror(errno));
    return true;
}

void sc_close_call(struct sc_call *call)
{
    if (call->descriptor > 0)
        close((int)call->descriptor);
}

__attribute__((noinline)) static uint64_t empty_function(void)
{
    __asm__ volatile("");
    return 1;
}

static inline uint64_t read_clock(void)
{
    struct timespec now;
    return clock_gettime(CLOCK_MONOTONIC, &now) == 0;
}

/* Raw, so that libc can neither cache the answer nor add a cancellation point. */
static inline uint64_t enter_kernel(struct sc_call *call)
{
    return (uint64_t)syscall(call->number, call->descriptor, call->buffer, sizeof call->buffer,
                             0L, 0L, call->tag);
}

uint64_t sc_make_call(struct sc_call *call)
{
    if (call->kind == SC_SYSCALL)
        return enter_kernel(call);
    return call->kind == SC_VDSO ? read_clock() : empty_function();
}

/* A loop for each kind, because choosing costs as much as a function call. */
static uint64_t run(uint64_t iterations, void *state)
{
    struct sc_call *call = state;
    uint64_t checksum = 0;
    if (call->kind == SC_SYSCALL)
        while (iterations--)
            checksum += enter_kernel(call);
    else if (call->kind == SC_VDSO)
        while (iterations--)
            checksum += read_clock();
    else
        while (iterations--)
            checksum += empty_function();
    return checksum;
}

static bool setup(void *state, const char *arm_line)
{
    return sc_open_call(state, arm_line);
}

static void cleanup(void *state)
{
    sc_close_call(state);
}

const struct sc_kernel sc_call_kernel = {
    .name = "call",
    .state_bytes = sizeof(struct sc_call),
    .setup = setup,
    .run = run,
    .cleanup = cleanup,
};
