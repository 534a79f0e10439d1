#include "faults/pair.h"

#define N_OFFSETS 251

static uint8_t noise[LARGE_PARCEL + N_OFFSETS];

__attribute__((constructor)) static void make_noise(void)
{
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)(i * 2654435761U >> 13);
}

PsParcel parcel_of(int type, size_t size)
{
    return (PsParcel){sizeof(PsParcel), type, &noise[type % N_OFFSETS], size};
}

bool parcel_is_intact(const PsParcel *parcel)
{
    return memcmp(parcel->bytes, parcel_of(parcel->type, 0).bytes, parcel->n_bytes) == 0;
}

PsCallOptions followed_by(PsFuture **futurep)
{
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = futurep;
    options.detached = true;
    return options;
}

static void count_message(const PsParcel *message, void *object)
{
    PsSide *side = object;
    side->n_wrong += !parcel_is_intact(message);
    side->n_messages++;
}

static void echo(PsRequest *request, const PsParcel *arguments, void *object)
{
    PsSide *side = object;
    side->n_wrong += !parcel_is_intact(arguments);
    side->n_calls++;
    ps_answer(request, arguments);
}

void side_connect(PsSide *side, PsOptions options)
{
    options.name = options.rank ? "right" : "left";
    CHECK_OK(ps_connect(&options, &side->client));
    CHECK_OK(ps_on_message(side->client, count_message, side));
    CHECK_OK(ps_on_call(side->client, "echo", echo, side));
}

static void *join(void *client)
{
    return GINT_TO_POINTER(ps_join(client, 0));
}

void pair_join(PsSide *pair)
{
    pthread_t thread;
    void *theirs = NULL;
    CHECK_INT(pthread_create(&thread, NULL, join, pair[1].client), 0);
    PsStatus ours = ps_join(pair[0].client, 0);
    pthread_join(thread, &theirs);
    CHECK_OK(ours);
    CHECK_INT(GPOINTER_TO_INT(theirs), PS_OK);
}

void pair_finish(PsSide *pair)
{
    for (PsSide *side = pair; side < pair + 2; side++) {
        CHECK_OK(ps_complete(side->client));
        CHECK_OK(ps_close(side->client));
        CHECK_INT(side->n_wrong, 0);
    }
}

static void post_and_call(PsClient *client, size_t size)
{
    PsParcel parcel = parcel_of(7, size), *results = NULL;
    ps_post(client, ps_named(client, "right"), &parcel, NULL);
    ps_call(client, 1, "echo", &parcel, &results, NULL);
    CHECK_OK(ps_wait(client));
    CHECK_INT(results->n_bytes, size);
    CHECK(results->type == 7 && parcel_is_intact(results));
    ps_parcel_free(results);
}

static void hand_over(PsSide *pair, const char *key, int64_t step, size_t size)
{
    PsFuture *take = NULL;
    PsParcel *taken = NULL;
    PsCallOptions options = followed_by(&take);
    CHECK_OK(ps_take(pair[1].client, key, step, &taken, &options));
    ps_put(pair[0].client, key, step, &(PsTensor){sizeof(PsTensor), PS_UINT8, 1, {(int64_t)size}, noise},
           NULL);
    CHECK_OK(ps_wait(pair[0].client));
    CHECK_OK(outcome_of(take));
    CHECK_INT(taken->tensors[0]->shape[0], size);
    CHECK_INT(memcmp(taken->tensors[0]->values, noise, size), 0);
    ps_parcel_free(taken);
}

static void abort_step(PsSide *pair, int64_t step)
{
    PsFuture *take = NULL;
    PsParcel *taken = NULL;
    PsCallOptions options = followed_by(&take);
    CHECK_OK(ps_take(pair[1].client, "never", step, &taken, &options));
    ps_abort_step(pair[0].client, step, "enough", NULL);
    CHECK_OK(ps_wait(pair[0].client));
    CHECK_FAILS(outcome_of(take), PS_ABORTED, "enough");
}

void pair_exercise(PsSide *pair, int64_t step)
{
    int n_messages = pair[1].n_messages, n_calls = pair[1].n_calls;
    CHECK_OK(ps_wait_for_peers(pair[0].client, 0));
    post_and_call(pair[0].client, 10);
    post_and_call(pair[0].client, LARGE_PARCEL);
    hand_over(pair, "small", step, 10);
    hand_over(pair, "large", step, LARGE_PARCEL);
    abort_step(pair, step);

    int32_t sums[2] = {3, 40};
    for (int rank = 0; rank < 2; rank++)
        ps_all_reduce(pair[rank].client, &sums[rank], 1, PS_INT32, PS_COMBINE_SUM, NULL);
    pair_join(pair);
    CHECK_INT(sums[0], 43);
    CHECK_INT(sums[1], 43);
    CHECK_INT(pair[1].n_messages, n_messages + 2);
    CHECK_INT(pair[1].n_calls, n_calls + 2);
}
