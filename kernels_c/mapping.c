/* Maps anonymous memory that stands apart from its neighbours. */
#include "syscost.h"

#include <unistd.h>

size_t sc_base_page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* An inaccessible page on each side stops the kernel merging this mapping with a neighbour. */
char *sc_map_guarded(size_t bytes, size_t alignment, int flags)
{
    size_t guard = sc_base_page_bytes(), reserved_bytes = bytes + alignment + 2 * guard;
    char *reserved =
        mmap(NULL, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved == MAP_FAILED)
        return NULL;
    char *start = reserved + guard + (alignment - (uintptr_t)(reserved + guard) % alignment) % alignment;
    char *end = start + bytes + guard;
    if (start - guard > reserved)
        munmap(reserved, (size_t)(start - guard - reserved));
    munmap(end, (size_t)(reserved + reserved_bytes - end));
    flags |= MAP_ANONYMOUS | MAP_FIXED;
    return mmap(start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED ? NULL : start;
}

void sc_unmap_guarded(char *start, size_t bytes)
{
    size_t guard = sc_base_page_bytes();
    munmap(start - guard, bytes + 2 * guard);
}
