/* A model of one core's TLBs and caches. This file is also cffi's declaration of it, so it
 * has no preprocessor lines: include <stdbool.h> and <stdint.h> first. */

enum sim_prefetch { SIM_NO_PREFETCH, SIM_PREFETCH_TO_L2, SIM_PREFETCH_TO_LLC };

/* A cache or a TLB. With no entries, the level is absent. */
struct sim_level {
    uint64_t entries, ways, hit_cycles;
};

struct sim_config {
    struct sim_level caches[3], tlbs[2];
    uint64_t memory_cycles;
    bool adaptive_llc;
    enum sim_prefetch prefetch;
    /* Without translation, addresses are physical and the TLBs are idle. */
    bool translate;
    bool huge_pages, scattered_frames, kpti, pcid;
    /* The lines of entry code and data that a syscall uses only under KPTI. They share one page. */
    uint64_t entry_lines;
};

/* Each iteration makes `reads` reads, a syscall that touches `kernel_pages`, and one read of
 * each hot page. */
struct sim_loop {
    uint64_t wss, stride, reads, hot_pages, hot_spacing, kernel_pages;
    bool random_reads;
};

struct sim_counts {
    uint64_t reads, cycles, hot_cycles;
    /* Lookups and misses at each cache level, by reads, walks and prefetches alike. */
    uint64_t references[3], misses[3];
    uint64_t first_tlb_misses, walks, walk_reads, walk_cycles, prefetches;
};

struct sim;

/* NULL if there is not the memory for it. */
struct sim *sim_new(const struct sim_config *config);
void sim_free(struct sim *sim);
void sim_read(struct sim *sim, const uint64_t *addresses, uint64_t count);
void sim_syscall(struct sim *sim, uint64_t kernel_pages, uint64_t spacing);
void sim_run(struct sim *sim, const struct sim_loop *loop, uint64_t iterations);
/* Returns the counts since they were last taken. */
struct sim_counts sim_take_counts(struct sim *sim);
