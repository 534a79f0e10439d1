/* psctl checkpoint, checkpoints and drop */
#include "psctl/checkpoints.h"

#include <stdio.h>

#include "manage/checkpoints.h"
#include "psctl/output.h"

static char *time_of(const PsCheckpoint *checkpoint)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(checkpoint->time);
    return time ? g_date_time_format_iso8601(time) : g_strdup("?");
}

static JsonObject *to_json(const PsCheckpoint *checkpoint)
{
    g_autofree char *time = time_of(checkpoint);
    JsonObject *object = json_object_new();
    json_object_set_int_member(object, "id", (gint64)checkpoint->id);
    json_object_set_string_member(object, "name", *checkpoint->name ? checkpoint->name : NULL);
    json_object_set_int_member(object, "step", checkpoint->step);
    json_object_set_string_member(object, "time", time);
    json_object_set_int_member(object, "bytes", (gint64)checkpoint->bytes);
    json_object_set_boolean_member(object, "incremental", checkpoint->incremental);
    json_object_set_boolean_member(object, "abandoned", checkpoint->abandoned);
    json_object_set_boolean_member(object, "damaged", checkpoint->damaged);
    return object;
}

PsStatus checkpoints_report(PsInvocation *invocation, const char *verb, uint64_t id, PsError *error)
{
    g_autoptr(GPtrArray) checkpoints = NULL;
    TRY(checkpoints_describe(invocation->client, &checkpoints, error));
    const PsCheckpoint *found = &(PsCheckpoint){.id = id, .name = ""}; /* newer ones may have replaced it */
    for (size_t i = 0; i < checkpoints->len; i++)
        if (((const PsCheckpoint *)checkpoints->pdata[i])->id == id)
            found = checkpoints->pdata[i];
    if (invocation->json)
        output_object(to_json(found));
    else
        printf("%s checkpoint %" PRIu64 " (step %" PRId64 ", %s)\n", verb, id, found->step,
               text_of_size(found->bytes).text);
    return PS_OK;
}

static PsStatus take(PsInvocation *invocation, PsError *error)
{
    TRY(invocation_connect(invocation, error) ?: invocation_refuse_alternatives(invocation, error));
    uint64_t id = 0;
    TRY(checkpoint_take(invocation->client, invocation->arguments[0], &id, error));
    return checkpoints_report(invocation, "saved", id, error);
}

static PsStatus list(PsInvocation *invocation, PsError *error)
{
    g_autoptr(GPtrArray) checkpoints = NULL;
    TRY(invocation_reach(invocation, error));
    TRY(checkpoints_describe(invocation->client, &checkpoints, error));
    g_autoptr(JsonArray) array = json_array_new();
    g_autoptr(GString) lines = g_string_new("ID\tSTEP\tTIME\tSIZE\tKIND\tNAME\n");
    for (size_t i = 0; i < checkpoints->len; i++) {
        const PsCheckpoint *checkpoint = checkpoints->pdata[i];
        g_autofree char *time = time_of(checkpoint);
        json_array_add_object_element(array, to_json(checkpoint));
        g_string_append_printf(lines, "%" PRIu64 "\t%" PRId64 "\t%s\t%s\t%s%s%s\t%s\n", checkpoint->id,
                               checkpoint->step, time, text_of_size(checkpoint->bytes).text,
                               checkpoint->incremental ? "incremental" : "full",
                               checkpoint->abandoned ? ", abandoned" : "",
                               checkpoint->damaged ? ", damaged" : "", checkpoint->name);
    }
    if (invocation->json)
        output_array(g_steal_pointer(&array));
    else
        output_columns(lines->str);
    return PS_OK;
}

static gboolean is_variable, is_checkpoint, is_job;

static const GOptionEntry drop_flags[] = {
    {"variable", 0, 0, G_OPTION_ARG_NONE, &is_variable, "NAME is a variable's"},
    {"checkpoint", 0, 0, G_OPTION_ARG_NONE, &is_checkpoint, "NAME is a checkpoint's name or id"},
    {"all", 0, 0, G_OPTION_ARG_NONE, &is_job, "Drop the whole job, with its checkpoints"},
    {NULL},
};

static PsStatus drop(PsInvocation *invocation, PsError *error)
{
    const char *name = invocation->arguments[0];
    if (is_job == (name != NULL) || is_variable + is_checkpoint + is_job > 1)
        return usage_error(invocation, error, "drop takes one NAME, or --all");
    TRY(invocation_reach(invocation, error));
    PsClient *client = invocation->client;
    if (is_job)
        return drop_job(client, error);

    uint64_t id = 0;
    bool found = false;
    if (!is_variable && checkpoint_find(client, name, &id, error) != PS_OK &&
        (is_checkpoint || error->status != PS_NOT_FOUND))
        return error->status;
    if (!is_checkpoint)
        TRY(drop_has_variable(client, name, &found, error));
    if (found && id)
        return usage_error(invocation, error,
                           "'%s' names a variable and a checkpoint; add --variable or --checkpoint", name);
    if (!found && !id)
        return error_set(error, PS_NOT_FOUND, "job '%s' has no variable%s '%s'", client->config.job,
                         is_variable ? "" : " or checkpoint", name);
    return found ? drop_variable(client, name, error) : drop_checkpoint(client, id, error);
}

const PsCommand command_checkpoint = {
    "checkpoint", "[NAME]", "Save the job; returns once all shards have it on disk and committed", 0, 1,
    NULL,         take};
const PsCommand command_checkpoints = {"checkpoints", "", "List the job's checkpoints", 0, 0, NULL, list};
const PsCommand command_drop = {
    "drop", "NAME | --all", "Remove a variable, a checkpoint, or the whole job", 0, 1, drop_flags, drop};
