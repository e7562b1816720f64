/* Answers redis-benchmark's PING, one client at a time, on the port that it is given.
 *
 * Each request spins for 200 microseconds, which is far more than the tool's step of 8. With
 * DELAY_US in the environment, one request in 20 spins for that much longer.
 */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(int count, char **words)
{
    double delay_us = getenv("DELAY_US") ? atof(getenv("DELAY_US")) : 0;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((unsigned short)atoi(words[count - 1])),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8))
        return 1;
    for (long served = 0;;) {
        int client = accept(listener, NULL, NULL);
        /* Anything else, such as the tool's CONFIG GET, ends the connection. */
        for (char request[256]; read(client, request, sizeof request) == 6;) {
            for (double until = now_us() + 200 + (served % 20 ? 0 : delay_us); now_us() < until;)
                continue;
            served += write(client, "+PONG\r\n", strlen("+PONG\r\n")) > 0;
        }
        close(client);
    }
}
