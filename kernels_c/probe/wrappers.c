/* Stands in for the libc functions that are one syscall and nothing more.
 *
 * They make the call themselves: finding libc's own would take dlsym, which can deadlock with an
 * allocator that is starting up. What libc calls internally, as stdio does, is not seen. */
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/time.h>

static long finish(long result)
{
    if ((unsigned long)result < -4095UL)
        return result;
    errno = (int)-result;
    return -1;
}

/* Both ABIs pass these in registers, so one signature serves all, variadic ones too. The upper
 * half of an int's register is unspecified, so the table casts where the kernel reads a long. */
#define WRAP(symbol, number, traits, ...)                                                         \
    __attribute__((visibility("default"))) long wrap_##symbol(long, long, long, long, long, long) \
        __asm__(#symbol);                                                                         \
    long wrap_##symbol(long a, long b, long c, long d, long e, long f)                            \
    {                                                                                             \
        (void)a, (void)b, (void)c, (void)d, (void)e, (void)f;                                     \
        return finish(make_call(&(struct call){number, {__VA_ARGS__}}, traits));                  \
    }
#define SAME(name, traits, ...) WRAP(name, SYS_##name, traits, __VA_ARGS__)
/* With the name that the function has under _FILE_OFFSET_BITS=64. */
#define BOTH(symbol, number, traits, ...)                                                         \
    WRAP(symbol, number, traits, __VA_ARGS__) WRAP(symbol##64, number, traits, __VA_ARGS__)

/* What _FORTIFY_SOURCE makes of a call whose buffer has a known size. */
extern void __chk_fail(void) __attribute__((noreturn));
static long checked(long wanted, long room)
{
    if ((unsigned long)wanted > (unsigned long)room)
        __chk_fail();
    return wanted;
}

/* The kernel counts this timeout down, and libc hides that from its caller. */
#define COPY(timeout) (timeout ? (long)(struct timespec[]){*(struct timespec *)timeout} : 0)
#define POLLFD_BYTES 8

#define IO (CANCELS | MOVES_BYTES)
#define SLEEP (CANCELS | WAITS)
#define SIGNAL_SET_BYTES 8

SAME(read, IO, a, b, c)
SAME(write, IO, a, b, c)
SAME(readv, IO, (int)a, b, (int)c)
SAME(writev, IO, (int)a, b, (int)c)
BOTH(pread, SYS_pread64, IO, a, b, c, d)
BOTH(pwrite, SYS_pwrite64, IO, a, b, c, d)
BOTH(preadv, SYS_preadv, IO, (int)a, b, (int)c, d)
BOTH(pwritev, SYS_pwritev, IO, (int)a, b, (int)c, d)
BOTH(sendfile, SYS_sendfile, MOVES_BYTES, a, b, c, d)
SAME(splice, IO, a, b, c, d, e, f)
SAME(copy_file_range, IO, a, b, c, d, e, f)

WRAP(recv, SYS_recvfrom, IO, a, b, c, d)
WRAP(send, SYS_sendto, IO, a, b, c, d)
SAME(recvfrom, IO, a, b, c, d, e, f)
SAME(sendto, IO, a, b, c, d, e, f)
SAME(recvmsg, IO, a, b, c)
SAME(sendmsg, IO, a, b, c)
SAME(recvmmsg, IO, a, b, c, d, e)
SAME(sendmmsg, IO, a, b, c, d)
WRAP(__read_chk, SYS_read, IO, a, b, checked(c, d))
WRAP(__pread_chk, SYS_pread64, IO, a, b, checked(c, e), d)
WRAP(__pread64_chk, SYS_pread64, IO, a, b, checked(c, e), d)
WRAP(__recv_chk, SYS_recvfrom, IO, a, b, checked(c, d), e)
SAME(socket, 0, a, b, c)
SAME(connect, CANCELS, a, b, c)
SAME(accept, CANCELS, a, b, c)
SAME(accept4, CANCELS, a, b, c, d)
SAME(shutdown, 0, a, b)
SAME(getsockopt, 0, a, b, c, d, e)
SAME(setsockopt, 0, a, b, c, d, e)
SAME(getsockname, 0, a, b, c)
SAME(getpeername, 0, a, b, c)

BOTH(open, SYS_openat, CANCELS, AT_FDCWD, a, b, c)
BOTH(openat, SYS_openat, CANCELS, a, b, c, d)
BOTH(creat, SYS_openat, CANCELS, AT_FDCWD, a, O_CREAT | O_WRONLY | O_TRUNC, b)
/* What _FORTIFY_SOURCE makes of an open without a mode. */
WRAP(__open_2, SYS_openat, CANCELS, AT_FDCWD, a, b)
WRAP(__open64_2, SYS_openat, CANCELS, AT_FDCWD, a, b)
WRAP(__openat_2, SYS_openat, CANCELS, a, b, c)
WRAP(__openat64_2, SYS_openat, CANCELS, a, b, c)
SAME(close, CANCELS, a)
BOTH(lseek, SYS_lseek, 0, a, b, c)
BOTH(fcntl, SYS_fcntl, (int)b == F_SETLKW || (int)b == F_OFD_SETLKW ? CANCELS : 0, a, b, c)
SAME(ioctl, 0, a, b, c)
SAME(flock, 0, a, b)
BOTH(fstat, SYS_fstat, 0, a, b)
BOTH(stat, SYS_newfstatat, 0, AT_FDCWD, a, b)
BOTH(lstat, SYS_newfstatat, 0, AT_FDCWD, a, b, AT_SYMLINK_NOFOLLOW)
BOTH(fstatat, SYS_newfstatat, 0, a, b, c, d)
SAME(statx, 0, a, b, c, d, e)
SAME(getdents64, 0, a, b, (unsigned long)c > INT32_MAX ? INT32_MAX : c)
BOTH(fstatfs, SYS_fstatfs, 0, a, b)
SAME(fchdir, 0, a)
SAME(fsync, CANCELS, a)
SAME(fdatasync, CANCELS, a)
BOTH(ftruncate, SYS_ftruncate, 0, a, b)
BOTH(truncate, SYS_truncate, 0, a, b)
SAME(unlinkat, 0, a, b, c)
SAME(renameat, 0, a, b, c, d)
SAME(renameat2, 0, a, b, c, d, e)
SAME(readlinkat, 0, a, b, c, d)
WRAP(__readlinkat_chk, SYS_readlinkat, 0, a, b, c, checked(d, e))

BOTH(mmap, SYS_mmap, 0, a, b, (int)c, (int)d, (int)e, f)
SAME(munmap, 0, a, b)
SAME(mprotect, 0, a, b, (int)c)
SAME(madvise, 0, a, b, c)

SAME(getpid, 0, 0)
SAME(getppid, 0, 0)
SAME(getuid, 0, 0)
SAME(geteuid, 0, 0)
SAME(getrusage, 0, a, b)
SAME(sched_yield, WAITS, 0)
WRAP(nanosleep, SYS_clock_nanosleep, SLEEP, CLOCK_REALTIME, 0, a, b)
SAME(ppoll, SLEEP, a, b, COPY(c), d, SIGNAL_SET_BYTES)
WRAP(__ppoll_chk, SYS_ppoll, SLEEP, a, checked(b, (unsigned long)e / POLLFD_BYTES), COPY(c), d,
     SIGNAL_SET_BYTES)
WRAP(pselect, SYS_pselect6, SLEEP, a, b, c, d, COPY(e), (long)(long[]){f, SIGNAL_SET_BYTES})
SAME(epoll_ctl, 0, a, b, c, d)
SAME(epoll_pwait, SLEEP, a, b, c, d, e, SIGNAL_SET_BYTES)

#ifdef SYS_poll
SAME(poll, SLEEP, a, b, c)
SAME(epoll_wait, SLEEP, a, b, c, d)
SAME(access, 0, a, b)
SAME(unlink, 0, a)
SAME(rename, 0, a, b)
SAME(readlink, 0, a, b, c)
#else
WRAP(poll, SYS_ppoll, SLEEP, a, b,
     (int)c < 0 ? 0 : (long)&(struct timespec){(int)c / 1000, (int)c % 1000 * 1000000})
WRAP(epoll_wait, SYS_epoll_pwait, SLEEP, a, b, c, d, 0, SIGNAL_SET_BYTES)
WRAP(access, SYS_faccessat, 0, AT_FDCWD, a, b)
WRAP(unlink, SYS_unlinkat, 0, AT_FDCWD, a)
WRAP(rename, SYS_renameat, 0, AT_FDCWD, a, AT_FDCWD, b)
WRAP(readlink, SYS_readlinkat, 0, AT_FDCWD, a, b, c)
#endif

#define EXPORT(type, symbol, ...)                                                                 \
    __attribute__((visibility("default"))) type wrap_##symbol(__VA_ARGS__) __asm__(#symbol);      \
    type wrap_##symbol(__VA_ARGS__)

EXPORT(long, syscall, long number, long a, long b, long c, long d, long e, long f)
{
    struct call call = {(int)number, {a, b, c, d, e, f}};
    return finish(make_call(&call, call.number == SYS_futex ? WAITS : 0));
}

EXPORT(long, __poll_chk, long watched, long count, long timeout, unsigned long room)
{
    return wrap_poll(watched, checked(count, (long)(room / POLLFD_BYTES)), timeout, 0, 0, 0);
}

EXPORT(long, __readlink_chk, long path, long buffer, long size, long room)
{
    return wrap_readlink(path, buffer, checked(size, room), 0, 0, 0);
}

EXPORT(long, __recvfrom_chk, long from, long buffer, long size, long room, long flags, long address,
       long address_size)
{
    return wrap_recvfrom(from, buffer, checked(size, room), flags, address, address_size);
}

/* It returns its error, and libc gives the CPU clocks other numbers. */
EXPORT(int, clock_nanosleep, int clock, int flags, long time, long left)
{
    const int own_process = (int)(~0U << 3 | 2);
    if (clock == CLOCK_THREAD_CPUTIME_ID)
        return EINVAL;
    clock = clock == CLOCK_PROCESS_CPUTIME_ID ? own_process : clock;
    return (int)-make_call(&(struct call){SYS_clock_nanosleep, {clock, flags, time, left}}, SLEEP);
}

/* Unlike the others, it does tell its caller how much of the timeout is left. */
EXPORT(long, select, int count, long reading, long writing, long failing, struct timeval *timeout)
{
    struct timespec left = {0};
    if (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0))
        return finish(-EINVAL);
    if (timeout && __builtin_add_overflow(timeout->tv_sec, timeout->tv_usec / 1000000, &left.tv_sec))
        left.tv_sec = INT64_MAX;
    left.tv_nsec = timeout ? timeout->tv_usec % 1000000 * 1000 : 0;
    struct call call = {SYS_pselect6, {count, reading, writing, failing, timeout ? (long)&left : 0}};
    long result = make_call(&call, SLEEP);
    if (timeout)
        *timeout = (struct timeval){left.tv_sec, left.tv_nsec / 1000};
    return finish(result);
}
