/* Sees each call by which a program of any kind could change something outside its own folder.
 *
 * A seccomp filter holds those calls until the starter has read their arguments, and then they go
 * ahead unchanged. It is an observer, and no defence against a program that hides what it does.
 */
#include "starter.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#if defined(SECCOMP_USER_NOTIF_FLAG_CONTINUE) && defined(SYS_openat2) &&                          \
    (defined(__x86_64__) || defined(__aarch64__))

#ifdef __x86_64__
#define NATIVE_ARCHITECTURE 0xc000003e
#else
#define NATIVE_ARCHITECTURE 0xc00000b7
#endif
/* From newer headers. The calls have the same numbers on every CPU. */
enum { FCHMODAT2 = 452, SETXATTRAT = 463, REMOVEXATTRAT = 466, WAIT_KILLABLE_RECV = 1 << 5 };

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)
#define MOST_REPORTS 256
#define NONE -1

enum kind {
    CHANGES, OPENS, OPENS_BY_STRUCT, CREATES, MAKES, REMOVES, RENAMES, /* files */
    SOCKET, BINDS, CONNECTS, SIGNALS, GETS_SEGMENT, USES_SEGMENT, REACHES_OUT, HIDES,
    SETS_SIGCHLD, READS_AFFINITY, SETS_AFFINITY, /* harmless, but they decide how it can be measured */
};

/* `folder` and `path` are the numbers of arguments. An open's flags follow its path. */
static const struct watched {
    int number;
    enum kind kind;
    int folder, path;
    const char *name;
} calls[] = {
#define CALL(name, kind, folder, path) {SYS_##name, kind, folder, path, #name}
#define PLAIN(name, kind) {SYS_##name, kind, NONE, NONE, #name}
    CALL(openat, OPENS, 0, 1),           CALL(openat2, OPENS_BY_STRUCT, 0, 1),
    CALL(mkdirat, MAKES, 0, 1),          CALL(mknodat, MAKES, 0, 1),
    CALL(symlinkat, MAKES, 1, 2),        CALL(unlinkat, REMOVES, 0, 1),
    CALL(linkat, RENAMES, 0, 1),         CALL(renameat2, RENAMES, 0, 1),
    CALL(renameat, RENAMES, 0, 1),       CALL(truncate, CHANGES, NONE, 0),
    CALL(fchmodat, CHANGES, 0, 1),       CALL(fchmod, CHANGES, 0, NONE),
    CALL(fchownat, CHANGES, 0, 1),       CALL(fchown, CHANGES, 0, NONE),
    CALL(utimensat, CHANGES, 0, 1),      {FCHMODAT2, CHANGES, 0, 1, ""},
    CALL(setxattr, CHANGES, NONE, 0),    CALL(lsetxattr, CHANGES, NONE, 0),
    CALL(removexattr, CHANGES, NONE, 0), CALL(lremovexattr, CHANGES, NONE, 0),
    CALL(fsetxattr, CHANGES, 0, NONE),   CALL(fremovexattr, CHANGES, 0, NONE),
    {SETXATTRAT, CHANGES, 0, 1, ""},     {REMOVEXATTRAT, CHANGES, 0, 1, ""},
#ifdef SYS_open
    CALL(open, OPENS, NONE, 0),          CALL(creat, CHANGES, NONE, 0),
    CALL(mkdir, MAKES, NONE, 0),         CALL(mknod, MAKES, NONE, 0),
    CALL(symlink, MAKES, NONE, 1),       CALL(link, RENAMES, NONE, 0),
    CALL(unlink, REMOVES, NONE, 0),      CALL(rmdir, REMOVES, NONE, 0),
    CALL(rename, RENAMES, NONE, 0),      CALL(chmod, CHANGES, NONE, 0),
    CALL(chown, CHANGES, NONE, 0),       CALL(lchown, CHANGES, NONE, 0),
    CALL(utime, CHANGES, NONE, 0),       CALL(utimes, CHANGES, NONE, 0),
    CALL(futimesat, CHANGES, 0, 1),
#endif
    PLAIN(socket, SOCKET),               PLAIN(bind, BINDS),
    PLAIN(connect, CONNECTS),            PLAIN(kill, SIGNALS),
    PLAIN(rt_sigqueueinfo, SIGNALS),     PLAIN(pidfd_send_signal, SIGNALS),
    PLAIN(shmget, GETS_SEGMENT),         PLAIN(shmat, USES_SEGMENT),
    PLAIN(shmctl, USES_SEGMENT),         PLAIN(semget, REACHES_OUT),
    PLAIN(semop, REACHES_OUT),           PLAIN(semtimedop, REACHES_OUT),
    PLAIN(semctl, REACHES_OUT),          PLAIN(msgget, REACHES_OUT),
    PLAIN(msgsnd, REACHES_OUT),          PLAIN(msgrcv, REACHES_OUT),
    PLAIN(msgctl, REACHES_OUT),          PLAIN(mq_open, REACHES_OUT),
    PLAIN(mq_unlink, REACHES_OUT),       PLAIN(ptrace, REACHES_OUT),
    PLAIN(process_vm_writev, REACHES_OUT), PLAIN(pidfd_getfd, REACHES_OUT),
    PLAIN(add_key, REACHES_OUT),         PLAIN(keyctl, REACHES_OUT),
    PLAIN(bpf, REACHES_OUT),             PLAIN(mount, REACHES_OUT),
    PLAIN(move_mount, REACHES_OUT),      PLAIN(umount2, REACHES_OUT),
    PLAIN(swapon, REACHES_OUT),          PLAIN(swapoff, REACHES_OUT),
    PLAIN(io_uring_setup, HIDES),        PLAIN(open_by_handle_at, HIDES),
    PLAIN(chroot, HIDES),                PLAIN(pivot_root, HIDES),
    PLAIN(setns, HIDES),                 PLAIN(rt_sigaction, SETS_SIGCHLD),
    PLAIN(sched_getaffinity, READS_AFFINITY), PLAIN(sched_setaffinity, SETS_AFFINITY),
};

/* The commonest calls that are harmless in the 32-bit tables of both x86 and Arm: exit, read, write,
 * close, lseek, getpid, brk, getppid, munmap, mmap2, gettid and futex. Any other is held. */
static const unsigned harmless_32_bit[] = {1, 3, 4, 6, 19, 20, 45, 64, 91, 192, 224, 240};

static const struct own *own;
/* The call that is held, whether it reaches outside, and whether it will be let go if it does. */
static struct seccomp_notif held;
static bool reaches_out, is_sealed;
/* The thread that has made a datagram socket, and has not yet said where it is to send. */
static unsigned unconnected;

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* Reports each thing once, and only so many of them. */
static void note(const char *kind, const char *text)
{
    static char *noted[MOST_REPORTS];
    static unsigned count;
    for (unsigned i = 0; i < count; i++)
        if (!strcmp(noted[i], *text ? text : kind))
            return;
    if (count < MOST_REPORTS || !*text)
        report_text(kind, text, strlen(text));
    if (count < MOST_REPORTS)
        noted[count++] = strdup(*text ? text : kind);
}

static void note_outside(const char *kind, const char *text)
{
    reaches_out = true;
    if (!is_sealed)
        note(kind, text);
}

static bool read_argument(int argument, void *into, size_t most)
{
    char name[64];
    snprintf(name, sizeof name, "/proc/%u/mem", held.pid);
    int memory = open(name, O_RDONLY | O_CLOEXEC);
    bool was_read = pread(memory, into, most, (off_t)held.data.args[argument]) > 0;
    close(memory);
    if (!was_read)
        note_outside("hidden", "runs a process whose memory may not be read");
    return was_read;
}

/* Gives a path that leads this process to the file that `path` names in the held thread. */
static void translate(int folder, const char *path, char *into, size_t size)
{
    static const char *const aliases[][2] = {
        {"/proc/self/", ""},     {"/proc/thread-self/", ""}, {"/dev/fd/", "fd/"},
        {"/dev/stdin", "fd/0"}, {"/dev/stdout", "fd/1"},    {"/dev/stderr", "fd/2"},
    };
    if (path[0] == '/')
        snprintf(into, size, "%s", path);
    else if (folder == AT_FDCWD)
        snprintf(into, size, "/proc/%u/cwd/%s", held.pid, path);
    else
        snprintf(into, size, "/proc/%u/fd/%d%s%s", held.pid, folder, *path ? "/" : "", path);
    for (size_t i = 0; i < COUNT(aliases); i++)
        if (starts_with(path, aliases[i][0]))
            snprintf(into, size, "/proc/%u/%s%s", held.pid, aliases[i][1],
                     path + strlen(aliases[i][0]));
}

static bool is_harmless(const char *real, const struct stat *file)
{
    /* /dev/null, zero, full, random and urandom; then /dev/tty and /dev/ptmx. */
    unsigned kind = major(file->st_rdev), unit = minor(file->st_rdev);
    if (S_ISCHR(file->st_mode))
        return (kind == 1 && unit >= 3 && unit <= 9 && unit != 4) || (kind == 5 && unit != 1);
    /* The JVM's statistics and Python's bytecode are caches, which they keep safe themselves. */
    return starts_with(real, "/tmp/hsperfdata_") || strstr(real, "/__pycache__") ||
           (starts_with(real, "/proc/") && is_descendant(atoi(real + strlen("/proc/"))));
}

/* Whether this is POSIX shared memory that the command has made, or now makes, with O_EXCL. */
static bool is_own_shared_memory(const char *real, bool is_new)
{
    static char *made[MOST_REPORTS];
    static unsigned count;
    if (!starts_with(real, "/dev/shm/") || strchr(real + strlen("/dev/shm/"), '/'))
        return false;
    for (unsigned i = 0; i < count; i++)
        if (!strcmp(made[i], real))
            return true;
    return is_new && count < MOST_REPORTS && (made[count++] = strdup(real));
}

static void note_path(int folder, const char *path, enum kind kind)
{
    char given[2 * PATH_MAX], real[2 * PATH_MAX];
    struct stat link, file = {0};
    translate(folder, path, given, sizeof given);
    bool exists = !lstat(given, &link), leads_on = !stat(given, &file);
    if (kind == (exists ? MAKES : REMOVES))
        return;
    /* Removing or renaming a symbolic link changes the link, and not the file that it leads to. */
    bool follows = kind != REMOVES && kind != RENAMES;
    if (follows && leads_on && !realpath(given, real))
        return; /* It has no name, as a pipe has none. */
    if (!follows || !leads_on) {
        char parent[sizeof given], name[sizeof given];
        if (!realpath(dirname(strcpy(parent, given)), real))
            return;
        strncat(strcat(real, real[1] ? "/" : ""), basename(strcpy(name, given)), NAME_MAX);
        file = exists ? link : file;
    }
    /* A dangling symbolic link, or another hard link, may lead out of the folder. */
    bool linked = follows && (S_ISLNK(file.st_mode) || (S_ISREG(file.st_mode) && file.st_nlink > 1));
    size_t length = strlen(own->folder);
    bool inside = starts_with(real, own->folder) && (!real[length] || real[length] == '/');
    if (!linked && !inside && is_own_shared_memory(real, kind == CREATES && !exists))
        note_outside("shared_memory", "");
    else if ((linked || !inside) && !is_harmless(real, &file))
        note_outside("file", real);
}

static void note_file(int folder, int path, enum kind kind)
{
    char text[PATH_MAX + 1] = {0};
    if (path == NONE || !held.data.args[path] || read_argument(path, text, PATH_MAX))
        note_path(folder == NONE ? AT_FDCWD : (int)held.data.args[folder], text, kind);
}

static void note_open(const struct watched *call)
{
    uint64_t flags = held.data.args[call->path + 1];
    if (call->kind == OPENS_BY_STRUCT && !read_argument(call->path + 1, &flags, sizeof flags))
        return;
    if (flags & WRITING && (flags & O_TMPFILE) != O_TMPFILE)
        note_file(call->folder, call->path, flags & O_CREAT && flags & O_EXCL ? CREATES : CHANGES);
}

static void note_port(enum kind kind, const char *host, unsigned port)
{
    static const char *const local[] = {"127.", "::ffff:127.", "0.0.0.0"};
    bool is_local = !strcmp(host, "::1") || !strcmp(host, "::"), is_own = false;
    for (size_t i = 0; i < COUNT(local); i++)
        is_local |= starts_with(host, local[i]);
    for (unsigned i = 0; i < own->port_count; i++)
        is_own |= own->ports[i] == port;
    char text[INET6_ADDRSTRLEN + 16];
    if (kind == CONNECTS && !(is_local && is_own)) {
        snprintf(text, sizeof text, "port %u of %.45s", port, host);
        note_outside("connection", text);
    } else if (kind == BINDS && port && !is_own) {
        snprintf(text, sizeof text, "port %u", port);
        note("address", text);
    }
}

static void note_address(enum kind kind)
{
    union {
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        char ended[sizeof(struct sockaddr_storage) + 1];
    } address = {0};
    size_t length = (socklen_t)held.data.args[2];
    if (length <= sizeof(sa_family_t) || length >= sizeof address || !read_argument(1, &address, length))
        return;
    char text[2 * PATH_MAX], real[PATH_MAX], *path = address.local.sun_path;
    int family = address.local.sun_family;
    if (family == AF_INET || family == AF_INET6) {
        inet_ntop(family, family == AF_INET ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr,
                  text, sizeof text);
        note_port(kind, text, ntohs(address.v4.sin_port));
    } else if (family == AF_UNIX && !*path) {
        *path = '@';
        (kind == BINDS ? note : note_outside)(kind == BINDS ? "address" : "connection", path);
    } else if (family == AF_UNIX && kind == BINDS) {
        note_path(AT_FDCWD, path, MAKES);
    } else if (family == AF_UNIX) {
        /* libc tries nscd's socket, which is seldom there. */
        translate(AT_FDCWD, path, text, sizeof text);
        if (realpath(text, real) && !starts_with(real, own->folder))
            note_outside("connection", real);
    } else if (kind == CONNECTS && family != AF_UNSPEC && family != AF_NETLINK) {
        note_outside("connection", "an address that is not TCP's or a Unix socket's");
    }
}

bool has_unconnected_socket(void)
{
    if (unconnected)
        note_outside("call", "socket(SOCK_DGRAM)");
    return unconnected;
}

/* A datagram socket may send anywhere, by calls that are too frequent to hold. One that is
 * connected at once, as getaddrinfo's is, is judged by its address. */
static void note_socket(void)
{
    int family = (int)held.data.args[0], type = (int)held.data.args[1] & 0xf;
    /* libc asks the kernel for the machine's addresses in this way. */
    bool asks_routes = family == AF_NETLINK && held.data.args[2] == NETLINK_ROUTE;
    if (type != SOCK_STREAM && type != SOCK_SEQPACKET && !asks_routes)
        unconnected = held.pid;
    if (is_sealed)
        has_unconnected_socket();
}

static void note_signal(const struct watched *call)
{
    pid_t target = abs((pid_t)held.data.args[0]);
    bool by_number = call->number != SYS_pidfd_send_signal;
    if ((int)held.data.args[1] && !(by_number && (!target || is_descendant(target))))
        note_outside("call", call->name);
}

/* A System V segment is the command's own if it makes it anew, or if one of its processes did. */
static void note_segment(const struct watched *call)
{
    struct shmid_ds segment;
    int key_or_id = (int)held.data.args[0], flags = (int)held.data.args[2];
    bool is_own = call->kind == GETS_SEGMENT
                      ? key_or_id == IPC_PRIVATE || (flags & IPC_CREAT && flags & IPC_EXCL)
                      : !shmctl(key_or_id, IPC_STAT, &segment) && is_descendant(segment.shm_cpid);
    note_outside(is_own ? "shared_memory" : "call", is_own ? "" : call->name);
}

static void note_sigchld(void)
{
    struct { uint64_t handler, flags; } action;
    if (held.data.args[1] && read_argument(1, &action, sizeof action) &&
        (action.handler == (uintptr_t)SIG_IGN || action.flags & SA_NOCLDWAIT))
        note("unwaited", "");
}

static void note_call(const struct watched *call)
{
    char text[64];
    switch (call->kind) {
    case OPENS:
    case OPENS_BY_STRUCT:
        return note_open(call);
    case RENAMES:
        note_file(call->folder == NONE ? NONE : 2, call->folder == NONE ? 1 : 3, RENAMES);
        return note_file(call->folder, call->path, RENAMES);
    case SOCKET:
        return note_socket();
    case BINDS:
    case CONNECTS:
        return note_address(call->kind);
    case SIGNALS:
        return note_signal(call);
    case GETS_SEGMENT:
    case USES_SEGMENT:
        return note_segment(call);
    case REACHES_OUT:
        return note_outside("call", call->name);
    case HIDES:
        snprintf(text, sizeof text, "calls %s", call->name);
        return note_outside("hidden", text);
    case SETS_SIGCHLD:
        return note_sigchld();
    case READS_AFFINITY:
        return note("reads_affinity", "");
    case SETS_AFFINITY:
        return note("sets_affinity", "");
    default:
        return note_file(call->folder, call->path, call->kind);
    }
}

bool answer_held_call(int listener, bool sealed)
{
    memset(&held, 0, sizeof held);
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &held))
        return false;
    reaches_out = false;
    is_sealed = sealed;
    if (held.pid == unconnected && held.data.nr == SYS_connect)
        unconnected = 0;
    has_unconnected_socket();
    if (held.data.arch != NATIVE_ARCHITECTURE)
        note_outside("hidden", "makes 32-bit calls");
    else
        for (const struct watched *call = calls; call < calls + COUNT(calls); call++)
            if (call->number == held.data.nr)
                note_call(call);
    struct seccomp_notif_resp reply = {.id = held.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (!(reaches_out && sealed))
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    return reaches_out;
}

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define FIELD(name) offsetof(struct seccomp_data, name)
#define ARGUMENT(number) (FIELD(args) + 8u * (number))
#define IF(test, value, skipped) BPF_JUMP(BPF_JMP | test, value, 0, skipped)
#define HOLD BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define APPEND(...)                                                                                \
    do {                                                                                           \
        const struct sock_filter more[] = {__VA_ARGS__};                                           \
        memcpy(program + length, more, sizeof more);                                               \
        length += COUNT(more);                                                                     \
    } while (0)

static int install_filter(unsigned long flags)
{
    struct sock_filter program[5 * COUNT(calls) + 2 * COUNT(harmless_32_bit) + 6];
    unsigned short length = 0;
    APPEND(LOAD(FIELD(arch)),
           BPF_JUMP(BPF_JMP | BPF_JEQ, NATIVE_ARCHITECTURE, 2 * COUNT(harmless_32_bit) + 2, 0),
           LOAD(FIELD(nr)));
    for (size_t i = 0; i < COUNT(harmless_32_bit); i++)
        APPEND(IF(BPF_JEQ, harmless_32_bit[i], 1), ALLOW);
    APPEND(HOLD, LOAD(FIELD(nr)));
    for (const struct watched *call = calls; call < calls + COUNT(calls); call++)
        if (call->kind == OPENS)
            APPEND(IF(BPF_JEQ, call->number, 4), LOAD(ARGUMENT(call->path + 1)),
                   IF(BPF_JSET, WRITING, 1), HOLD, ALLOW);
        else if (call->kind == SETS_SIGCHLD)
            APPEND(IF(BPF_JEQ, call->number, 4), LOAD(ARGUMENT(0)), IF(BPF_JEQ, SIGCHLD, 1), HOLD,
                   ALLOW);
        else
            APPEND(IF(BPF_JEQ, call->number, 1), HOLD);
    APPEND(ALLOW);
    flags |= SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags,
                        &(struct sock_fprog){length, program});
}

static int kernel_version(void)
{
    struct utsname system;
    int major = 0, minor = 0;
    if (!uname(&system))
        sscanf(system.release, "%d.%d", &major, &minor);
    return 100 * major + minor;
}

int start_watch(const struct own *its_own)
{
    own = its_own;
    /* Before Linux 5.5 a held call could not be let go. From 5.19, fewer signals interrupt it. */
    errno = ENOSYS;
    if (kernel_version() < 505)
        return -1;
    unsigned long flags = kernel_version() >= 519 ? WAIT_KILLABLE_RECV : 0;
    int listener = install_filter(flags);
    if (listener < 0 && errno == EACCES && !prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L))
        listener = install_filter(flags);
    return listener;
}

#else

int start_watch(const struct own *own)
{
    (void)own;
    errno = ENOSYS;
    return -1;
}

bool answer_held_call(int listener, bool sealed)
{
    return (void)listener, sealed;
}

bool has_unconnected_socket(void)
{
    return false;
}

#endif
