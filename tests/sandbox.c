/* Usage: sandbox FACILITY COMMAND...
 * Runs a command with one facility taken away, as containers and older kernels do. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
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

static int take_away(const char *facility)
{
    if (strcmp(facility, "io_uring") == 0)
        return refuse(__NR_io_uring_setup, 0, 0, EPERM);
    if (strcmp(facility, "populate") == 0)
        return refuse(SYS_madvise, ~0u, 23, EINVAL);
    if (strcmp(facility, "exec") == 0)
        return refuse(SYS_mprotect, PROT_EXEC, PROT_EXEC, EACCES);
    if (strcmp(facility, "ptrace") == 0)
        return refuse(SYS_ptrace, 0, 0, EPERM);
    return strcmp(facility, "thp") || prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L);
}

int main(int count, char **words)
{
    return count < 3 || take_away(words[1]) || execvp(words[2], words + 2);
}
