/* peer chain|hold: a trainer for the tests that need their peers in other processes, set up by its
 * environment. It prints a line for each thing that happens to it. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define N_LINKS 9

static PsClient *client;

static void check(PsStatus status)
{
    if (status == PS_OK)
        return;
    printf("%s %s\n", ps_status_name(status), ps_error_message());
    _exit(1);
}

static void call_next(int link, const PsCallOptions *options)
{
    PsParcel arguments = PS_PARCEL_INIT;
    arguments.type = link;
    check(ps_call(client, (ps_rank(client) + 1) % ps_trainers(client), "link", &arguments, NULL, options));
}

/* It answers first, so no caller is left waiting for the rest of the chain. Only the join is. */
static void on_link(PsRequest *request, const PsParcel *arguments, void *unused)
{
    int link = arguments->type;
    check(ps_answer(request, NULL));
    usleep(10000); /* which gives a wrong join the time to return */
    printf("link %d at rank %d\n", link, ps_rank(client));
    if (link < N_LINKS)
        call_next(link + 1, NULL);
}

static void on_defer(PsRequest *request, const PsParcel *arguments, void *unused)
{
    puts("deferred");
}

static void on_block(PsRequest *request, const PsParcel *arguments, void *unused)
{
    puts("running");
    pause();
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    check(ps_connect(NULL, &client));
    check(ps_on_call(client, "link", on_link, NULL));
    check(ps_on_call(client, "defer", on_defer, NULL));
    check(ps_on_call(client, "block", on_block, NULL));
    if (argc == 2 && strcmp(argv[1], "hold") == 0)
        pause();
    if (ps_rank(client) == 0)
        call_next(1, NULL);
    check(ps_join(client, 0));
    puts("joined");
    check(ps_complete(client));
    check(ps_close(client));
    return 0;
}
