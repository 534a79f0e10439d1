/* psctl shutdown */
#include <stdio.h>

#include "psctl/command.h"

static PsStatus shut_down(PsInvocation *invocation, PsError *error)
{
    invocation->unattached = true;
    TRY(invocation_connect(invocation, error)); /* so no shard stops unless all can be reached */
    PsClient *client = invocation->client;
    TRY(client_run(client, call_new_control(OP_SHUTDOWN, 0, client->n_shards, NULL), client_deadline(client),
                   error));
    if (invocation->json)
        printf("{\"shards\": %u}\n", client->n_shards);
    return PS_OK;
}

const PsCommand command_shutdown = {
    "shutdown", "", "Stop every shard, and wait until each has saved what it has", 0, 0, NULL, shut_down};
