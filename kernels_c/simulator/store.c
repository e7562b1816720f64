/* Set-associative storage, with LRU or adaptive replacement.
 *
 * The adaptive policy is dynamic insertion (DIP; Qureshi and others, 2007). A few sets always
 * insert at the front, as LRU does, and a few nearly always at the back, which protects part of
 * a working set that is too large. The other sets copy whichever misses less.
 */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

#define SETS_PER_DUEL 32
#define ONE_AT_THE_FRONT_IN 32
#define PREFERENCE_LIMIT 512

bool store_open(struct store *store, uint64_t entries, uint64_t ways, bool adaptive)
{
    if (!entries)
        return true;
    store->ways = ways;
    store->sets = entries / ways;
    store->set_mask = store->sets & (store->sets - 1) ? 0 : store->sets - 1;
    store->adaptive = adaptive;
    store->slots = calloc(store->sets * ways, sizeof *store->slots);
    return store->slots != NULL;
}

void store_clear(struct store *store)
{
    if (store->slots)
        memset(store->slots, 0, store->sets * store->ways * sizeof *store->slots);
}

/* Called once for each miss. */
bool store_inserts_last(struct store *store, uint64_t set)
{
    uint64_t role = set % SETS_PER_DUEL;
    if (role == 0) {
        store->preference += store->preference < PREFERENCE_LIMIT;
        return false;
    }
    if (role == 1)
        store->preference -= store->preference > -PREFERENCE_LIMIT;
    else if (store->preference <= 0)
        return false;
    /* Scrambled, since a plain count would fall in step with a stream's walk over the sets. */
    return scramble(++store->insertions) % ONE_AT_THE_FRONT_IN != 0;
}
