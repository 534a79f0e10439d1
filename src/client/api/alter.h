/* Altering a variable on all shards at one step. Any thread, without the client's lock. */
#pragma once

#include "client/api/client.h"

typedef struct {
    bool changed; /* false if the variable was so already */
    int64_t step; /* after which it is altered */
    PsDefinition definition;
} PsAltered;

/* As ps_alter(), but it needs no handle, and so also mends a variable that cannot be opened: every shard gets
 * the definition of the one that has been altered most often, with these changes. */
PsStatus client_alter(PsClient *client, const char *name, const PsAlteration *alteration, PsAltered *altered,
                      PsError *error);
