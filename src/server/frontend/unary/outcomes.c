#include "server/frontend/unary/outcomes.h"

#define KEPT_FOR (600 * SECOND)
#define N_SHARDS 64

typedef struct {
    GList node;
    PsTime time;
    PsStatus status;
    size_t size;
    const char *message;
    char key[]; /* and then the message */
} PsOutcome;

/* Its lock is held during an attempt, so that a repeat which overtakes the original waits for it. */
typedef struct {
    pthread_mutex_t lock;
    GHashTable *by_key;
    GQueue by_age;
} PsOutcomeShard;

struct PsOutcomes {
    PsCharge charge;
    PsOutcomeShard shards[N_SHARDS];
};

PsOutcomes *outcomes_new(PsBudget *budget)
{
    PsOutcomes *outcomes = g_new0(PsOutcomes, 1);
    outcomes->charge.budget = budget;
    for (size_t i = 0; i < N_SHARDS; i++)
        outcomes->shards[i] =
            (PsOutcomeShard){PTHREAD_MUTEX_INITIALIZER, g_hash_table_new(g_str_hash, g_str_equal)};
    return outcomes;
}

void outcomes_free(PsOutcomes *outcomes)
{
    outcomes_tick(outcomes, NEVER);
    for (size_t i = 0; i < N_SHARDS; i++)
        g_hash_table_unref(outcomes->shards[i].by_key);
    g_free(outcomes);
}

void outcomes_tick(PsOutcomes *outcomes, PsTime now)
{
    for (PsOutcomeShard *shard = outcomes->shards; shard < outcomes->shards + N_SHARDS; shard++) {
        if (pthread_mutex_trylock(&shard->lock) != 0)
            continue; /* the next tick will do */
        for (PsOutcome *oldest; (oldest = queue_first(&shard->by_age)) && now - oldest->time > KEPT_FOR;) {
            g_hash_table_remove(shard->by_key, oldest->key);
            charge_refund(&outcomes->charge, oldest->size);
            g_free(queue_shift(&shard->by_age));
        }
        pthread_mutex_unlock(&shard->lock);
    }
}

PsStatus outcomes_once(PsOutcomes *outcomes, const char *key, PsTime now,
                       PsStatus (*attempt)(void *object, PsError *error), void *object, PsError *error)
{
    PsOutcomeShard *shard = &outcomes->shards[g_str_hash(key) % N_SHARDS];
    LOCK(&shard->lock);
    PsOutcome *outcome = g_hash_table_lookup(shard->by_key, key);
    if (outcome)
        return error_set(error, outcome->status, "%s", outcome->message);
    size_t key_size = strlen(key) + 1;
    if (budget_check(outcomes->charge.budget, sizeof *outcome + key_size, error) != PS_OK)
        return error_prefix(error, "no room to remember the request id");

    PsStatus status = attempt(object, error);
    if (status == PS_PENDING)
        return status;
    const char *message = status == PS_OK ? "" : error->message;
    size_t size = sizeof *outcome + key_size + strlen(message) + 1;
    outcome = g_malloc(size);
    *outcome = (PsOutcome){.time = now, .status = status, .size = size, .message = outcome->key + key_size};
    g_stpcpy(g_stpcpy(outcome->key, key) + 1, message);
    charge_force(&outcomes->charge, size);
    queue_append(&shard->by_age, &outcome->node, outcome);
    g_hash_table_insert(shard->by_key, outcome->key, outcome);
    return status;
}
