/* The starter: a small program that runs one command of the user's, and outlives all that the
 * command starts. programs/launch/starter.py is its other end. */
#ifndef STARTER_H
#define STARTER_H
#define _GNU_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* starter.c: writes one line of the report. The text may hold anything, so it is given in hex. */
void report_text(const char *kind, const void *text, size_t length);
bool is_descendant(pid_t process);

/* What belongs to one run of a command: a folder, and the loopback ports of its own server. */
struct own {
    const char *folder;
    unsigned ports[64], port_count;
};

/* watch.c: holds each call of this thread, and of what it starts, that could reach outside `own`.
 * Returns a descriptor that is readable while a call is held, or -1 if the kernel refuses. */
int start_watch(const struct own *own);
/* Lets one held call go on, and returns whether it reaches outside. If it does and `sealed` is set,
 * the call stays held and never happens. */
bool answer_held_call(int listener, bool sealed);
/* Returns whether it has a datagram socket that may send anywhere, and reports it if so. */
bool has_unconnected_socket(void);

/* fence.c: from now on, only `own` and these paths may be changed. It needs Landlock. */
void fence_in(const struct own *own, char *const *paths, size_t count);

#endif
