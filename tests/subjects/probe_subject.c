/* Usage: probe_subject MODE [FILE or COUNT]. A program whose behaviour the probe's tests know. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void make_four_calls(void)
{
    static int zero;
    char byte;
    zero = zero ? zero : open("/dev/zero", O_RDONLY);
    for (int i = 0; i < 3; i++)
        if (read(zero, &byte, 1) != 1)
            abort();
    getppid();
}

/* 200,000 calls a second, on any machine. */
static void *steady(void *unused)
{
    for (;;) {
        long start = now_ns();
        make_four_calls();
        while (now_ns() < start + 20000)
            ;
    }
    return unused;
}

static void compute_briefly(void)
{
    for (long start = now_ns(); now_ns() < start + 50000;)
        ;
}

static void *compute(void *unused)
{
    for (volatile long count = 0;;)
        count++;
    return unused;
}

/* Threads on one CPU get equal shares of it, whatever else is running. */
static void keep_to_one_cpu(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

/* The same calls, and then dependent reads of 256 pages, which take no notice of the time. */
static void fixed_work(void)
{
    enum { PAGES = 256, SPACING = 4096 + 64 };
    volatile char *pages = memset(malloc(PAGES * SPACING), 1, PAGES * SPACING);
    for (;;) {
        make_four_calls();
        for (int page = 0; page < PAGES; page += pages[page * 77 % PAGES * SPACING])
            ;
    }
}

/* Reads that many pages between each two calls, of ten times as many that it holds. */
static void touch(long count)
{
    size_t bytes = (size_t)(10 * count * getpagesize());
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(start, bytes, MADV_NOHUGEPAGE);
    volatile char *pages = memset(start, 1, bytes);
    for (long turn = 0, size = getpagesize();; turn = (turn + 1) % 10, getppid())
        for (long page = 0; page < count; page++)
            pages[(turn * count + page) * size];
}

/* With _FORTIFY_SOURCE, `size` is checked as it runs. */
static void less_common_calls(size_t size)
{
    char block[512];
    struct statx file;
    int zero = open("/dev/zero", O_RDONLY), folder = open("/", O_RDONLY);
    for (struct timespec none = {0}; read(zero, block, size) > 0;) {
        select(0, NULL, NULL, NULL, &(struct timeval){0});
        ppoll(NULL, 0, &none, NULL);
        statx(folder, "", AT_EMPTY_PATH, STATX_SIZE, &file);
        getdents64(folder, block, sizeof block);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &none, NULL);
    }
}

/* Nine calls in ten are cheap, and the tenth takes most of the time. */
static void one_dear_call(void)
{
    static char block[1 << 18];
    for (int zero = open("/dev/zero", O_RDWR); read(zero, block, sizeof block) > 0;)
        for (int i = 0; i < 9; i++)
            if (write(zero, block, 10) < 0)
                return;
}

/* Takes about half a second to fill 64 MiB, and then goes round and round it. */
static void grow_and_roam(void)
{
    enum { BYTES = 64 << 20 };
    char *start = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(start, BYTES, MADV_NOHUGEPAGE);
    for (long at = 0; at < BYTES; at += 1 << 20, usleep(7000))
        memset(start + at, 1, 1 << 20);
    for (;; getppid())
        for (long at = 0; at < BYTES; at += 4096)
            ((volatile char *)start)[at];
}

/* Fails if a call is ever cut short, as a careless tracer would cut it. */
static int wait_exactly(void)
{
    struct epoll_event event;
    for (int watch = epoll_create1(0);; getppid())
        if (epoll_wait(watch, &event, 1, 1) || usleep(100))
            return 1;
}

/* Work arrives by the clock, and each poll takes all that has come. */
static void batching(void)
{
    for (long done = now_ns();; poll(NULL, 0, 0))
        for (long now = now_ns(), most = 64; done < now; done = --most ? done + 3000 : now)
            getppid();
}

static void *wait_for_ever(void *ends)
{
    char byte;
    return read(*(int *)ends, &byte, 1) ? NULL : ends;
}

static int cancel_a_waiting_thread(void)
{
    int ends[2];
    void *result;
    pthread_t thread;
    if (pipe(ends) || pthread_create(&thread, NULL, wait_for_ever, ends) || usleep(20000))
        return 1;
    return pthread_cancel(thread) || pthread_join(thread, &result) || result != PTHREAD_CANCELED;
}

/* Leaves a grandchild in a session of its own that ignores SIGTERM, and then hangs. */
static void stubborn(void)
{
    if (!fork()) {
        setsid();
        signal(SIGTERM, SIG_IGN);
        if (fork())
            _exit(0);
        prctl(PR_SET_NAME, "orphan");
    }
    for (;;)
        pause();
}

/* Each of these writes 20 lines of "x" over a file, in about a second. */
static void append_with_stdio(const char *path)
{
    for (int line = 0; line < 20; line++, usleep(50000)) {
        FILE *file = fopen(path, line ? "a" : "w");
        fputs("x\n", file);
        fclose(file);
    }
}

static void write_through_a_mapping(const char *path)
{
    int file = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR);
    char *lines = mmap(NULL, 40, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    for (int line = 0; line < 20; line++, usleep(50000))
        memcpy(lines + 2 * line, "x\n", 2);
}

static void *call_for_a_while(void *unused)
{
    for (long start = now_ns(); now_ns() < start + 600000000;)
        getppid();
    return unused;
}

int main(int count, char **words)
{
    pthread_t thread;
#define MODE(name) (strcmp(words[1], name) == 0)
    if (MODE("cancel"))
        return cancel_a_waiting_thread();
    if (MODE("stubborn"))
        stubborn();
    if (MODE("stdio") && count > 2)
        append_with_stdio(words[2]);
    if (MODE("mapping") && count > 2)
        write_through_a_mapping(words[2]);
    if (MODE("threads")) {
        for (int i = 0; i < 3; i++)
            pthread_create(&thread, NULL, call_for_a_while, NULL);
        pthread_join(thread, NULL);
    }
    if (MODE("touch") && count > 2)
        touch(atol(words[2]));
    if (MODE("uncommon"))
        less_common_calls((size_t)count);
    if (MODE("dear"))
        one_dear_call();
    if (MODE("roam"))
        grow_and_roam();
    if (MODE("exact"))
        return wait_exactly();
    if (MODE("compute"))
        compute(NULL);
    if (MODE("batching"))
        batching();
    if (MODE("finite"))
        for (int i = 0; i < (count > 2 ? atoi(words[2]) : 2000); i++)
            getppid();
    if (MODE("child") && fork())
        pause();
    if (MODE("fixed") || MODE("child"))
        fixed_work();
    if (MODE("diluted"))
        keep_to_one_cpu(), pthread_create(&thread, NULL, steady, NULL), compute(NULL);
    if (MODE("slow-start"))
        for (long start = now_ns(); now_ns() < start + 300000000;)
            *(volatile char *)malloc(4096) = 1, compute_briefly();
    if (MODE("steady") || MODE("slow-start"))
        steady(NULL);
    return 0;
}
