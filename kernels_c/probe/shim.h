/* The library that the probe preloads into a program, to count and treat its syscalls. */
#ifndef SHIM_H
#define SHIM_H

#include "../syscost.h"
#include "board.h"

struct call {
    long number, args[6];
};

/* entry.c: two ways into the kernel, which differ only in that the filter knows the second.
 * Both return the kernel's own result, and leave errno alone. */
long enter_plainly(const struct call *call);
long enter_taxed(const struct call *call);
bool install_filter(unsigned steps);
#define RAW(number, ...) enter_plainly(&(struct call){number, {__VA_ARGS__}})

/* accounts.c: makes a call on the program's behalf, under the current arm. */
enum traits { CANCELS = 1, WAITS = 2, MOVES_BYTES = 4 };
long make_call(const struct call *call, int traits);

#endif
