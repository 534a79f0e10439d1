/* Followers are dialled only at the addresses that the user gives. Any reader can add to shard 0's list of
 * followers, and must not be able to draw an admin's token to itself. So that list serves only to tell which
 * followers an erasure has missed. */
#include "client/api/erase.h"

#include "client/api/each_shard.h"
#include "client/api/view.h"
#include "client/api/warnings.h"
#include "common/base/id_map.h"
#include "common/wire/servers.h"

#define REACH_TIMEOUT (10 * SECOND)
#define IDS_AT_ONCE (FRAME_TARGET / sizeof(int64_t))

/* Over all servers and all tries. */
typedef struct {
    const PsEraseOrder *order;
    PsErased erased;
    bool found;
    GPtrArray *erasures; /* of ps.v1.Erasure, from each try that succeeded */
} PsEraseProgress;

/* Every shard gets every id, since after a change of their number each has the admission counts of all. */
static PsStatus upload(const PsHold *hold, void *object, PsError *error)
{
    const PsEraseProgress *progress = object;
    const int64_t *ids = progress->order->ids;
    size_t n_ids = progress->order->n_ids;
    Ps__V1__Erase request = PS__V1__ERASE__INIT;
    request.ticket = hold->ticket;
    size_t first = 0;
    do {
        request.n_ids = MIN(n_ids - first, IDS_AT_ONCE);
        request.ids = request.n_ids ? (int64_t *)ids + first : NULL;
        TRY(hold_ask(hold, OP_ERASE, &request, NULL, NULL, error));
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

/* Every shard goes on to its end, and all are heard. */
static PsStatus erase_on_each(const PsHold *hold, void *object, PsError *error)
{
    PsEraseProgress *progress = object;
    const PsEraseOrder *order = progress->order;
    Ps__V1__Erase request = PS__V1__ERASE__INIT;
    request.ticket = hold->ticket;
    request.name = (char *)order->table;
    request.step = hold->step;
    request.total = order->n_ids;
    request.forget = order->forget;
    request.n_forget = order->forget ? g_strv_length(order->forget) : 0;
    g_auto(PsShardAnswers) answers = {0};
    each_shard_ask_held(hold, OP_ERASE, &request, &ps__v1__erasure__descriptor, &answers, error);
    uint32_t n_shards = answers.messages->len;
    bool counts_rows = !progress->erasures->len; /* followers have the same rows as the training shards */
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        const Ps__V1__Erasure *erasure = answers.messages->pdata[shard];
        if (!erasure)
            continue;
        progress->found |= erasure->found;
        progress->erased.n_rows += counts_rows ? erasure->rows : 0;
        progress->erased.n_rewritten += erasure->rewritten;
    }
    for (uint32_t shard = 0; shard < n_shards; shard++)
        if (answers.failures[shard].status == PS_BUSY)
            return error_pass(error, &answers.failures[shard]);
    error->status = PS_OK;
    for (uint32_t shard = 0; shard < n_shards; shard++)
        if (answers.failures[shard].status != PS_OK)
            add_failure(error, &answers.failures[shard]);
    if (error->status == PS_OK)
        g_ptr_array_extend_and_steal(progress->erasures, g_steal_pointer(&answers.messages));
    return error->status;
}

static PsStatus erase_on(PsClient *client, PsEraseProgress *progress, PsError *error)
{
    return hold_run(client, (PsHeldWork){upload, erase_on_each, progress}, error);
}

/* The client's timeout is for the disks' work, and far too long for a follower that is down. */
static PsStatus reach(PsClient *observer, PsError *error)
{
    PsCall *call = call_new_control(OP_STATUS, 0, observer->n_shards, NULL);
    call->timeout = MIN(observer->config.timeout, REACH_TIMEOUT);
    return client_run(observer, call, error);
}

static PsStatus list_followers(const char *text, GPtrArray *lists, PsError *error)
{
    g_auto(GStrv) groups = g_strsplit(text ?: "", ";", -1);
    for (char **group = groups; *group; group++) {
        g_auto(GStrv) servers = NULL;
        if (servers_parse(*group, &servers, error) != PS_OK)
            return error_prefix(error, "the followers");
        servers_spell_out(servers, lists);
    }
    return PS_OK;
}

static PsStatus erase_on_followers(PsClient *client, const GPtrArray *lists, PsEraseProgress *progress,
                                   PsError *error)
{
    error->status = PS_OK;
    for (size_t i = 0; i < lists->len; i++) {
        PsClient *observer = NULL;
        PsError failure;
        if (client_new_observer(client, lists->pdata[i], &observer, &failure) != PS_OK ||
            reach(observer, &failure) != PS_OK || erase_on(observer, progress, &failure) != PS_OK) {
            error_prefix(&failure, "on the followers");
            add_failure(error, &failure);
        }
        ps_close(observer);
    }
    return error->status;
}

static bool has_reached(const GPtrArray *erasures, const Ps__V1__KnownFollower *follower)
{
    for (size_t i = 0; i < erasures->len; i++) {
        const Ps__V1__KnownFollower *own = ((const Ps__V1__Erasure *)erasures->pdata[i])->own;
        if (own &&
            (follower->disk ? own->disk == follower->disk : g_str_equal(own->address, follower->address)))
            return true;
    }
    return false;
}

static PsStatus check_followers(const GPtrArray *erasures, PsError *error)
{
    const Ps__V1__Erasure *first = erasures->pdata[0];
    if (first->own)
        api_warn(
            "these servers are followers, which get the rows again unless they are erased on the training "
            "shards too");
    PsError failure;
    error->status = PS_OK;
    for (size_t i = 0; i < first->n_followers; i++) {
        const Ps__V1__KnownFollower *follower = first->followers[i];
        if (has_reached(erasures, follower))
            continue;
        if (follower->disk) {
            error_format(
                &failure, PS_CONFLICT,
                "the follower at %s has checkpoints of its own; list it in PS_FOLLOWERS, or if they are "
                "gone for good, give its address to psctl erase --forget",
                follower->address);
            add_failure(error, &failure);
        } else if (error->status == PS_OK) {
            api_warn(
                "the follower at %s serves the rows until its next version, which does not come while it is "
                "held; list it in PS_FOLLOWERS to erase there at once",
                follower->address);
        }
    }
    return error->status;
}

PsStatus client_erase(PsClient *client, const PsEraseOrder *order, PsErased *erased, PsError *error)
{
    const int64_t *ids = order->ids;
    TRY(text_check_name("variable", order->table, error));
    if (order->n_ids)
        REQUIRE(ids);
    if (order->n_ids > ID_MAP_MAX_IDS / 2)
        return error_set(error, PS_INVALID, "erase at most %zu ids at a time", ID_MAP_MAX_IDS / 2);
    g_autoptr(GPtrArray) lists = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    TRY(list_followers(client->config.followers, lists, error));
    g_autoptr(GPtrArray) erasures = g_ptr_array_new_with_free_func(message_free);
    PsEraseProgress progress = {.order = order, .erasures = erasures};
    if (erase_on(client, &progress, error) != PS_OK ||
        erase_on_followers(client, lists, &progress, error) != PS_OK ||
        check_followers(erasures, error) != PS_OK)
        return error_prefix(error, "the erasure is incomplete, and has to be run again");
    *erased = progress.erased;
    if (!progress.found)
        return error_set(error, PS_NOT_FOUND, "job '%s' has no table '%s', nor has any of its checkpoints",
                         client->config.job, order->table);
    return PS_OK;
}

PsStatus ps_erase(PsClient *client, const char *table, const int64_t *ids, size_t n_ids)
{
    PsError error;
    PsEraseOrder order = {.table = table, .ids = ids, .n_ids = n_ids};
    return api_return(
        client_check(client, &error)
            ?: WITHIN_VIEW(client, &error, client_erase(client, &order, &(PsErased){0}, &error)),
        &error);
}
