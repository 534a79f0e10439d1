/* Every manifest lists its variables by name. So a chain is read as in a merge: each link has one reader, and
 * all readers move forward to the same variable. No link is held in memory. */
#include "server/checkpoint/format/chain.h"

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

/* Goes back to the link that has the variable whole, and reads forward from there. */
static PsStatus read_variable(const GPtrArray *chain, const GPtrArray *links, const PsSavedVariable *newest,
                              const PsChainReader *reader, PsError *error)
{
    size_t n_links = 1;
    for (const PsSavedVariable *found = newest; !found->whole; n_links++) {
        found = NULL;
        if (n_links < links->len)
            TRY(seek(links->pdata[n_links], newest->definition->name, &found, error));
        if (!found || found->layout->n_planes != newest->layout->n_planes)
            return error_set(error, PS_CORRUPT, "%s lacks variable '%s'",
                             ((const PsManifest *)chain->pdata[MIN(n_links, chain->len - 1)])->directory,
                             newest->definition->name);
    }
    TRY(reader->begin(reader->sink.object, newest, error));
    while (n_links-- > 0)
        TRY(read_tensors(links->pdata[n_links], &reader->sink, error));
    return PS_OK;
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
