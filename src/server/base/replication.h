/* What a shard that is one of a pair asks of its front ends: whether to serve, and whether answers wait for
 * the standby. cluster/pairing.h sets it, and it lies in the engine. Any thread may use it.
 *
 * A standby's cut has to fall between operations, each with its receipt. So whoever serves holds the *gate*,
 * which many may hold at once, and a cut closes it for its instant. */
#pragma once

#include "common/base/error.h"
#include "server/base/clock.h"

#define MAX_ADDRESS 300

/* As ps.v1.PairStatus.Role. */
typedef enum {
    PAIR_NO_ROLE,
    PAIR_STANDBY,
    PAIR_RISING, /* it is to be the primary, and is getting ready */
    PAIR_PRIMARY,
    PAIR_RETIRED, /* this start of the server is over, and the next has no role */
} PsPairRole;

/* How the pair stands, for clients and operators. A plain value. */
typedef struct {
    PsPairRole role;
    char partner[MAX_ADDRESS + 1]; /* "" if it has none */
    PsTime takeover_after;
    bool has_standby;    /* a primary's partner is one, or is being seeded */
    bool is_in_sync;     /* this psd's standby is, or this psd as a standby */
    bool is_stalled;     /* a primary can neither reach its standby nor go on without it */
    bool has_taken_over; /* from a primary that had not handed over */
    bool uses_etcd, etcd_answers;
    uint64_t term;     /* rises with each new primary */
    char trouble[600]; /* what stands between the pair and being in sync; or "" */
} PsPairStatus;

typedef struct {
    const PsClock *clock;
    atomic_bool is_paired; /* it stays set; without it the shard serves, and the gate is not used */
    pthread_rwlock_t gate;
    void (*changed)(void *object); /* some job may be due for a cut; it is set before `is_paired` */
    void *object;

    _Atomic PsTime serves_until;      /* by the stopwatch */
    atomic_bool is_handing_over;      /* answers still leave, but no operation runs */
    atomic_bool waits;                /* answers wait for the standby; it is set only with the gate closed */
    _Atomic unsigned kinds;           /* a bit for each PsItemKind whose changes are noted; likewise */
    _Atomic uint64_t cut;             /* a standby that has this cut has all that was answered */
    PsWaitQueue waiters;              /* woken when the shard stops serving, or answers stop waiting */
    atomic_size_t n_held;             /* the bytes of the answers that wait; at least 1 for each */
    _Atomic uint64_t n_cuts, n_bytes; /* that it has sent as a primary, or received as a standby */

    pthread_mutex_t lock; /* guards the status */
    PsPairStatus status;
    atomic_uint n_partners; /* rises when its `partner` changes */
} PsReplication;

void replication_init(PsReplication *replication, const PsClock *clock);

static inline bool replication_serves(const PsReplication *replication)
{
    return G_LIKELY(!replication->is_paired) ||
           clock_read_stopwatch(replication->clock) < replication->serves_until;
}

static inline bool replication_runs_operations(const PsReplication *replication)
{
    return replication_serves(replication) && !replication->is_handing_over;
}

/* Returns PS_UNAVAILABLE, with the reason why the shard runs no operations. */
PsStatus replication_refuse(PsReplication *replication, PsError *error);

static inline PsStatus replication_check(PsReplication *replication, PsError *error)
{
    return G_LIKELY(replication_runs_operations(replication)) ? PS_OK
                                                              : replication_refuse(replication, error);
}

void replication_publish(PsReplication *replication, const PsPairStatus *status);
PsPairStatus replication_status(PsReplication *replication);

static inline pthread_rwlock_t *gate_enter(PsReplication *replication)
{
    if (G_LIKELY(!replication->is_paired))
        return NULL;
    pthread_rwlock_rdlock(&replication->gate);
    return &replication->gate;
}

static inline void gate_leavep(pthread_rwlock_t **gatep)
{
    if (*gatep)
        pthread_rwlock_unlock(*gatep);
}

/* Both last until the end of the scope. They come before every other lock, and a thread never does either
 * twice. */
#define HOLD_GATE(replication) \
    __attribute__((cleanup(gate_leavep), unused)) pthread_rwlock_t *held_gate = gate_enter(replication)
#define CLOSE_GATE(replication)                                                   \
    __attribute__((cleanup(gate_leavep), unused)) pthread_rwlock_t *closed_gate = \
        (pthread_rwlock_wrlock(&(replication)->gate), &(replication)->gate)
