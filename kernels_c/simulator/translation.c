/* Two levels of TLB, and page walks whose reads go through the caches.
 *
 * Page tables are never built. A table's place in memory is a fixed function of the addresses
 * that it maps, which is all that the caches can tell of it.
 */
#include "internal.h"

#define FRAME_BITS 44
#define TABLES_BASE (UINT64_C(1) << 56)

/* KPTI keeps a second top-level table for user mode. Below it the program's tables are shared,
 * but the entry area has copies of its own. */
static uint64_t table_entry(const struct sim *sim, uint64_t address, int level)
{
    int shift = PAGE_BITS + INDEX_BITS * level;
    bool user_tables = sim->config.kpti && !sim->in_kernel_tables;
    bool copy = user_tables && (level == TABLE_LEVELS - 1 || address >= ENTRY_AREA);
    uint64_t table = (address >> (shift + INDEX_BITS)) << 3 | (uint64_t)level << 1 | copy;
    uint64_t frame = scramble(table + 1) >> (64 - FRAME_BITS + PAGE_BITS);
    uint64_t index = (address >> shift) % (1u << INDEX_BITS);
    return TABLES_BASE + (frame << PAGE_BITS) + index * sizeof(uint64_t);
}

/* With PCID, entries of the two sets of tables live side by side under different tags. */
static uint64_t tagged(const struct sim *sim, uint64_t key)
{
    return key | (uint64_t)(sim->config.kpti && sim->in_kernel_tables) << 62;
}

static void walk(struct sim *sim, uint64_t address, int leaf)
{
    /* The walk caches hold upper entries, so a walk starts below the lowest one that hits. */
    int level = leaf;
    while (level < TABLE_LEVELS - 1) {
        uint64_t prefix = address >> (PAGE_BITS + INDEX_BITS * (level + 1));
        if (store_use(&sim->walk_caches[level], tagged(sim, prefix)))
            break;
        level++;
    }
    sim->counts.walks++;
    for (; level >= leaf; level--) {
        uint64_t cycles = sim_fetch(sim, table_entry(sim, address, level));
        sim->counts.walk_reads++;
        sim->counts.walk_cycles += cycles;
        sim->counts.cycles += cycles;
    }
}

/* Returns the physical address, and adds the time that finding it took. */
uint64_t sim_translate(struct sim *sim, uint64_t address)
{
    int leaf = sim->config.huge_pages && address < KERNEL_BASE;
    int page_bits = PAGE_BITS + INDEX_BITS * leaf;
    uint64_t page = address >> page_bits, key = tagged(sim, page | (uint64_t)leaf << 61);

    if (!store_use(&sim->tlbs[0], key)) {
        sim->counts.first_tlb_misses++;
        sim->counts.cycles += sim->config.tlbs[1].hit_cycles;
        if (!sim->tlbs[1].slots || !store_use(&sim->tlbs[1], key))
            walk(sim, address, leaf);
    }
    if (!sim->config.scattered_frames)
        return address;
    uint64_t frame = scramble(page + 1) >> (64 - FRAME_BITS + page_bits);
    return frame << page_bits | address % (UINT64_C(1) << page_bits);
}

/* Under KPTI, every entry to the kernel and every return writes CR3. */
void sim_switch_tables(struct sim *sim, bool to_kernel)
{
    sim->in_kernel_tables = to_kernel;
    if (!sim->config.kpti || sim->config.pcid)
        return;
    for (int level = 0; level < 2; level++)
        store_clear(&sim->tlbs[level]);
    for (int level = 0; level < TABLE_LEVELS - 1; level++)
        store_clear(&sim->walk_caches[level]);
}
