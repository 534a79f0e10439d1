/* psctl erase */
#include <stdio.h>

#include "manage/erase_files.h"
#include "psctl/command.h"
#include "psctl/numbers.h"

static char *ids_text, *ids_file;
static gboolean from;

static const GOptionEntry flags[] = {
    {"ids", 0, 0, G_OPTION_ARG_FILENAME, &ids_text, "The rows to erase", "1,2"},
    {"ids-file", 0, 0, G_OPTION_ARG_FILENAME, &ids_file,
     "Or a file of ids, between line ends, spaces or commas; - for standard input", "FILE"},
    {"from", 0, 0, G_OPTION_ARG_NONE, &from,
     "Erase them from DIR... instead: backups, or the data directories of stopped shards"},
    {NULL},
};

static PsStatus erase(PsInvocation *invocation, PsError *error)
{
    if (!ids_text == !ids_file)
        return usage_error(invocation, error, "erase needs either --ids or --ids-file");
    if (from != (invocation->n_arguments > 1))
        return usage_error(invocation, error, "erase takes one TABLE, and with --from also directories");
    g_autoptr(GArray) ids = NULL;
    invocation->misused = ids_text != NULL;
    TRY(ids_text ? numbers_parse_integers("--ids", ids_text, &ids, error)
                 : numbers_read_ids(ids_file, &ids, error));
    invocation->misused = false;

    const char *table = invocation->arguments[0];
    PsErased erased = {0};
    if (from)
        TRY(erase_files((const char *const *)invocation->arguments + 1, invocation_job(invocation), table,
                        (int64_t *)ids->data, ids->len, &erased, error));
    else
        TRY(invocation_reach(invocation, error)
                ?: client_erase(invocation->client, table, (int64_t *)ids->data, ids->len, &erased, error));
    if (invocation->json) {
        printf("{\"ids\": %u, \"rows\": %" PRIu64 ", \"rewritten\": %" PRIu64 "}\n", ids->len, erased.n_rows,
               erased.n_rewritten);
        return PS_OK;
    }
    printf("erased %u id%s: ", ids->len, ids->len == 1 ? "" : "s");
    if (!from)
        printf("%" PRIu64 " had a row, and ", erased.n_rows);
    printf("%" PRIu64 " of the shards' parts of checkpoints had any\n", erased.n_rewritten);
    return PS_OK;
}

const PsCommand command_erase = {"erase",
                                 "TABLE (--ids 1,2 | --ids-file FILE) [--from DIR...]",
                                 "Remove rows for good, also from every checkpoint",
                                 1,
                                 SIZE_MAX,
                                 flags,
                                 erase};
