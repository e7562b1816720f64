/* Where a process runs, and for how long. */
#include "syscost.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Pins the calling thread. On failure, errno says why. */
bool sc_pin(size_t cpu)
{
    cpu_set_t *only = CPU_ALLOC(cpu + 1);
    size_t bytes = CPU_ALLOC_SIZE(cpu + 1);
    if (!only)
        return false;
    CPU_ZERO_S(bytes, only);
    CPU_SET_S(cpu, bytes, only);
    bool pinned = sched_setaffinity(0, bytes, only) == 0;
    CPU_FREE(only);
    return pinned;
}

/* Even a parent that is killed outright must leave no process behind. */
void sc_die_with(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    if (getppid() != parent)
        sc_die("the parent process has gone");
}
