/* Calls between trainers. */
#include "peers/crew.h"

static void echo(PsRequest *request, const PsParcel *arguments, void *unused)
{
    ps_answer(request, arguments);
}

/* Any thread may call it. */
static PsStatus call(PsClient *client, int peer, const char *handler, const PsParcel *arguments,
                     PsParcel **resultsp)
{
    PsFuture *future = NULL;
    return ps_call(client, peer, handler, arguments, resultsp, within(0, &future)) ?: finish(future);
}

TEST(bytes_and_any_number_of_typed_tensors_go_there_and_back)
{
    enum {
        N = 20000
    };
    g_autoptr(PsTeam) crew = crew_start(2, 2, 2, NULL);
    CHECK_OK(ps_on_call(crew->ps[1], "echo", echo, NULL));
    g_autofree uint8_t *bytes = (uint8_t *)floats_counting(N + 100, 1);
    g_autofree PsTensor *tensors = g_new(PsTensor, N);
    g_autofree const PsTensor **list = g_new(const PsTensor *, N);
    for (int i = 0; i < N; i++) {
        tensors[i] = (PsTensor){sizeof(PsTensor), i % 2 ? PS_INT64 : PS_UINT8, 2, {i % 5, 3}, bytes + i};
        list[i] = &tensors[i];
    }
    for (size_t n_tensors = 0; n_tensors <= N; n_tensors = n_tensors ? n_tensors * 100 : 2) {
        PsParcel arguments = parcel_of_bytes(9, "abc", 3);
        arguments.tensors = list;
        arguments.n_tensors = n_tensors;
        g_autoptr(PsParcel) results = NULL;
        CHECK_OK(call(crew->ps[0], ps_named(crew->ps[0], "bob"), "echo", &arguments, &results));
        CHECK(results->type == 9 && results->sender == 1 && memcmp(results->bytes, "abc", 3) == 0);
        CHECK_INT(results->n_tensors, n_tensors);
        for (size_t i = 0; i < n_tensors; i++) {
            const PsTensor *got = results->tensors[i];
            CHECK(got->dtype == tensors[i].dtype && got->shape[0] == (int64_t)i % 5 &&
                  memcmp(got->values, bytes + i, i % 5 * 3 * (i % 2 ? 8 : 1)) == 0);
        }
    }
}

static void refuse(PsRequest *request, const PsParcel *arguments, void *unused)
{
    ps_refuse(request, "no data for split '\xff'");
}

static void answer_badly(PsRequest *request, const PsParcel *arguments, void *unused)
{
    PsParcel results = parcel_of_bytes(0, NULL, 5);
    ps_answer(request, &results);
}

TEST(a_refusal_an_unknown_handler_and_a_gone_peer_each_reach_the_caller_as_such)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, NULL);
    PsClient *ann = crew->ps[0], *bob = crew->ps[1];
    CHECK_OK(ps_on_call(bob, "eval", refuse, NULL) ?: ps_on_call(bob, "bad", answer_badly, NULL) ?: ps_wait(bob));
    PsParcel *results = NULL;
    CHECK_FAILS(call(ann, 1, "eval", NULL, &results), PS_HANDLER_FAILED,
                "call 'eval' to rank 1: no data for split");
    CHECK_FAILS(call(ann, 1, "bad", NULL, &results), PS_HANDLER_FAILED,
                "the handler's results: a buffer is NULL");
    CHECK_FAILS(call(ann, 1, "evil", NULL, &results), PS_NOT_FOUND, "rank 1 ('bob') has no handler 'evil'");
    CHECK_OK(ps_on_call(bob, "eval", NULL, NULL));
    CHECK_FAILS(call(ann, 1, "eval", NULL, &results), PS_NOT_FOUND, "no handler 'eval'");
    crew_leave(crew, 1);
    CHECK_FAILS(call(ann, 1, "eval", NULL, &results), PS_PEER_GONE, "rank 1 ('bob') has completed");
    CHECK(!results);
    CHECK_OK(ps_wait(crew->ps[2]));
    CHECK_FAILS(call(ann, 2, "eval", NULL, NULL), PS_NOT_FOUND, "rank 2 ('cy') has no handler");
}

TEST(a_call_that_comes_first_waits_for_the_peer_and_for_its_handler)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 1, NULL);
    PsFuture *future = NULL;
    CHECK_OK(ps_call(crew->ps[0], 1, "second", NULL, NULL, within(0, &future)));
    crew_connect(crew, 1);
    CHECK_OK(ps_on_call(crew->ps[1], "first", echo, NULL));
    CHECK(is_held(future));
    CHECK_OK(ps_on_call(crew->ps[1], "second", echo, NULL));
    CHECK_OK(finish(future));
}

typedef struct {
    PsLatch latch;
    PsRequest *requests[4];
} PsDesk;

static void defer(PsRequest *request, const PsParcel *arguments, void *userdata)
{
    PsDesk *desk = userdata;
    desk->requests[arguments->type] = request;
    latch_add(&desk->latch);
}

static PsStats stats_of(PsClient *client)
{
    PsStats stats = PS_STATS_INIT;
    CHECK_OK(ps_stats(client, &stats));
    return stats;
}

TEST(handlers_answer_later_and_in_any_order_and_a_late_answer_is_dropped)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    PsClient *ann = crew->ps[0], *bob = crew->ps[1];
    PsDesk desk = {LATCH_INIT};
    PsParcel *results[3] = {NULL};
    PsFuture *futures[3];
    CHECK_OK(ps_on_call(bob, "defer", defer, &desk));
    for (int i = 0; i < 3; i++)
        CHECK_OK(ps_call(ann, 1, "defer", typed(i), &results[i], within(i == 2 ? 2 : 0, &futures[i])));
    latch_await(&desk.latch, 3);
    CHECK_FAILS(finish(futures[2]), PS_TIMEOUT,
                "call 'defer' to rank 1 timed out after 2 s: that peer has not answered");
    CHECK(stats_of(ann).calls_made == 2 && stats_of(bob).calls_served == 3 &&
          stats_of(bob).calls_deferred == 3);

    for (int i = 2; i >= 0; i--)
        CHECK_OK(ps_answer(desk.requests[i], typed(10 + i)));
    CHECK_OK(finish(futures[1]) ?: finish(futures[0]));
    CHECK(results[0]->type == 10 && results[1]->type == 11 && !results[2]);
    CHECK(!stats_of(ann).calls_made && !stats_of(bob).calls_served && !stats_of(bob).calls_deferred);
    ps_parcel_free(results[0]);
    ps_parcel_free(results[1]);
}

TEST(a_peer_that_completes_delivers_the_answers_it_gave_and_fails_the_rest)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    PsDesk desk = {LATCH_INIT};
    PsFuture *futures[2];
    CHECK_OK(ps_on_call(crew->ps[1], "defer", defer, &desk));
    for (int i = 0; i < 2; i++)
        CHECK_OK(ps_call(crew->ps[0], 1, "defer", typed(i), NULL, within(0, &futures[i])));
    latch_await(&desk.latch, 2);
    static const uint8_t bytes[3000000];
    PsParcel large = parcel_of_bytes(0, bytes, sizeof bytes);
    CHECK_OK(ps_answer(desk.requests[0], &large));
    crew_leave(crew, 1);
    CHECK_OK(finish(futures[0]));
    CHECK_FAILS(finish(futures[1]), PS_PEER_GONE, "call 'defer' to rank 1: rank 1 ('bob') has completed");
}

static void answer_too_much(PsRequest *request, const PsParcel *arguments, void *unused)
{
    static const uint8_t bytes[20 << 20];
    PsParcel results = parcel_of_bytes(0, bytes, sizeof bytes);
    ps_answer(request, &results);
}

TEST(an_answer_that_does_not_fit_the_budget_fails_its_call)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, "--memory=16M");
    CHECK_OK(ps_on_call(crew->ps[1], "all", answer_too_much, NULL));
    CHECK_FAILS(call(crew->ps[0], 1, "all", NULL, NULL), PS_EXHAUSTED, "memory budget");
}

/* Answers with the sum of all numbers up to its own, and blocks while the next trainer works out the rest. */
static void add_up(PsRequest *request, const PsParcel *arguments, void *client)
{
    g_autoptr(PsParcel) rest = NULL;
    if (arguments->type && call(client, (ps_rank(client) + 1) % ps_trainers(client), "add up",
                                typed(arguments->type - 1), &rest))
        ps_refuse(request, ps_error_message());
    else
        ps_answer(request, typed(arguments->type + (rest ? rest->type : 0)));
}

TEST(nested_calls_deeper_than_the_pool_is_wide_do_not_deadlock)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, NULL);
    for (int rank = 0; rank < 3; rank++)
        CHECK_OK(ps_on_call(crew->ps[rank], "add up", add_up, crew->ps[rank]));
    CHECK_INT(stats_of(crew->ps[0]).callback_threads, 2);
    g_autoptr(PsParcel) sum = NULL;
    CHECK_OK(call(crew->ps[0], 0, "add up", typed(100), &sum));
    CHECK_INT(sum->type, 5050);
}

static void try_to_wait(PsRequest *request, const PsParcel *arguments, void *client)
{
    ps_answer(request, typed(ps_join(client, 0) == PS_MISUSE && ps_wait(client) == PS_MISUSE));
}

TEST(a_handler_cannot_wait_for_itself)
{
    g_autoptr(PsTeam) crew = crew_start(1, 1, 1, NULL);
    CHECK_OK(ps_on_call(crew->ps[0], "wait", try_to_wait, crew->ps[0]));
    g_autoptr(PsParcel) refused = NULL;
    CHECK_OK(call(crew->ps[0], 0, "wait", NULL, &refused));
    CHECK_INT(refused->type, 1);
}
