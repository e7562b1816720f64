/* Usage: sandbox FACILITY[,FACILITY...] COMMAND...
 * Runs a command with facilities taken away, as containers and older kernels do. */
#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Fails a call whose third argument, masked, has the given value. */
static int refuse(unsigned call, unsigned mask, unsigned value, unsigned error)
{
    struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof program / sizeof program[0], program};
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

/* Even root then obeys the permissions of files. */
static int drop_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0}};
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) || syscall(SYS_capset, &header, none);
}

static int keep_the_last_cpu(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        return -1;
    for (int cpu = 0; CPU_COUNT(&allowed) > 1; cpu++)
        CPU_CLR(cpu, &allowed);
    return sched_setaffinity(0, sizeof allowed, &allowed);
}

static int limit(int resource, unsigned long bytes)
{
    return setrlimit(resource, &(struct rlimit){bytes, bytes});
}

static int take_away(const char *facility)
{
    unsigned long number;
    if (sscanf(facility, "address=%lu", &number) == 1)
        return limit(RLIMIT_AS, number);
    if (sscanf(facility, "data=%lu", &number) == 1)
        return limit(RLIMIT_DATA, number);
    if (sscanf(facility, "file=%lu", &number) == 1)
        return limit(RLIMIT_FSIZE, number);
    if (sscanf(facility, "user=%lu", &number) == 1)
        return setgroups(0, NULL) || setgid(number) || setuid(number);
    if (strcmp(facility, "capabilities") == 0)
        return drop_capabilities();
    if (strcmp(facility, "cpus") == 0)
        return keep_the_last_cpu();
    if (strcmp(facility, "perf") == 0)
        return refuse(SYS_perf_event_open, 0, 0, EPERM);
    if (strcmp(facility, "io_uring") == 0)
        return refuse(__NR_io_uring_setup, 0, 0, EPERM);
    if (strcmp(facility, "populate") == 0)
        return refuse(SYS_madvise, ~0u, 23, EINVAL);
    if (strcmp(facility, "exec") == 0)
        return refuse(SYS_mprotect, PROT_EXEC, PROT_EXEC, EACCES);
    if (strcmp(facility, "seccomp") == 0)
        return refuse(SYS_seccomp, 0, 0, EPERM);
    if (strcmp(facility, "ptrace") == 0)
        return refuse(SYS_ptrace, 0, 0, EPERM);
    return strcmp(facility, "thp") || prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L);
}

int main(int count, char **words)
{
    if (count < 3)
        return 1;
    char *facility = strtok(words[1], ",");
    while (facility && !take_away(facility))
        facility = strtok(NULL, ",");
    if (!facility)
        execvp(words[2], words + 2);
    perror(facility ? facility : words[2]);
    return 1;
}
