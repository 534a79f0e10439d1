/* A cluster with all trainers of one run in this process, and shorthands for one-element variables. A failure
 * ends the test. */
#pragma once

#include "support/cluster.h"

#define MAX_TEAM 4
#define BLOCK ((size_t)65536) /* elements, as the protocol fixes it */

typedef struct {
    PsCluster *cluster;
    int size;
    PsClient *ps[MAX_TEAM];  /* by rank */
    PsVariable *w[MAX_TEAM]; /* "w", one element under sgd(lr=1), which starts at 0 */
} PsTeam;

/* `mode` may be NULL. */
PsTeam *team_start(unsigned n_shards, int size, const char *mode);
/* Checks that every trainer leaves without a failure that the test has not seen. */
void team_stop(PsTeam *team);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsTeam, team_stop)

/* Every trainer takes a step and waits. */
void team_step(PsTeam *team);

/* Completes if it is a trainer, and closes. */
void leave(PsClient *client);

/* These return when their own call is done, and ps_wait() does not hear of it. */
void read_all(PsVariable *variable, void *values);
float read_one(PsVariable *variable);
float read_row(PsVariable *table, int64_t id);

/* These only make a call. Their values are small whole numbers, whose buffers last. */
PsStatus send_one(PsVariable *variable, int gradient);
PsStatus assign_one(PsVariable *variable, int value);
PsStatus send_row(PsVariable *table, int64_t id, int gradient);

/* Options for a call that only its future follows. */
const PsCallOptions *detached(PsFuture **futurep);
/* Waits for the outcome, and frees the future. */
PsStatus finish(PsFuture *future);
/* Whether the call stays without an outcome for a while. */
bool is_held(PsFuture *future);

float *floats_new(size_t count, float value);
/* How many of the values differ from `value`. */
size_t floats_unlike(const float *values, size_t count, float value);
