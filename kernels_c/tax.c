/* Adds a chosen direct cost to a syscall, with a seccomp filter that only computes.
 *
 * A filter cannot be removed, so each call says how long the filter should work, in its
 * unused sixth argument. Reading an argument also defeats the kernel's cache of verdicts.
 */
#include "syscost.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TAG_MARK 0x7a785f31u
#define STEP_BITS 11 /* 2,047 steps, within the limit of 4,096 instructions */

#define LOW_HALF (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0)
#define TAG_STEPS (offsetof(struct seccomp_data, args[5]) + LOW_HALF)
#define TAG_HIGH (offsetof(struct seccomp_data, args[5]) + 4 - LOW_HALF)

#define STATEMENT(code, k) ((struct sock_filter)BPF_STMT(code, k))
#define SKIP_NEXT_IF(test, k) ((struct sock_filter)BPF_JUMP(BPF_JMP | (test) | BPF_K, k, 1, 0))

uint64_t sc_tax_tag(uint64_t steps)
{
    if (steps >> STEP_BITS)
        sc_die("the filter cannot work for %llu steps", (unsigned long long)steps);
    return steps ? (uint64_t)TAG_MARK << 32 | steps : 0;
}

/* Classic BPF has no loops, so each bit of the step count guards a straight run of that many
 * divisions. The X register carries one dependent chain through them all. */
static unsigned short write_filter(struct sock_filter *program)
{
    struct sock_filter *next = program;
    *next++ = STATEMENT(BPF_LD | BPF_W | BPF_ABS, TAG_HIGH);
    *next++ = SKIP_NEXT_IF(BPF_JEQ, TAG_MARK);
    *next++ = STATEMENT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    *next++ = STATEMENT(BPF_MISC | BPF_TAX, 0);
    for (unsigned steps = 1; steps < 1u << STEP_BITS; steps *= 2) {
        *next++ = STATEMENT(BPF_LD | BPF_W | BPF_ABS, TAG_STEPS);
        *next++ = SKIP_NEXT_IF(BPF_JSET, steps);
        *next++ = STATEMENT(BPF_JMP | BPF_JA, steps + 2);
        *next++ = STATEMENT(BPF_MISC | BPF_TXA, 0);
        for (unsigned step = 0; step < steps; step++)
            *next++ = STATEMENT(BPF_ALU | BPF_DIV | BPF_K, 3);
        *next++ = STATEMENT(BPF_MISC | BPF_TAX, 0);
    }
    *next++ = STATEMENT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    return (unsigned short)(next - program);
}

bool sc_install_tax(void)
{
    static bool installed;
    if (installed)
        return true;

    struct sock_filter program[BPF_MAXINSNS];
    struct sock_fprog filter = {.len = write_filter(program), .filter = program};
    /* Without SPEC_ALLOW, kernels before 5.16 also switch on speculation mitigations. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter))
        return sc_refuse("a seccomp filter could not be installed (%s)", strerror(errno));
    return installed = true;
}
