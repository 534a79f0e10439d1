#include "server/frontend/unary/request_ids.h"

#define KEPT_FOR (600 * SECOND)
#define N_BUCKETS 64

/* Its lock is held during an attempt, so that a repeat which overtakes the original waits for it. */
typedef struct {
    pthread_mutex_t lock;
    PsReceipts *receipts;
} PsBucket;

struct PsRequestIds {
    PsEngine *engine;
    PsBucket buckets[N_BUCKETS];
};

PsRequestIds *request_ids_new(PsEngine *engine)
{
    PsRequestIds *ids = g_new(PsRequestIds, 1);
    ids->engine = engine;
    for (size_t i = 0; i < N_BUCKETS; i++)
        ids->buckets[i] = (PsBucket){PTHREAD_MUTEX_INITIALIZER, receipts_new(&engine->budget)};
    return ids;
}

void request_ids_free(PsRequestIds *ids)
{
    for (size_t i = 0; i < N_BUCKETS; i++)
        receipts_free(ids->buckets[i].receipts);
    g_free(ids);
}

void request_ids_tick(PsRequestIds *ids, PsTime now)
{
    for (PsBucket *bucket = ids->buckets; bucket < ids->buckets + N_BUCKETS; bucket++) {
        if (pthread_mutex_trylock(&bucket->lock) != 0)
            continue; /* the next tick will do */
        receipts_forget(bucket->receipts, now - KEPT_FOR, 0);
        pthread_mutex_unlock(&bucket->lock);
    }
}

static PsBucket *bucket_of(PsRequestIds *ids, const char *key)
{
    return &ids->buckets[g_str_hash(key) % N_BUCKETS];
}

void request_ids_load(PsRequestIds *ids, PsReplica *replica, PsItems *items)
{
    g_autoptr(GPtrArray) copies = replica_list(replica, ITEM_REQUEST_ID);
    for (size_t i = 0; i < copies->len; i++) {
        PsOutcome outcome = {0};
        PsImage image = copy_image(copies->pdata[i], 0);
        g_autofree char *key = receipt_read_named(&image, &outcome);
        PsBucket *bucket = bucket_of(ids, key);
        LOCK(&bucket->lock);
        if (!receipts_find(bucket->receipts, key))
            receipts_add(bucket->receipts, key, ids->engine->clock.now, &outcome, items);
    }
}

PsStatus request_ids_run_once(PsRequestIds *ids, const char *job, const char *key, PsUnaryAttempt attempt,
                              void *object, PsMilestone *answerablep, PsError *error)
{
    PsBucket *bucket = bucket_of(ids, key);
    LOCK(&bucket->lock);
    const PsOutcome *earlier = receipts_find(bucket->receipts, key);
    if (earlier) {
        *answerablep = earlier->answerable;
        return outcome_report(earlier, error);
    }
    if (receipts_check_room(bucket->receipts, key, error) != PS_OK)
        return error_prefix(error, "no room to remember the request id");
    PsStatus status = attempt(object, answerablep, error);
    if (status == PS_PENDING)
        return status;
    PsOutcome outcome = outcome_of(status, error);
    outcome.answerable = *answerablep;
    receipts_add(bucket->receipts, key, ids->engine->clock.now, &outcome,
                 job_items(engine_find_job(ids->engine, job)));
    return status;
}

void request_ids_fail(PsRequestIds *ids, const char *key, const PsError *failure)
{
    PsBucket *bucket = bucket_of(ids, key);
    PsOutcome outcome = outcome_of(failure->status, failure);
    LOCK(&bucket->lock);
    receipts_amend(bucket->receipts, key, &outcome);
}
