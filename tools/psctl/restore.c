/* psctl restore: from the shards' own disks, or from directories that psctl reads. */
#include <stdio.h>

#include "client/api/declare.h"
#include "psctl/checkpoints.h"
#include "psctl/loader.h"
#include "psctl/output.h"
#include "psctl/progress.h"
#include "psctl/source.h"

static gboolean from;
static char *chosen;

static const GOptionEntry flags[] = {
    {"from", 0, 0, G_OPTION_ARG_NONE, &from,
     "Read DIR...: a backup, or data directories, of any number of shards"},
    {"name", 0, 0, G_OPTION_ARG_FILENAME, &chosen, "With --from: the checkpoint's name or id (the newest)",
     "NAME"},
    {NULL},
};

/* No shard gives up its state before all know that their files are whole. */
static PsStatus restore_in_place(PsInvocation *invocation, PsError *error)
{
    uint64_t id = 0;
    TRY(checkpoints_find(invocation, invocation->arguments[0] ?: chosen, &id, error));
    PsClient *client = invocation->client;
    g_autoptr(GPtrArray) verified = NULL, restored = NULL;
    TRY(checkpoint_ask(client, PHASE(VERIFY), id, &verified, error));
    TRY(checkpoint_ask(client, PHASE(RESTORE), id, &restored, error));
    return checkpoints_report(invocation, "restored", id, error);
}

typedef struct {
    PsClient *client;
    PsVariable *variable;
    PsProgressBar *bar;
    GHashTable *n_planes; /* that each declared variable has, by its handle */
    const PsSavedVariable *saved;
    bool follows;   /* the part is that of a later shard */
    bool stateless; /* it was saved while the variable was being altered, and has another optimizer's state */
} PsRestoring;

static PsStatus begin_variable(void *object, const PsSavedVariable *saved, PsError *error)
{
    PsRestoring *restoring = object;
    PsClient *client = restoring->client;
    PsStatus status = client_declare(client, saved->definition, &restoring->variable, error);
    restoring->saved = saved;
    restoring->stateless = status == PS_CONFLICT && restoring->follows;
    if (restoring->stateless)
        return checked(ps_open(client, saved->definition->name, &restoring->variable), error);
    TRY(status);
    g_hash_table_insert(restoring->n_planes, restoring->variable, GSIZE_TO_POINTER(saved->layout->n_planes));
    if (strchr(saved->tuned, '=')) /* not every optimizer has settings */
        ps_tune(restoring->variable, saved->tuned, NULL);
    return checked(ps_wait(client), error);
}

/* Writes the values, and the planes that say when a table's rows were used, which are its last. */
static PsStatus write_stateless(const PsRestoring *restoring, const PsBatch *batch, PsError *error)
{
    /* With update counts, a load does not stamp the rows as used. */
    g_autofree uint32_t *updates = g_new0(uint32_t, batch->n_keys);
    PsBatch kept = {.n_keys = batch->n_keys,
                    .keys = batch->keys,
                    .updates = updates,
                    .planes = {batch->planes[0]},
                    .sizes = {batch->sizes[0]},
                    .removes = batch->removes};
    const PsDefinition *definition = restoring->saved->definition;
    size_t source = restoring->saved->layout->n_planes;
    size_t target = GPOINTER_TO_SIZE(g_hash_table_lookup(restoring->n_planes, restoring->variable));
    for (int n_left = !!definition->expire_steps + !!definition->max_rows; n_left && MIN(source, target) > 1;
         n_left--) {
        kept.planes[--target] = batch->planes[--source];
        kept.sizes[target] = batch->sizes[source];
    }
    return loader_write(restoring->variable, &kept, error);
}

static PsStatus take_batch(void *object, const PsBatch *batch, PsError *error)
{
    PsRestoring *restoring = object;
    progress_add(restoring->bar,
                 batch->n_keys * (sizeof *batch->keys + (batch->updates ? sizeof *batch->updates : 0)));
    for (size_t i = 0; i < MAX_PLANES && batch->planes[i]; i++)
        progress_add(restoring->bar, batch->sizes[i]);
    return restoring->stateless ? write_stateless(restoring, batch, error)
                                : loader_write(restoring->variable, batch, error);
}

static PsStatus replace(PsClient *client, const Ps__V1__Replace *request, PsError *error)
{
    return client_run(client, call_new_control(OP_REPLACE, 0, client->n_shards, request),
                      client_deadline(client), error);
}

static PsStatus finish(PsClient *client, const PsManifest *manifest, int64_t step, PsError *error)
{
    Ps__V1__Replace request = PS__V1__REPLACE__INIT;
    request.phase = PS__V1__REPLACE__PHASE__PHASE_STATE;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, manifest->states);
    for (void *rank, *state; g_hash_table_iter_next(&iterator, &rank, &state);) {
        request.rank = GPOINTER_TO_UINT(rank);
        request.state.data = (uint8_t *)g_bytes_get_data(state, &request.state.len);
        TRY(replace(client, &request, error));
    }
    request.phase = PS__V1__REPLACE__PHASE__PHASE_FINISH;
    request.step = step;
    return replace(client, &request, error);
}

static PsStatus send_all(PsClient *client, const GPtrArray *chains, int64_t *stepp, PsError *error)
{
    g_auto(PsProgressBar) bar = {"restore"};
    for (size_t shard = 0; shard < chains->len; shard++) {
        const GPtrArray *chain = chains->pdata[shard];
        TRY(chain_verify(chain, NULL, error));
        *stepp = MAX(*stepp, ((const PsManifest *)chain->pdata[0])->step);
        for (size_t link = 0; link < chain->len; link++)
            bar.total += ((const PsManifest *)chain->pdata[link])->file_size -
                         ((const PsManifest *)chain->pdata[link])->header_size;
    }
    const PsManifest *first = ((const GPtrArray *)chains->pdata[0])->pdata[0];
    Ps__V1__Replace begin = PS__V1__REPLACE__INIT;
    begin.identity = first->identity;
    TRY(replace(client, &begin, error));
    g_autoptr(GHashTable) n_planes = g_hash_table_new(NULL, NULL);
    PsRestoring restoring = {.client = client, .bar = &bar, .n_planes = n_planes};
    for (size_t shard = 0; shard < chains->len; shard++, restoring.follows = true)
        TRY(chain_read(chains->pdata[shard], &(PsChainReader){begin_variable, {take_batch, &restoring}},
                       error));
    return finish(client, first, *stepp, error);
}

static PsStatus restore_from(PsInvocation *invocation, PsError *error)
{
    g_autoptr(GPtrArray) listings = NULL;
    TRY(checkpoints_list(invocation, &listings, error));
    PsClient *client = invocation->client;
    g_auto(PsSource) source = {0};
    g_autoptr(GPtrArray) chains = NULL;
    TRY(source_open(&source, invocation->arguments, client->config.job, error));
    TRY(source_choose(&source, chosen, &chains, error));
    int64_t step = 0;
    TRY(send_all(client, chains, &step, error));

    /* A checkpoint of their own makes the shards start from the restored job, and not from what they had. */
    uint64_t id = 0;
    bool keeps = false;
    for (size_t shard = 0; shard < listings->len; shard++)
        keeps |= ((const Ps__V1__CheckpointReply *)listings->pdata[shard])->keeps_checkpoints;
    if (keeps && checkpoint_take(client, NULL, &id, error) != PS_OK)
        return error_prefix(error, "the job is restored, but only in memory");
    if (keeps)
        return checkpoints_report(invocation, "restored, and saved as", id, error);
    if (invocation->json)
        printf("{\"step\": %" PRId64 "}\n", step);
    else
        printf("restored step %" PRId64 "\n", step);
    return PS_OK;
}

static PsStatus restore(PsInvocation *invocation, PsError *error)
{
    if (from ? !invocation->n_arguments : invocation->n_arguments + (chosen != NULL) > 1)
        return usage_error(invocation, error, "restore takes one NAME at most, or --from and directories");
    return from ? restore_from(invocation, error) : restore_in_place(invocation, error);
}

const PsCommand command_restore = {"restore",
                                   "[NAME] | --from DIR...",
                                   "Replace the job with a checkpoint, by default the newest",
                                   0,
                                   SIZE_MAX,
                                   flags,
                                   restore};
