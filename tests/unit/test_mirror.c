/* A follower's table against two plain arrays, one for the version that is served and one for the next. */
#include "common/wire/message.h"
#include "server/mirror/mirror.h"
#include "support/harness.h"

#define N_IDS 5000
#define WIDTH 3
#define N_SEEDS 10
#define N_VERSIONS 40

typedef struct {
    GRand *dice;
    PsBudget budget;
    PsStore store;
    PsDefinition definition;
    PsMirror *mirror;
    PsPart *part;
    int64_t ids[N_IDS];
    float served[N_IDS], next[N_IDS]; /* each row's value in every column; 0 without a row */
    int64_t tag;
} PsTrial;

static void take_part(void *object, const char *name, PsPart *part)
{
    PsTrial *trial = object;
    if (trial->part)
        part_unref(trial->part);
    trial->part = part_ref(part);
}

static void check_version(PsTrial *trial, int64_t tag, const float *expected)
{
    static float rows[N_IDS][WIDTH];
    static uint8_t found[N_IDS];
    PsSelection selection = {.rows = true, .ids = trial->ids, .n_ids = N_IDS};
    PsError error;
    g_assert(part_locate(trial->part, &selection, &error) == PS_OK);
    CHECK(mirror_read(trial->mirror, trial->part, &selection, (PsReadTarget){.values = rows, .found = found},
                      &tag, &error) == PS_OK);
    size_t n_wrong = 0, n_rows = 0;
    for (size_t i = 0; i < N_IDS; i++) {
        n_wrong +=
            found[i] != (expected[i] != 0) || rows[i][0] != expected[i] || rows[i][WIDTH - 1] != expected[i];
        n_rows += found[i];
    }
    CHECK(!n_wrong);
    uint32_t position = 0;
    do {
        g_autofree PsBatch *batch = batch_new(&trial->definition, NULL);
        batch->capacity = 1000;
        CHECK(mirror_scan(trial->mirror, trial->part, &position, batch, &tag, &error) == PS_OK);
        n_rows -= batch->n_keys;
    } while (position);
    CHECK(!n_rows);
}

static void stage(PsTrial *trial, size_t index, float value)
{
    float row[WIDTH] = {value, value, value};
    PsBatch batch = {.n_keys = 1, .keys = &trial->ids[index], .removes = value == 0};
    batch.planes[0] = value != 0 ? (uint8_t *)row : NULL;
    batch.sizes[0] = value != 0 ? sizeof row : 0;
    g_assert(mirror_stage(trial->mirror, "t", &batch, &(PsError){0}) == PS_OK);
    trial->next[index] = value;
}

/* Most rows come back as they were. */
static void start_over(PsTrial *trial)
{
    g_assert(mirror_start_over(trial->mirror, &trial->definition, &(PsError){0}) == PS_OK);
    memset(trial->next, 0, sizeof trial->next);
    for (size_t i = 0; i < N_IDS; i++)
        if (trial->served[i] != 0 && g_rand_int_range(trial->dice, 0, 5))
            stage(trial, i, trial->served[i]);
}

static void erase_some(PsTrial *trial, float *older)
{
    g_auto(PsIdMap) ids = {0};
    size_t first = (size_t)g_rand_int_range(trial->dice, 0, N_IDS - 50);
    g_assert(id_map_add_all(&ids, trial->ids + first, 50));
    mirror_erase(trial->mirror, "t", &ids, &(uint64_t){0});
    for (size_t i = first; i < first + 50; i++)
        older[i] = trial->next[i] = 0;
}

static void stage_some(PsTrial *trial)
{
    int removing = g_rand_int_range(trial->dice, 0, 100);
    for (int left = 1 << g_rand_int_range(trial->dice, 0, 13); left > 0; left--)
        stage(trial, (size_t)g_rand_int_range(trial->dice, 0, N_IDS),
              g_rand_int_range(trial->dice, 0, 100) < removing ? 0
                                                               : (float)g_rand_int_range(trial->dice, 1, 4));
}

static void take_version(PsTrial *trial)
{
    for (int left = g_rand_int_range(trial->dice, 0, 5); left > 0; left--) {
        int choice = g_rand_int_range(trial->dice, 0, 10);
        if (choice == 0)
            mirror_begin_afresh(trial->mirror);
        if (choice < 2)
            start_over(trial);
        else if (choice == 2)
            erase_some(trial, trial->served);
        else
            stage_some(trial);
        if (trial->tag)
            check_version(trial, 0, trial->served);
    }
    mirror_switch(trial->mirror, (PsVersionInfo){0}, &(PsShardClock){0}, 1, take_part, trial);
    if (!g_rand_int_range(trial->dice, 0, 4))
        erase_some(trial, trial->served);
    check_version(trial, 0, trial->next);
    if (trial->tag)
        check_version(trial, trial->tag, trial->served);
    mirror_settle(trial->mirror);
    trial->tag = mirror_version(trial->mirror).tag;
    memcpy(trial->served, trial->next, sizeof trial->served);
    check_version(trial, trial->tag, trial->served);
}

TEST(each_version_has_exactly_its_rows_while_the_next_is_staged_served_and_settled)
{
    for (uint32_t seed = 1; seed <= N_SEEDS; seed++) {
        g_autofree PsTrial *trial = g_new0(PsTrial, 1);
        trial->dice = g_rand_new_with_seed(seed);
        trial->budget = (PsBudget){.limit = SIZE_MAX / 2, .lock = PTHREAD_MUTEX_INITIALIZER};
        trial->store = (PsStore){.epoch = 1, .budget = &trial->budget, .lock = PTHREAD_MUTEX_INITIALIZER};
        Ps__V1__Definition message = PS__V1__DEFINITION__INIT;
        message.name = "t";
        message.width = WIDTH;
        g_assert(message_to_definition(&message, &trial->definition, &(PsError){0}) == PS_OK);
        for (size_t i = 0; i < N_IDS; i++)
            trial->ids[i] = (int64_t)(i - N_IDS / 2) * (seed % 2 ? 1 : INT64_C(1) << 32);
        trial->mirror = mirror_new(&trial->store, (PsShard){0, 1}, seed % 3 ? PS_FLOAT32 : PS_BFLOAT16);
        start_over(trial);
        for (int version = 0; version < N_VERSIONS; version++)
            take_version(trial);
        mirror_free(trial->mirror);
        part_unref(trial->part);
        CHECK(!budget_used(&trial->budget));
        g_rand_free(trial->dice);
    }
}
