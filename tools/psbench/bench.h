/* What psbench's workloads share. docs/performance.md defines them. A failure ends the program. */
#pragma once

#include "support/daemon.h"

enum {
    PING_SIZE = 16,
    MANY_COUNT = 1000,
    MANY_SIZE = 256,
    DENSE_SIZE = 16 << 20,
    SPARSE_ROWS = 1 << 20,
    SPARSE_WIDTH = 64,
    SPARSE_IDS = 4096,
};

#define RATE 0.01f
#define OPTIMIZER "sgd(lr=0.01)"

/* Prints "name": value as the next member of the one JSON object, or as a line with its unit. */
void bench_report(const char *name, double value, const char *unit);
/* Whether the user asked for this one of the four workloads. */
bool bench_wants(const char *workload);
G_NORETURN void bench_fail(const char *format, ...) G_GNUC_PRINTF(1, 2);
void bench_check(PsStatus status);

/* The median microseconds of `step` after warming up, over about a second. Counts the steps in `*n_stepsp`.
 */
double bench_time(void (*step)(void *object), void *object, size_t *n_stepsp);
/* Seconds on a clock with nanoseconds. */
double bench_now(void);
double bench_median(double *values, size_t count);

/* Touched, so that no page faults later. Free it with g_free(). */
float *bench_floats(size_t count, float value);
/* The next ids of a fixed random sequence below SPARSE_ROWS. */
void bench_draw_ids(uint64_t *state, int64_t ids[SPARSE_IDS]);

/* One shard on a free port. `flags` end with NULL, and may be NULL. */
void bench_start_psd(PsDaemon *daemon, const char *const *flags);
/* As the only trainer. */
PsClient *bench_connect(const PsDaemon *daemon, const char *mode);

void suite_floor(void);
void suite_workloads(void);
void suite_stragglers(void);
void suite_checkpoints(void);
