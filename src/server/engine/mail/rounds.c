#include "server/engine/mail/rounds.h"

/* So many may be open also when the budget is spent, since a share that is refused loses its turn. */
#define FREE_ROUNDS 256

struct PsRounds {
    PsBudget *budget;
    PsItems *items;
    GHashTable *collectives; /* by key_of() */
    int64_t passed[N_SERIES];
    bool has_departure; /* since the last round of a join */
};

static void *key_of(PsSeries series, int64_t number)
{
    return GSIZE_TO_POINTER(number * N_SERIES + series);
}

PsRounds *rounds_new(PsBudget *budget, PsItems *items)
{
    PsRounds *rounds = g_new(PsRounds, 1);
    *rounds = (PsRounds){
        .budget = budget,
        .items = items,
        .collectives = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)collective_free),
    };
    return rounds;
}

void rounds_free(PsRounds *rounds)
{
    g_hash_table_unref(rounds->collectives);
    g_free(rounds);
}

void image_rounds(PsImage *image, PsRounds *rounds)
{
    for (PsSeries series = 0; series < N_SERIES; series++)
        IMAGE_STEP(image, rounds->passed[series]);
    IMAGE_NUMBER(image, rounds->has_departure);
}

void rounds_load(PsRounds *rounds, PsReplica *replica)
{
    g_autoptr(GPtrArray) copies = replica_list(replica, ITEM_ROUND);
    for (size_t i = 0; i < copies->len; i++) {
        uint64_t key = 0;
        PsCollective *collective = collective_load(rounds->budget, rounds->items, copies->pdata[i], &key);
        g_hash_table_insert(rounds->collectives, GSIZE_TO_POINTER(key), collective);
    }
}

PsStatus rounds_add(PsRounds *rounds, PsSeries series, int64_t number, uint32_t rank, const PsTerms *terms,
                    const void *values, PsError *error)
{
    PsCollective *collective = g_hash_table_lookup(rounds->collectives, key_of(series, number));
    if (!collective && g_hash_table_size(rounds->collectives) >= FREE_ROUNDS)
        TRY(budget_check(rounds->budget, sizeof(PsError), error)); /* which is most of a round */
    if (!collective)
        g_hash_table_insert(rounds->collectives, key_of(series, number),
                            collective = collective_new(rounds->budget, rounds->items,
                                                        GPOINTER_TO_SIZE(key_of(series, number))));
    collective_add(collective, rank, terms, values);
    return PS_OK;
}

void rounds_pass(PsRounds *rounds, PsSeries series, int64_t number)
{
    rounds->passed[series] = number;
    /* A trainer that has left cannot tell the others that it sent something first. */
    PsCollective *collective = g_hash_table_lookup(rounds->collectives, key_of(series, number));
    if (series == SERIES_JOIN && rounds->has_departure && collective) {
        collective_add_news(collective);
        rounds->has_departure = false;
    }
}

PsStatus rounds_read(PsRounds *rounds, PsSeries series, int64_t number, uint32_t rank, void *values,
                     size_t *sizep, PsError *error)
{
    PsCollective *collective = g_hash_table_lookup(rounds->collectives, key_of(series, number));
    if (!collective)
        return PS_NOT_FOUND;
    PsStatus status = collective_read(collective, rank, values, sizep, error);
    if (collective_is_spent(collective))
        g_hash_table_remove(rounds->collectives, key_of(series, number));
    return status;
}

void rounds_forget(PsRounds *rounds, uint32_t rank)
{
    rounds->has_departure = true;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, rounds->collectives);
    for (void *key = NULL, *collective = NULL; g_hash_table_iter_next(&iterator, &key, &collective);) {
        size_t series = GPOINTER_TO_SIZE(key) % N_SERIES, number = GPOINTER_TO_SIZE(key) / N_SERIES;
        collective_forget(collective, rank, (int64_t)number <= rounds->passed[series]);
        if (collective_is_spent(collective))
            g_hash_table_iter_remove(&iterator);
    }
}
