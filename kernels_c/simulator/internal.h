/* What the simulator's files share. */
#ifndef SIMULATOR_INTERNAL_H
#define SIMULATOR_INTERNAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "simulator.h"

/* The geometry of x86-64 with four levels of page tables. */
#define LINE_BITS 6
#define PAGE_BITS 12
#define INDEX_BITS 9
#define TABLE_LEVELS 4

/* store.c: a set-associative store of keys, which serves as a cache, a TLB or a walk cache.
 * Each set is kept in order of use, most recent first. */
struct store {
    uint64_t *slots;
    uint64_t sets, ways, set_mask;
    bool adaptive;
    int preference;
    unsigned insertions;
};
bool store_open(struct store *store, uint64_t entries, uint64_t ways, bool adaptive);
void store_clear(struct store *store);
bool store_inserts_last(struct store *store, uint64_t set);

static inline uint64_t store_set(const struct store *store, uint64_t key)
{
    return store->set_mask ? key & store->set_mask : key % store->sets;
}

static inline bool store_holds(const struct store *store, uint64_t key)
{
    const uint64_t *slots = store->slots + store_set(store, key) * store->ways;
    for (uint64_t way = 0; way < store->ways; way++)
        if (slots[way] == key + 1)
            return true;
    return false;
}

/* Returns whether `key` was there. Either way, it is there afterwards. */
static inline bool store_use(struct store *store, uint64_t key)
{
    uint64_t set = store_set(store, key), tag = key + 1; /* 0 is an empty slot */
    uint64_t *slots = store->slots + set * store->ways, *last = slots + store->ways - 1;
    if (store->adaptive && !store_holds(store, key) && store_inserts_last(store, set) && *last) {
        *last = tag;
        return false;
    }
    uint64_t carried = tag;
    for (uint64_t *slot = slots; slot <= last; slot++) {
        uint64_t displaced = *slot;
        *slot = carried;
        if (displaced == tag)
            return true;
        carried = displaced;
    }
    return false;
}

struct sim {
    struct sim_config config;
    struct sim_counts counts;
    struct store caches[3], tlbs[2], walk_caches[TABLE_LEVELS - 1];
    bool in_kernel_tables;
    uint64_t cursor, draws;
};

/* caches.c: each returns the cycles taken. */
uint64_t sim_fetch(struct sim *sim, uint64_t physical);
uint64_t sim_load(struct sim *sim, uint64_t physical);

/* translation.c */
uint64_t sim_translate(struct sim *sim, uint64_t address);
void sim_switch_tables(struct sim *sim, bool to_kernel);

#define KERNEL_BASE (UINT64_C(1) << 47)
/* The few kernel pages that KPTI leaves mapped while user code runs. */
#define ENTRY_AREA (KERNEL_BASE + (UINT64_C(1) << 46))

/* SplitMix64's mixing function: a fixed, well-spread stand-in for a random choice. */
static inline uint64_t scramble(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

#endif
