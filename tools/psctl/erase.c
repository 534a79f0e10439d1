/* psctl erase */
#include <stdio.h>

#include "manage/erase_files.h"
#include "psctl/command.h"
#include "psctl/numbers.h"

static char **id_lists, **id_files, **forgotten, *followers;
static gboolean from;

static const GOptionEntry flags[] = {
    {"ids", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &id_lists, "The rows to erase; repeatable", "1,2"},
    {"ids-file", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &id_files,
     "A file with one id on each line, or all on one; - for standard input; repeatable", "FILE"},
    {"from", 0, 0, G_OPTION_ARG_NONE, &from,
     "Erase them from DIR... instead: backups, or the data directories of stopped shards"},
    {"followers", 0, 0, G_OPTION_ARG_FILENAME, &followers, "Erase them on these too ($PS_FOLLOWERS)",
     "A|B|..."},
    {"forget", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &forgotten,
     "This follower's checkpoints are gone for good, so stop asking for it; repeatable", "ADDRESS"},
    {NULL},
};

static PsStatus gather_ids(PsInvocation *invocation, GArray *ids, PsError *error)
{
    invocation->misused = true;
    for (char **list = id_lists; list && *list; list++) {
        g_autoptr(GArray) more = NULL;
        TRY(numbers_parse_integers("--ids", *list, &more, error));
        g_array_append_vals(ids, more->data, more->len);
    }
    invocation->misused = false;
    for (char **file = id_files; file && *file; file++)
        TRY(numbers_read_ids(*file, ids, error));
    return PS_OK;
}

static PsStatus erase(PsInvocation *invocation, PsError *error)
{
    if (!id_lists && !id_files)
        return usage_error(invocation, error, "erase needs --ids or --ids-file");
    if (from != (invocation->n_arguments > 1))
        return usage_error(invocation, error, "erase takes one TABLE, and with --from also directories");
    if (from && (followers || forgotten))
        return usage_error(invocation, error, "--from reaches no followers; give it their data directories");
    invocation->options.followers = followers;
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));
    TRY(gather_ids(invocation, ids, error));

    const char *table = invocation->arguments[0];
    PsEraseOrder order = {
        .table = table, .ids = (int64_t *)ids->data, .n_ids = ids->len, .forget = forgotten};
    PsErased erased = {0};
    if (from)
        TRY(erase_files((const char *const *)invocation->arguments + 1, invocation_job(invocation), table,
                        (int64_t *)ids->data, ids->len, &erased, error));
    else
        TRY(invocation_reach(invocation, error) ?: client_erase(invocation->client, &order, &erased, error));
    if (invocation->json) {
        printf("{\"ids\": %u, \"rows\": %" PRIu64 ", \"rewritten\": %" PRIu64 "}\n", ids->len, erased.n_rows,
               erased.n_rewritten);
        return PS_OK;
    }
    printf("erased %u id%s: ", ids->len, ids->len == 1 ? "" : "s");
    if (!from)
        printf("%" PRIu64 " had a row; ", erased.n_rows);
    printf("rewrote %" PRIu64 " checkpoint part%s\n", erased.n_rewritten, erased.n_rewritten == 1 ? "" : "s");
    return PS_OK;
}

const PsCommand command_erase = {"erase",
                                 "TABLE (--ids 1,2 | --ids-file FILE) [--from DIR...]",
                                 "Remove rows for good, also from every checkpoint",
                                 1,
                                 SIZE_MAX,
                                 flags,
                                 erase};
