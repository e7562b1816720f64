/* Starts a command, drains its output, accounts for all its processes, and ends them when it may.
 *
 * Usage: starter -d FOLDER [option...] -- COMMAND...
 *   -i FD    its input           -p PORT  a port of its own   -w  watch it (see watch.c)
 *   -c CPU   hold it there       -t MS    its time slice      -l PATH  fence it in, but allow this
 *   -f FD    a seccomp filter    -s  SSBD     -b  STIBP       -n  no huge pages
 *   -e       it may be ended at any moment    -S  it is a server    -r  the folder is this run's
 *   -k FD    keep this open, and from the command
 *
 * It reports in lines on standard output, and takes one-letter orders on standard input: see
 * `obey`. If that input closes, syscost has been killed, and the starter tidies up by itself.
 */
#include "starter.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Marks the variables that are meant for the command. One such as LD_PRELOAD must not act here. */
#define FOR_THE_COMMAND "SYSCOST_SET_"
#define MOST_CPUS 8192
#define KEPT_BYTES (1 << 18)
#define TRICKLE_BYTES (1 << 15)
#define GRACE_NS 1000000000
#define ENDING_POLL_MS 20
/* A process's CPU time is brought up to date as it leaves the CPU, just after its parent is told. */
#define SETTLING_US 200

static struct {
    char **command, **writable;
    size_t writable_count;
    struct own own;
    int input, cpu, slice_ms;
    bool watched, may_end, is_server, owns_folder, ssbd, stibp, no_thp;
    struct sock_fprog filter;
} asked = {.input = -1, .cpu = -1};

static struct {
    pid_t first;
    int listener, gate[2];
    int64_t began_ns, setup_ns, terminated_ns;
    /* When its first process ended, and the CPU time of all that had ended by then. */
    int64_t exited_ns, exited_cpu_us;
    unsigned long held_calls;
    /* `contained`: it is watched, and has changed nothing outside. `sealed`: nor can it any more. */
    bool contained, sealed, ending, abandoned, dismissed, gone;
} run = {.listener = -1};

/* The child speaks through shared memory, since its filter may forbid it every call. */
static volatile struct {
    bool ready, go;
    const char *failed;
    int error;
} *child_says;

/* The command's standard output and error: the latest bytes of each, and a digest of them all. */
static struct stream {
    int ends[2];
    uint64_t bytes, digest, kept[KEPT_BYTES / 8];
} output, errors;

static int64_t now_ns(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void report_text(const char *kind, const void *text, size_t length)
{
    printf("%s ", kind);
    for (size_t i = 0; i < length; i++)
        printf("%02x", ((const unsigned char *)text)[i]);
    putchar('\n');
}

static bool read_options(int count, char **words)
{
    static struct sock_filter program[BPF_MAXINSNS];
    asked.writable = calloc((size_t)count, sizeof *asked.writable);
    for (int option; (option = getopt(count, words, "+d:i:p:wc:t:l:f:k:sbneSr")) != -1;) {
        int number = optarg ? atoi(optarg) : 0;
        asked.watched |= option == 'w';
        asked.ssbd |= option == 's';
        asked.stibp |= option == 'b';
        asked.no_thp |= option == 'n';
        asked.may_end |= option == 'e';
        asked.is_server |= option == 'S';
        asked.owns_folder |= option == 'r';
        if (option == 'd')
            asked.own.folder = optarg;
        else if (option == 'i')
            fcntl(asked.input = number, F_SETFD, FD_CLOEXEC);
        else if (option == 'k')
            fcntl(number, F_SETFD, FD_CLOEXEC);
        else if (option == 'p' && asked.own.port_count < sizeof asked.own.ports / sizeof(unsigned))
            asked.own.ports[asked.own.port_count++] = (unsigned)number;
        else if (option == 'c')
            asked.cpu = number;
        else if (option == 't')
            asked.slice_ms = number;
        else if (option == 'l')
            asked.writable[asked.writable_count++] = optarg;
        else if (option == 'f') {
            ssize_t bytes = pread(number, program, sizeof program, 0);
            asked.filter = (struct sock_fprog){(unsigned short)(bytes / sizeof *program), program};
            close(number);
        }
    }
    asked.command = words + optind;
    return asked.own.folder && optind < count;
}

static void apply_variables(void)
{
    for (char **entry = environ; *entry;) {
        if (strncmp(*entry, FOR_THE_COMMAND, strlen(FOR_THE_COMMAND))) {
            entry++;
            continue;
        }
        char *setting = *entry + strlen(FOR_THE_COMMAND);
        unsetenv(strndup(*entry, strcspn(*entry, "=")));
        putenv(setting);
        entry = environ;
    }
}

static void require(bool done, const char *what)
{
    if (done)
        return;
    child_says->error = errno;
    child_says->failed = what;
    _exit(126);
}

static void share_a_cpu(void)
{
    static cpu_set_t cpus[MOST_CPUS / CPU_SETSIZE];
    CPU_SET_S((size_t)asked.cpu, sizeof cpus, cpus);
    if (sched_setaffinity(0, sizeof cpus, cpus))
        printf("refused %d the choice of a CPU\n", errno);
    /* A struct sched_attr. From Linux 6.12, its runtime is the length of an ordinary time slice. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice, priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } slice = {.size = sizeof slice, .nice = nice(0), .runtime_ns = asked.slice_ms * 1000000ULL};
    if (asked.slice_ms)
        syscall(SYS_sched_setattr, 0, &slice, 0);
}

static bool disable_speculation(long kind)
{
    return !prctl(PR_SET_SPECULATION_CTRL, kind, PR_SPEC_DISABLE, 0L, 0L);
}

/* Runs in the child: makes the change, waits for the order to go, and executes the command. */
static void become_command(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* A group of its own, so that a script's `kill 0` reaches only the script. */
    setpgid(0, 0);
    dup2(asked.input < 0 ? open("/dev/null", O_RDONLY | O_CLOEXEC) : asked.input, STDIN_FILENO);
    dup2(output.ends[1], STDOUT_FILENO);
    dup2(errors.ends[1], STDERR_FILENO);
    close(run.gate[1]);
    require(!asked.ssbd || disable_speculation(PR_SPEC_STORE_BYPASS), "SSBD");
    require(!asked.stibp || disable_speculation(PR_SPEC_INDIRECT_BRANCH), "STIBP");
    require(!asked.no_thp || !prctl(PR_SET_THP_DISABLE, 1L, 0L, 0L, 0L), "PR_SET_THP_DISABLE");
    if (asked.writable_count)
        fence_in(&asked.own, asked.writable, asked.writable_count);
    if (asked.filter.filter) {
        /* A program that the filter kills must leave no core file. */
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        /* Without SPEC_ALLOW, kernels before 5.16 also switch on speculation mitigations. */
        require(!prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) &&
                    !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                             &asked.filter),
                "the seccomp filter");
    }
    child_says->ready = true;
    for (char byte; !child_says->go;)
        if (!read(run.gate[0], &byte, 1) && !child_says->go)
            _exit(126);
    execvp(asked.command[0], asked.command);
    require(false, "to execute it");
}

/* This has a thread of its own, so that the child inherits a CPU and a filter that the starter lacks.
 * Until the child is ready nothing answers the watch, so it must make no call that is held. */
static void *fork_command(void *unused)
{
    if (asked.cpu >= 0)
        share_a_cpu();
    if (asked.watched && (run.listener = start_watch(&asked.own)) < 0)
        printf("unwatched %d\n", errno);
    run.contained = run.listener >= 0;
    if (!(run.first = fork()))
        become_command();
    return unused;
}

static bool start(void)
{
    pthread_t thread;
    child_says = mmap(NULL, sizeof *child_says, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                      -1, 0);
    if (child_says == MAP_FAILED || pipe2(output.ends, O_CLOEXEC) || pipe2(errors.ends, O_CLOEXEC) ||
        pipe2(run.gate, O_CLOEXEC) || (errno = pthread_create(&thread, NULL, fork_command, NULL)) ||
        pthread_join(thread, NULL) || run.first < 0)
        return false;
    /* With room to spare, the command seldom has to wait for its output to be read. */
    fcntl(output.ends[0], F_SETPIPE_SZ, 1 << 20);
    fcntl(output.ends[0], F_SETFL, O_NONBLOCK);
    fcntl(errors.ends[0], F_SETFL, O_NONBLOCK);
    for (siginfo_t ended = {0}; !child_says->ready && !ended.si_pid;) {
        usleep(SETTLING_US);
        waitid(P_PID, (id_t)run.first, &ended, WEXITED | WNOHANG | WNOWAIT);
    }
    printf("ready %d\n", run.first);
    return true;
}

bool is_descendant(pid_t process)
{
    while (process > 1) {
        char name[32], line[256] = {0}, *end_of_name;
        snprintf(name, sizeof name, "/proc/%d/stat", process);
        int file = open(name, O_RDONLY | O_CLOEXEC);
        bool found = read(file, line, sizeof line - 1) > 0 && (end_of_name = strrchr(line, ')'));
        close(file);
        if (!found || sscanf(end_of_name, ") %*c %d", &process) != 1)
            return false;
        if (process == getpid())
            return true;
    }
    return false;
}

static void signal_all(int number)
{
    run.terminated_ns = run.terminated_ns ? run.terminated_ns : now_ns(CLOCK_MONOTONIC);
    DIR *all = opendir("/proc");
    for (struct dirent *entry; all && (entry = readdir(all));)
        if (is_descendant(atoi(entry->d_name)))
            kill(atoi(entry->d_name), number);
    if (all)
        closedir(all);
}

/* If it has changed nothing outside, sees that it never will. Returns whether it may be ended. */
static bool seal(void)
{
    run.contained &= run.sealed || !has_unconnected_socket();
    run.sealed = run.contained;
    return run.sealed || asked.may_end;
}

/* Sends SIGTERM, and SIGKILL after a grace period, but only to a command that may be ended. */
static void go_on_ending(void)
{
    bool has_grace = run.terminated_ns && now_ns(CLOCK_MONOTONIC) - run.terminated_ns < GRACE_NS;
    if (run.ending && !run.gone && !has_grace && seal())
        signal_all(run.terminated_ns ? SIGKILL : SIGTERM);
}

static void obey(char order)
{
    clockid_t clock;
    bool may_end;
    switch (order) {
    case 'g': /* Go. Making the change, as by installing a filter, is no part of its time. */
        run.setup_ns = clock_getcpuclockid(run.first, &clock) ? 0 : now_ns(clock);
        run.began_ns = now_ns(CLOCK_MONOTONIC);
        child_says->go = true;
        close(run.gate[1]);
        break;
    case 's': /* Seal it if it has changed nothing, and say whether it is sealed and may be ended. */
        may_end = seal();
        printf("sealed %d %d\n", run.sealed, may_end);
        break;
    case 'w': /* Treat it as a writer, as a load is if its server writes. */
        run.contained = run.sealed = false;
        break;
    case 't': /* Terminate it as a server, which may write its files as it shuts down. */
        if (!run.terminated_ns)
            signal_all(SIGTERM);
        run.ending = true;
        break;
    case 'k': /* End it, whatever it has done. */
        asked.may_end = run.ending = true;
        break;
    case 'e': /* End it if it may be ended, and otherwise leave it to finish. */
        run.ending = true;
        asked.may_end |= !child_says->go;
        break;
    case 'q': /* Quit, once it has gone. */
        run.dismissed = true;
    }
}

static void abandon(void)
{
    run.abandoned = run.dismissed = true;
    seal();
    obey(asked.is_server ? 't' : 'e');
}

/* Reads what has come, and returns how much that was. */
static size_t drain(struct stream *stream)
{
    size_t at = stream->bytes % KEPT_BYTES;
    ssize_t count = read(stream->ends[0], (char *)stream->kept + at, KEPT_BYTES - at);
    if (count <= 0)
        return 0;
    /* A word at a time, which keeps up with any program. */
    for (size_t word = at / 8; word < (at + (size_t)count) / 8; word++)
        stream->digest = (stream->digest ^ stream->digest >> 32 ^ stream->kept[word]) * 0x100000001b3;
    stream->bytes += (uint64_t)count;
    return (size_t)count;
}

/* A trickle is read by the clock. Each small write would otherwise pay for waking the starter. */
static void follow(struct stream *stream, struct pollfd *polled)
{
    if (polled->fd >= 0 && !polled->revents)
        return;
    size_t count = drain(stream);
    polled->fd = count && count < TRICKLE_BYTES ? -1 : stream->ends[0];
}

static void report_stream(const char *kind, struct stream *stream, size_t most)
{
    static char last[KEPT_BYTES];
    while (drain(stream))
        continue;
    size_t count = stream->bytes < most ? stream->bytes : most;
    for (size_t i = 0; i < count; i++)
        last[i] = ((char *)stream->kept)[(stream->bytes - count + i) % KEPT_BYTES];
    report_text(kind, last, count);
}

static int64_t in_us(struct timeval time)
{
    return time.tv_sec * 1000000LL + time.tv_usec;
}

static int64_t reaped_cpu_us(struct rusage *used)
{
    getrusage(RUSAGE_CHILDREN, used);
    return in_us(used->ru_utime) + in_us(used->ru_stime);
}

static void report_end(int64_t ended_ns)
{
    struct rusage used;
    /* What it left running, such as a watchdog's sleep, adds to its time only by doing real work. */
    if (10 * run.exited_cpu_us >= 9 * reaped_cpu_us(&used) && run.exited_ns)
        ended_ns = run.exited_ns;
    has_unconnected_socket();
    if (child_says->failed)
        printf("refused %d %s\n", child_says->error, child_says->failed);
    report_stream("output", &output, KEPT_BYTES);
    report_stream("errors", &errors, 4096);
    uint64_t last_bytes = 0;
    memcpy(&last_bytes, &output.kept[output.bytes % KEPT_BYTES / 8], output.bytes % 8);
    printf("digest %" PRIu64 ":%" PRIx64 "\n", output.bytes, output.digest ^ last_bytes);
    printf("ended %d %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %ld %ld %ld %lu\n",
           run.terminated_ns != 0, ended_ns - run.began_ns, run.setup_ns, in_us(used.ru_utime),
           in_us(used.ru_stime), used.ru_maxrss, used.ru_minflt + used.ru_majflt,
           used.ru_nvcsw + used.ru_nivcsw, run.held_calls);
}

static void reap(void)
{
    int64_t woken_ns = now_ns(CLOCK_MONOTONIC);
    usleep(SETTLING_US);
    pid_t ended;
    for (int status; (ended = waitpid(-1, &status, WNOHANG | __WALL)) > 0;)
        if (ended == run.first && !run.terminated_ns) {
            run.exited_ns = woken_ns;
            run.exited_cpu_us = reaped_cpu_us(&(struct rusage){0});
            printf("exited %d\n", status);
        }
    if (ended < 0 && !run.gone)
        report_end(woken_ns);
    run.gone = ended < 0;
}

static void answer_watch(void)
{
    run.held_calls++;
    if (!answer_held_call(run.listener, run.sealed))
        return;
    if (run.sealed) {
        run.ending = true;
        signal_all(SIGKILL);
    } else {
        run.contained = false;
    }
}

static void serve(int signals)
{
    enum { ORDERS, CHILDREN, WATCH, OUTPUT, ERRORS, SOURCES };
    struct pollfd polled[SOURCES] = {
        {STDIN_FILENO, POLLIN, 0},   {signals, POLLIN, 0},        {run.listener, POLLIN, 0},
        {output.ends[0], POLLIN, 0}, {errors.ends[0], POLLIN, 0},
    };
    while (!(run.gone && run.dismissed)) {
        bool trickles = polled[OUTPUT].fd < 0 || polled[ERRORS].fd < 0;
        poll(polled, SOURCES, trickles ? 1 : run.ending && !run.gone ? ENDING_POLL_MS : -1);
        struct signalfd_siginfo told;
        char order;
        if (polled[CHILDREN].revents && read(signals, &told, sizeof told) > 0)
            reap();
        if (polled[WATCH].revents & POLLIN)
            answer_watch();
        else if (polled[WATCH].revents & POLLHUP)
            polled[WATCH].fd = -1;
        follow(&output, &polled[OUTPUT]);
        follow(&errors, &polled[ERRORS]);
        if (polled[ORDERS].revents && read(STDIN_FILENO, &order, 1) > 0) {
            obey(order);
        } else if (polled[ORDERS].revents) {
            polled[ORDERS].fd = -1;
            if (!run.dismissed)
                abandon();
        }
        go_on_ending();
    }
}

static int open_up(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)kind, (void)place;
    if (S_ISDIR(file->st_mode))
        chmod(path, 0700);
    return 0;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file, (void)kind, (void)place;
    remove(path);
    return 0;
}

int main(int count, char **words)
{
    if (!read_options(count, words)) {
        fputs("This program is for syscost's own use.\n", stderr);
        return 126;
    }
    apply_variables();
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Only its orders end the starter: without it, every watched call would fail. */
    sigset_t all, children;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1L);
    if (!start()) {
        printf("refused %d to start it\n", errno);
        return 126;
    }
    serve(signalfd(-1, &children, 0));
    if (run.abandoned && asked.owns_folder) {
        nftw(asked.own.folder, open_up, 16, FTW_PHYS | FTW_MOUNT);
        nftw(asked.own.folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    }
    return 0;
}
