#include "client/api/erase.h"

#include "client/api/hold.h"
#include "client/api/warnings.h"
#include "common/base/id_map.h"

#define IDS_AT_ONCE (FRAME_TARGET / sizeof(int64_t))

/* Every shard gets every id, since after a change of their number each has the admission counts of all. */
static PsStatus upload(const PsHold *hold, const int64_t *ids, size_t n_ids, PsError *error)
{
    Ps__V1__Erase request = PS__V1__ERASE__INIT;
    request.ticket = hold->ticket;
    size_t first = 0;
    do {
        request.n_ids = MIN(n_ids - first, IDS_AT_ONCE);
        request.ids = request.n_ids ? (int64_t *)ids + first : NULL;
        g_autoptr(GPtrArray) answers = NULL;
        TRY(hold_ask(hold, OP_ERASE, &request, NULL, &answers, error));
    } while ((first += request.n_ids) < n_ids);
    return PS_OK;
}

/* One message has no room for several shards' failures, so all but the first become warnings. */
static void add_failure(PsError *first, const PsError *failure)
{
    if (first->status == PS_OK)
        *first = *failure;
    else
        api_warn("%s", failure->message);
}

/* Each shard is asked by itself, so that all go on to their end, and all are heard. */
static PsStatus erase_on_each(const PsHold *hold, const char *table, size_t n_ids, PsErased *erased,
                              bool *foundp, PsError *error)
{
    Ps__V1__Erase request = PS__V1__ERASE__INIT;
    request.ticket = hold->ticket;
    request.name = (char *)table;
    request.step = hold->step;
    request.total = n_ids;
    uint32_t n_shards = hold->client->n_shards;
    g_autofree PsPendingAsk *asks = g_new0(PsPendingAsk, n_shards);
    PsError failure;
    error->status = PS_OK;
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        if (hold_ask_begin(hold, call_new_control(OP_ERASE, shard, shard + 1, &request), &asks[shard],
                           &failure) != PS_OK)
            add_failure(error, &failure);
    }
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        g_autoptr(GPtrArray) answers = NULL;
        if (!asks[shard].packed)
            continue;
        if (hold_ask_end(hold, &asks[shard], &ps__v1__erasure__descriptor, &answers, &failure) != PS_OK) {
            add_failure(error, &failure);
            continue;
        }
        const Ps__V1__Erasure *answer = answers->pdata[shard];
        *foundp |= answer->found;
        erased->n_rows += answer->rows;
        erased->n_rewritten += answer->rewritten;
    }
    return error->status;
}

PsStatus client_erase(PsClient *client, const char *table, const int64_t *ids, size_t n_ids, PsErased *erased,
                      PsError *error)
{
    TRY(text_check_name("variable", table, error));
    if (n_ids)
        REQUIRE(ids);
    if (n_ids > ID_MAP_MAX_IDS / 2)
        return error_set(error, PS_INVALID, "erase at most %zu ids at a time", ID_MAP_MAX_IDS / 2);
    PsHold hold = hold_new(client);
    bool found = false;
    *erased = (PsErased){0};
    if (upload(&hold, ids, n_ids, error) != PS_OK || hold_take(&hold, error) != PS_OK ||
        erase_on_each(&hold, table, n_ids, erased, &found, error) != PS_OK) {
        hold_release(&hold);
        return error_prefix(error, "the erasure is incomplete, and has to be run again");
    }
    if (!found)
        return error_set(error, PS_NOT_FOUND, "job '%s' has no table '%s', nor has any of its checkpoints",
                         client->config.job, table);
    return PS_OK;
}

PsStatus ps_erase(PsClient *client, const char *table, const int64_t *ids, size_t n_ids)
{
    PsError error;
    return api_return(client_check(client, &error)
                          ?: client_erase(client, table, ids, n_ids, &(PsErased){0}, &error),
                      &error);
}
