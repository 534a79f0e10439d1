/* One trainer's side of a workload, through the public API. Trainers of one job share its variables, and
 * every gradient is 1, so the values follow from how many steps each took. One thread at a time. */
#pragma once

#include "psbench/bench.h"

typedef struct {
    const char *name;
    void (*step)(void *load);
    size_t n_variables;
    size_t size;     /* the elements of each, or the ids of a step */
    size_t n_rows;   /* 0 unless it is a table */
    bool in_buffers; /* as with --buffers */
} PsWorkload;

enum {
    PING,
    MANY,
    DENSE,
    SPARSE,
    N_WORKLOADS
};

extern const PsWorkload workloads[N_WORKLOADS];

typedef struct {
    PsWorkload workload;
    PsClient *client;
    PsVariable **variables;
    float *gradient, *values;
    int64_t *ids;
    uint64_t random;
    size_t n_steps;
    bool is_sync; /* its task is for a sync run; the caller sets it */
} PsLoad;

/* Declares the variables. Rank 0 fills a table, which the others must wait for. */
PsLoad *load_new(PsClient *client, PsWorkload workload);
void load_free(PsLoad *load);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsLoad, load_free)

PsTask load_task(PsLoad *load);
/* A step for a workload of dense variables in a sync run. */
void load_step_sync(void *object);
/* Makes the calls of such a step, and leaves ps_wait() to the caller. */
void load_begin_sync_step(PsLoad *load);
/* Checks the values that the last sync step got. */
void load_check_sync(const PsLoad *load);

/* Steps a second of so many trainer processes together, at most 64, on a fresh psd. */
double load_throughput(PsWorkload workload, int n_trainers);

/* Once all trainers have stopped. `n_steps` has each one's count, by rank. */
void load_check(PsLoad *load, const size_t *n_steps);
