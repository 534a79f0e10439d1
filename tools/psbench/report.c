/* Figures on standard output, as lines or as one JSON object. */
#include "psbench/bench.h"

static size_t n_reported;

static int decimals_of(double value)
{
    return value < 100 ? 3 : 1;
}

void bench_report(const char *name, double value, const char *unit)
{
    if (bench_flags.json)
        printf("%s\"%s\": %.*f", n_reported++ ? ", " : "{", name, decimals_of(value), value);
    else
        printf("%-32s %14.*f %s\n", name, decimals_of(value), value, unit);
    fflush(stdout);
}

void bench_report_of(const char *kind, const char *what, double value, const char *unit)
{
    g_autofree char *name = g_strjoin(" ", kind, what, NULL);
    bench_report(name, value, unit);
}

void bench_report_steps(const char *name, const PsSamples *samples, int n_trainers)
{
    g_autoptr(GArray) times = g_array_new(false, false, sizeof(double));
    for (int rank = 0; rank < n_trainers; rank++) {
        size_t n_warming = samples[rank].count / 5;
        g_array_append_vals(times, samples[rank].times + n_warming, samples[rank].count - n_warming);
    }
    double median = bench_median((double *)times->data, times->len);
    double p99 = g_array_index(times, double, (size_t)times->len * 99 / 100);
    g_autofree char *unit = g_strdup_printf("us a step, p99 %.*f", decimals_of(p99), p99);
    bench_report(name, median, unit);
    if (bench_flags.json && bench_flags.p99)
        bench_report_of(name, "p99", p99, "us");
}

void bench_report_end(void)
{
    if (bench_flags.json)
        puts(n_reported ? "}" : "{}");
}
