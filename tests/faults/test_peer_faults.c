/* Messages, calls, tensors and rounds under links that are cut, injected faults, and recoveries. */
#include <signal.h>

#include "faults/pair.h"

enum {
    N_MESSAGES = 10000,
    N_CALLS = 1000
};

typedef struct {
    atomic_int n_messages, n_wrong;
    atomic_int n_runs[N_CALLS];
} PsTally;

static size_t size_of(int number)
{
    return number % 199 == 0 ? 70000 + (size_t)number * 31 : (size_t)number % 100;
}

static void check_message(const PsParcel *message, void *object)
{
    PsTally *tally = object;
    int expected = tally->n_messages++;
    tally->n_wrong +=
        message->type != expected || message->n_bytes != size_of(expected) || !parcel_is_intact(message);
}

static void count_run(PsRequest *request, const PsParcel *arguments, void *object)
{
    ((PsTally *)object)->n_runs[arguments->type]++;
    ps_answer(request, arguments);
}

static PsOptions through(const PsCluster *cluster, int rank, const PsRelay *relay)
{
    PsOptions options = cluster_options(cluster, rank, 2);
    options.servers = relay_address(relay);
    options.transports = relay_transports(relay);
    options.lease = 60;
    return options;
}

NETWORK_TEST(with_links_cut_at_random_10000_messages_arrive_once_and_in_order_and_each_handler_runs_once)
{
    static PsTally tally;
    tally = (PsTally){0};
    static PsParcel *results[N_CALLS];
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autoptr(PsRelay) near = relay_to(cluster, 0, transports), far = relay_to(cluster, 0, transports);
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    PsRelay *relays[2] = {near, far};
    PsSide pair[2] = {0};
    for (int rank = 0; rank < 2; rank++) {
        relay_cut_at_random(relays[rank], (uint32_t)rank, 1000000);
        side_connect(&pair[rank], through(cluster, rank, relays[rank]));
    }
    CHECK_OK(ps_on_message(pair[1].client, check_message, &tally));
    CHECK_OK(ps_on_call(pair[1].client, "count", count_run, &tally));

    PsClient *sender = pair[0].client;
    for (int i = 0; i < N_MESSAGES; i++) {
        PsParcel message = parcel_of(i, size_of(i)), arguments = parcel_of(i / 10, size_of(i / 10));
        ps_post(sender, i % 3 ? 1 : ps_named(sender, "right"), &message, NULL);
        if (i % 10 == 0)
            ps_call(sender, 1, "count", &arguments, &results[i / 10], NULL);
        if (g_rand_int_range(dice, 0, 100) == 0)
            relay_cut(relays[g_rand_boolean(dice)]);
        if (g_rand_int_range(dice, 0, 100) == 0)
            CHECK_OK(ps_wait(sender));
    }
    pair_join(pair);

    CHECK_INT(tally.n_messages, N_MESSAGES);
    CHECK_INT(tally.n_wrong, 0);
    for (int i = 0; i < N_CALLS; i++) {
        CHECK_INT(tally.n_runs[i], 1);
        CHECK(results[i]->type == i && results[i]->n_bytes == size_of(i) && parcel_is_intact(results[i]));
        ps_parcel_free(results[i]);
    }
    for (int rank = 0; rank < 2; rank++) {
        PsShardStats stats = stats_of(pair[rank].client, 0);
        printf("\n    rank %d: %" PRIu64 " reconnects, %" PRIu64 " resends", rank, stats.reconnects,
               stats.resends);
        CHECK(stats.reconnects >= 10 && stats.resends >= 10);
    }
    pair_finish(pair);
}

/* ---- PS_FAULTS ---- */

/* The left has the first faults and the right the second. */
static void connect_with(const PsCluster *cluster, PsSide *pair, const char *left, const char *right,
                         bool resend)
{
    for (int rank = 0; rank < 2; rank++) {
        PsOptions options = cluster_options(cluster, rank, 2);
        options.faults = rank ? right : left;
        options.resend = resend;
        side_connect(&pair[rank], options);
    }
}

static void survive(const char *type, bool on_the_left, bool resend)
{
    g_autofree char *faults = g_strdup_printf("%s:fail=1,%s:drop=1,%s:delay=0.001", type, type, type);
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsSide pair[2] = {0};
    connect_with(cluster, pair, on_the_left ? faults : "", faults, resend);
    pair_exercise(pair, 1);
    if (stats_of(pair[0].client, 0).resends + stats_of(pair[1].client, 0).resends < 2)
        FAIL("no %s was resent twice", type);
    pair_finish(pair);
}

TEST(each_operation_of_the_mailbox_takes_effect_once_though_it_fails_and_loses_its_answer)
{
    const char *types[] = {"post",    "post_block", "take",  "take_block", "release",
                           "collect", "members",    "flush", "abort_step"};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        survive(types[i], true, true);
}

TEST(with_resends_off_takes_rounds_and_answers_are_still_sent_again)
{
    const char *types[] = {"take", "take_block", "release", "collect", "flush"};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        survive(types[i], true, false);
    survive("post", false, false); /* the right posts nothing but answers */
    survive("post_block", false, false);
}

TEST(with_resends_off_a_post_still_finds_its_peer_though_asking_for_the_members_fails)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsSide pair[2] = {0};
    connect_with(cluster, pair, "members:fail=1,members:drop=1", "", false);
    ps_post(pair[0].client, ps_named(pair[0].client, "right"), NULL, NULL);
    pair_join(pair);
    CHECK_INT(pair[1].n_messages, 1);
    CHECK(stats_of(pair[0].client, 0).resends >= 2); /* with all else that was on that link */
    pair_finish(pair);
}

TEST(with_resends_off_a_message_or_a_call_fails_and_has_arrived_whole_or_not_at_all)
{
    const struct {
        const char *faults;
        size_t size;
        int n_arrivals;
    } cases[] = {
        {"post:fail=1", 10, 0},           {"post:drop=1", 10, 1},
        {"post:drop=1", LARGE_PARCEL, 0}, {"post_block:fail=1", LARGE_PARCEL, 0},
        {"post_block:drop=1", 100000, 1}, /* its only block was stored */
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
        PsSide pair[2] = {0};
        connect_with(cluster, pair, cases[i].faults, "", false);
        PsParcel parcel = parcel_of(1, cases[i].size);
        ps_post(pair[0].client, 1, &parcel, NULL);
        CHECK_FAILS(ps_wait(pair[0].client), PS_INJECTED, "post to rank 1");
        ps_call(pair[0].client, 1, "echo", &parcel, NULL, NULL);
        PsStatus status = ps_wait(pair[0].client);
        if (status != PS_OK || !cases[i].n_arrivals) /* else its answer came before the fault */
            CHECK_FAILS(status, PS_INJECTED, "call 'echo' to rank 1");
        pair_join(pair);
        CHECK_INT(pair[1].n_messages, cases[i].n_arrivals);
        CHECK_INT(pair[1].n_calls, cases[i].n_arrivals);
        pair_finish(pair);
    }
}

TEST(with_resends_off_an_abort_that_fails_says_so_and_leaves_the_step_alone)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsSide pair[2] = {0};
    connect_with(cluster, pair, "abort_step:fail=1", "", false);
    ps_abort_step(pair[0].client, 5, "", NULL);
    CHECK_FAILS(ps_wait(pair[0].client), PS_INJECTED, "aborting step 5");
    ps_put(pair[0].client, "key", 5, NULL, NULL);
    CHECK_OK(ps_wait(pair[0].client));
    pair_finish(pair);
}

/* ---- Recovering ---- */

static PsFuture *start_take(PsClient *client, PsParcel **parcelp)
{
    PsFuture *take = NULL;
    PsCallOptions options = followed_by(&take);
    CHECK_OK(ps_take(client, "never", 2, parcelp, &options));
    return take;
}

TEST(after_a_lost_trainer_a_recovery_brings_handlers_and_messages_back_to_work)
{
    for (int lost = 0; lost < 2; lost++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
        PsSide pair[2] = {0};
        connect_with(cluster, pair, "", "", true);
        pair_exercise(pair, 1);
        PsParcel *nothing = NULL;
        PsFuture *take = start_take(pair[!lost].client, &nothing);
        CHECK_OK(ps_close(pair[lost].client));
        CHECK_FAILS(outcome_of(take), PS_TRAINER_LOST, lost ? "'right'" : "'left'");

        CHECK_OK(ps_recover(pair[!lost].client, PS_CONTINUE));
        side_connect(&pair[lost], cluster_options(cluster, lost, 2));
        pair_exercise(pair, 1); /* that step was aborted in the old run alone */
        pair_finish(pair);
    }
}

TEST(after_a_shard_has_restarted_a_recovery_brings_handlers_and_messages_back_to_work)
{
    for (unsigned shard = 0; shard < 2; shard++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
        PsSide pair[2] = {0};
        connect_with(cluster, pair, "", "", true);
        pair_exercise(pair, 1);
        PsParcel *nothing = NULL;
        PsFuture *takes[2] = {start_take(pair[0].client, &nothing), start_take(pair[1].client, &nothing)};
        daemon_stop(&cluster->shards[shard], SIGKILL);
        cluster_restart(cluster, shard, NULL);
        for (int rank = 0; rank < 2; rank++)
            CHECK_FAILS(outcome_of(takes[rank]), PS_RESTARTED, "restarted");

        for (int rank = 0; rank < 2; rank++)
            CHECK_OK(ps_recover(pair[rank].client, PS_CONTINUE));
        pair_exercise(pair, 1);
        pair_finish(pair);
    }
}
