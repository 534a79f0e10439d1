/* What psbench's workloads share. docs/performance.md defines them. A failure ends the program. */
#pragma once

#include <stdio.h>

#include "support/daemon.h"

enum {
    PING_SIZE = 16,
    MANY_COUNT = 1000,
    MANY_SIZE = 256,
    DENSE_SIZE = 16 << 20,
    SPARSE_ROWS = 1 << 20,
    SPARSE_WIDTH = 64,
    SPARSE_IDS = 4096,
    MAX_SAMPLES = 20000,
};

#define RATE 0.01f
#define OPTIMIZER "sgd(lr=0.01)"
#define COUNTING_OPTIMIZER "sgd(lr=1)" /* gradients of 1 add up exactly, however they are merged */

typedef struct {
    char *servers; /* NULL: start a psd */
    int n_trainers, shrink;
    GStrv only;
    gboolean json, p99, buffers;
} PsFlags;

extern PsFlags bench_flags;

/* Whether the user asked for this one of the suite's workloads. */
bool bench_wants(const char *workload);
/* `count`, divided by --shrink, and at least 1. */
size_t bench_size(size_t count);
G_NORETURN void bench_fail(const char *format, ...) G_GNUC_PRINTF(1, 2);
void bench_check(PsStatus status);

/* Seconds on a clock with nanoseconds. */
double bench_now(void);
/* Sorts the values. */
double bench_median(double *values, size_t count);

typedef struct {
    void (*step)(void *object);
    void *object;
} PsTask;

/* The microseconds of each step, in order. */
typedef struct {
    size_t count;
    double times[MAX_SAMPLES];
} PsSamples;

/* Repeats the task for about a second. */
void bench_time(PsTask task, PsSamples *samples);

typedef struct {
    double base, other; /* microseconds a step */
    double ratio;       /* of the other to the base, taken within each round */
} PsComparison;

/* Medians over rounds in which the two take turns. */
PsComparison bench_compare(PsTask base, PsTask other);

/* Prints "name": value as the next member of the one JSON object, or as a line with its unit. */
void bench_report(const char *name, double value, const char *unit);
/* Likewise, under the name "kind what". */
void bench_report_of(const char *kind, const char *what, double value, const char *unit);
/* The median and the 99th percentile over all trainers' steps, after warming up. */
void bench_report_steps(const char *name, const PsSamples *samples, int n_trainers);
void bench_report_end(void);

/* Touched, so that no page faults later. Free it with g_free(). */
float *bench_floats(size_t count, float value);
/* The next ids of a fixed random sequence below `n_rows`, which is a multiple of SPARSE_ROWS. */
void bench_draw_ids(uint64_t *state, int64_t *ids, size_t n_ids, uint64_t n_rows);

/* A new directory under $TMPDIR, which bench_fail() removes. Free its path with g_free(). */
char *bench_make_directory(void);
void bench_remove_directory(const char *path);

/* A port of 127.0.0.1 that is free now. */
int bench_free_port(void);
/* One shard on a free port. `flags` end with NULL, and may be NULL. */
void bench_start_psd(PsDaemon *daemon, const char *const *flags);
/* A line of /proc/PID/status, such as "VmHWM:". */
double bench_status_mib(GPid pid, const char *key);
/* The CPU time of all the threads of a process. */
double bench_cpu_seconds(GPid pid);
/* Resident, without shared memory. */
double bench_own_mib(GPid pid);
/* What psd has charged to its budget, as psctl status says. */
double bench_charged_mib(const PsDaemon *daemon);
/* Runs psctl --json with these words, and returns its output. */
char *bench_psctl(const char *servers, const char *words);
/* The first member of that name in such output. */
double bench_json_number(const char *json, const char *name);
/* As one of the trainers. */
PsClient *bench_join(const char *servers, const char *job, const char *mode, int rank, int n_trainers);
/* As the only trainer. */
PsClient *bench_connect(const PsDaemon *daemon, const char *mode);

/* Completes and closes. */
void bench_leave(PsClient *client);

void suite_floor(void);
void suite_arithmetic(void);
void suite_workloads(void);
void suite_links(void);
void suite_kernels(void);
void suite_scaling(void);
void suite_crowd(void);
void suite_workers(void);
void suite_idle(void);
void suite_stragglers(void);
void suite_checkpoints(void);
void suite_full(void);
void suite_recommender(void);
void suite_tables(void);
void suite_altering(void);
void suite_following(void);
void suite_standbys(void);
void suite_resharding(void);
void suite_spilling(void);
void suite_memory(void);
void suite_peers(void);
