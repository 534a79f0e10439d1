#include "peers/crew.h"

PsTeam *crew_start(unsigned n_shards, int size, int n_connected, const char *flag)
{
    PsTeam *crew = g_new(PsTeam, 1);
    *crew = (PsTeam){cluster_start(n_shards, flag), size};
    for (int rank = 0; rank < n_connected; rank++)
        crew_connect(crew, rank);
    return crew;
}

void crew_connect(PsTeam *crew, int rank)
{
    static const char *const names[MAX_TEAM] = {"ann", "bob", "cy", "di"};
    PsOptions options = cluster_options(crew->cluster, rank, crew->size);
    options.name = names[rank];
    options.callback_threads = 2;
    CHECK_OK(ps_connect(&options, &crew->ps[rank]));
}

void crew_leave(PsTeam *crew, int rank)
{
    leave(g_steal_pointer(&crew->ps[rank]));
}

const PsParcel *typed(int type)
{
    static _Thread_local PsParcel parcels[4];
    static _Thread_local unsigned next;
    PsParcel *parcel = &parcels[next++ % G_N_ELEMENTS(parcels)];
    *parcel = parcel_of_bytes(type, NULL, 0);
    return parcel;
}

const PsCallOptions *within(double timeout, PsFuture **futurep)
{
    static _Thread_local PsCallOptions all[4];
    static _Thread_local unsigned next;
    PsCallOptions *options = &all[next++ % G_N_ELEMENTS(all)];
    *options = (PsCallOptions)PS_CALL_OPTIONS_INIT;
    options->timeout = timeout;
    options->future = futurep;
    options->detached = true;
    return options;
}

PsParcel parcel_of_bytes(int type, const void *bytes, size_t size)
{
    PsParcel parcel = PS_PARCEL_INIT;
    parcel.type = type;
    parcel.bytes = bytes;
    parcel.n_bytes = size;
    return parcel;
}

PsTensor vector_of(const float *values, size_t count)
{
    return (PsTensor){sizeof(PsTensor), PS_FLOAT32, 1, {(int64_t)count}, values};
}

PsParcel *receive_one(PsClient *client)
{
    PsParcel *parcel = NULL;
    PsFuture *future = NULL;
    CHECK_OK(ps_receive(client, &parcel, within(0, &future)));
    CHECK_OK(finish(future));
    return parcel;
}

PsParcel *take_one(PsClient *client, const char *key, int64_t step)
{
    PsParcel *parcel = NULL;
    PsFuture *future = NULL;
    CHECK_OK(ps_take(client, key, step, &parcel, within(0, &future)));
    CHECK_OK(finish(future));
    return parcel;
}

PsStatus put_one(PsClient *client, const char *key, int64_t step, const PsTensor *tensor)
{
    PsFuture *future = NULL;
    CHECK_OK(ps_put(client, key, step, tensor, within(0, &future)));
    return finish(future);
}

float *floats_counting(size_t count, int seed)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((i + (size_t)seed * 7919) % 1000003);
    return values;
}

void latch_add(PsLatch *latch)
{
    LOCK(&latch->lock);
    latch->count++;
    pthread_cond_broadcast(&latch->changed);
}

void latch_await(PsLatch *latch, int count)
{
    LOCK(&latch->lock);
    while (latch->count < count)
        pthread_cond_wait(&latch->changed, &latch->lock);
}

int latch_count(PsLatch *latch)
{
    LOCK(&latch->lock);
    return latch->count;
}
