/* Named trainers of one run in this process, and shorthands for what they send each other. A failure ends the
 * test, so only its main thread may call these, unless they say otherwise. */
#pragma once

#include "library/team.h"

/* Ranks 0 to 3 are named "ann", "bob", "cy" and "di". Only the first `n_connected` connect now. `flag` is for
 * each psd, or NULL. */
PsTeam *crew_start(unsigned n_shards, int size, int n_connected, const char *flag);
void crew_connect(PsTeam *crew, int rank);
/* The rank completes and closes. */
void crew_leave(PsTeam *crew, int rank);

/* Any thread may call these four. The first two last until the fourth call after them on this thread. */
const PsParcel *typed(int type);
const PsCallOptions *within(double timeout, PsFuture **futurep);
PsParcel parcel_of_bytes(int type, const void *bytes, size_t size);
PsTensor vector_of(const float *values, size_t count);

/* These return when their own call is done. */
PsParcel *receive_one(PsClient *client);
PsParcel *take_one(PsClient *client, const char *key, int64_t step);
PsStatus put_one(PsClient *client, const char *key, int64_t step, const PsTensor *tensor);

/* Each differs from its neighbours, and from that of another seed. */
float *floats_counting(size_t count, int seed);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsParcel, ps_parcel_free)

/* Something that threads count and wait for. Any thread may use it. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int count;
} PsLatch;

#define LATCH_INIT                                          \
    {                                                       \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER \
    }

void latch_add(PsLatch *latch);
void latch_await(PsLatch *latch, int count);
int latch_count(PsLatch *latch);
