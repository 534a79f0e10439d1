/* Declaring, opening and altering variables. Any thread may call these functions, without the client's lock.
 *
 * Shard 0 decides which of several declarers wins. It *holds* a new variable for the winner, under a token,
 * while the winner declares it on the other shards and assigns its initial values. The winner then opens it
 * with the token, which lets the other declarers go on. A hold that is neither opened nor abandoned lapses.
 */
#pragma once

#include "client/api/client.h"

/* As ps_declare_dense() or ps_declare_table(). */
PsStatus client_declare(PsClient *client, const PsDefinition *definition, PsVariable **variablep,
                        PsError *error);
/* Opens every handle again, after a recovery. */
PsStatus client_reopen(PsClient *client, PsError *error);
