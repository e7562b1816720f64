/* Usage: sanitized [simulate|overrun|divide]. With no word it is a worker.
 * The last two misuse the simulator, to show that each sanitizer is watching. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "simulator/simulator.h"

int sc_run_round(void);

static struct sim_config config_of(unsigned choice)
{
    return (struct sim_config){
        .caches = {{64, 4, 4}, {480, 8, 12}, {choice & 1 ? 2816 : 0, 11, 40}},
        .tlbs = {{16, 4, 0}, {96, 12, 7}},
        .memory_cycles = 200,
        .adaptive_llc = choice & 2,
        .translate = choice & 4,
        .huge_pages = choice & 8,
        .scattered_frames = choice & 16,
        .kpti = choice & 32,
        .pcid = choice & 64,
        .prefetch = choice >> 7,
    };
}

static bool simulates(struct sim_config config, uint64_t address_count)
{
    struct sim *sim = sim_new(&config);
    uint64_t *addresses = calloc(4, sizeof *addresses);
    addresses[1] = UINT64_MAX;
    sim_read(sim, addresses, address_count);
    free(addresses);
    for (int random = 0; random < 2; random++)
        sim_run(sim, &(struct sim_loop){8 << 20, 1088, 200, 20, 36864, 5, random}, 3);
    bool counted = sim_take_counts(sim).reads >= 2 * 3 * 200;
    sim_free(sim);
    return counted;
}

int main(int count, char **words)
{
    if (count < 2)
        return sc_run_round();
    struct sim_config config = config_of(4);
    if (strcmp(words[1], "overrun") == 0)
        return !simulates(config, 5);
    if (strcmp(words[1], "divide") == 0) {
        config.caches[0].ways = 0;
        return !simulates(config, 4);
    }
    for (unsigned choice = 0; choice < 3 << 7; choice++)
        if (!simulates(config_of(choice), 4))
            return 1;
    return 0;
}
