/* The library that the probe preloads into a program, to count and treat its syscalls. */
#ifndef SHIM_H
#define SHIM_H

#include "../syscost.h"
#include "board.h"

struct call {
    long number, args[6];
};

/* entry.c: ways into the kernel. The filter knows the second, and a trace leaves out the third.
 * All return the kernel's own result, and leave errno alone. */
long enter_plainly(const struct call *call);
long enter_taxed(const struct call *call);
long enter_for_the_shim(const struct call *call);
bool install_filter(unsigned steps);
#define OWN(number, ...) enter_for_the_shim(&(struct call){number, {__VA_ARGS__}})

#define ADD(total, amount) __atomic_fetch_add(&(total), (amount), __ATOMIC_RELAXED)

/* accounts.c: makes a call on the program's behalf, under the current arm.
 * The board is NULL outside a probe. */
extern struct sc_board *board;
enum traits { CANCELS = 1, WAITS = 2, MOVES_BYTES = 4 };
long make_call(const struct call *call, int traits);

/* wrappers.c: what stands in for libc's read. */
long wrap_read(long, long, long, long, long, long) __asm__("read")
    __attribute__((visibility("default")));

/* toggles.c: the mprotect that follows a call. `flip` returns the ticks that it took. */
void reset_toggles(void);
uint64_t flip(bool flushing);

#endif
