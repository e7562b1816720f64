/* The `reach` kernel: one dependent read per iteration, round a random cycle of cache lines.
 * With a page to each line it needs as many TLB entries as lines; packed, it needs few.
 * Both fill the caches alike, so their difference is the cost of translation. */
#include "syscost.h"

struct reach {
    struct sc_region *lines;
};

static uint64_t run(uint64_t iterations, void *state)
{
    struct sc_region *lines = ((struct reach *)state)->lines;
    return sc_chase(lines->start, &lines->cursor, iterations);
}

/* Two whole laps, since caches that are not LRU take more than one to settle. */
static void settle(void *state)
{
    run(2 * ((struct reach *)state)->lines->nodes, state);
}

static bool setup(void *state, const char *arm_line)
{
    struct reach *reach = state;
    if (!(reach->lines = sc_open_region(arm_line, "lines")))
        return false;
    sc_link_chain(reach->lines, sc_number(arm_line, "entries"), sc_number(arm_line, "spacing"));
    return true;
}

const struct sc_kernel sc_reach_kernel = {
    .name = "reach",
    .state_bytes = sizeof(struct reach),
    .setup = setup,
    .run = run,
    .settle = settle,
};
