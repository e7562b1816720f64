/* Converts the CPU's constant-rate ticks to nanoseconds. */
#include "syscost.h"

#define CALIBRATION_NS 500000

/* Reads both clocks at one instant: the tightest of a few tries, as one may be interrupted. */
static void read_both(uint64_t *ticks, int64_t *ns)
{
    uint64_t tightest = UINT64_MAX;
    for (int try = 0; try < 5; try++) {
        uint64_t before = sc_ticks();
        int64_t now = sc_now_ns();
        uint64_t width = sc_ticks() - before;
        if (width < tightest) {
            tightest = width;
            *ticks = before + width / 2;
            *ns = now;
        }
    }
}

double sc_ns_per_tick(void)
{
    static double ratio;
    if (ratio == 0) {
        uint64_t first_tick = 0, last_tick = 0;
        int64_t first_ns = 0, last_ns = 0;
        read_both(&first_tick, &first_ns);
        do
            read_both(&last_tick, &last_ns);
        while (last_ns - first_ns < CALIBRATION_NS);
        ratio = (double)(last_ns - first_ns) / (double)(last_tick - first_tick);
    }
    return ratio;
}
