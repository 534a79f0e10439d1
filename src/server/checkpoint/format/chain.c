/* Every manifest lists its variables by name. So a chain is read as in a merge: each link has one reader, and
 * all readers move forward to the same variable. No link is held in memory. */
#include "server/checkpoint/format/chain.h"

#include "common/base/id_map.h"

PsStatus chain_check_files(const GPtrArray *chain, PsError *error)
{
    for (size_t link = 0; link < chain->len; link++)
        TRY(data_file_check(chain->pdata[link], error));
    return PS_OK;
}

/* A manifest's checksum is checked at its end. */
static PsStatus skip_to_end(PsDataReader *link, PsError *error)
{
    while (data_reader_variable(link))
        TRY(data_reader_advance(link, error));
    return PS_OK;
}

/* Tensors seem damaged also if the manifest that describes them is. In that case the error names the
 * manifest. */
static PsStatus read_tensors(PsDataReader *link, const PsBatchSink *sink, PsError *error)
{
    PsStatus status = data_reader_read(link, sink, error);
    PsError later;
    if (status == PS_CORRUPT && skip_to_end(link, &later) == PS_CORRUPT)
        *error = later;
    return status;
}

PsStatus chain_verify(const GPtrArray *chain, PsBudget *budget, PsError *error)
{
    for (size_t i = 0; i < chain->len; i++) {
        g_autoptr(PsDataReader) link = NULL;
        TRY(data_reader_open(chain->pdata[i], NULL, budget, &link, error));
        while (data_reader_variable(link)) {
            TRY(read_tensors(link, NULL, error));
            TRY(data_reader_advance(link, error));
        }
    }
    return PS_OK;
}

/* Advances to the variable with this name. `*foundp` is NULL if the link has none. */
static PsStatus seek(PsDataReader *link, const char *name, const PsSavedVariable **foundp, PsError *error)
{
    int order = -1;
    while (data_reader_variable(link) &&
           (order = strcmp(data_reader_variable(link)->definition->name, name)) < 0)
        TRY(data_reader_advance(link, error));
    *foundp = order == 0 ? data_reader_variable(link) : NULL;
    return PS_OK;
}

/* Every link has all the admission counts of its time, so those of an older link are left out. */
static PsStatus take_from_older(void *object, PsBatch *batch, PsError *error)
{
    const PsBatchSink *sink = object;
    return batch->is_admission ? PS_OK : sink->take(sink->object, batch, error);
}

static PsStatus read_oldest_first(const GPtrArray *links, size_t n_links, const PsBatchSink *sink,
                                  PsError *error)
{
    PsBatchSink older = {.take = take_from_older, .object = (void *)sink, .concurrent = sink->concurrent};
    while (n_links-- > 0)
        TRY(read_tensors(links->pdata[n_links], n_links ? &older : sink, error));
    return PS_OK;
}

typedef struct {
    const PsBatchSink *sink;
    PsIdMap settled; /* the keys that a newer link has, or has removed */
    GArray *removed; /* by the link at hand, which may have rows of the same ids */
    bool is_oldest;
} PsLatest;

static PsStatus settle(PsLatest *latest, const int64_t *keys, size_t n_keys, PsError *error)
{
    if (latest->is_oldest || id_map_add_all(&latest->settled, keys, n_keys))
        return PS_OK;
    return error_set(error, PS_EXHAUSTED,
                     "no memory for the ids that have changed since the full checkpoint");
}

static PsStatus take_latest(void *object, PsBatch *batch, PsError *error)
{
    PsLatest *latest = object;
    if (batch->removes)
        g_array_append_vals(latest->removed, batch->keys, (guint)batch->n_keys);
    if (batch_has_only_keys(batch))
        return PS_OK;
    size_t n_kept = 0;
    for (size_t i = 0; i < batch->n_keys; i++)
        if (!id_map_has(&latest->settled, batch->keys[i]))
            batch_move(batch, i, n_kept++);
    batch_truncate(batch, n_kept);
    TRY(settle(latest, batch->keys, n_kept, error));
    return n_kept ? latest->sink->take(latest->sink->object, batch, error) : PS_OK;
}

static PsStatus read_newest_first(const GPtrArray *links, size_t n_links, const PsBatchSink *sink,
                                  PsError *error)
{
    g_autoptr(GArray) removed = g_array_new(false, false, sizeof(int64_t));
    PsLatest latest = {.sink = sink, .removed = removed};
    PsStatus status = PS_OK;
    for (size_t i = 0; i < n_links && status == PS_OK; i++, g_array_set_size(removed, 0)) {
        latest.is_oldest = i == n_links - 1;
        status = read_tensors(links->pdata[i], &(PsBatchSink){.take = take_latest, .object = &latest}, error)
                     ?: settle(&latest, (const int64_t *)removed->data, removed->len, error);
    }
    id_map_clear(&latest.settled);
    return status;
}

/* Reads the links back to the one that has the variable whole. */
static PsStatus read_variable(const GPtrArray *chain, const GPtrArray *links, const PsSavedVariable *newest,
                              const PsChainReader *reader, PsError *error)
{
    size_t n_links = 1;
    for (const PsSavedVariable *found = newest; !found->whole; n_links++) {
        found = NULL;
        if (n_links < links->len)
            TRY(seek(links->pdata[n_links], newest->definition->name, &found, error));
        if (!found || !saved_lie_alike(found, newest))
            return error_set(error, PS_CORRUPT, "%s lacks variable '%s'",
                             ((const PsManifest *)chain->pdata[MIN(n_links, chain->len - 1)])->directory,
                             newest->definition->name);
    }
    TRY(reader->begin(reader->sink.object, newest, error));
    return (reader->only_latest ? read_newest_first : read_oldest_first)(links, n_links, &reader->sink,
                                                                         error);
}

PsStatus chain_read(const GPtrArray *chain, const PsChainReader *reader, PsError *error)
{
    g_autoptr(GPtrArray) links = g_ptr_array_new_with_free_func((GDestroyNotify)data_reader_free);
    for (size_t i = 0; i < chain->len; i++) {
        const PsManifest *manifest = chain->pdata[i];
        PsDataReader *link = NULL;
        TRY(data_reader_open(manifest, i == 0 ? manifest->states : NULL, reader->budget, &link, error));
        g_ptr_array_add(links, link);
    }
    for (PsDataReader *newest = links->pdata[0]; data_reader_variable(newest);) {
        TRY(read_variable(chain, links, data_reader_variable(newest), reader, error));
        TRY(data_reader_advance(newest, error));
    }
    for (size_t i = 1; i < links->len; i++)
        TRY(skip_to_end(links->pdata[i], error));
    return PS_OK;
}
