/* The working set that the `sweep` kernel reads between calls: its layout, its patterns of
 * reading, and what brings the caches and the TLB to the state that a long run would give. */
#include "syscost.h"

/* More entries than any TLB holds: a stream over more pages than this misses regardless. */
#define BEYOND_ANY_TLB 8192
/* A working set up to this size may live in a core's private caches. */
#define PRIVATE_CACHE_BYTES (2u << 20)
/* `reuse` reads each stretch of this many nodes, more than L1 holds and less than L2, thrice. */
#define REUSED_READS 2048
#define REUSES 3
/* A stream's sampled lines start this many pages ahead of it, beyond any prefetcher. */
#define LEAD_PAGES 8

static inline uint64_t multiply(uint64_t checksum, uint64_t times)
{
    for (uint64_t one = 1; times; times--) {
        __asm__ volatile("" : "+r"(one), "+r"(checksum));
        checksum *= one;
    }
    return checksum;
}

/* `work` multiplies follow each read. Without them the loop runs at the speed of the memory
 * bus, and its time follows whatever the machine's other tenants are doing. */
static inline uint64_t stream(const struct sc_working_set *set, uint64_t reads, uint64_t work)
{
    const char *start = set->region->start;
    size_t offset = set->region->cursor, stride = set->stride, end = set->nodes * stride;
    uint64_t checksum = 0;
    while (reads--) {
        checksum = multiply(checksum + sc_load(start + offset), work);
        offset += stride;
        if (offset == end)
            offset = 0;
    }
    set->region->cursor = offset;
    return checksum;
}

/* Some caches drop a line that was read once before one that was read again. */
static uint64_t reuse(const struct sc_working_set *set, uint64_t reads, uint64_t work)
{
    uint64_t checksum = 0;
    for (uint64_t stretch; reads; reads -= stretch) {
        stretch = reads < REUSED_READS ? reads : REUSED_READS;
        size_t start = set->region->cursor;
        for (int time = 0; time < REUSES; time++) {
            set->region->cursor = start;
            checksum += stream(set, stretch, work);
        }
    }
    return checksum;
}

uint64_t sc_read_working_set(const struct sc_working_set *set, uint64_t reads, uint64_t work)
{
    if (!set->region)
        return multiply(reads, reads * (work ? work : 1));
    if (set->pattern == SC_CHASE)
        return sc_chase(set->region->start, &set->region->cursor, reads);
    return set->pattern == SC_REUSE ? reuse(set, reads, work) : stream(set, reads, work);
}

/* Reads every `step` bytes once round the working set, at most `limit` times. */
static void touch(const struct sc_working_set *set, size_t step, size_t limit)
{
    size_t end = set->nodes * set->stride, offset = set->region->cursor / step * step;
    for (size_t seen = 0; seen < end && limit--; seen += step) {
        sc_load(set->region->start + offset);
        offset = offset + step < end ? offset + step : 0;
    }
}

/* A flush in one arm would otherwise be paid for by the next, which may take hundreds of
 * iterations to revisit its whole working set. Both would miss, and the cost would vanish. */
void sc_rewarm_working_set(const struct sc_working_set *set)
{
    size_t bytes = set->nodes * set->stride, page_bytes = sc_base_page_bytes();
    if (!set->region)
        return;
    if (bytes <= PRIVATE_CACHE_BYTES) {
        sc_read_working_set(set, set->nodes, 0);
        return;
    }
    if (set->pattern == SC_CHASE || set->nodes <= BEYOND_ANY_TLB ||
        bytes / page_bytes <= BEYOND_ANY_TLB)
        touch(set, set->stride > page_bytes ? set->stride : page_bytes, BEYOND_ANY_TLB);
    if (set->region->page_bytes > page_bytes)
        touch(set, set->region->page_bytes, BEYOND_ANY_TLB);
}

/* Times one line in each of the pages that the stream is coming to, and then reads on past them,
 * so that no later sample meets a line that this one fetched. Returns the nodes gone by. */
static size_t sample_stream(const struct sc_working_set *set, struct sc_tally *tally)
{
    size_t page_bytes = sc_base_page_bytes(), here = set->region->cursor / set->stride;
    size_t per_page = set->stride < page_bytes ? page_bytes / set->stride : 1;
    const char *lines[SC_SAMPLE_READS];
    for (size_t page = 0; page < SC_SAMPLE_READS; page++) {
        size_t node = here + (LEAD_PAGES + page) * per_page + sc_random_below(per_page);
        lines[page] = set->region->start + node % set->nodes * set->stride;
    }
    sc_time_reads(lines, SC_SAMPLE_READS, tally);
    size_t passed = (LEAD_PAGES + SC_SAMPLE_READS) * per_page;
    sc_read_working_set(set, passed, 0);
    return passed;
}

static size_t sample_chase(const struct sc_working_set *set, struct sc_tally *tally)
{
    for (int read = 0; read < SC_SAMPLE_READS; read++)
        set->region->cursor = sc_time_read(set->region->start + set->region->cursor, tally);
    return SC_SAMPLE_READS;
}

/* It stops after a lap, since it would then meet the caches as it had left them itself. */
struct sc_tally sc_sample_working_set(const struct sc_working_set *set, uint64_t reads)
{
    struct sc_tally tally = {0};
    for (size_t passed = 0; tally.timed < reads && passed < set->nodes;)
        passed += (set->pattern == SC_CHASE ? sample_chase : sample_stream)(set, &tally);
    return tally;
}

/* Streams of any size share a region, in which each word that is read holds its own offset.
 * Unwritten pages would all be the zero page. */
static void write_stream(const struct sc_working_set *set)
{
    struct sc_region *region = set->region;
    for (; region->nodes < set->nodes; region->nodes++)
        *(uint64_t *)(region->start + region->nodes * set->stride) = region->nodes * set->stride;
    region->cursor %= set->nodes * set->stride;
}

/* Notes that this visit reads the set. Returns whether the last visit to read any read it too. */
static bool was_read_last(const struct sc_working_set *set)
{
    static uint64_t this_visit, last_visit;
    if (this_visit != sc_visits) {
        last_visit = this_visit;
        this_visit = sc_visits;
    }
    struct sc_region *region = set->region;
    bool same = region->read_in_visit >= last_visit && region->read_nodes == set->nodes;
    region->read_in_visit = this_visit;
    region->read_nodes = set->nodes;
    return same;
}

bool sc_open_working_set(struct sc_working_set *set, const char *arm_line)
{
    if (!sc_has(arm_line, "data"))
        return true;
    if (!(set->region = sc_open_region(arm_line, "data")))
        return false;
    size_t wss = sc_number(arm_line, "wss"), stride = sc_number(arm_line, "stride");
    if (!stride || stride % sizeof(uint64_t) || stride > wss || wss > set->region->bytes)
        sc_die("the working set does not fit its stride or region in: %s", arm_line);
    set->nodes = wss / stride;
    set->stride = stride;
    set->pattern = (enum sc_pattern)SC_CHOICE(arm_line, "pattern", "stream", "reuse", "chase");
    uint64_t passes = sc_number(arm_line, "priming_passes");
    /* Linking a chain is one pass over it. */
    if (set->pattern == SC_CHASE && passes && set->region->nodes != set->nodes)
        passes--;
    if (set->pattern == SC_CHASE)
        sc_link_chain(set->region, set->nodes, stride);
    else
        write_stream(set);

    /* If another working set was read last, bring back what the caches would hold of this one.
     * That depends on the order: a lap evicts the very lines that the next lap starts with. */
    for (bool same = was_read_last(set); !same && passes; passes--)
        if (set->pattern == SC_CHASE)
            sc_prime_chain(set->region);
        else
            touch(set, stride, SIZE_MAX);
    return true;
}
