/* The `pollution` kernel: an iteration makes one call, and then goes four times round a chase
 * of the working set. The chase is timed in stretches that double in length, which shows both
 * how much the call slowed it and when it got over that.
 *
 * The call reads `footprint` bytes of a file in memory, all into one small buffer, so nearly
 * everything that it brings into the caches is the kernel's. */
#include "syscost.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define LEAST_BUFFER_BYTES 1024

/* The first ends after a sixteenth of a lap, and the last after four laps. */
static const char *const stretch_names[] = {
    "stretch0_ns", "stretch1_ns", "stretch2_ns", "stretch3_ns",
    "stretch4_ns", "stretch5_ns", "stretch6_ns",
};
#define STRETCHES SC_COUNT(stretch_names)
#define FIRST_STRETCHES_PER_LAP 16

struct pollution {
    struct sc_region *lines;
    struct iovec *pieces;
    char *buffer;
    size_t footprint, piece_count;
    uint64_t ticks[STRETCHES];
};

static int file = -1;

static uint64_t run(uint64_t iterations, void *state)
{
    struct pollution *pollution = state;
    const struct sc_region *lines = pollution->lines;
    uint64_t checksum = 0;
    memset(pollution->ticks, 0, sizeof pollution->ticks);
    while (iterations--) {
        if (pollution->pieces)
            checksum += (uint64_t)syscall(SYS_preadv, file, pollution->pieces,
                                          pollution->piece_count, 0L, 0L);
        size_t cursor = 0, done = 0;
        uint64_t before = sc_ticks();
        for (size_t i = 0; i < STRETCHES; i++) {
            size_t end = (lines->nodes << i) / FIRST_STRETCHES_PER_LAP;
            checksum += sc_chase(lines->start, &cursor, end - done);
            uint64_t after = sc_ticks();
            pollution->ticks[i] += after - before;
            before = after;
            done = end;
        }
    }
    return checksum;
}

static void settle(void *state)
{
    run(1, state);
}

/* Written, since the holes of a sparse file are all one page of zeros. */
static bool grow_file(size_t bytes)
{
    static size_t written;
    char page[4096];
    if (file < 0 && (file = (int)syscall(SYS_memfd_create, "footprint", 0)) < 0)
        return sc_refuse("a file in memory could not be made (%s)", strerror(errno));
    memset(page, 1, sizeof page);
    for (; written < bytes; written += sizeof page) {
        memcpy(page, &written, sizeof written);
        if (pwrite(file, page, sizeof page, (off_t)written) != sizeof page)
            return sc_refuse("a file in memory could not be filled (%s)", strerror(errno));
    }
    return true;
}

static bool plan_call(struct pollution *pollution)
{
    size_t left = pollution->footprint, piece = left / IOV_MAX + (left % IOV_MAX > 0);
    piece = piece < LEAST_BUFFER_BYTES ? LEAST_BUFFER_BYTES : piece;
    pollution->buffer = sc_allocate(NULL, piece, 1);
    pollution->pieces = sc_allocate(NULL, IOV_MAX, sizeof *pollution->pieces);
    for (; left; left -= piece) {
        piece = left < piece ? left : piece;
        pollution->pieces[pollution->piece_count++] = (struct iovec){pollution->buffer, piece};
    }
    if (!grow_file(pollution->footprint))
        return false;
    if (preadv(file, pollution->pieces, (int)pollution->piece_count, 0) != (ssize_t)pollution->footprint)
        return sc_refuse("a file in memory could not be read (%s)", strerror(errno));
    return true;
}

static bool setup(void *state, const char *arm_line)
{
    struct pollution *pollution = state;
    if (!(pollution->lines = sc_open_region(arm_line, "data")))
        return false;
    sc_link_chain(pollution->lines, sc_number(arm_line, "lines"), SC_LINE_BYTES);
    if (!sc_has(arm_line, "footprint"))
        return true;
    pollution->footprint = sc_number(arm_line, "footprint");
    return plan_call(pollution);
}

static void report(void *state, struct sc_metrics *metrics)
{
    const struct pollution *pollution = state;
    uint64_t total = 0;
    for (size_t i = 0; i < STRETCHES; i++) {
        sc_record(metrics, stretch_names[i], sc_ticks_to_ns(pollution->ticks[i]));
        total += pollution->ticks[i];
    }
    sc_record(metrics, "user_ns", sc_ticks_to_ns(total));
}

static void cleanup(void *state)
{
    free(((struct pollution *)state)->pieces);
    free(((struct pollution *)state)->buffer);
}

const struct sc_kernel sc_pollution_kernel = {
    .name = "pollution",
    .state_bytes = sizeof(struct pollution),
    .setup = setup,
    .run = run,
    .settle = settle,
    .report = report,
    .cleanup = cleanup,
};
