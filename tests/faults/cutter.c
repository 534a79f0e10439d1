/* cutter 127.0.0.1:PORT TRANSPORTS TCP_PORT: a relay that cuts its connections every 200 ms, for the tests in
 * Python. It prints its address; and when its standard input ends, how many connections it cut. */
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "faults/relay.h"

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: cutter 127.0.0.1:PORT TRANSPORTS TCP_PORT\n", stderr);
        return 2;
    }
    g_autoptr(PsRelay) relay = relay_start(argv[1], argv[2], (int)strtol(argv[3], NULL, 10));
    puts(relay_address(relay));
    fflush(stdout);
    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 200) == 0)
        relay_cut(relay);
    printf("%u\n", relay_counts(relay).n_cuts);
    return 0;
}
