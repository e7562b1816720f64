/* Runs one round: pins the process, then obeys the plan line by line. */
#include "syscost.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static void pin(size_t cpu)
{
    cpu_set_t *only = CPU_ALLOC(cpu + 1);
    size_t bytes = CPU_ALLOC_SIZE(cpu + 1);
    if (!only)
        sc_die("there is no CPU %zu", cpu);
    CPU_ZERO_S(bytes, only);
    CPU_SET_S(cpu, bytes, only);
    if (sched_setaffinity(0, bytes, only))
        sc_die("could not pin to CPU %zu: %s", cpu, strerror(errno));
    CPU_FREE(only);
}

/* Even a parent that is killed outright must leave no worker spinning. */
static void die_with(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    if (getppid() != parent)
        sc_die("the parent process has gone");
}

static void begin(const char *line)
{
    if (sc_has(line, "parent"))
        die_with((pid_t)sc_number(line, "parent"));
    pin(sc_number(line, "cpu"));
    sc_seed(sc_number(line, "seed"));
    if (sc_has(line, "patience_ns"))
        sc_allow_waiting((int64_t)sc_number(line, "patience_ns"),
                         (int64_t)sc_number(line, "quiet_cycles"));
    sc_ns_per_tick();
}

static bool has_verb(const char *line, const char *verb)
{
    size_t length = strlen(verb);
    return strncmp(line, verb, length) == 0 && line[length] == ' ';
}

int sc_run_round(void)
{
    char *line = NULL, **arm_lines = NULL;
    size_t capacity = 0, arm_count = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        if (has_verb(line, "round")) {
            begin(line);
        } else if (has_verb(line, "region")) {
            sc_declare_region(line);
        } else if (has_verb(line, "counter")) {
            sc_open_counter(line);
        } else if (has_verb(line, "arm")) {
            arm_lines = sc_allocate(arm_lines, arm_count + 1, sizeof *arm_lines);
            arm_lines[arm_count++] = strcpy(sc_allocate(NULL, strlen(line) + 1, 1), line);
        } else if (has_verb(line, "sample") && arm_count) {
            sc_sample(line, arm_lines, arm_count);
            while (arm_count)
                free(arm_lines[--arm_count]);
        } else {
            sc_die("the plan has a line out of place: %s", line);
        }
    }
    free(line);
    free(arm_lines);
    sc_report_regions();
    sc_report_counters();
    puts("{\"record\":\"end\"}");
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
