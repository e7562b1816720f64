/* The simulated core, and the sweep's loop as a stream of addresses. Reads never overlap, so
 * the cycles are the sum of their latencies. */
#include "internal.h"

#include <stdlib.h>

#define DATA_BASE (UINT64_C(1) << 40)
#define HOT_BASE (UINT64_C(1) << 44)

/* Entries for each level above the last: page directory first. */
static const uint64_t walk_cache_entries[TABLE_LEVELS - 1] = {32, 4, 2};

struct sim *sim_new(const struct sim_config *config)
{
    struct sim *sim = calloc(1, sizeof *sim);
    if (!sim)
        return NULL;
    sim->config = *config;
    bool ready = true;
    for (int i = 0; i < 3; i++)
        ready &= store_open(&sim->caches[i], config->caches[i].entries, config->caches[i].ways,
                            i == 2 && config->adaptive_llc);
    for (int i = 0; i < 2; i++)
        ready &= store_open(&sim->tlbs[i], config->tlbs[i].entries, config->tlbs[i].ways, false);
    for (int i = 0; i < TABLE_LEVELS - 1; i++)
        ready &= store_open(&sim->walk_caches[i], walk_cache_entries[i], walk_cache_entries[i],
                            false);
    if (ready)
        return sim;
    sim_free(sim);
    return NULL;
}

void sim_free(struct sim *sim)
{
    for (int i = 0; i < 3; i++)
        free(sim->caches[i].slots);
    for (int i = 0; i < 2; i++)
        free(sim->tlbs[i].slots);
    for (int i = 0; i < TABLE_LEVELS - 1; i++)
        free(sim->walk_caches[i].slots);
    free(sim);
}

static inline void read_one(struct sim *sim, uint64_t address)
{
    uint64_t physical = sim->config.translate ? sim_translate(sim, address) : address;
    sim->counts.reads++;
    sim->counts.cycles += sim_load(sim, physical);
}

void sim_read(struct sim *sim, const uint64_t *addresses, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        read_one(sim, addresses[i]);
}

/* One line of each page, laid out as the real loop's hot pages are. */
static void read_pages(struct sim *sim, uint64_t base, uint64_t pages, uint64_t spacing)
{
    uint64_t lines = 1u << (PAGE_BITS - LINE_BITS);
    for (uint64_t page = 0; page < pages; page++)
        read_one(sim, base + page * spacing + ((page + page / lines) % lines << LINE_BITS));
}

void sim_syscall(struct sim *sim, uint64_t kernel_pages, uint64_t spacing)
{
    read_one(sim, ENTRY_AREA);
    sim_switch_tables(sim, true);
    read_pages(sim, KERNEL_BASE, kernel_pages, spacing);
    sim_switch_tables(sim, false);
    read_one(sim, ENTRY_AREA);
    /* From the page's end downwards, so that no prefetch hides their misses. */
    for (uint64_t line = 1; sim->config.kpti && line <= sim->config.entry_lines; line++)
        read_one(sim, ENTRY_AREA + (1u << PAGE_BITS) - (line << LINE_BITS));
}

static uint64_t next_offset(struct sim *sim, const struct sim_loop *loop, uint64_t nodes)
{
    if (loop->random_reads)
        return scramble(++sim->draws * UINT64_C(0x9e3779b97f4a7c15)) % nodes * loop->stride;
    if (sim->cursor >= nodes)
        sim->cursor = 0;
    return sim->cursor++ * loop->stride;
}

void sim_run(struct sim *sim, const struct sim_loop *loop, uint64_t iterations)
{
    uint64_t nodes = loop->wss / loop->stride;
    while (iterations--) {
        /* Work that touches no memory takes as long as reads that all hit L1. */
        if (!nodes)
            sim->counts.cycles += loop->reads * sim->config.caches[0].hit_cycles;
        for (uint64_t read = 0; nodes && read < loop->reads; read++)
            read_one(sim, DATA_BASE + next_offset(sim, loop, nodes));
        sim_syscall(sim, loop->kernel_pages, loop->hot_spacing);
        uint64_t before = sim->counts.cycles;
        read_pages(sim, HOT_BASE, loop->hot_pages, loop->hot_spacing);
        sim->counts.hot_cycles += sim->counts.cycles - before;
    }
}

struct sim_counts sim_take_counts(struct sim *sim)
{
    struct sim_counts counts = sim->counts;
    sim->counts = (struct sim_counts){0};
    return counts;
}
