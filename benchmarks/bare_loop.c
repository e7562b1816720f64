/* An empty syscall timed the obvious way, sharing no code with syscost.
 * Usage: bare_loop CALLS LOOPS. Prints each loop's ns per call. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    int calls = atoi(argv[1]), loops = atoi(argv[2]);
    while (loops--) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int i = 0; i < calls; i++)
            syscall(100000);
        clock_gettime(CLOCK_MONOTONIC, &end);
        printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / calls);
    }
    return 0;
}
