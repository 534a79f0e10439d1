#include "server/checkpoint/format/chain.h"

PsStatus chain_check_files(const GPtrArray *chain, PsError *error)
{
    for (size_t link = 0; link < chain->len; link++) {
        g_autoptr(PsDataFile) data_file = NULL;
        TRY(data_file_open(chain->pdata[link], &data_file, error));
    }
    return PS_OK;
}

PsStatus chain_verify(const GPtrArray *chain, PsError *error)
{
    for (size_t link = 0; link < chain->len; link++) {
        const PsManifest *manifest = chain->pdata[link];
        g_autoptr(PsDataFile) data_file = NULL;
        TRY(data_file_open(manifest, &data_file, error));
        for (size_t i = 0; i < manifest->variables->len; i++)
            TRY(data_file_read(data_file, i, NULL, error));
    }
    return PS_OK;
}

static int compare_name(const void *name, const void *variable)
{
    return strcmp(name, ((const PsSavedVariable *)variable)->definition.name);
}

/* Goes back to the link that has the variable whole, and reads forward from there. */
static PsStatus read_variable(const GPtrArray *chain, const GPtrArray *archives,
                              const PsSavedVariable *newest, const PsChainReader *reader, PsError *error)
{
    g_autofree size_t *indexes = g_new(size_t, chain->len);
    size_t n_links = 0;
    for (bool whole = false; !whole; n_links++) {
        const PsManifest *manifest = chain->pdata[MIN(n_links, chain->len - 1)];
        const PsSavedVariable *all = (const PsSavedVariable *)manifest->variables->data;
        const PsSavedVariable *found =
            all ? bsearch(newest->definition.name, all, manifest->variables->len, sizeof *all, compare_name)
                : NULL;
        if (!found || n_links == chain->len || found->layout.n_planes != newest->layout.n_planes)
            return error_set(error, PS_CORRUPT, "%s lacks variable '%s'", manifest->directory,
                             newest->definition.name);
        indexes[n_links] = (size_t)(found - all);
        whole = found->whole;
    }
    TRY(reader->begin(reader->sink.object, newest, error));
    while (n_links-- > 0)
        TRY(data_file_read(archives->pdata[n_links], indexes[n_links], &reader->sink, error));
    return PS_OK;
}

PsStatus chain_read(const GPtrArray *chain, const PsChainReader *reader, PsError *error)
{
    g_autoptr(GPtrArray) archives = g_ptr_array_new_with_free_func((GDestroyNotify)data_file_free);
    for (size_t link = 0; link < chain->len; link++) {
        PsDataFile *data_file = NULL;
        TRY(data_file_open(chain->pdata[link], &data_file, error));
        g_ptr_array_add(archives, data_file);
    }
    const GArray *variables = ((const PsManifest *)chain->pdata[0])->variables;
    for (size_t i = 0; i < variables->len; i++)
        TRY(read_variable(chain, archives, &g_array_index(variables, PsSavedVariable, i), reader, error));
    return PS_OK;
}
