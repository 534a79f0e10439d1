#include "server/engine/sessions/subscribing.h"

static PsStatus check(const PsSubscribing *request, const PsStore *store, PsError *error)
{
    if (request->share.index >= request->share.count || request->share.count > MAX_SHARDS)
        return error_set(error, PS_INVALID, "there is no share %u of %u", request->share.index,
                         request->share.count);
    if (request->base >= store->epoch)
        return error_set(error, PS_INVALID, "there has been no cut %" PRIu64, request->base);
    return *request->follower ? text_check_name("follower", request->follower, error) : PS_OK;
}

/* The job is locked. */
static void order_cut(PsSubscription *subscription, const PsSubscribing *request)
{
    subscription->order = (PsCutOrder){.base = request->base, .share = request->share};
    if (request->n_whole)
        subscription->order.whole = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < request->n_whole; i++)
        g_hash_table_add(subscription->order.whole, g_strdup(request->whole[i]));
    g_free(subscription->follower);
    subscription->follower = g_strdup(request->follower);
    subscription->step = request->step;
    subscription->is_waiting = true;
}

/* The job is locked. */
static PsSubscription *subscription_of(PsSession *session)
{
    PsSubscription **subscriptionp = session_subscription(session);
    if (!*subscriptionp) {
        *subscriptionp = subscription_new();
        session_charge(session, sizeof **subscriptionp);
        queue_append(job_subscriptions(session_job(session)), &(*subscriptionp)->node, *subscriptionp);
    }
    (*subscriptionp)->heard_at = session_engine(session)->clock.now;
    return *subscriptionp;
}

/* `*oldp` gets the cut that the new one replaces. */
static PsStatus await_cut(PsSession *session, const PsSubscribing *request, PsCut **oldp, PsError *error)
{
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    PsSubscription *subscription = subscription_of(session);
    if (!subscription->follower || subscription->operation != session_attempt(session)->id) {
        subscription->operation = session_attempt(session)->id;
        *oldp = subscription_end_cut(subscription);
        order_cut(subscription, request);
    }
    job_begin_cuts(job);
    if (subscription->cut)
        return PS_OK;
    if (maintenance_contents(job_maintenance(job)) == CONTENTS_INCOMPLETE)
        return error_set(error, PS_BUSY, "a restore of job '%s' stopped half way", job_name(job));
    maintenance_await(job_maintenance(job), session_waiter(session));
    return wait_queue_add(&subscription->waiters, session_waiter(session), 0);
}

PsStatus session_subscribe(PsSession *session, const PsSubscribing *request, PsSubscription **subscriptionp,
                           PsError *error)
{
    TRY(session_check_lease(session, error));
    TRY(session_find_job(session, false, error));
    TRY(check(request, job_store(session_job(session)), error));
    PsCut *old = NULL;
    PsStatus status = await_cut(session, request, &old, error);
    if (old)
        cut_free(old);
    *subscriptionp = *session_subscription(session);
    return status;
}

PsStatus session_find_cut(PsSession *session, uint32_t stamp, PsSubscription **subscriptionp, PsError *error)
{
    PsSubscription *subscription = *subscriptionp = *session_subscription(session);
    if (subscription) {
        LOCK(job_mutex(session_job(session)));
        subscription->heard_at = session_engine(session)->clock.now;
        if (subscription->cut && epoch_stamp(cut_epoch(subscription->cut)) == stamp)
            return PS_OK;
    }
    return error_set(error, PS_NOT_FOUND, "this client has no cut %u", stamp);
}
