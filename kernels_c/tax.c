/* Adds a chosen direct cost to a syscall, with a seccomp filter that only computes.
 *
 * A filter cannot be removed, so each call says how long the filter should work, in its
 * unused sixth argument. Reading an argument also defeats the kernel's cache of verdicts.
 */
#include "syscost.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>

#define TAG_MARK 0x7a785f31u

#define LOW_HALF (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0)
#define TAG_STEPS (offsetof(struct seccomp_data, args[5]) + LOW_HALF)
#define TAG_HIGH (offsetof(struct seccomp_data, args[5]) + 4 - LOW_HALF)

uint64_t sc_tax_tag(uint64_t steps)
{
    if (steps >> SC_STEP_BITS)
        sc_die("the filter cannot work for %llu steps", (unsigned long long)steps);
    return steps ? (uint64_t)TAG_MARK << 32 | steps : 0;
}

bool sc_install_tax(void)
{
    static bool installed;
    static const struct sc_filter filter = {
        .conditions = {{TAG_HIGH, TAG_MARK}},
        .condition_count = 1,
        .steps = TAG_STEPS,
        .steps_are_at = true,
    };
    installed = installed || sc_install_filter(&filter);
    return installed || sc_refuse("a seccomp filter could not be installed (%s)", strerror(errno));
}
