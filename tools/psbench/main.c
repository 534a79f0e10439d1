/* psbench: measures psd. It starts its own servers. */
#include <locale.h>

#include "psbench/bench.h"

static gboolean json;
static size_t n_reported;
static GStrv chosen;

static const struct {
    const char *name;
    void (*run)(void);
} suites[] = {
    {"workloads", suite_workloads},
    {"stragglers", suite_stragglers},
    {"checkpoints", suite_checkpoints},
};

void bench_report(const char *name, double value, const char *unit)
{
    if (json)
        printf("%s\"%s\": %.*f", n_reported++ ? ", " : "{", name, value < 100 ? 3 : 1, value);
    else
        printf("%-32s %14.*f %s\n", name, value < 100 ? 3 : 1, value, unit);
    fflush(stdout);
}

bool bench_wants(const char *workload)
{
    return !chosen || g_strv_contains((const char *const *)chosen, workload);
}

static bool choose_workloads(const char *list)
{
    static const char *const names[] = {"ping", "many", "dense", "sparse", NULL};
    chosen = g_strsplit(list, ",", -1);
    for (char **name = chosen; *name; name++)
        if (!g_strv_contains(names, *name))
            return false;
    return *chosen;
}

static int usage_error(const char *message)
{
    fprintf(stderr, "psbench: %s; see psbench --help\n", message);
    return 2;
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "");
    g_autofree char *transport = NULL, *only = NULL;
    const GOptionEntry flags[] = {
        {"transport", 0, 0, G_OPTION_ARG_STRING, &transport,
         "grpc, shm, or floor: the workloads over bare TCP", "NAME"},
        {"only", 0, 0, G_OPTION_ARG_STRING, &only, "Run these of ping, many, dense and sparse", "NAME,..."},
        {"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object"},
        {NULL},
    };
    g_autoptr(GString) summary = g_string_new("Suites (the first is the default):");
    for (size_t i = 0; i < G_N_ELEMENTS(suites); i++)
        g_string_append_printf(summary, " %s", suites[i].name);
    g_autoptr(GOptionContext) context = g_option_context_new("[SUITE]");
    g_option_context_set_summary(context, summary->str);
    g_option_context_add_main_entries(context, flags, NULL);
    g_autoptr(GError) failure = NULL;
    if (!g_option_context_parse(context, &argc, &argv, &failure))
        return usage_error(failure->message);

    void (*run)(void) = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(suites); i++)
        if (argc <= 2 && g_str_equal(argv[1] ?: suites[0].name, suites[i].name))
            run = suites[i].run;
    if (!run)
        return usage_error("unknown suite");
    if (g_strcmp0(transport, "floor") == 0 && run == suite_workloads)
        run = suite_floor;
    else if (transport && !g_str_equal(transport, "grpc") && !g_str_equal(transport, "shm"))
        return usage_error("unknown transport for this suite");
    else if (transport)
        g_setenv("PS_TRANSPORTS", transport, true);
    if (only && !choose_workloads(only))
        return usage_error("unknown workload");
    run();
    if (json)
        puts("}");
    return 0;
}
