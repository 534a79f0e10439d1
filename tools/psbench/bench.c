#include "psbench/bench.h"

#include <time.h>

#include "common/placement.h"

void bench_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    fprintf(stderr, "psbench: %s\n", message);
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

double bench_time(void (*step)(void *object), void *object, size_t *n_stepsp)
{
    g_autoptr(GArray) times = g_array_new(false, false, sizeof(double));
    for (double began = bench_now(), last = began;
         times->len < 12 || (last - began < 1 && times->len < 20000);) {
        step(object);
        double now = bench_now(), time = (now - last) * 1e6;
        g_array_append_val(times, time);
        last = now;
    }
    *n_stepsp = times->len;
    size_t n_warming = times->len / 5;
    return bench_median((double *)times->data + n_warming, times->len - n_warming);
}

float *bench_floats(size_t count, float value)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

void bench_draw_ids(uint64_t *state, int64_t ids[SPARSE_IDS])
{
    for (size_t i = 0; i < SPARSE_IDS; i++)
        ids[i] = (int64_t)(hash_mix(*state += GOLDEN_GAMMA) % SPARSE_ROWS);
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

PsClient *bench_connect(const PsDaemon *daemon, const char *mode)
{
    PsOptions options = PS_OPTIONS_INIT;
    options.servers = daemon->address;
    options.mode = mode;
    options.rank = 0;
    options.trainers = 1;
    PsClient *client = NULL;
    bench_check(ps_connect(&options, &client));
    return client;
}
