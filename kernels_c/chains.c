/* Lays out pointer chases: one random cycle, which no prefetcher can follow. */
#include "syscost.h"

#include <stdlib.h>

/* Nodes a page or more apart take turns at the lines of their page. At one offset they would
 * all fall in a few cache sets, and cache conflicts would pass for TLB misses. */
static size_t node_offset(size_t node, size_t spacing, size_t page_bytes)
{
    size_t lines = page_bytes / SC_LINE_BYTES;
    size_t line = spacing < page_bytes ? 0 : (node + node / lines) % lines;
    return node * spacing + line * SC_LINE_BYTES;
}

void sc_link_chain(struct sc_region *region, size_t nodes, size_t spacing)
{
    if (region->nodes == nodes && region->spacing == spacing)
        return;
    if (!nodes || nodes > UINT32_MAX || !spacing || nodes > region->bytes / spacing)
        sc_die("%zu nodes %zu bytes apart do not fit region %s", nodes, spacing, region->name);

    uint32_t *next = sc_allocate(NULL, nodes, sizeof *next);
    for (size_t node = 0; node < nodes; node++)
        next[node] = (uint32_t)node;
    /* Sattolo's shuffle never swaps a node with itself, which leaves a single cycle. */
    for (size_t node = nodes - 1; node > 0; node--) {
        size_t other = sc_random_below(node);
        uint32_t held = next[node];
        next[node] = next[other];
        next[other] = held;
    }
    size_t page_bytes = sc_base_page_bytes();
    for (size_t node = 0; node < nodes; node++)
        *(uint64_t *)(region->start + node_offset(node, spacing, page_bytes)) =
            node_offset(next[node], spacing, page_bytes);
    free(next);

    region->nodes = nodes;
    region->spacing = spacing;
    region->cursor = 0;
}
