/* Keeps a twin from writing files or making TCP connections that its watched run did not, with
 * Landlock (Linux 5.13, and 6.7 for connections). Unlike the watch, this costs most calls nothing. */
#include "starter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* From linux/landlock.h, which older headers lack. The numbers are the same on every CPU. */
enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF };
enum { ASK_VERSION = 1, PATH_BENEATH = 1, NET_PORT = 2, CONNECT_TCP = 2 };
enum { WRITE_FILE = 0x2, REMOVE_AND_MAKE = 0x1ff0, MOVE_BETWEEN_FOLDERS = 0x2000 };
struct __attribute__((packed)) beneath {
    uint64_t allowed;
    int32_t descriptor;
};

static void allow_path(long rules, const char *path, uint64_t in_a_folder)
{
    struct stat file;
    int place = open(path, O_PATH | O_CLOEXEC);
    if (place < 0 || fstat(place, &file))
        return;
    struct beneath rule = {S_ISDIR(file.st_mode) ? in_a_folder : WRITE_FILE, place};
    syscall(ADD_RULE, rules, (long)PATH_BENEATH, &rule, 0L);
}

void fence_in(const struct own *own, char *const *paths, size_t count)
{
    long version = syscall(CREATE_RULESET, NULL, 0L, (long)ASK_VERSION);
    /* Truncation is left out, since guarding it would slow every open for reading. */
    uint64_t files = WRITE_FILE | REMOVE_AND_MAKE | (version > 1 ? MOVE_BETWEEN_FOLDERS : 0);
    uint64_t guarded[] = {files, version > 3 ? CONNECT_TCP : 0};
    long rules = syscall(CREATE_RULESET, guarded, sizeof guarded, 0L);
    if (rules < 0)
        return;
    allow_path(rules, own->folder, files);
    for (size_t i = 0; i < count; i++)
        allow_path(rules, paths[i], files);
    for (unsigned i = 0; i < own->port_count; i++)
        syscall(ADD_RULE, rules, (long)NET_PORT, (uint64_t[]){CONNECT_TCP, own->ports[i]}, 0L);
    if (syscall(RESTRICT_SELF, rules, 0L) && errno == EPERM &&
        !prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L))
        syscall(RESTRICT_SELF, rules, 0L);
}
