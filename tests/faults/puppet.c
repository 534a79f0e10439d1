/* A trainer for the tests in Python, set up by its environment. For each line of its standard input it takes
 * a step or waits at a barrier, and prints the outcome. */
#include <psclient.h>
#include <stdio.h>
#include <string.h>

static PsStatus report(PsStatus status)
{
    printf("%s %s\n", ps_status_name(status), status == PS_OK ? "" : ps_error_message());
    fflush(stdout);
    return status;
}

int main(void)
{
    PsClient *client = NULL;
    if (report(ps_connect(NULL, &client)) != PS_OK)
        return 1;
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        (strcmp(line, "barrier\n") == 0 ? ps_barrier : ps_step)(client, NULL);
        report(ps_wait(client));
    }
    PsStatus status = report(ps_complete(client));
    ps_close(client);
    return status != PS_OK;
}
