/* What large tables cost in memory and in time. Every table is on a fresh psd, and gradients make its rows.
 */
#include <signal.h>

#include "common/wire/placement.h"
#include "psbench/load.h"

enum {
    NARROW = 8,
    WIDE = 64,
    CALL_IDS = 1024,
    HOT_IDS = 128, /* of those, in the stream */
    N_ROUNDS = 5,
    MILLION = 1000000,
};

typedef struct {
    PsDaemon daemon;
    PsClient *client;
    PsVariable *table;
    double empty_mib;
    int64_t ids[CALL_IDS];
    float gradient[CALL_IDS * WIDE], values[CALL_IDS * WIDE];
} PsTrial;

static PsTrial *trial_new(size_t width, const char *optimizer, PsSpec spec)
{
    PsTrial *trial = g_new0(PsTrial, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(trial->gradient); i++)
        trial->gradient[i] = 1;
    bench_start_psd(&trial->daemon, NULL);
    trial->client = bench_connect(&trial->daemon, "async");
    trial->empty_mib = bench_own_mib(trial->daemon.pid);
    spec.optimizer = optimizer;
    bench_check(ps_declare_table(trial->client, "table", width, &spec, &trial->table));
    return trial;
}

static void trial_free(PsTrial *trial)
{
    bench_leave(trial->client);
    daemon_stop(&trial->daemon, SIGTERM);
    g_free(trial);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsTrial, trial_free)

static const PsSpec plain = PS_SPEC_INIT;

/* The nth id of a pattern. None repeats. */
typedef uint64_t (*PsPattern)(uint64_t nth);

static uint64_t sequential(uint64_t nth)
{
    return nth;
}

static uint64_t multiples(uint64_t nth)
{
    return nth << 32;
}

static uint64_t scattered(uint64_t nth)
{
    return hash_mix((nth + 1) * GOLDEN_GAMMA);
}

static size_t calls_for(size_t n_rows)
{
    return (bench_size(n_rows) + CALL_IDS - 1) / CALL_IDS;
}

static void set_ids(PsTrial *trial, PsPattern pattern, size_t call)
{
    for (size_t i = 0; i < CALL_IDS; i++)
        trial->ids[i] = (int64_t)pattern(call * CALL_IDS + i);
}

/* These return seconds. */
static double send_rows(PsTrial *trial)
{
    double began = bench_now();
    ps_send_rows(trial->table, trial->ids, CALL_IDS, trial->gradient, NULL);
    bench_check(ps_wait(trial->client));
    return bench_now() - began;
}

static double fetch_rows(PsTrial *trial)
{
    double began = bench_now();
    ps_prefetch(trial->table, trial->ids, CALL_IDS, trial->values, NULL);
    bench_check(ps_wait(trial->client));
    return bench_now() - began;
}

static double sweep(PsTrial *trial, double (*make_call)(PsTrial *trial), PsPattern pattern, size_t n_calls)
{
    double seconds = 0;
    for (size_t call = 0; call < n_calls; call++) {
        set_ids(trial, pattern, call);
        seconds += make_call(trial);
    }
    return seconds;
}

/* Fails unless each of so many ids has a row, or had one that was evicted. */
static size_t count_rows(PsTrial *trial, size_t n_ids)
{
    PsInfo **list = NULL;
    bench_check(ps_list(trial->client, &list));
    size_t n_rows = list[0]->rows, n_evicted = list[0]->evicted;
    ps_list_free(list);
    if (n_rows + n_evicted != n_ids)
        bench_fail("%zu ids left %zu rows and %zu evictions", n_ids, n_rows, n_evicted);
    return n_rows;
}

static double bytes_a_row(size_t width, const char *optimizer, PsSpec spec, size_t n_calls)
{
    g_autoptr(PsTrial) trial = trial_new(width, optimizer, spec);
    sweep(trial, send_rows, scattered, n_calls);
    double mib = bench_own_mib(trial->daemon.pid) - trial->empty_mib;
    return mib * MIB / (double)count_rows(trial, n_calls * CALL_IDS);
}

static void measure_overhead(void)
{
    size_t n_calls = calls_for((size_t)10 * MILLION);
    const double payload = sizeof(float) * 2 * NARROW;
    const char *unit = "bytes a row beyond values and optimizer state";
    bench_report("overhead", bytes_a_row(NARROW, "adagrad", plain, n_calls) - payload, unit);
    PsSpec limited = plain;
    limited.max_rows = n_calls * CALL_IDS;
    limited.expire_steps = MILLION;
    bench_report("overhead with limits", bytes_a_row(NARROW, "adagrad", limited, n_calls) - payload, unit);
}

static void measure_bfloat16(void)
{
    size_t n_calls = calls_for((size_t)2 * MILLION);
    PsSpec halved = plain;
    halved.storage = PS_BFLOAT16;
    double full = bytes_a_row(WIDE, "adagrad", plain, n_calls);
    double lean = bytes_a_row(WIDE, "rowwise_adagrad", halved, n_calls);
    bench_report("float32 adagrad", full, "resident bytes a row of width 64");
    bench_report("bfloat16 rowwise_adagrad", lean / full, "times that");
}

static void report_calls(const char *kind, double *times, size_t count)
{
    bench_report_of(kind, "median call", bench_median(times, count) * 1e3, "ms");
    bench_report_of(kind, "p99.9 call", times[count * 999 / 1000] * 1e3, "ms");
    bench_report_of(kind, "longest call", times[count - 1] * 1e3, "ms");
}

/* The same calls again make no rows, and so show the stalls that are the machine's own. */
/* A thread that only sleeps. When it oversleeps, the whole machine has stood still, as a virtual one may. */
typedef struct {
    atomic_bool done;
    PsTime longest;
} PsBystander;

static void *stand_by(void *object)
{
    PsBystander *bystander = object;
    while (!bystander->done) {
        PsTime due = g_get_monotonic_time() + MILLISECOND;
        g_usleep(MILLISECOND);
        PsTime late = g_get_monotonic_time() - due;
        bystander->longest = MAX(bystander->longest, late);
    }
    return NULL;
}

static void measure_growth(void)
{
    size_t n_calls = calls_for((size_t)50 * MILLION);
    g_autofree double *times = g_new(double, n_calls);
    g_autoptr(PsTrial) trial = trial_new(NARROW, OPTIMIZER, plain);
    for (int pass = 0; pass < 2; pass++) {
        PsBystander bystander = {0};
        pthread_t thread;
        pthread_create(&thread, NULL, stand_by, &bystander);
        for (size_t call = 0; call < n_calls; call++) {
            set_ids(trial, scattered, call);
            times[call] = send_rows(trial);
        }
        bystander.done = true;
        pthread_join(thread, NULL);
        count_rows(trial, n_calls * CALL_IDS);
        report_calls(pass ? "grown" : "growing", times, n_calls);
        bench_report_of(pass ? "grown" : "growing", "longest oversleep",
                        time_to_seconds(bystander.longest) * 1e3, "ms");
    }
}

static void measure_patterns(void)
{
    static const struct {
        const char *name;
        PsPattern pattern;
    } kinds[] = {{"random ids", scattered}, {"sequential ids", sequential}, {"multiples of 2^32", multiples}};
    size_t n_calls = calls_for((size_t)4 * MILLION);
    double figures[2][G_N_ELEMENTS(kinds)][N_ROUNDS];
    for (size_t round = 0; round < N_ROUNDS; round++) {
        for (size_t kind = 0; kind < G_N_ELEMENTS(kinds); kind++) {
            g_autoptr(PsTrial) trial = trial_new(NARROW, OPTIMIZER, plain);
            for (int reads = 0; reads < 2; reads++) {
                double seconds = sweep(trial, reads ? fetch_rows : send_rows, kinds[kind].pattern, n_calls);
                double nanoseconds = seconds * 1e9 / (double)(n_calls * CALL_IDS);
                figures[reads][kind][round] = kind ? nanoseconds / figures[reads][0][round] : nanoseconds;
            }
            count_rows(trial, n_calls * CALL_IDS);
        }
    }
    for (int reads = 0; reads < 2; reads++)
        for (size_t kind = 0; kind < G_N_ELEMENTS(kinds); kind++)
            bench_report_of(reads ? "read" : "create", kinds[kind].name,
                            bench_median(figures[reads][kind], N_ROUNDS), kind ? "times that" : "ns an id");
}

/* The hot ids take turns, in groups. One that was evicted comes back, but lacks some of its gradients. */
static double share_kept(PsTrial *trial, size_t n_groups, size_t n_calls)
{
    size_t n_kept = 0;
    for (size_t group = 0; group < n_groups; group++) {
        size_t n_gradients = (n_calls - group + n_groups - 1) / n_groups;
        set_ids(trial, scattered, group);
        fetch_rows(trial);
        for (size_t i = 0; i < HOT_IDS; i++)
            n_kept += trial->values[i * NARROW] == -(float)n_gradients;
    }
    return (double)n_kept / (double)(n_groups * HOT_IDS);
}

static void measure_stream(void)
{
    static const size_t marks[] = {2, 5, 10, 20, 40}; /* ids sent, in multiples of the limit */
    size_t calls_a_limit = calls_for(MILLION), call = 0;
    size_t n_groups = MAX(calls_a_limit * CALL_IDS / 50 / HOT_IDS, 1);
    PsSpec limited = plain;
    limited.max_rows = calls_a_limit * CALL_IDS;
    g_autoptr(PsTrial) trial = trial_new(NARROW, COUNTING_OPTIMIZER, limited);
    double began = bench_now();
    for (size_t mark = 0; mark < G_N_ELEMENTS(marks); mark++) {
        for (; call < marks[mark] * calls_a_limit; call++) {
            set_ids(trial, scattered, call);
            for (size_t i = 0; i < HOT_IDS; i++)
                trial->ids[i] = (int64_t)scattered(call % n_groups * CALL_IDS + i);
            ps_send_rows(trial->table, trial->ids, CALL_IDS, trial->gradient, NULL);
            ps_step(trial->client, NULL);
            bench_check(ps_wait(trial->client));
        }
        g_autofree char *name = g_strdup_printf("stream at %zu times the limit", marks[mark]);
        bench_report(name, bench_own_mib(trial->daemon.pid), "MiB resident");
    }
    bench_report("stream rate", (double)(call * CALL_IDS) / (bench_now() - began) / MILLION,
                 "million ids a second");
    bench_report("stream hot ids", 100 * share_kept(trial, n_groups, call), "% were never evicted");
}

static void measure_sharing(void)
{
    double alone[N_ROUNDS], ratios[N_ROUNDS];
    for (size_t round = 0; round < N_ROUNDS; round++) {
        alone[round] = load_throughput(workloads[SPARSE], 1);
        ratios[round] = load_throughput(workloads[SPARSE], 2) / alone[round];
    }
    bench_report("one trainer", bench_median(alone, N_ROUNDS), "steps of sparse a second");
    bench_report("two trainers", bench_median(ratios, N_ROUNDS), "times that");
}

void suite_tables(void)
{
    if (bench_wants("sharing")) /* first, as a process that has connected cannot fork trainers */
        measure_sharing();
    if (bench_wants("overhead"))
        measure_overhead();
    if (bench_wants("bfloat16"))
        measure_bfloat16();
    if (bench_wants("growth"))
        measure_growth();
    if (bench_wants("patterns"))
        measure_patterns();
    if (bench_wants("stream"))
        measure_stream();
}
