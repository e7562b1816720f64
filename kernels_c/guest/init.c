/* The only program in a guest. As process 1 it describes the guest on the second serial port,
 * then runs each plan that arrives there. As any other process it is a worker.
 *
 * A message is a line of `kind length name`, and then that many bytes. A plan is a line with its
 * length, and then its text.
 */
#include "../syscost.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static FILE *from_host, *to_host;

static void require(bool done, const char *what)
{
    if (!done)
        sc_die("syscost: %s failed: %s", what, strerror(errno));
}

static void mount_at(const char *folder, const char *kind)
{
    mkdir(folder, 0755);
    require(mount(kind, folder, kind, 0, NULL) == 0, kind);
}

static void open_link(void)
{
    struct termios mode;
    int port = open("/dev/ttyS1", O_RDWR | O_NOCTTY | O_CLOEXEC);
    require(port >= 0 && tcgetattr(port, &mode) == 0, "opening the second serial port");
    cfmakeraw(&mode);
    cfsetspeed(&mode, B115200);
    require(tcsetattr(port, TCSANOW, &mode) == 0, "setting up the second serial port");
    from_host = fdopen(port, "r");
    to_host = fdopen(port, "w");
    require(from_host && to_host && setvbuf(to_host, NULL, _IOFBF, BUFSIZ) == 0, "fdopen");
}

static void send_bytes(const char *kind, const char *name, const char *bytes, size_t length)
{
    fprintf(to_host, "%s %zu %s\n", kind, length, name);
    fwrite(bytes, 1, length, to_host);
}

static void send_fact(const char *name, const char *text)
{
    send_bytes("fact", name, text, strlen(text));
}

static void send_number(const char *name, long number)
{
    char text[24];
    snprintf(text, sizeof text, "%ld", number);
    send_fact(name, text);
}

/* Files in /proc have no size until they are read. None of these holds a NUL. */
static void send_file(const char *path)
{
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "r");
    if (!file)
        return;
    ssize_t length = getdelim(&text, &capacity, '\0', file);
    send_bytes("file", path, text ? text : "", length > 0 ? (size_t)length : 0);
    free(text);
    fclose(file);
}

static void end_reply(void)
{
    send_bytes("end", "reply", "", 0);
    require(fflush(to_host) == 0, "writing to the host");
}

/* The host lists the files that it wants in /wanted, as one pattern on each line. */
static void describe_guest(void)
{
    char pattern[256];
    FILE *wanted = fopen("/wanted", "r");
    require(wanted, "opening /wanted");
    while (fscanf(wanted, "%255s", pattern) == 1) {
        glob_t found;
        if (glob(pattern, 0, NULL, &found))
            continue;
        for (size_t i = 0; i < found.gl_pathc; i++)
            send_file(found.gl_pathv[i]);
        globfree(&found);
    }
    fclose(wanted);

    struct utsname system;
    uname(&system);
    send_fact("kernel", system.release);
    send_fact("architecture", system.machine);
    send_fact("hypervisor", sc_hypervisor());
    send_fact("compiler", sc_compiler());
    send_fact("compiler_flags", sc_compiler_flags());
    send_number("cpus", sysconf(_SC_NPROCESSORS_ONLN));
    send_number("page_bytes", (long)sc_base_page_bytes());
    end_reply();
}

static void receive_plan(void)
{
    char line[24];
    require(fgets(line, sizeof line, from_host), "reading from the host");
    size_t length = strtoul(line, NULL, 10);
    char *text = sc_allocate(NULL, length + 1, 1);
    FILE *plan = fopen("/plan", "w");
    require(plan && fread(text, 1, length, from_host) == length, "reading the plan");
    require(fwrite(text, 1, length, plan) == length && fclose(plan) == 0, "saving the plan");
    free(text);
}

/* The records go to a file first, so that the port's interrupts never fall in a block. */
static void run_plan(void)
{
    pid_t worker = fork();
    require(worker >= 0, "fork");
    if (!worker) {
        if (freopen("/plan", "r", stdin) && freopen("/records", "w", stdout) &&
            freopen("/complaint", "w", stderr))
            execl("/init", "worker", (char *)NULL);
        _exit(127);
    }
    int status;
    require(waitpid(worker, &status, 0) == worker, "waiting for the worker");
    send_number("status", WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status));
    send_file("/records");
    send_file("/complaint");
    end_reply();
}

int main(void)
{
    /* Not by an argument: the kernel hands process 1 every boot parameter that it does not know. */
    if (getpid() != 1)
        return sc_run_round();

    mount_at("/dev", "devtmpfs");
    mount_at("/proc", "proc");
    mount_at("/sys", "sysfs");
    open_link();
    describe_guest();
    for (;;) {
        receive_plan();
        run_plan();
    }
}
