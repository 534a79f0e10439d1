/* psd's side of being one of a pair: the pairing, with its thread and its etcd, as the settings have them.
 * The main thread uses it. It starts as zeros, which is a psd without a partner. */
#pragma once

#include "server/cluster/pairing.h"
#include "server/daemon/setup.h"

typedef struct {
    PsPairing *pairing; /* NULL until psd has been given a partner */
    PsKeyStore *etcd;   /* the pairing's; or NULL */
    pthread_t thread;
    bool is_running;
} PsPartnership;

/* Fails if the process cannot go on with these settings, which are its own or those of a reload. */
PsStatus partnership_check(const PsSettings *settings, const PsProcess *process, PsError *error);
/* At the start, before any port is open, or at a reload. Call partnership_run() afterwards. */
PsStatus partnership_configure(PsPartnership *partnership, PsProcess *process, PsService *service,
                               bool has_served, PsError *error);
/* Starts the thread, if there is a pairing that has none. */
PsStatus partnership_run(PsPartnership *partnership, PsError *error);
/* The shard serves no more afterwards. */
void partnership_stop(PsPartnership *partnership);
/* After all connections. */
void partnership_clear(PsPartnership *partnership);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsPartnership, partnership_clear)
