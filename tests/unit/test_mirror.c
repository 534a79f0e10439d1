/* A follower's table against two plain arrays, one for the version that is served and one for the next. With
 * a cache, its threads and its file are real. */
#include "common/wire/message.h"
#include "server/changes/cut.h"
#include "server/mirror/mirror.h"
#include "support/harness.h"

#define N_IDS 5000
#define WIDTH 3
#define N_KINDS 3 /* the first seeds give each storage, and each spacing of ids */
#define N_SEEDS MAX(N_KINDS, REPEATS(10))
#define N_VERSIONS 40

typedef struct {
    GRand *dice;
    PsBudget budget;
    _Atomic int64_t step;
    PsClock clock;
    PsSpillDirectory directory;
    PsStore store;
    PsDefinition definition;
    PsMirror *mirror;
    PsPart *part;
    int64_t ids[N_IDS];
    float served[N_IDS], next[N_IDS]; /* each row's value in every column; 0 without a row */
    int64_t tag;
    PsCut *checkpoint; /* or NULL */
    float saved[N_IDS];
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
    PsReadTarget target = {.values = rows, .found = found};
    CHECK_INT(SLEEP_ON(waiter, mirror_read(trial->mirror, trial->part, &selection, target, &(int64_t){tag},
                                           waiter, &error)),
              PS_OK);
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
        CHECK(mirror_scan(trial->mirror, trial->part, &position, batch, tag, &error) == PS_OK);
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

static void begin_checkpoint(PsTrial *trial)
{
    GPtrArray *parts = g_ptr_array_new_with_free_func((GDestroyNotify)part_unref);
    g_ptr_array_add(parts, part_ref(trial->part));
    mirror_begin_saving(trial->mirror);
    trial->checkpoint =
        cut_new(&trial->store, parts, &(PsCutOrder){.purpose = CUT_FOR_CHECKPOINT, .share = {0, 1}});
    memcpy(trial->saved, trial->served, sizeof trial->saved);
}

/* Each row that it takes is struck from `saved`. */
static void end_checkpoint(PsTrial *trial)
{
    if (!trial->checkpoint)
        return;
    PsError error;
    PsCutCounts counts;
    CHECK_INT(cut_count(trial->checkpoint, 0, &counts, &error), PS_OK);
    size_t n_wrong = 0;
    while (!cut_is_done(trial->checkpoint)) {
        g_auto(PsCutPiece) piece = {0};
        CHECK_INT(SLEEP_ON(waiter, cut_take(trial->checkpoint, &piece, waiter, &error)), PS_OK);
        for (size_t i = 0; piece.batch && i < piece.batch->n_keys; i++, counts.n_keys--) {
            float *saved =
                &trial->saved[(piece.batch->keys[i] - trial->ids[0]) / (trial->ids[1] - trial->ids[0])];
            n_wrong += *saved != ((const float *)piece.batch->planes[0])[i * WIDTH];
            *saved = 0;
        }
    }
    for (size_t i = 0; i < N_IDS; i++)
        n_wrong += trial->saved[i] != 0;
    CHECK(!n_wrong && !counts.n_keys);
    g_clear_pointer(&trial->checkpoint, cut_free);
}

static void erase_some(PsTrial *trial, float *older)
{
    end_checkpoint(trial);
    g_auto(PsIdMap) ids = {0};
    size_t first = (size_t)g_rand_int_range(trial->dice, 0, N_IDS - 50);
    g_assert(id_map_add_all(&ids, trial->ids + first, 50));
    CHECK_INT(mirror_erase(trial->mirror, "t", &ids, &(bool){0}, &(uint64_t){0}, &(PsError){0}), PS_OK);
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
    size_t n_rows = 0;
    for (size_t i = 0; i < N_IDS; i++)
        n_rows += trial->served[i] != 0;
    CHECK_INT(part_stats(trial->part).rows, n_rows);
    CHECK(part_cache_stats(trial->part).cold_rows <= n_rows);
    if (!g_rand_int_range(trial->dice, 0, 3)) {
        end_checkpoint(trial);
        begin_checkpoint(trial);
    }
}

static void run_trial(uint32_t seed, uint64_t cache_bytes)
{
    g_autofree PsTrial *trial = g_new0(PsTrial, 1);
    trial->dice = g_rand_new_with_seed(seed);
    trial->budget = (PsBudget){.limit = 1024 * MIB, .lock = PTHREAD_MUTEX_INITIALIZER};
    store_init(&trial->store, &trial->budget, &trial->step);
    spill_directory_init(&trial->directory, g_get_tmp_dir(), 1024 * MIB, &trial->clock);
    thread_pool_start(trial->directory.pool);
    trial->store.spill = &trial->directory;
    Ps__V1__Definition message = PS__V1__DEFINITION__INIT;
    message.name = "t";
    message.width = WIDTH;
    message.cache_bytes = cache_bytes;
    g_assert(message_to_definition(&message, &trial->definition, &(PsError){0}) == PS_OK);
    for (size_t i = 0; i < N_IDS; i++)
        trial->ids[i] = (int64_t)(i - N_IDS / 2) * (seed % 2 ? 1 : INT64_C(1) << 32);
    trial->mirror = mirror_new(&trial->store, (PsShard){0, 1}, seed % 3 ? PS_FLOAT32 : PS_BFLOAT16);
    start_over(trial);
    for (int version = 0; version < N_VERSIONS; version++)
        take_version(trial);
    end_checkpoint(trial);
    CHECK((part_cache_stats(trial->part).bytes_spilled > 0) == (cache_bytes > 0));
    mirror_free(trial->mirror);
    part_unref(trial->part);
    spill_directory_clear(&trial->directory);
    CHECK(!budget_used(&trial->budget));
    g_rand_free(trial->dice);
}

TEST(each_version_has_exactly_its_rows_while_the_next_is_staged_served_and_settled)
{
    for (uint32_t seed = 1; seed <= N_SEEDS; seed++)
        run_trial(seed, 0);
}

TEST(so_it_has_with_a_cache_of_a_tenth_of_the_rows)
{
    for (uint32_t seed = 1; seed <= N_KINDS; seed++)
        run_trial(seed, 32 * KIB);
}
