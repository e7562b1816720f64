/* A program to try changes on: it maps MIB mebibytes without malloc, and does STEPS million steps. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int main(int count, char **words)
{
    size_t bytes = (size_t)atoi(words[count - 1]) << 20;
    long steps = atol(getenv("STEPS") ? getenv("STEPS") : words[1]) * 1000000;
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes)
        memset(memory, 1, bytes);
    for (unsigned long state = 1; steps--; state = state * state + 3)
        __asm__ volatile("" : "+r"(state));
    return 0;
}
