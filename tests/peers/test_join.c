#include "peers/crew.h"

typedef struct {
    PsClient *client;
    PsLatch *hops;
    pthread_t thread;
    PsStatus status;
    int n_hops_seen; /* when its join returned */
    PsParcel *parcel;
} PsJoiner;

static void *join(void *object)
{
    PsJoiner *joiner = object;
    joiner->status = ps_join(joiner->client, 0);
    joiner->n_hops_seen = latch_count(joiner->hops);
    return NULL;
}

/* All join, and have seen so many hops by then. */
static void join_all(PsJoiner *joiners, int size, int n_hops)
{
    for (int rank = 0; rank < size; rank++)
        pthread_create(&joiners[rank].thread, NULL, join, &joiners[rank]);
    for (int rank = 0; rank < size; rank++)
        pthread_join(joiners[rank].thread, NULL);
    for (int rank = 0; rank < size; rank++) {
        CHECK_OK(joiners[rank].status);
        CHECK_INT(joiners[rank].n_hops_seen, n_hops);
    }
}

static int next_of(const PsJoiner *joiner)
{
    return (ps_rank(joiner->client) + 1) % ps_trainers(joiner->client);
}

/* Each hop is answered at once, so nobody waits for the rest of the chain. It goes on as a message. */
static void on_call(PsRequest *request, const PsParcel *arguments, void *userdata)
{
    PsJoiner *joiner = userdata;
    ps_answer(request, NULL);
    latch_add(joiner->hops);
    if (arguments->type)
        ps_post(joiner->client, next_of(joiner), typed(arguments->type - 1), NULL);
}

static void on_message(const PsParcel *message, void *userdata)
{
    PsJoiner *joiner = userdata;
    latch_add(joiner->hops);
    if (message->type)
        ps_call(joiner->client, next_of(joiner), "hop", typed(message->type - 1), NULL, NULL);
}

TEST(each_join_waits_for_a_chain_of_calls_and_messages_that_nobody_else_waits_for)
{
    g_autoptr(PsTeam) crew = crew_start(2, 3, 3, NULL);
    PsLatch hops = LATCH_INIT;
    PsJoiner joiners[3];
    for (int rank = 0; rank < 3; rank++) {
        joiners[rank] = (PsJoiner){crew->ps[rank], &hops};
        CHECK_OK(ps_on_call(crew->ps[rank], "hop", on_call, &joiners[rank]));
        CHECK_OK(ps_on_message(crew->ps[rank], on_message, &joiners[rank]));
    }
    for (int round = 1; round <= 20; round++) {
        CHECK_OK(ps_call(crew->ps[round % 3], 1, "hop", typed(49), NULL, NULL));
        join_all(joiners, 3, 50 * round);
    }
}

static void await_baton(PsJoiner *joiner);

static void on_baton(PsStatus status, const char *message, void *userdata)
{
    PsJoiner *joiner = userdata;
    if (status != PS_OK)
        return;
    g_clear_pointer(&joiner->parcel, ps_parcel_free);
    latch_add(joiner->hops);
    bool goes_on = latch_count(joiner->hops) < 60;
    await_baton(joiner);
    if (goes_on)
        ps_put(joiner->client, (char[]){(char)('a' + next_of(joiner)), 0}, 0, NULL, NULL);
}

static void await_baton(PsJoiner *joiner)
{
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.callback = on_baton;
    options.userdata = joiner;
    ps_take(joiner->client, (char[]){(char)('a' + ps_rank(joiner->client)), 0}, 0, &joiner->parcel, &options);
}

TEST(join_waits_for_the_callbacks_of_tensors_on_any_shard)
{
    PsLatch hops = LATCH_INIT;
    PsJoiner joiners[4];
    g_autoptr(PsTeam) crew = crew_start(3, 4, 4, NULL);
    for (int rank = 0; rank < 4; rank++) {
        joiners[rank] = (PsJoiner){crew->ps[rank], &hops};
        await_baton(&joiners[rank]);
    }
    CHECK_OK(ps_put(crew->ps[0], "b", 0, NULL, NULL));
    join_all(joiners, 4, 60);
}

TEST(what_nobody_asks_for_does_not_hold_a_join_up_and_is_still_there_afterwards)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, NULL);
    PsLatch hops = LATCH_INIT;
    PsJoiner joiners[] = {{crew->ps[0], &hops}, {crew->ps[1], &hops}};
    CHECK_OK(ps_post(crew->ps[0], 1, typed(7), NULL) ?: ps_put(crew->ps[0], "x", 0, NULL, NULL));
    crew_leave(crew, 2);
    join_all(joiners, 2, 0);
    g_autoptr(PsParcel) message = receive_one(crew->ps[1]), tensor = take_one(crew->ps[1], "x", 0);
    CHECK(message->type == 7 && tensor->dead);
}

static void defer(PsRequest *request, const PsParcel *arguments, void *requestp)
{
    *(_Atomic(PsRequest *) *)requestp = request;
}

TEST(a_join_that_times_out_says_why_and_the_next_goes_on_with_it)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    _Atomic(PsRequest *) request = NULL;
    CHECK_FAILS(ps_join(crew->ps[0], 1), PS_TIMEOUT, "waiting for rank 1 to join");
    CHECK_OK(ps_on_call(crew->ps[1], "defer", defer, (void *)&request));
    CHECK_OK(ps_call(crew->ps[1], 1, "defer", NULL, NULL, NULL));
    CHECK_FAILS(ps_join(crew->ps[1], 1), PS_TIMEOUT, "this trainer has not answered 1 of its peers' calls");
    CHECK_OK(ps_answer(request, NULL));
    PsLatch hops = LATCH_INIT;
    join_all((PsJoiner[]){{crew->ps[0], &hops}, {crew->ps[1], &hops}}, 2, 0);
}

TEST(join_reports_what_a_wait_would)
{
    g_autoptr(PsTeam) crew = crew_start(1, 1, 1, NULL);
    CHECK_OK(ps_call(crew->ps[0], 0, "nothing", NULL, NULL, NULL));
    CHECK_FAILS(ps_join(crew->ps[0], 0), PS_NOT_FOUND, "no handler 'nothing'");
    CHECK_OK(ps_join(crew->ps[0], 0));
}
