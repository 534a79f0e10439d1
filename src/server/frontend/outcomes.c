#include "server/frontend/outcomes.h"

#define KEPT_FOR (600 * SECOND)
#define N_SHELVES 64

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
} PsShelf;

struct PsOutcomes {
    PsCharge charge;
    PsShelf shelves[N_SHELVES];
};

PsOutcomes *outcomes_new(PsBudget *budget)
{
    PsOutcomes *outcomes = g_new0(PsOutcomes, 1);
    outcomes->charge.budget = budget;
    for (size_t i = 0; i < N_SHELVES; i++)
        outcomes->shelves[i] =
            (PsShelf){PTHREAD_MUTEX_INITIALIZER, g_hash_table_new(g_str_hash, g_str_equal)};
    return outcomes;
}

void outcomes_free(PsOutcomes *outcomes)
{
    outcomes_tick(outcomes, NEVER);
    for (size_t i = 0; i < N_SHELVES; i++)
        g_hash_table_unref(outcomes->shelves[i].by_key);
    g_free(outcomes);
}

void outcomes_tick(PsOutcomes *outcomes, PsTime now)
{
    for (PsShelf *shelf = outcomes->shelves; shelf < outcomes->shelves + N_SHELVES; shelf++) {
        if (pthread_mutex_trylock(&shelf->lock) != 0)
            continue; /* the next tick will do */
        for (PsOutcome *oldest; (oldest = queue_first(&shelf->by_age)) && now - oldest->time > KEPT_FOR;) {
            g_hash_table_remove(shelf->by_key, oldest->key);
            charge_refund(&outcomes->charge, oldest->size);
            g_free(queue_shift(&shelf->by_age));
        }
        pthread_mutex_unlock(&shelf->lock);
    }
}

PsStatus outcomes_once(PsOutcomes *outcomes, const char *key, PsTime now,
                       PsStatus (*attempt)(void *object, PsError *error), void *object, PsError *error)
{
    PsShelf *shelf = &outcomes->shelves[g_str_hash(key) % N_SHELVES];
    LOCK(&shelf->lock);
    PsOutcome *outcome = g_hash_table_lookup(shelf->by_key, key);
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
    queue_append(&shelf->by_age, &outcome->node, outcome);
    g_hash_table_insert(shelf->by_key, outcome->key, outcome);
    return status;
}
