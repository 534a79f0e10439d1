/* One schedule of pairs: real services and pairings, a model of etcd, and trainers that count. The psds of
 * shard S are the servers 2S and 2S + 1. None has a disk. */
#pragma once

#include "server/cluster/pairing.h"
#include "simulation/network.h"

#define MAX_PAIRS 2
#define MAX_COUNTERS 2

/* How often something happened, to show that the schedules reach it. */
typedef struct {
    uint64_t steps, messages, kills, pauses, partitions, outages, late_swaps, landed_late, takeovers,
        switchovers, promotions, retirements, reported_losses, whole_runs;
} PsPairCounts;

typedef struct PsStage PsStage;

typedef struct {
    PsStage *stage;
    uint32_t number;
    PsProcess process;
    PsHost host;
    PsPairing *pairing; /* while it runs */
    uint64_t start;     /* likewise */
    PsTime etcd_parted_until;
    PsTime down_for; /* after its present start */
} PsPsd;

typedef struct {
    PsStage *stage;
    int rank;
    PsProcess process;
    PsHost host;
    int64_t n_sent, n_answered; /* gradients */
    PsStatus outcome;
} PsCounter;

struct PsStage {
    PsWorld world;
    PsPlan plan; /* it has no shards of its own */
    PsNetwork network;
    uint32_t n_pairs;
    PsTime takeover_after;
    bool is_sync;
    PsPsd psds[2 * MAX_PAIRS];
    PsCounter counters[MAX_COUNTERS];

    PsPairKey keys[MAX_PAIRS];
    int64_t revision;
    PsTime etcd_down_until;
    unsigned lateness; /* the percentage of writes that take longer than their timeout */

    GArray *killed;   /* of starts */
    bool may_lose;    /* a key has named none but those */
    bool has_quitter; /* a trainer has left for that reason */
    bool is_founded;  /* faults may begin */
    unsigned n_faults_ahead;
    bool is_over;
    PsPairCounts counts;
};

/* ---- psds.c ---- */

void psds_start(PsStage *stage);
/* It starts again after that time. */
void psd_kill(PsPsd *psd, PsTime down_for);
/* Between the two psds of its pair. */
void psd_part_from_partner(PsPsd *psd, PsTime duration);
/* NULL while it does not run. */
PsReplication *psd_replication(const PsPsd *psd);

static inline PsPsd *psd_partner(const PsPsd *psd)
{
    return &psd->stage->psds[psd->number ^ 1];
}

/* ---- etcd.c ---- */

PsKeyStore *etcd_model_connect(PsPsd *psd);
/* Sets `may_lose` if it is time. */
void etcd_model_look_for_loss(PsStage *stage);

/* ---- counters.c ---- */

void counters_start(PsStage *stage);
