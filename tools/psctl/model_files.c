/* psctl export and import */
#include <stdio.h>

#include "manage/export.h"
#include "manage/import.h"
#include "psctl/command.h"

static char *checkpoint, *optimizer, **ties;
static gboolean from, as_is;

static const GOptionEntry export_flags[] = {
    {"checkpoint", 0, 0, G_OPTION_ARG_FILENAME, &checkpoint,
     "The model at the one step of this checkpoint, by its name or id", "NAME"},
    {"from", 0, 0, G_OPTION_ARG_NONE, &from,
     "Read DIR...: a backup or data directories, with no server (their newest checkpoint)"},
    {NULL},
};

static const GOptionEntry import_flags[] = {
    {"optimizer", 0, 0, G_OPTION_ARG_FILENAME, &optimizer,
     "For the float variables that it creates (an export's own, or none)", "SPEC"},
    {"tie", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &ties,
     "Also set a variable that the file lacks from one of its tensors; repeatable", "NAME=TENSOR"},
    {"as-is", 0, 0, G_OPTION_ARG_NONE, &as_is,
     "Take the file's names as they are, and look for no tied weights"},
    {NULL},
};

/* The file may stand before the directories or after them. */
static PsStatus export_from(PsInvocation *invocation, PsExported *exported, PsError *error)
{
    char **arguments = invocation->arguments;
    bool file_is_last = g_file_test(arguments[0], G_FILE_TEST_IS_DIR);
    g_autofree const char **directories = g_new0(const char *, invocation->n_arguments);
    for (size_t i = 0; i + 1 < invocation->n_arguments; i++)
        directories[i] = arguments[i + !file_is_last];
    PsCheckpointSource origin = PS_CHECKPOINT_SOURCE_INIT;
    origin.checkpoint = checkpoint;
    origin.directories = directories;
    origin.job = invocation_job(invocation);
    return export_from_directories(&origin, arguments[file_is_last ? invocation->n_arguments - 1 : 0],
                                   exported, error);
}

static PsStatus export(PsInvocation *invocation, PsError *error)
{
    if (from != (invocation->n_arguments > 1))
        return usage_error(invocation, error, "export takes one FILE, and with --from also directories");
    const char *path = invocation->arguments[0];
    PsExported exported = {0};
    if (from)
        TRY(export_from(invocation, &exported, error));
    else if (checkpoint)
        TRY(invocation_reach(invocation, error)
                ?: export_from_shards(invocation->client, checkpoint, path, &exported, error));
    else
        TRY(invocation_connect(invocation, error) ?: export_live(invocation->client, path, &exported, error));
    if (invocation->json)
        printf("{\"variables\": %" PRIu64 ", \"bytes\": %" PRIu64 "}\n", exported.n_variables,
               exported.bytes);
    return PS_OK;
}

static PsStatus import(PsInvocation *invocation, PsError *error)
{
    for (char **tie = ties; tie && *tie; tie++)
        if (!strchr(*tie, '='))
            return usage_error(invocation, error, "--tie takes NAME=TENSOR, not '%s'", *tie);
    PsImportOptions options = PS_IMPORT_OPTIONS_INIT;
    options.optimizer = optimizer;
    options.ties = (const char *const *)ties;
    options.as_is = as_is;
    g_auto(PsModelReader) model = {0};
    size_t n_variables = 0;
    TRY(import_open(&model, invocation->arguments[0], &options, error));
    TRY(invocation_connect(invocation, error));
    TRY(import_run(invocation->client, &model, &options, &n_variables, error));
    if (invocation->json)
        printf("{\"variables\": %zu}\n", n_variables);
    return PS_OK;
}

const PsCommand command_export = {"export",
                                  "FILE.safetensors [--checkpoint NAME] [--from DIR...]",
                                  "Write the whole model to one file",
                                  1,
                                  SIZE_MAX,
                                  export_flags,
                                  export};
const PsCommand command_import = {"import",
                                  "FILE.safetensors | FILE.index.json",
                                  "Set variables from a file, creating those that are missing",
                                  1,
                                  1,
                                  import_flags,
                                  import};
