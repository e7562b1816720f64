/* The kernels, by name. */
#include "syscost.h"

extern const struct sc_kernel sc_batching_kernel, sc_call_kernel, sc_faults_kernel, sc_itlb_kernel,
    sc_known_share_kernel, sc_lap_kernel, sc_mixed_kernel, sc_operation_kernel, sc_own_kernel,
    sc_pollution_kernel, sc_reach_kernel, sc_shootdown_kernel, sc_sweep_kernel, sc_switches_kernel;
extern const struct sc_kernel sc_cold_kernel, sc_known_loop_kernel;

static const struct sc_kernel *const kernels[] = {
    &sc_cold_kernel,     &sc_known_loop_kernel,
    &sc_batching_kernel, &sc_call_kernel,      &sc_faults_kernel, &sc_itlb_kernel,
    &sc_known_share_kernel, &sc_lap_kernel,    &sc_mixed_kernel,  &sc_operation_kernel,
    &sc_own_kernel,      &sc_pollution_kernel, &sc_reach_kernel,  &sc_shootdown_kernel,
    &sc_sweep_kernel,    &sc_switches_kernel,
};

const struct sc_kernel *sc_find_kernel(const char *arm_line)
{
    const char *names[SC_COUNT(kernels) + 1] = {0};
    for (size_t i = 0; i < SC_COUNT(kernels); i++)
        names[i] = kernels[i]->name;
    return kernels[sc_choice(arm_line, "kernel", names)];
}
