/* The `own` kernel: an iteration is one step of a user's own code, and then the arm's mprotect,
 * if any. The code is in the library that SYSCOST_OWN_KERNEL names, so no plan holds a path. */
#include "syscost.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_SETTINGS 16

static struct {
    void (*open)(const long *settings);
    uint64_t (*run)(uint64_t iterations, uint64_t tag);
    void (*close)(void);
} library;
/* The arms of a group share the user's globals, and so one set-up. */
static int open_arms;

struct own {
    struct sc_toggle toggle;
    uint64_t tag, result;
    bool opened;
};

static uint64_t run(uint64_t iterations, void *state)
{
    struct own *own = state;
    if (!own->toggle.start)
        return own->result = library.run(iterations, own->tag);
    uint64_t checksum = 0;
    while (iterations--) {
        checksum += library.run(1, own->tag);
        sc_flip(&own->toggle);
    }
    return own->result = checksum;
}

/* The sum of what the block's steps returned, so that a step can count something. */
static void report(void *state, struct sc_metrics *metrics)
{
    sc_record(metrics, "step_result", (int64_t)((struct own *)state)->result);
}

static void load_library(void)
{
    int nowhere = open("/dev/null", O_RDWR);
    dup2(nowhere, STDIN_FILENO);
    dup2(nowhere, STDOUT_FILENO);
    close(nowhere);

    const char *path = getenv("SYSCOST_OWN_KERNEL");
    void *handle = path ? dlopen(path, RTLD_NOW) : NULL;
    if (!handle || !(library.open = dlsym(handle, "sc_own_open")) ||
        !(library.close = dlsym(handle, "sc_own_close")) ||
        !(library.run = dlsym(handle, "sc_own_run")))
        sc_die("the compiled code could not be loaded: %s", path ? dlerror() : "none was given");
}

static bool setup(void *state, const char *arm_line)
{
    struct own *own = state;
    if (!library.run)
        load_library();
    if (sc_has(arm_line, "toggle") && !sc_open_toggle(&own->toggle, arm_line))
        return false;
    if (sc_has(arm_line, "tax_steps")) {
        if (!sc_install_tax())
            return false;
        own->tag = sc_tax_tag(sc_number(arm_line, "tax_steps"));
    }

    long settings[MAX_SETTINGS] = {0};
    for (int i = 0; i < MAX_SETTINGS; i++) {
        char key[24];
        snprintf(key, sizeof key, "setting%d", i);
        if (sc_has(arm_line, key))
            settings[i] = (long)sc_number(arm_line, key);
    }
    if (!open_arms++)
        library.open(settings);
    return own->opened = true;
}

static void cleanup(void *state)
{
    struct own *own = state;
    sc_close_toggle(&own->toggle);
    if (own->opened && !--open_arms)
        library.close();
}

const struct sc_kernel sc_own_kernel = {
    .name = "own",
    .state_bytes = sizeof(struct own),
    .setup = setup,
    .run = run,
    .report = report,
    .cleanup = cleanup,
};
