/* Sessions for the callers of unary methods, who keep no connection. A trainer's lasts from call to call,
 * under its job and rank; an observer's is made for one call. Any thread may call the functions of
 * PsUnaryClients. */
#pragma once

#include "common/wire/message.h"
#include "server/engine/sessions/session.h"

typedef struct {
    pthread_mutex_t lock; /* guards the session and the numbers */
    PsSession *session;
    GHashTable *numbers; /* of the variables, by name, plus 1 */
    uint32_t n_numbers;
    PsItem item; /* a trainer's, while it is in `by_key` and its session is one */
    bool is_trainer, attached;
    PsRules rules;
    uint32_t rank;

    char *key;        /* NULL unless the client is in `by_key` */
    unsigned n_users; /* these two are guarded by the lock of PsUnaryClients */
} PsUnaryClient;

typedef struct {
    PsEngine *engine;
    pthread_mutex_t lock;
    GHashTable *by_key;
} PsUnaryClients;

PsUnaryClients *unary_clients_new(PsEngine *engine);
void unary_clients_free(PsUnaryClients *unary_clients);
/* Forgets the trainers that have been away for too long. */
void unary_clients_tick(PsUnaryClients *unary_clients);

/* While the shard does not serve, no trainer's silence counts. */
void unary_clients_renew_all(PsUnaryClients *unary_clients);
/* At a takeover, after takeover_begin(). Returns whether some trainer is in a run. */
bool unary_clients_load(PsUnaryClients *unary_clients, PsReplica *replica);

/* `trainer` is NULL for an observer. */
PsStatus unary_clients_take(PsUnaryClients *unary_clients, const char *job, const Ps__V1__Trainer *trainer,
                            PsUnaryClient **clientp, PsError *error);
/* With `forget`, the next call under this rank starts afresh. */
void unary_clients_give(PsUnaryClients *unary_clients, PsUnaryClient *client, bool forget);

/* These expect the client to be locked. */
PsStatus unary_client_attach(PsUnaryClient *client, bool create, PsError *error);
PsStatus unary_client_open(PsUnaryClient *client, const char *name, uint32_t *numberp, PsPart **partp,
                           PsError *error);
