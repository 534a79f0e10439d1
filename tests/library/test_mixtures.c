/* Seeded random mixtures of calls, for the interleavings that no single example thinks of. */
#include <math.h>

#include "library/team.h"

enum {
    N_TRAINERS = 3,
    N_STEPS = 60,
    LENGTH = 3 * BLOCK + 1,
    N_IDS = 16,
};

/* What one trainer does in one step. */
typedef struct {
    float dense; /* every element's gradient; 0 to send none */
    size_t n_rows;
    int64_t ids[4];
    float rows[4];
    bool skip, spoil;
} PsMove;

typedef struct {
    PsClient *ps;
    PsVariable *dense, *table;
    PsMove moves[N_STEPS];
    float seen_dense[N_STEPS], seen_rows[N_STEPS][N_IDS];
    int n_failures;
} PsPlayer;

static PsMove draw_move(GRand *random)
{
    PsMove move = {(float)g_rand_int_range(random, 0, 4), (size_t)g_rand_int_range(random, 0, 5)};
    for (size_t i = 0; i < move.n_rows; i++) {
        move.ids[i] = g_rand_int_range(random, 0, N_IDS);
        move.rows[i] = (float)g_rand_int_range(random, 1, 9);
    }
    move.skip = g_rand_int_range(random, 0, 8) == 0;
    move.spoil = g_rand_int_range(random, 0, 8) == 0;
    return move;
}

static void *play(void *object)
{
    PsPlayer *player = object;
    int64_t all[N_IDS];
    for (int i = 0; i < N_IDS; i++)
        all[i] = i;
    const float fault = NAN;
    g_autofree float *values = floats_new(LENGTH, 0);
    for (int step = 0; step < N_STEPS; step++) {
        const PsMove *move = &player->moves[step];
        g_autofree float *gradient = floats_new(LENGTH, move->dense);
        g_autofree char *rate = g_strdup_printf("lr=%d", 1 + (step + ps_rank(player->ps)) % 3);
        PsCallOptions options = PS_CALL_OPTIONS_INIT;
        options.skip = move->skip;
        if (move->dense != 0)
            ps_send(player->dense, gradient, LENGTH, NULL);
        ps_send_rows(player->table, move->ids, move->n_rows, move->rows, NULL);
        if (move->spoil)
            ps_send_rows(player->table, &all[step % N_IDS], 1, &fault, NULL);
        ps_tune(player->dense, rate, NULL);
        ps_step(player->ps, &options);
        ps_get(player->dense, values, LENGTH, NULL);
        ps_prefetch(player->table, all, N_IDS, player->seen_rows[step], NULL);
        player->n_failures += ps_wait(player->ps) != (move->spoil ? PS_NOT_FINITE : PS_OK);
        player->seen_dense[step] = floats_unlike(values, LENGTH, values[0]) ? NAN : values[0];
    }
    return NULL;
}

static void check_against_model(const PsPlayer *players)
{
    float dense = 0, rows[N_IDS] = {0};
    for (int step = 0; step < N_STEPS; step++) {
        float sum = 0, n_counted = 0;
        for (int rank = 0; rank < N_TRAINERS; rank++) {
            const PsMove *move = &players[rank].moves[step];
            if (move->skip || move->spoil)
                continue;
            n_counted++;
            sum += move->dense;
            for (size_t i = 0; i < move->n_rows; i++)
                rows[move->ids[i]] += move->rows[i];
        }
        dense -= n_counted > 0 ? (float)(1 + step % 3) * (sum / n_counted) : 0;
        for (int rank = 0; rank < N_TRAINERS; rank++) {
            CHECK_NEAR(players[rank].seen_dense[step], dense, 0);
            for (int id = 0; id < N_IDS; id++)
                CHECK_NEAR(players[rank].seen_rows[step][id], rows[id], 0);
        }
    }
}

TEST(free_running_trainers_that_skip_spoil_and_tune_see_the_bits_of_a_serial_model)
{
    for (unsigned n_shards = 1; n_shards <= 3; n_shards++) {
        g_autoptr(PsTeam) team = team_start(n_shards, N_TRAINERS, NULL);
        g_autoptr(GRand) random = g_rand_new_with_seed(n_shards);
        g_autofree PsPlayer *players = g_new0(PsPlayer, N_TRAINERS);
        pthread_t threads[N_TRAINERS];
        for (int rank = 0; rank < N_TRAINERS; rank++) {
            players[rank] = (PsPlayer){team->ps[rank], declare_vector(team->ps[rank], "dense", LENGTH, "sgd"),
                                       declare_table(team->ps[rank], "table", 1, "add")};
            for (int step = 0; step < N_STEPS; step++)
                players[rank].moves[step] = draw_move(random);
        }
        for (int rank = 0; rank < N_TRAINERS; rank++)
            pthread_create(&threads[rank], NULL, play, &players[rank]);
        for (int rank = 0; rank < N_TRAINERS; rank++)
            pthread_join(threads[rank], NULL);
        for (int rank = 0; rank < N_TRAINERS; rank++)
            CHECK_INT(players[rank].n_failures, 0);
        check_against_model(players);
    }
}

/* Makes a call that is cancelled, or runs out of time, at a random moment or not at all. */
static PsStatus interrupt(PsVariable *variable, float *values, bool send, GRand *random)
{
    PsFuture *future = NULL;
    PsCallOptions options = *detached(&future);
    double moment = ldexp(1e-5, g_rand_int_range(random, 0, 12));
    int way = g_rand_int_range(random, 0, 3);
    options.timeout = way == 0 ? moment : 0;
    size_t count = ps_info(variable)->n_elements;
    CHECK_OK(send ? ps_send(variable, values, count, &options) : ps_get(variable, values, count, &options));
    if (way == 1 && ps_future_wait(future, moment) == PS_PENDING)
        ps_future_cancel(future);
    PsStatus status = finish(future);
    CHECK(status == PS_OK || (way < 2 && status == (way ? PS_CANCELLED : PS_TIMEOUT)));
    return status;
}

TEST(an_interrupted_call_lets_go_of_its_buffer_and_is_applied_at_most_once_or_in_a_step_not_at_all)
{
    const size_t length = 12 * BLOCK;
    for (int sync = 0; sync < 2; sync++) {
        g_autoptr(PsTeam) team = team_start(2, 1, sync ? "sync" : "async");
        g_autoptr(GRand) random = g_rand_new_with_seed(1);
        PsVariable *v = declare_vector(team->ps[0], "v", (int64_t)length, "add");
        g_autofree float *before = floats_new(length, 0), *after = floats_new(length, 0);
        int n_interrupted = 0;
        for (int round = 0; round < 50; round++) {
            g_autofree float *gradient = floats_new(length, 1), *read = floats_new(length, 0);
            bool sent = interrupt(v, gradient, true, random) == PS_OK;
            memset(gradient, 0x40, length * sizeof(float));
            ps_step(team->ps[0], NULL);
            interrupt(v, read, false, random);
            memset(read, 0, length * sizeof(float));
            read_all(v, after);
            CHECK_INT(floats_unlike(read, length, 0), 0);
            for (size_t at = 0; at < length; at += BLOCK) {
                float change = after[at] - before[at];
                CHECK(change == sent || (!sync && change == 1));
                CHECK_INT(floats_unlike(after + at, BLOCK, after[at]), 0);
                before[at] = after[at];
            }
            n_interrupted += !sent;
        }
        CHECK(n_interrupted > 0);
    }
}
