/* Three levels of cache and a next-line prefetcher. A miss fills every level that it passed,
 * and no level evicts from another. */
#include "internal.h"

enum { L1, L2, LLC, MEMORY };

/* Returns the level that had the line. */
static inline int look_up(struct sim *sim, uint64_t line, int first_level)
{
    for (int level = first_level; level < MEMORY; level++) {
        if (!sim->caches[level].slots)
            continue;
        sim->counts.references[level]++;
        if (store_use(&sim->caches[level], line))
            return level;
        sim->counts.misses[level]++;
    }
    return MEMORY;
}

static uint64_t cycles_from(const struct sim *sim, int level)
{
    return level == MEMORY ? sim->config.memory_cycles : sim->config.caches[level].hit_cycles;
}

uint64_t sim_fetch(struct sim *sim, uint64_t physical)
{
    return cycles_from(sim, look_up(sim, physical >> LINE_BITS, L1));
}

/* A prefetch always arrives in time and takes none. Like hardware's, it stops at a page's end. */
static void prefetch_after(struct sim *sim, uint64_t line)
{
    uint64_t next = line + 1;
    if (next % (1u << (PAGE_BITS - LINE_BITS)) == 0)
        return;
    if (sim->caches[L2].slots && store_holds(&sim->caches[L2], next))
        return;
    sim->counts.prefetches++;
    look_up(sim, next, sim->config.prefetch == SIM_PREFETCH_TO_L2 ? L2 : LLC);
}

uint64_t sim_load(struct sim *sim, uint64_t physical)
{
    uint64_t line = physical >> LINE_BITS;
    int level = look_up(sim, line, L1);
    if (level != L1 && sim->config.prefetch != SIM_NO_PREFETCH)
        prefetch_after(sim, line);
    return cycles_from(sim, level);
}
