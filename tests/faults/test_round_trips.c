/* How many round trips a step and many declarations take. A relay that holds the answers back shows what a
 * client sends without them. */
#include <math.h>

#include "faults/trainer.h"

static PsTrainer join_behind(const PsCluster *cluster, PsRelay **relays, const char *mode, int rank,
                             int n_trainers)
{
    for (unsigned shard = 0; shard < cluster->n_shards; shard++)
        relays[shard] = relay_to(cluster, shard, "tcp");
    PsOptions options = cluster_options(cluster, rank, n_trainers);
    options.mode = mode;
    return trainer_join_through(options, relays, cluster->n_shards);
}

static void set_modes(const PsCluster *cluster, PsRelay **relays, PsRelayMode mode)
{
    for (unsigned shard = 0; shard < cluster->n_shards; shard++)
        relay_set_mode(relays[shard], mode);
}

static PsFuture *start_send(PsTrainer *trainer, const float *gradients)
{
    static int64_t ids[N_COPIES];
    for (int i = 0; i < N_COPIES; i++)
        ids[i] = i;
    PsFuture *future = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = &future;
    CHECK_OK(ps_send_rows(trainer->w, ids, N_COPIES, gradients, &options));
    return future;
}

static const float *ones(void)
{
    static float values[N_COPIES];
    for (int i = 0; i < N_COPIES; i++)
        values[i] = 1;
    return values;
}

TEST(a_step_and_its_read_need_no_answer_to_leave_on_one_shard_or_outside_a_sync_run)
{
    const struct {
        const char *mode;
        unsigned n_shards;
    } runs[] = {{"sync", 1}, {"stale:1", 2}, {"async", 2}};
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++) {
        g_autoptr(PsCluster) cluster = cluster_start(runs[i].n_shards, NULL);
        PsRelay *relays[2];
        PsTrainer trainer = join_behind(cluster, relays, runs[i].mode, 0, 1);
        set_modes(cluster, relays, RELAY_NO_ANSWERS);
        PsFuture *send = start_send(&trainer, ones());
        CHECK_OK(ps_step(trainer.client, NULL));
        PsFuture *fetch = trainer_start_fetch(&trainer);
        for (unsigned shard = 0; shard < cluster->n_shards; shard++)
            AWAIT(status_number(cluster, shard, "step") == 1);
        CHECK(!ps_future_done(send));
        uint64_t n_sent = stats_of(trainer.client, 0).bytes_sent;

        set_modes(cluster, relays, RELAY_OPEN);
        CHECK_OK(outcome_of(send));
        CHECK_OK(outcome_of(fetch));
        CHECK_NEAR(trainer_value(&trainer), 1, 0);
        CHECK(stats_of(trainer.client, 0).bytes_sent - n_sent < 100); /* at most a ping */
        trainer_finish(&trainer);
        for (unsigned shard = 0; shard < cluster->n_shards; shard++)
            relay_stop(relays[shard]);
    }
}

TEST(a_refused_gradient_skips_a_step_that_has_left_without_knowing)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsRelay *relay = NULL;
    PsTrainer trainer = join_behind(cluster, &relay, "sync", 0, 1);
    PsVariable *other = declare_vector(trainer.client, "other", 1, "add");
    relay_set_mode(relay, RELAY_NO_ANSWERS);
    ps_future_free(start_send(&trainer, ones()));
    CHECK_OK(ps_send(other, &(float){NAN}, 1, NULL));
    CHECK_OK(ps_step(trainer.client, NULL));
    AWAIT(status_number(cluster, 0, "step") == 1);
    relay_set_mode(relay, RELAY_OPEN);
    CHECK_FAILS(ps_wait(trainer.client), PS_NOT_FINITE, "send 'other'");
    CHECK_NEAR(trainer_read(&trainer), 0, 0);
    CHECK_OK(trainer_step(&trainer, 5));
    CHECK_NEAR(trainer_read(&trainer), 5, 0);
    trainer_finish(&trainer);
    relay_stop(relay);
}

/* Rank 0 is a step ahead, so its gradients and its step are parked until rank 1 has caught up. */
static void check_parked_step(bool cancels)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsTrainer ahead = trainer_join(cluster_options(cluster, 0, 2)),
              behind = trainer_join(cluster_options(cluster, 1, 2));
    CHECK_OK(trainer_step(&ahead, 10));
    PsFuture *sends[] = {start_send(&ahead, ones()), start_send(&ahead, ones())};
    uint64_t n_calls = stats_of(ahead.client, 0).calls;
    CHECK_OK(ps_step(ahead.client, NULL));
    AWAIT(stats_of(ahead.client, 0).calls > n_calls);
    if (cancels) {
        ps_future_cancel(sends[1]);
        AWAIT(status_number(cluster, 0, "refused_gradients") == 1);
    }
    CHECK_OK(trainer_step(&behind, 100));
    CHECK_OK(trainer_step(&behind, 1000));
    CHECK_OK(outcome_of(sends[0]));
    CHECK_FAILS(outcome_of(sends[1]), cancels ? PS_CANCELLED : PS_OK, cancels ? "skipped whole" : "");
    CHECK_NEAR(trainer_read(&behind), cancels ? 1110 : 1112, 0);
    CHECK_INT(ps_wait(ahead.client), cancels ? PS_CANCELLED : PS_OK);
    trainer_finish(&ahead);
    trainer_finish(&behind);
}

TEST(a_step_that_has_left_stays_behind_its_parked_gradients)
{
    check_parked_step(false);
}

TEST(a_parked_gradient_that_is_cancelled_skips_a_step_that_has_left)
{
    check_parked_step(true);
}

/* ---- Declaring ---- */

#define N_MANY 1500

typedef struct {
    PsClient *client;
    size_t count;
    char names[N_MANY][8];
    float values[N_MANY];
    PsSpec specs[N_MANY];
    PsDeclaration declarations[N_MANY];
    PsVariable *variables[N_MANY];
    PsStatus status;
} PsMany;

/* Every tenth is a table. With a `value`, the dense ones start from that. */
static PsMany *many_new(PsClient *client, size_t count, bool backwards, float value)
{
    static const int64_t shape[] = {1};
    PsMany *many = g_new0(PsMany, 1);
    many->client = client;
    many->count = count;
    for (size_t i = 0; i < count; i++) {
        size_t number = backwards ? count - 1 - i : i;
        bool is_table = number % 10 == 9;
        g_snprintf(many->names[i], sizeof *many->names, "v%zu", number);
        many->values[i] = value;
        many->specs[i] = (PsSpec)PS_SPEC_INIT;
        many->specs[i].values = value && !is_table ? &many->values[i] : NULL;
        many->declarations[i] = (PsDeclaration){
            sizeof(PsDeclaration), many->names[i], shape, !is_table, is_table, &many->specs[i]};
    }
    return many;
}

static void *declare_all(void *object)
{
    PsMany *many = object;
    many->status = ps_declare_many(many->client, many->declarations, many->count, many->variables);
    return NULL;
}

TEST(a_thousand_declarations_need_no_answer_to_leave)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsRelay *relay = NULL;
    PsTrainer trainer = join_behind(cluster, &relay, "sync", 0, 1);
    g_autofree PsMany *many = many_new(trainer.client, 1000, false, 0);
    relay_set_mode(relay, RELAY_NO_ANSWERS);
    pthread_t thread;
    CHECK_INT(pthread_create(&thread, NULL, declare_all, many), 0);
    AWAIT(status_number(cluster, 0, "variables") == 1001);
    relay_set_mode(relay, RELAY_OPEN);
    pthread_join(thread, NULL);
    CHECK_INT(many->status, PS_OK);
    for (size_t i = 0; i < many->count; i++)
        CHECK(g_str_equal(ps_info(many->variables[i])->name, many->names[i]) &&
              ps_info(many->variables[i])->width == (i % 10 == 9));
    trainer_finish(&trainer);
    relay_stop(relay);
}

TEST(clients_that_declare_the_same_variables_in_opposite_orders_both_get_through)
{
    g_autoptr(PsCluster) cluster = cluster_start(3, NULL);
    PsMany *lists[2];
    pthread_t threads[2];
    for (int rank = 0; rank < 2; rank++)
        lists[rank] = many_new(cluster_connect(cluster, rank, 2), N_MANY, rank, (float)rank + 1);
    for (int rank = 0; rank < 2; rank++)
        CHECK_INT(pthread_create(&threads[rank], NULL, declare_all, lists[rank]), 0);
    for (int rank = 0; rank < 2; rank++) {
        PsMany *many = lists[rank];
        pthread_join(threads[rank], NULL);
        CHECK_INT(many->status, PS_OK);
        for (size_t i = 0; i < N_MANY; i++)
            if (many->specs[i].values)
                ps_get(many->variables[i], &many->values[i], 1, NULL);
        CHECK_OK(ps_complete(many->client));
        CHECK_OK(ps_close(many->client));
    }
    for (size_t i = 0; i < N_MANY; i++)
        CHECK(!lists[0]->specs[i].values ||
              (lists[0]->values[i] >= 1 && lists[0]->values[i] == lists[1]->values[N_MANY - 1 - i]));
    g_free(lists[0]);
    g_free(lists[1]);
}

TEST(a_bad_declaration_creates_nothing_and_a_conflict_leaves_nothing_held)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsClient *client = cluster_connect(cluster, 0, 1);
    declare_vector(client, "v7", 2, NULL);
    g_autofree PsMany *many = many_new(client, 20, false, 3);
    many->declarations[19].name = "v0";
    CHECK_FAILS(ps_declare_many(client, many->declarations, 20, many->variables), PS_INVALID,
                "'v0' is in the list twice");
    many->declarations[9].n_dims = 1;
    CHECK_FAILS(ps_declare_many(client, many->declarations, 10, many->variables), PS_INVALID,
                "'v9': a variable has a shape or a width");
    CHECK_INT(status_number(cluster, 0, "variables"), 1);
    CHECK_OK(ps_declare_many(client, NULL, 0, NULL));

    many->values[2] = NAN;
    many->specs[2].optimizer = "add";
    CHECK_FAILS(ps_declare_many(client, many->declarations, 9, many->variables), PS_NOT_FINITE,
                "variable 'v2'");
    CHECK_FAILS(ps_declare_many(client, many->declarations + 3, 6, many->variables), PS_CONFLICT,
                "variable 'v7'");
    CHECK(!many->variables[0]);
    PsClient *observer = cluster_connect(cluster, 0, 0);
    PsVariable *variable = NULL;
    CHECK_FAILS(ps_open(observer, "v2", &variable), PS_NOT_FOUND, "");
    CHECK_OK(ps_open(observer, "v8", &variable));
    CHECK_OK(ps_close(observer));
    CHECK_OK(ps_complete(client));
    CHECK_OK(ps_close(client));
}
