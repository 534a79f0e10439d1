/* Large sync steps give the same bits in every release, however many workers apply them. Four trainers with
 * different weights send gradients of mixed magnitudes, so any other order of summing changes the result.
 *
 * The expected digests were recorded from the psd of release 0a903af, by running the first test with $PSD
 * naming that program. Never record them from the code under test. */
#include "library/team.h"

enum {
    N_TRAINERS = 4,
    N_STEPS = 3
};

typedef struct {
    const char *name, *optimizer;
    size_t size;  /* the elements of a dense variable, or the ids that a table's are drawn from */
    size_t width; /* 0 for a dense variable */
    size_t n_ids; /* in one call */
    PsReduce reduce;
    PsDtype storage;
    const char *digest; /* the start of the SHA-256 of all its values */
} PsCase;

static const PsCase cases[] = {
    {"large", "adam(lr=0.01)", 64 * BLOCK + 12345, .digest = "edb4e90dbfbe8081"},
    {"summed", "sgd(lr=0.01, momentum=0.9)", 3 * BLOCK + 1, .reduce = PS_REDUCE_SUM,
     .digest = "d27b8deac0aa7d97"},
    {"tiny", "adamw", 7, .digest = "0f4d7a0adc544f7d"},
    {"wide", "adam(lr=0.01)", 100000, 32, 20000, .digest = "15f63442393931c7"},
    {"rounded", "rowwise_adagrad(lr=0.1)", 30000, 16, 10000, .storage = PS_BFLOAT16,
     .digest = "c3889d8862123f3e"},
    {"counts", "sgd(lr=0.01)", 5000, 8, 3000, .reduce = PS_REDUCE_SUM, .digest = "1eab923b7eea18eb"},
    {"small", "adagrad(lr=0.1)", 300, 5, 200, .digest = "c41cec9bf32bf3e0"},
    {"four", "rmsprop", 4, 16, 50, .digest = "52471ab0a23b5450"},
    {"seldom", "adam", 1000, 3, 2, .digest = "f13f175cfe3d930c"},
};

#define N_CASES G_N_ELEMENTS(cases)

static const double weights[N_TRAINERS] = {32, 17, 0.3, 101};

static uint32_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 32);
}

/* Every operation here is exact, so the gradients are the same on every machine. */
static float *draw_gradient(uint64_t *random, size_t count)
{
    float *gradient = g_new(float, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = next_random(random);
        gradient[i] = (float)((int32_t)(bits >> 8) - (1 << 23)) * 0x1p-26f * (float)(1 << (bits & 7));
    }
    return gradient;
}

static PsVariable *declare(PsClient *client, const PsCase *which)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = which->optimizer;
    spec.reduce = which->reduce;
    spec.scale = which->reduce == PS_REDUCE_SUM ? 0.3 : 1;
    spec.storage = which->storage;
    PsVariable *variable = NULL;
    if (which->width)
        CHECK_OK(ps_declare_table(client, which->name, which->width, &spec, &variable));
    else
        CHECK_OK(
            ps_declare_dense(client, which->name, &(int64_t){(int64_t)which->size}, 1, &spec, &variable));
    return variable;
}

static void send_gradient(PsClient *client, PsVariable *variable, const PsCase *which, uint64_t *random)
{
    g_autofree float *gradient =
        draw_gradient(random, which->width ? which->n_ids * which->width : which->size);
    g_autofree int64_t *ids = g_new(int64_t, which->n_ids);
    for (size_t i = 0; i < which->n_ids; i++)
        ids[i] = (int64_t)(next_random(random) % which->size);
    if (which->width)
        ps_send_rows(variable, ids, which->n_ids, gradient, NULL);
    else
        ps_send(variable, gradient, which->size, NULL);
    CHECK_OK(ps_wait(client));
}

static char *digest_of(PsClient *client, PsVariable *variable, const PsCase *which)
{
    size_t count = which->size * (which->width ?: 1);
    g_autofree float *values = g_new(float, count);
    g_autofree int64_t *ids = g_new(int64_t, which->width ? which->size : 0);
    for (size_t i = 0; which->width && i < which->size; i++)
        ids[i] = (int64_t)i;
    if (which->width)
        ps_prefetch(variable, ids, which->size, values, NULL);
    else
        ps_get(variable, values, count, NULL);
    CHECK_OK(ps_wait(client));
    return g_compute_checksum_for_data(G_CHECKSUM_SHA256, (const guchar *)values, count * sizeof(float));
}

/* The trainers arrive in another order in each step. In the second step, one trainer leaves out every other
 * variable, and another sends each gradient in two calls. */
static void take_step(PsClient **clients, PsVariable *variables[][N_CASES], int step, uint64_t *random)
{
    for (int turn = 0; turn < N_TRAINERS; turn++) {
        int rank = (N_TRAINERS - 1 - turn + step) % N_TRAINERS;
        for (size_t i = 0; i < N_CASES; i++) {
            size_t n_calls = step == 1 && rank == 0 ? i % 2 : step == 1 && rank == 2 ? 2 : 1;
            for (size_t call = 0; call < n_calls; call++)
                send_gradient(clients[rank], variables[rank][i], &cases[i], random);
        }
        PsCallOptions options = PS_CALL_OPTIONS_INIT;
        options.weight = weights[rank];
        ps_step(clients[rank], &options);
        CHECK_OK(ps_wait(clients[rank]));
    }
}

static void train_and_compare(const char *flag)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, flag);
    PsClient *clients[N_TRAINERS];
    PsVariable *variables[N_TRAINERS][N_CASES];
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        clients[rank] = cluster_connect(cluster, rank, N_TRAINERS);
        for (size_t i = 0; i < N_CASES; i++)
            variables[rank][i] = declare(clients[rank], &cases[i]);
    }
    uint64_t random = 1;
    for (int step = 0; step < N_STEPS; step++)
        take_step(clients, variables, step, &random);

    g_autoptr(GString) differences = g_string_new("");
    for (size_t i = 0; i < N_CASES; i++) {
        g_autofree char *digest = digest_of(clients[0], variables[0][i], &cases[i]);
        if (!g_str_has_prefix(digest, cases[i].digest))
            g_string_append_printf(differences, "\n%s is %.16s, not %s", cases[i].name, digest,
                                   cases[i].digest);
    }
    for (int rank = 0; rank < N_TRAINERS; rank++)
        leave(clients[rank]);
    if (differences->len)
        FAIL("%s", differences->str);
}

TEST(large_steps_give_the_recorded_bits_by_default)
{
    train_and_compare(NULL);
}
