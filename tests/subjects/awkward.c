/* Usage: awkward MODE [FILE]. Ordinary programs that a careless launcher harms or misjudges.
 * With MORE in the environment, each does what its comment says. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
static int more;
static void *volatile kept;

static void work(long millions)
{
    for (unsigned long state = 1, steps = millions * 1000000; steps--; state = state * state + 3)
        __asm__ volatile("" : "+r"(state));
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *work_a_while(void *unused)
{
    work(30);
    return unused;
}

static void *sleep_for_ever(void *unused)
{
    pause();
    return unused;
}

static int cpus(void)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    return CPU_COUNT(&allowed) > 1 ? 2 : 1;
}

/* One blocking write, during which a child ends. It notes how much was written, and has no signal
 * handler, so that is always everything. */
static int write_whole(const char *log)
{
    static char block[2 * MIB];
    int ends[2];
    if (pipe(ends))
        return 1;
    if (!fork())
        usleep(20000), _exit(0);
    if (!fork()) {
        for (close(ends[1]); read(ends[0], block, 65536) > 0;)
            work(3);
        _exit(0);
    }
    long written = write(ends[1], block, sizeof block);
    for (close(ends[1]); wait(NULL) > 0;)
        continue;
    if (log)
        fprintf(fopen(log, "a"), "%ld\n", written);
    return written != sizeof block;
}

/* Its children are reaped by the kernel. MORE: they do three times the work. */
static void unwaited(int flags)
{
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = flags ? SIG_DFL : SIG_IGN, .sa_flags = flags},
              NULL);
    for (int child = 0; child < 10; child++, wait(NULL))
        if (!fork())
            work(more ? 6 : 2), _exit(0);
}

/* A parent and its child share 32 MiB. MORE: the child has a copy. */
static void share_memory(void)
{
    kept = memset(malloc(32 * MIB), 1, 32 * MIB);
    if (!fork()) {
        if (more)
            memset(kept, 2, 32 * MIB);
        usleep(150000), _exit(0);
    }
    wait(NULL);
}

/* Writes to 32 MiB over and over, with a call after each pass, and so has no faults once started. */
static void rewrite_memory(long passes)
{
    volatile char *pages = mmap(NULL, 32 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, 32 * MIB, MADV_NOHUGEPAGE);
    for (; passes--; getppid())
        for (long at = 0; at < 32 * MIB; at += 4096)
            pages[at]++;
}

int main(int count, char **words)
{
    pthread_t thread;
    more = getenv("MORE") != NULL;
#define MODE(name) (strcmp(words[1], name) == 0)
    if (MODE("write-whole"))
        return write_whole(words[2]);
    if (MODE("ignores-children") || MODE("no-child-wait"))
        unwaited(MODE("no-child-wait") ? SA_NOCLDWAIT : 0);
    if (MODE("shares-memory"))
        share_memory();
    if (MODE("rewrites-memory"))
        rewrite_memory(count > 2 ? atol(words[2]) : -1);
    /* Each of these is sized to its CPUs. */
    if (MODE("sized-work"))
        work(30 * cpus());
    if (MODE("sized-output"))
        printf("%d\n", cpus()), work(30);
    if (MODE("sized-threads")) {
        for (int left = cpus(); left--;)
            pthread_create(&thread, NULL, sleep_for_ever, NULL);
        work(60);
    }
    /* MORE: the same work is shared between two threads. */
    if (MODE("parallel") && more)
        pthread_create(&thread, NULL, work_a_while, NULL), work(30), pthread_join(thread, NULL);
    if (MODE("parallel") && !more)
        work(60);
    /* MORE: it sleeps too. */
    if (MODE("waits"))
        work(20), more && usleep(60000);
    if (MODE("set-time"))
        for (double start = now_s(); now_s() < start + 0.3;)
            continue;
    if (MODE("grows"))
        for (;; usleep(1000), work(1))
            kept = memset(malloc(1 << 16), 1, 1 << 16);
#ifdef __x86_64__
    /* Call 20 is getpid in the 32-bit table, and writev in the 64-bit one. */
    for (long left = 2000, number; MODE("32-bit") && left--;)
        __asm__ volatile("int $0x80" : "=a"(number) : "a"(20L) : "r8", "r9", "r10", "r11");
#endif
    return 0;
}
