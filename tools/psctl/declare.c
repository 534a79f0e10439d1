/* psctl declare, tune and alter */
#include "psctl/command.h"
#include "psctl/numbers.h"

static char *shape_text, *init, *optimizer, *dtype_name, *reduce_name, *storage_name, *admit_memory;
static gint64 width = G_MININT64, seed, admit_after, expire_steps, max_rows;
static double scale = 1;
static gboolean on_arrival, no_optimizer;

static const GOptionEntry flags[] = {
    {"shape", 0, 0, G_OPTION_ARG_FILENAME, &shape_text, "Of a dense variable; '' for a scalar", "2,3"},
    {"width", 0, 0, G_OPTION_ARG_INT64, &width, "Of a table", "N"},
    {"init", 0, 0, G_OPTION_ARG_FILENAME, &init, "Such as 'normal(std=0.01)' (zeros)", "SPEC"},
    {"optimizer", 0, 0, G_OPTION_ARG_FILENAME, &optimizer, "Such as 'adam(lr=1e-3)' (none: plain storage)",
     "SPEC"},
    {"dtype", 0, 0, G_OPTION_ARG_FILENAME, &dtype_name, "Of plain storage (float32)", "NAME"},
    {"seed", 0, 0, G_OPTION_ARG_INT64, &seed, "Of the initial values (0)", "N"},
    {"reduce", 0, 0, G_OPTION_ARG_FILENAME, &reduce_name, "How a sync step combines gradients", "mean|sum"},
    {"scale", 0, 0, G_OPTION_ARG_DOUBLE, &scale, "Multiplies the sum (1)", "X"},
    {"on-arrival", 0, 0, G_OPTION_ARG_NONE, &on_arrival, "Apply gradients as they come, also in a sync run"},
    {"storage", 0, 0, G_OPTION_ARG_FILENAME, &storage_name, "Of a table's values (float32)", "bfloat16"},
    {"admit-after", 0, 0, G_OPTION_ARG_INT64, &admit_after, "Give an id a row with its Kth gradient (1)",
     "K"},
    {"admit-memory", 0, 0, G_OPTION_ARG_FILENAME, &admit_memory, "On each shard, for counting those (4M)",
     "SIZE"},
    {"expire-steps", 0, 0, G_OPTION_ARG_INT64, &expire_steps, "Remove rows that were not written for so long",
     "N"},
    {"max-rows", 0, 0, G_OPTION_ARG_INT64, &max_rows, "Beyond so many, evict the least recently used", "N"},
    {NULL},
};

static const GOptionEntry alter_flags[] = {
    {"optimizer", 0, 0, G_OPTION_ARG_FILENAME, &optimizer, "Give it this one, such as 'adam(lr=1e-3)'",
     "SPEC"},
    {"no-optimizer", 0, 0, G_OPTION_ARG_NONE, &no_optimizer, "Take its optimizer away, and that one's state"},
    {"reduce", 0, 0, G_OPTION_ARG_FILENAME, &reduce_name, "How a sync step combines gradients", "mean|sum"},
    {"scale", 0, 0, G_OPTION_ARG_DOUBLE, &scale, "Multiplies the sum (1)", "X"},
    {"on-arrival", 0, 0, G_OPTION_ARG_NONE, &on_arrival, "Apply gradients as they come, also in a sync run"},
    {NULL},
};

static PsStatus read_dtype(PsInvocation *invocation, const char *name, PsDtype *dtypep, PsError *error)
{
    *dtypep = name ? dtype_named(name) : PS_FLOAT32;
    if (*dtypep < N_DTYPES)
        return PS_OK;
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < N_DTYPES; i++)
        g_string_append_printf(known, "%s%s", i ? ", " : "", dtypes[i].name);
    return usage_error(invocation, error, "unknown dtype '%s'; there are %s", name, known->str);
}

static PsStatus read_spec(PsInvocation *invocation, PsSpec *spec, PsError *error)
{
    spec->init = init;
    spec->optimizer = optimizer;
    spec->seed = (uint64_t)seed;
    spec->scale = scale;
    spec->on_arrival = on_arrival;
    if (reduce_name && !g_str_equal(reduce_name, "mean") && !g_str_equal(reduce_name, "sum"))
        return usage_error(invocation, error, "--reduce takes mean or sum, not '%s'", reduce_name);
    if (reduce_name)
        spec->reduce = g_str_equal(reduce_name, "sum") ? PS_REDUCE_SUM : PS_REDUCE_MEAN;
    if (admit_after < 0 || expire_steps < 0 || max_rows < 0)
        return usage_error(invocation, error,
                           "--admit-after, --expire-steps and --max-rows cannot be negative");
    if (admit_memory && !text_to_size(admit_memory, &spec->admit_memory))
        return usage_error(invocation, error, "--admit-memory takes a size, such as 64M, not '%s'",
                           admit_memory);
    spec->admit_after = (uint64_t)admit_after;
    spec->expire_steps = (uint64_t)expire_steps;
    spec->max_rows = (uint64_t)max_rows;
    TRY(read_dtype(invocation, storage_name, &spec->storage, error));
    return read_dtype(invocation, dtype_name, &spec->dtype, error);
}

static PsStatus declare(PsInvocation *invocation, PsError *error)
{
    if ((shape_text != NULL) == (width != G_MININT64))
        return usage_error(invocation, error, "declare needs either --shape or --width");
    PsSpec spec = PS_SPEC_INIT;
    TRY(read_spec(invocation, &spec, error));
    g_autoptr(GArray) shape = NULL;
    invocation->misused = true;
    if (shape_text)
        TRY(numbers_parse_integers("--shape", shape_text, &shape, error));
    TRY(invocation_connect(invocation, error));

    const char *name = invocation->arguments[0];
    PsVariable *variable = NULL;
    return checked(shape ? ps_declare_dense(invocation->client, name, (int64_t *)shape->data, shape->len,
                                            &spec, &variable)
                         : ps_declare_table(invocation->client, name, (size_t)width, &spec, &variable),
                   error);
}

static PsStatus tune(PsInvocation *invocation, PsError *error)
{
    PsVariable *variable = NULL;
    TRY(invocation_open(invocation, invocation->arguments[0], &variable, error));
    g_autofree char *settings = g_strjoinv(",", invocation->arguments + 1);
    ps_tune(variable, settings, NULL);
    return checked(ps_wait(invocation->client), error);
}

static PsStatus alter(PsInvocation *invocation, PsError *error)
{
    if ((optimizer && *optimizer) == no_optimizer)
        return usage_error(invocation, error, "alter needs either --optimizer or --no-optimizer");
    PsSpec spec = PS_SPEC_INIT;
    TRY(read_spec(invocation, &spec, error));
    PsAlteration alteration = {sizeof alteration, optimizer ?: "", spec.scale, spec.reduce, spec.on_arrival};
    PsVariable *variable = NULL;
    TRY(invocation_open(invocation, invocation->arguments[0], &variable, error));
    return checked(ps_alter(variable, &alteration), error);
}

const PsCommand command_alter = {"alter",
                                 "NAME (--optimizer SPEC | --no-optimizer)",
                                 "Give a variable an optimizer, or take it away",
                                 1,
                                 1,
                                 alter_flags,
                                 alter};
const PsCommand command_declare = {
    "declare", "NAME (--shape 2,3 | --width 8)", "Create a variable, unless it exists", 1, 1, flags, declare};
const PsCommand command_tune = {
    "tune", "NAME KEY=VALUE...", "Change settings of a variable's optimizer", 2, SIZE_MAX, NULL, tune};
