#include "server/base/replication.h"

void replication_init(PsReplication *replication, const PsClock *clock)
{
    *replication = (PsReplication){
        .clock = clock,
        .gate =
            PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP, /* a busy server must not starve its cuts */
        .serves_until = NEVER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

PsStatus replication_refuse(PsReplication *replication, PsError *error)
{
    static const char *const reasons[] = {
        [PAIR_NO_ROLE] = "this psd has no role in its pair yet",
        [PAIR_STANDBY] = "this psd is a standby",
        [PAIR_RISING] = "this psd is about to be the primary",
        [PAIR_PRIMARY] = "this psd cannot tell whether it is still the primary",
        [PAIR_RETIRED] = "this psd has given up its role",
    };
    PsPairStatus status = replication_status(replication);
    if (status.role == PAIR_STANDBY && !*status.trouble)
        return error_set(error, PS_UNAVAILABLE, "this psd is the standby of %s", status.partner);
    return error_set(error, PS_UNAVAILABLE, "%s%s%s",
                     replication->is_handing_over ? "this psd is handing over to its standby"
                                                  : reasons[status.role],
                     *status.trouble ? ": " : "", status.trouble);
}

void replication_publish(PsReplication *replication, const PsPairStatus *status)
{
    LOCK(&replication->lock);
    bool has_changed = !g_str_equal(replication->status.partner, status->partner);
    replication->status = *status;
    replication->n_partners += has_changed;
}

PsPairStatus replication_status(PsReplication *replication)
{
    LOCK(&replication->lock);
    return replication->status;
}
