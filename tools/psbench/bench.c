#include "psbench/bench.h"

#include <ftw.h>
#include <netinet/in.h>
#include <time.h>
#include <unistd.h>

#include "common/wire/placement.h"

enum {
    N_ROUNDS = 7
};

PsFlags bench_flags = {.n_trainers = 1, .shrink = 1};

/* The directories that a failure removes, unless it is that of a forked trainer. */
static struct {
    GSList *paths;
    pid_t owner;
} directories;

bool bench_wants(const char *workload)
{
    return !bench_flags.only || g_strv_contains((const char *const *)bench_flags.only, workload);
}

size_t bench_size(size_t count)
{
    return MAX(count / (size_t)bench_flags.shrink, 1);
}

void bench_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    fprintf(stderr, "psbench: %s\n", message);
    for (GSList *path = directories.paths; path && directories.owner == getpid(); path = path->next)
        bench_remove_directory(path->data);
    exit(1);
}

void bench_check(PsStatus status)
{
    if (status != PS_OK)
        bench_fail("%s", ps_error_message());
}

double bench_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double bench_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static void sample(PsTask task, size_t min_count, double seconds, PsSamples *samples)
{
    samples->count = 0;
    for (double began = bench_now(), last = began;
         samples->count < min_count || (last - began < seconds && samples->count < MAX_SAMPLES);) {
        task.step(task.object);
        double now = bench_now();
        samples->times[samples->count++] = (now - last) * 1e6;
        last = now;
    }
}

void bench_time(PsTask task, PsSamples *samples)
{
    sample(task, 12, 1, samples);
}

static double take_turn(PsTask task)
{
    g_autofree PsSamples *samples = g_new(PsSamples, 1);
    sample(task, 3, 0.15, samples);
    return bench_median(samples->times, samples->count);
}

PsComparison bench_compare(PsTask base, PsTask other)
{
    take_turn(base); /* to warm up */
    take_turn(other);
    double bases[N_ROUNDS], others[N_ROUNDS], ratios[N_ROUNDS];
    for (size_t round = 0; round < N_ROUNDS; round++) {
        bases[round] = take_turn(base);
        others[round] = take_turn(other);
        ratios[round] = others[round] / bases[round];
    }
    return (PsComparison){bench_median(bases, N_ROUNDS), bench_median(others, N_ROUNDS),
                          bench_median(ratios, N_ROUNDS)};
}

float *bench_floats(size_t count, float value)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

/* Drawing is part of a step's time, so it does without a division. */
void bench_draw_ids(uint64_t *state, int64_t *ids, size_t n_ids, uint64_t n_rows)
{
    for (size_t i = 0; i < n_ids; i++) {
        uint64_t random = hash_mix(*state += GOLDEN_GAMMA);
        uint64_t stretch = (random >> 32) * (n_rows / SPARSE_ROWS) >> 32;
        ids[i] = (int64_t)(stretch * SPARSE_ROWS + random % SPARSE_ROWS);
    }
}

char *bench_make_directory(void)
{
    g_autoptr(GError) failure = NULL;
    char *path = g_dir_make_tmp("psbench-XXXXXX", &failure);
    if (!path)
        bench_fail("cannot make a directory: %s", failure->message);
    directories.paths = g_slist_prepend(directories.paths, g_strdup(path));
    directories.owner = getpid();
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

void bench_remove_directory(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

int bench_free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(fd, (void *)&address, sizeof address) != 0 ||
        getsockname(fd, (void *)&address, &(socklen_t){sizeof address}) != 0)
        bench_fail("cannot find a free port");
    close(fd);
    return ntohs(address.sin_port);
}

void bench_start_psd(PsDaemon *daemon, const char *const *flags)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "--listen=127.0.0.1:0", "--log-level=warning", NULL);
    if (flags)
        g_strv_builder_addv(builder, (const char **)flags);
    g_auto(GStrv) all = g_strv_builder_end(builder);
    PsError error;
    if (daemon_start(daemon, (const char *const *)all, &error) != PS_OK)
        bench_fail("%s", error.message);
}

double bench_status_mib(GPid pid, const char *key)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", pid), *text = NULL;
    const char *line = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, key) : NULL;
    if (!line)
        bench_fail("cannot read %s from %s", key, path);
    return g_ascii_strtod(line + strlen(key), NULL) / 1024;
}

double bench_cpu_seconds(GPid pid)
{
    clockid_t clock = 0;
    struct timespec time;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0)
        bench_fail("cannot read psd's CPU time");
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

double bench_own_mib(GPid pid)
{
    return bench_status_mib(pid, "RssAnon:") + bench_status_mib(pid, "RssFile:");
}

char *bench_psctl(const char *servers, const char *words)
{
    g_autofree char *psctl = find_program("psctl"), *output = NULL;
    g_auto(GStrv) split = g_strsplit(words, " ", 0);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, psctl, "--servers", servers, "--json", NULL);
    g_strv_builder_addv(builder, (const char **)split);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    int status = 1;
    g_spawn_sync(NULL, command, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &output, NULL, &status, NULL);
    if (status != 0)
        bench_fail("psctl %s has failed", words);
    return g_steal_pointer(&output);
}

double bench_json_number(const char *json, const char *name)
{
    g_autofree char *key = g_strdup_printf("\"%s\" : ", name);
    const char *member = strstr(json, key);
    if (!member)
        bench_fail("psctl's answer has no %s", name);
    return g_ascii_strtod(member + strlen(key), NULL);
}

double bench_charged_mib(const PsDaemon *daemon)
{
    g_autofree char *status = bench_psctl(daemon->address, "status");
    return bench_json_number(status, "memory_used") / (1 << 20);
}

PsClient *bench_join(const char *servers, const char *job, const char *mode, int rank, int n_trainers)
{
    PsOptions options = PS_OPTIONS_INIT;
    options.servers = servers;
    options.job = job;
    options.mode = mode;
    options.rank = rank;
    options.trainers = n_trainers;
    PsClient *client = NULL;
    bench_check(ps_connect(&options, &client));
    return client;
}

PsClient *bench_connect(const PsDaemon *daemon, const char *mode)
{
    return bench_join(daemon->address, NULL, mode, 0, 1);
}

void bench_leave(PsClient *client)
{
    bench_check(ps_complete(client));
    bench_check(ps_close(client));
}
