/* psbench: measures psd. It starts its own servers, unless it is given some. */
#include <locale.h>
#include <sys/resource.h>

#include "common/rules.h"
#include "psbench/load.h"

typedef struct {
    const char *name;
    void (*run)(void);
    bool by_workload; /* it heeds --only */
} PsSuite;

static const PsSuite suites[] = {
    {"workloads", suite_workloads, true}, {"kernels", suite_kernels},
    {"scaling", suite_scaling, true},     {"idle", suite_idle},
    {"stragglers", suite_stragglers},     {"checkpoints", suite_checkpoints},
};
static const PsSuite floor_suite = {"floor", suite_floor, true};

static char *transport, *only;

static const GOptionEntry flags[] = {
    {"transport", 0, 0, G_OPTION_ARG_STRING, &transport, "grpc, shm, or floor: the workloads over bare TCP",
     "NAME"},
    {"only", 0, 0, G_OPTION_ARG_STRING, &only, "Run these of ping, many, dense and sparse", "NAME,..."},
    {"servers", 0, 0, G_OPTION_ARG_STRING, &bench_flags.servers,
     "Run the workloads on these shards, in a job that is removed afterwards", "A,B,..."},
    {"trainers", 0, 0, G_OPTION_ARG_INT, &bench_flags.n_trainers,
     "Run the workloads in so many processes at once", "N"},
    {"json", 0, 0, G_OPTION_ARG_NONE, &bench_flags.json, "Print one JSON object"},
    {"p99", 0, 0, G_OPTION_ARG_NONE, &bench_flags.p99, "Add each workload's 99th percentile to that object"},
    {NULL},
};

G_NORETURN static void fail_usage(const char *message)
{
    fprintf(stderr, "psbench: %s; see psbench --help\n", message);
    exit(2);
}

static const PsSuite *choose_suite(int argc, char **argv)
{
    const PsSuite *suite = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(suites); i++)
        if (argc <= 2 && g_str_equal(argv[1] ?: suites[0].name, suites[i].name))
            suite = &suites[i];
    if (!suite)
        fail_usage("unknown suite");
    if (g_strcmp0(transport, "floor") == 0 && suite->run == suite_workloads)
        return &floor_suite;
    if (transport && !g_str_equal(transport, "grpc") && !g_str_equal(transport, "shm"))
        fail_usage("unknown transport for this suite");
    if (transport)
        g_setenv("PS_TRANSPORTS", transport, true);
    return suite;
}

static bool is_workload(const char *name)
{
    for (size_t i = 0; i < N_WORKLOADS; i++)
        if (g_str_equal(name, workloads[i].name))
            return true;
    return false;
}

static void check_flags(const PsSuite *suite)
{
    if (only && !suite->by_workload)
        fail_usage("--only goes with the suites workloads and scaling");
    if (only && !*only)
        fail_usage("--only needs a workload");
    for (char **name = bench_flags.only; name && *name; name++)
        if (!is_workload(*name))
            fail_usage("unknown workload");
    if (bench_flags.n_trainers < 1 || bench_flags.n_trainers > MAX_TRAINERS)
        fail_usage("--trainers takes 1 to " G_STRINGIFY(MAX_TRAINERS));
    if (bench_flags.servers && !*bench_flags.servers)
        fail_usage("--servers needs an address");
    if ((bench_flags.servers || bench_flags.n_trainers > 1) && suite->run != suite_workloads)
        fail_usage("--servers and --trainers go with the workloads on psd");
}

/* Our trainers and our psd inherit it. */
static void allow_many_files(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "");
    g_autoptr(GString) summary = g_string_new("Suites (the first is the default):");
    for (size_t i = 0; i < G_N_ELEMENTS(suites); i++)
        g_string_append_printf(summary, " %s", suites[i].name);
    g_autoptr(GOptionContext) context = g_option_context_new("[SUITE]");
    g_option_context_set_summary(context, summary->str);
    g_option_context_add_main_entries(context, flags, NULL);
    g_autoptr(GError) failure = NULL;
    if (!g_option_context_parse(context, &argc, &argv, &failure))
        fail_usage(failure->message);
    bench_flags.only = only ? g_strsplit(only, ",", -1) : NULL;

    const PsSuite *suite = choose_suite(argc, argv);
    check_flags(suite);
    allow_many_files();
    suite->run();
    bench_report_end();
    return 0;
}
