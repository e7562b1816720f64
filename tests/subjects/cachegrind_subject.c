/* Reads a large buffer for cachegrind to watch, in an order that cachegrind.py repeats.
 * Usage: subject READS BYTES RANDOM_EVERY. Between random jumps it streams, a line at a time. */
#include <stdint.h>
#include <stdlib.h>

#define ALIGNMENT (64u << 20)

/* Kept in registers, so that the buffer's lines are its only data accesses. */
__attribute__((noinline, noclone)) uint64_t subject(const char *buffer, uint64_t reads,
                                                    uint64_t bytes, uint64_t random_every)
{
    uint64_t sum = 0;
    for (uint64_t jump = 0; jump < reads / random_every; jump++) {
        uint64_t mixed = (jump * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
        uint64_t start = (mixed * mixed >> 16) % (bytes / 64 - random_every);
        for (uint64_t line = start; line < start + random_every; line++)
            sum += *(const volatile char *)(buffer + 64 * line);
    }
    return sum;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    uint64_t reads = strtoull(argv[1], NULL, 10), bytes = strtoull(argv[2], NULL, 10);
    char *buffer = aligned_alloc(ALIGNMENT, ALIGNMENT);
    subject(buffer, reads, bytes, strtoull(argv[3], NULL, 10));
    return 0;
}
