/* An empty syscall timed the obvious way, sharing no code with syscost. Prints ns per call. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { CALLS = 10000 };

int main(void)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < CALLS; i++)
        syscall(100000);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / CALLS);
    return 0;
}
