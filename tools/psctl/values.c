/* psctl send, assign, delete, get and prefetch */
#include "client/api/warnings.h"
#include "manage/checkpoints.h"
#include "psctl/command.h"
#include "psctl/numbers.h"

static char *ids_text;

static const GOptionEntry flags[] = {
    {"ids", 0, 0, G_OPTION_ARG_FILENAME, &ids_text, "The rows of a table", "1,2"},
    {NULL},
};

/* `*idsp` stays NULL without --ids. */
static PsStatus open_with_ids(PsInvocation *invocation, PsVariable **variablep, GArray **idsp, PsError *error)
{
    invocation->misused = true;
    if (ids_text)
        TRY(numbers_parse_integers("--ids", ids_text, idsp, error));
    TRY(invocation_open(invocation, invocation->arguments[0], variablep, error));
    const PsInfo *info = ps_info(*variablep);
    if (info->width && !*idsp)
        return error_set(error, PS_INVALID,
                         "variable '%s' is a table; use prefetch, send or assign with --ids", info->name);
    if (!info->width && *idsp)
        return error_set(error, PS_INVALID, "variable '%s' is dense; use get, send or assign without --ids",
                         info->name);
    return PS_OK;
}

static PsStatus write_values(PsInvocation *invocation, bool gradient, PsError *error)
{
    PsVariable *variable = NULL;
    g_autoptr(GArray) ids = NULL, values = NULL;
    TRY(open_with_ids(invocation, &variable, &ids, error));
    const PsInfo *info = ps_info(variable);
    TRY(numbers_parse_values(invocation->arguments[1], gradient ? PS_FLOAT32 : info->dtype, &values, error));
    if (ids && values->len != ids->len * info->width)
        return error_set(error, PS_INVALID,
                         "variable '%s' has width %zu, so these ids need %zu values, not %u", info->name,
                         info->width, ids->len * info->width, values->len);
    if (ids)
        (gradient ? ps_send_rows : ps_assign_rows)(variable, (int64_t *)ids->data, ids->len,
                                                   (float *)values->data, NULL);
    else if (gradient)
        ps_send(variable, (float *)values->data, values->len, NULL);
    else
        ps_assign(variable, values->data, values->len, NULL);
    return checked(ps_wait(invocation->client), error);
}

static PsStatus send_values(PsInvocation *invocation, PsError *error)
{
    return write_values(invocation, true, error);
}

static PsStatus assign_values(PsInvocation *invocation, PsError *error)
{
    return write_values(invocation, false, error);
}

static PsStatus read_values(PsInvocation *invocation, PsError *error)
{
    PsVariable *variable = NULL;
    g_autoptr(GArray) ids = NULL;
    TRY(open_with_ids(invocation, &variable, &ids, error));
    const PsInfo *info = ps_info(variable);
    size_t count = ids ? ids->len * info->width : info->n_elements;
    g_autofree void *values = g_try_malloc_n(count + 1, dtypes[info->dtype].size);
    if (!values)
        return error_set(error, PS_EXHAUSTED, "no memory for %zu values", count);
    if (ids)
        ps_prefetch(variable, (int64_t *)ids->data, ids->len, values, NULL);
    else
        ps_get(variable, values, count, NULL);
    TRY(checked(ps_wait(invocation->client), error));
    numbers_print(values, count, info->dtype);
    return PS_OK;
}

static PsStatus read_rows(PsInvocation *invocation, PsError *error)
{
    return ids_text ? read_values(invocation, error) : usage_error(invocation, error, "prefetch needs --ids");
}

static PsStatus delete_rows(PsInvocation *invocation, PsError *error)
{
    if (!ids_text)
        return usage_error(invocation, error, "delete needs --ids; drop removes a whole variable");
    PsVariable *table = NULL;
    g_autoptr(GArray) ids = NULL;
    TRY(open_with_ids(invocation, &table, &ids, error));
    ps_delete_rows(table, (int64_t *)ids->data, ids->len, NULL);
    TRY(checked(ps_wait(invocation->client), error));
    g_autoptr(GPtrArray) listings = NULL;
    TRY(checkpoint_ask(invocation->client, PHASE(LIST), 0, &listings, error));
    if (((const Ps__V1__CheckpointReply *)listings->pdata[0])->n_checkpoints)
        api_warn(
            "checkpoints keep these rows, and a crash or a restore may bring them back; psctl erase removes "
            "them for good");
    return PS_OK;
}

const PsCommand command_delete = {"delete", "NAME --ids 1,2", "Delete rows of a table", 1, 1,
                                  flags,    delete_rows};
const PsCommand command_send = {"send",
                                "NAME [--ids 1,2] VALUES",
                                "Apply a gradient: a flat JSON array, or - for standard input",
                                2,
                                2,
                                flags,
                                send_values};
const PsCommand command_assign = {"assign",
                                  "NAME [--ids 1,2] VALUES",
                                  "Overwrite values: a flat JSON array, or - for standard input",
                                  2,
                                  2,
                                  flags,
                                  assign_values};
const PsCommand command_get = {"get", "NAME",     "Print a dense variable as a flat JSON array", 1, 1,
                               NULL,  read_values};
const PsCommand command_prefetch = {
    "prefetch", "NAME --ids 1,2", "Print rows of a table as a flat JSON array", 1, 1, flags, read_rows};
