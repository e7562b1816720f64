/* A neighbour that streams through far more memory than any cache holds, until it is killed. */
#include <stdlib.h>
#include <string.h>

#define HALF_BYTES ((size_t)256 << 20)

int main(void)
{
    char *memory = malloc(2 * HALF_BYTES);
    if (!memory)
        return 1;
    memset(memory, 1, 2 * HALF_BYTES);
    for (;;) {
        memcpy(memory, memory + HALF_BYTES, HALF_BYTES);
        __asm__ volatile("" : : "r"(memory) : "memory");
    }
}
