/* Declaring and opening variables. Any thread may call these functions, without the client's lock. */
#pragma once

#include "client/api/client.h"

/* As ps_declare_dense() or ps_declare_table(). */
PsStatus client_declare(PsClient *client, const PsDefinition *definition, PsVariable **variablep,
                        PsError *error);
/* As ps_open(). */
PsStatus client_open(PsClient *client, const char *name, PsVariable **variablep, PsError *error);
/* Opens every handle again, after a recovery. */
PsStatus client_reopen(PsClient *client, PsError *error);
