/* What a pairing tells its operator: the log, and the status that psctl and the metrics show. */
#include "common/base/text.h"
#include "server/cluster/pairing_private.h"

#define TROUBLE_DELAY \
    (3 * SECOND) /* for which it has to last before it is logged, since the two psds start apart */

static void log_role(const PsPair *pair)
{
    if (pair->own.role == PAIR_STANDBY)
        g_info("it is the standby of %s, and is being seeded", pair->peer.address);
    else if (pair->own.role == PAIR_RISING && pair->from_disk)
        g_info("it is to be the primary, with what its disk has");
    else if (pair->own.role == PAIR_RISING && pair->is_released)
        g_info("it takes over from %s, which has handed over", pair->peer.address);
    else if (pair->own.role == PAIR_RISING)
        g_warning("it TAKES OVER from %s, %s", pair->peer.address,
                  pair->order == ORDER_PROMOTE ? "since it has been promoted" : "which has fallen silent");
    else if (pair->own.role == PAIR_PRIMARY)
        g_info("it is the primary, in term %" PRIu64, pair->own.term);
    else if (pair->handover == HANDOVER_OFFERED)
        g_info("it has handed over to %s", pair->peer.address);
    else
        g_warning("it gives up its role: %s", pair->own.trouble);
}

static void log_standby(const PsPair *pair, const PsPair *seen)
{
    if (seen->stage != STANDBY_NONE && (pair->stage == STANDBY_NONE || pair->n_seedings != seen->n_seedings))
        g_warning("it goes on without its standby %s: %s", seen->peer.address, pair->standby_fault);
    if (pair->n_seedings != seen->n_seedings)
        g_info("it seeds the standby %s", pair->peer.address);
    if (pair->stage == STANDBY_IN && seen->stage != STANDBY_IN)
        g_info("the standby %s is in sync", pair->peer.address);
}

void pairing_report(PsPairing *pairing, const PsPair *pair, PsTime now)
{
    PsPairStatus status;
    pair_describe(pair, now, &status);
    replication_publish(pairing->replication, &status);

    if (pair->own.role != pairing->seen.own.role)
        log_role(pair);
    else if (pair->own.role == PAIR_PRIMARY && !pair->own.dismisses)
        log_standby(pair, &pairing->seen);
    else if (pair->own.role == PAIR_STANDBY && pair->own.is_whole && !pairing->seen.own.is_whole)
        g_info("it has caught up with its primary");
    if (!*status.trouble || status.role != pairing->status.role) {
        pairing->trouble_since = now;
        pairing->has_logged_trouble = false;
    }
    if (*status.trouble && !pairing->has_logged_trouble && now - pairing->trouble_since >= TROUBLE_DELAY) {
        g_warning("the pair is not whole: %s", status.trouble);
        pairing->has_logged_trouble = true;
    }
    pairing->status = status;
}
