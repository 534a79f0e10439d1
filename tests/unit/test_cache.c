/* A table with a cache against a plain array: cuts while its rows move, and ids that share a tag. Its threads
 * and its file are real. */
#include "server/changes/cut.h"
#include "server/store/aging.h"
#include "server/store/gradient.h"
#include "server/store/table/table_private.h"
#include "support/harness.h"

enum {
    N_IDS = 12000,
    WIDTH = 60,
    MOST_IN_CALL = 300,
};

typedef struct {
    PsBudget budget;
    _Atomic int64_t step;
    PsClock clock;
    PsSpillDirectory directory;
    PsStore store;
    PsPart *part;
    GRand *dice;
    int64_t ids[N_IDS];
    GHashTable *numbers;  /* of the ids */
    float written[N_IDS]; /* 0 for no row */
    float n_writes;
} PsScene;

/* The x for which x ^ x >> shift is this. */
static uint64_t unshift(uint64_t mixed, unsigned shift)
{
    uint64_t x = mixed;
    for (unsigned known = shift; known < 64; known += shift)
        x = mixed ^ x >> shift;
    return x;
}

/* By Newton's method, modulo 2^64. */
static uint64_t reciprocal(uint64_t odd)
{
    uint64_t x = odd;
    for (int i = 0; i < 5; i++)
        x *= 2 - odd * x;
    return x;
}

static int64_t id_with_hash(const PsTable *table, uint64_t hash)
{
    uint64_t x = unshift(hash, 31) * reciprocal(UINT64_C(0x94d049bb133111eb));
    int64_t id =
        (int64_t)(unshift(unshift(x, 27) * reciprocal(UINT64_C(0xbf58476d1ce4e5b9)), 30) ^ table->salt);
    CHECK(table_hash(table, id) == hash);
    return id;
}

/* So many ids at a time have one segment and one tag. */
static PsScene *scene_new(unsigned n_alike)
{
    PsScene *scene = g_new0(PsScene, 1);
    scene->budget.limit = 256 * MIB;
    scene->dice = g_rand_new_with_seed(1);
    spill_directory_init(&scene->directory, g_get_tmp_dir(), 1024 * MIB, &scene->clock);
    store_init(&scene->store, &scene->budget, &scene->step);
    scene->store.spill = &scene->directory;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    spec.cache_bytes = 100 * KIB;
    PsDefinition definition;
    PsError error;
    CHECK_INT(definition_init(&definition, "t", NULL, 0, WIDTH, &spec, &error), PS_OK);
    CHECK_INT(part_new(&definition, (PsShard){0, 1}, &scene->store, &scene->part, &error), PS_OK);
    scene->numbers = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (size_t i = 0; i < N_IDS; i++) {
        scene->ids[i] = id_with_hash(scene->part->storage, hash_mix(i / n_alike) ^ (i % n_alike) << 16);
        g_hash_table_insert(scene->numbers, &scene->ids[i], GSIZE_TO_POINTER(i));
    }
    return scene;
}

static void scene_free(PsScene *scene)
{
    CHECK(part_cache_stats(scene->part).reads > N_IDS / 2);
    part_unref(scene->part);
    spill_directory_clear(&scene->directory);
    CHECK_INT(budget_used(&scene->budget) + scene->directory.n_bytes + scene->directory.n_needed, 0);
    g_hash_table_unref(scene->numbers);
    g_rand_free(scene->dice);
    g_free(scene);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsScene, scene_free)

static size_t number_of(const PsScene *scene, int64_t id)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(scene->numbers, &id));
}

static PsSelection draw(PsScene *scene, int64_t ids[MOST_IN_CALL])
{
    size_t count = (size_t)g_rand_int_range(scene->dice, 1, MOST_IN_CALL),
           first = g_rand_int(scene->dice) % N_IDS;
    for (size_t i = 0; i < count; i++)
        ids[i] = scene->ids[(first + i * 37) % N_IDS];
    return (PsSelection){.rows = true, .ids = ids, .n_ids = count, .n_elements = count * WIDTH};
}

static PsSelection first_ids(const PsScene *scene, size_t count)
{
    return (PsSelection){.rows = true, .ids = scene->ids, .n_ids = count, .n_elements = count * WIDTH};
}

static void await(PsScene *scene, PsSelection *selection, PsUse use)
{
    CHECK_INT(SLEEP_ON(waiter, part_await(scene->part, selection, use, waiter, &(PsError){0})), PS_OK);
}

static void write_rows(PsScene *scene, PsSelection selection, bool removes)
{
    g_autofree float *values = g_new0(float, selection.n_elements);
    for (size_t i = 0; i < selection.n_ids; i++)
        values[i * WIDTH] = scene->written[number_of(scene, selection.ids[i])] =
            removes ? 0 : ++scene->n_writes;
    await(scene, &selection, removes ? USE_REMOVE : USE_WRITE);
    CHECK_INT(part_assign(scene->part, &selection, removes ? NULL : values, &(PsError){0}), PS_OK);
    part_release(scene->part, &selection);
}

static void read_rows(PsScene *scene, PsSelection selection)
{
    g_autofree float *values = g_new(float, selection.n_elements);
    do
        await(scene, &selection, USE_READ);
    while ((selection.is_missed = !part_read(scene->part, &selection, (PsReadTarget){.values = values})));
    part_release(scene->part, &selection);
    for (size_t i = 0; i < selection.n_ids; i++)
        if (values[i * WIDTH] != scene->written[number_of(scene, selection.ids[i])])
            FAIL("the row %zu reads as %g", number_of(scene, selection.ids[i]), values[i * WIDTH]);
}

static void act(PsScene *scene)
{
    int64_t ids[MOST_IN_CALL];
    PsSelection selection = draw(scene, ids);
    int choice = g_rand_int_range(scene->dice, 0, 16);
    if (choice < 4)
        part_expect(scene->part, ids, selection.n_ids);
    else if (choice < 10)
        read_rows(scene, selection);
    else
        write_rows(scene, selection, choice == 15);
}

static void write_all(PsScene *scene)
{
    for (size_t first = 0; first < N_IDS; first += 1000)
        write_rows(
            scene,
            (PsSelection){
                .rows = true, .ids = scene->ids + first, .n_ids = 1000, .n_elements = (size_t)1000 * WIDTH},
            false);
}

/* Brings `received` from the last such cut to this one's instant, and returns its epoch. */
static PsEpoch take_cut(PsScene *scene, PsCutOrder order, float received[N_IDS])
{
    g_autofree float *expected = g_memdup2(scene->written, sizeof scene->written);
    g_autofree bool *has_come = g_new0(bool, N_IDS);
    GPtrArray *parts = g_ptr_array_new_with_free_func((GDestroyNotify)part_unref);
    g_ptr_array_add(parts, part_ref(scene->part));
    order.share = (PsShard){0, 1};
    PsCut *cut = cut_new(&scene->store, parts, &order);
    if (cut_is_whole(cut, 0))
        memset(received, 0, N_IDS * sizeof *received);
    act(scene);
    PsCutCounts counts = {0};
    if (order.purpose == CUT_FOR_CHECKPOINT)
        CHECK_INT(cut_count(cut, 0, &counts, &(PsError){0}), PS_OK);
    while (!cut_is_done(cut)) {
        g_auto(PsCutPiece) piece = {0};
        CHECK_INT(SLEEP_ON(waiter, cut_take(cut, &piece, waiter, &(PsError){0})), PS_OK);
        for (size_t i = 0; piece.batch && i < piece.batch->n_keys; i++) {
            size_t number = number_of(scene, piece.batch->keys[i]);
            received[number] = piece.batch->removes ? 0 : ((float *)piece.batch->planes[0])[i * WIDTH];
            if (piece.batch->removes || order.purpose != CUT_FOR_CHECKPOINT)
                continue;
            if (has_come[number])
                FAIL("the row %zu comes twice", number);
            has_come[number] = true;
            counts.n_keys--;
        }
        if (!g_rand_int_range(scene->dice, 0, 4))
            act(scene);
    }
    PsEpoch epoch = cut_epoch(cut);
    cut_free(cut);
    CHECK_INT(counts.n_keys, 0);
    for (size_t number = 0; number < N_IDS; number++)
        if (received[number] != expected[number])
            FAIL("the row %zu is %g, and not %g", number, received[number], expected[number]);
    return epoch;
}

static void take_cuts(PsScene *scene)
{
    g_autofree float *saved = g_new0(float, N_IDS), *followed = g_new0(float, N_IDS),
                     *on_standby = g_new0(float, N_IDS);
    PsEpoch saved_epoch = 0, followed_epoch = 0;
    write_all(scene);
    for (int round = 0; round < 40; round++) {
        for (int left = g_rand_int_range(scene->dice, 0, 10); left > 0; left--)
            act(scene);
        take_cut(scene, (PsCutOrder){.purpose = CUT_FOR_STANDBY}, on_standby);
        if (round % 3 == 0)
            followed_epoch = take_cut(scene, (PsCutOrder){.base = followed_epoch}, followed);
        if (round % 4 == 0)
            saved_epoch = take_cut(
                scene, (PsCutOrder){.base = round % 12 ? saved_epoch : 0, .purpose = CUT_FOR_CHECKPOINT},
                saved);
    }
    PsCacheStats stats = part_cache_stats(scene->part);
    CHECK(stats.bytes_written > stats.bytes_spilled / 100 * 105); /* compaction has moved rows too */
}

TEST(each_kind_of_cut_has_its_instant_while_rows_move_in_all_directions)
{
    g_autoptr(PsScene) scene = scene_new(1);
    take_cuts(scene);
}

TEST(ids_that_share_a_tag_are_told_apart_by_calls_cuts_and_scans)
{
    g_autoptr(PsScene) scene = scene_new(3);
    take_cuts(scene);
    for (size_t capacity = 2; capacity < 2000; capacity *= 30) {
        g_autofree float *scanned = g_new0(float, N_IDS);
        g_autofree PsBatch *batch = batch_new_sized(&scene->part->definition, NULL, capacity);
        uint32_t position = 0;
        do {
            batch_empty(batch);
            CHECK_INT(part_scan(scene->part, &position, batch, &(PsError){0}), PS_OK);
            for (size_t i = 0; i < batch->n_keys; i++)
                scanned[number_of(scene, batch->keys[i])] += ((float *)batch->planes[0])[i * WIDTH];
        } while (position);
        for (size_t number = 0; number < N_IDS; number++)
            if (scanned[number] != scene->written[number])
                FAIL("pages of %zu have %g for the row %zu", capacity, scanned[number], number);
    }
}

TEST(a_row_that_is_removed_twice_leaves_the_cold_rows_with_its_tag)
{
    g_autoptr(PsScene) scene = scene_new(2);
    write_all(scene);
    int64_t twice[] = {scene->ids[0], scene->ids[0]};
    PsSelection others = {
        .rows = true, .ids = scene->ids + 2, .n_ids = 200, .n_elements = (size_t)200 * WIDTH};
    for (; others.ids + 200 < scene->ids + N_IDS;
         others.ids += 200) { /* this keeps only one of the two hot */
        read_rows(scene, (PsSelection){.rows = true, .ids = twice, .n_ids = 1, .n_elements = WIDTH});
        read_rows(scene, others);
    }
    write_rows(scene, (PsSelection){.rows = true, .ids = twice, .n_ids = 2, .n_elements = (size_t)2 * WIDTH},
               true);
    read_rows(scene, first_ids(scene, 2));
}

TEST(a_cold_row_is_not_taken_for_changed_after_any_number_of_epochs)
{
    g_autoptr(PsScene) scene = scene_new(1);
    g_autofree float *followed = g_new0(float, N_IDS);
    write_all(scene);
    PsEpoch base = 0;
    for (int round = 0; round < 40; round++) {
        scene->store.epoch = epoch_after(scene->store.epoch + AGING_PERIOD + AGING_PERIOD / 2);
        if (scene->store.epoch > STAMP_AGE_KEPT)
            part_age(scene->part, 0, SIZE_MAX);
        act(scene);
        base = take_cut(scene, (PsCutOrder){.base = base}, followed);
    }
    CHECK(scene->store.epoch > (PsEpoch)3 << 31);
    take_cut(scene, (PsCutOrder){.purpose = CUT_FOR_CHECKPOINT}, followed);
}

/* Leaves the first 1,000 rows hot, and the upkeep paused. */
static PsTable *overfill_cache(PsScene *scene)
{
    write_all(scene);
    PsTable *table = scene->part->storage;
    routine_pause(&table->cache->upkeep);
    while (table_run_upkeep(table))
        continue;
    read_rows(scene, first_ids(scene, 1000));
    CHECK(table_n_hot_rows(table) > 2 * table->cache->capacity);
    return table;
}

TEST(a_gradient_with_a_new_row_keeps_its_other_rows_hot_in_a_full_cache)
{
    g_autoptr(PsScene) scene = scene_new(1);
    PsTable *table = overfill_cache(scene);
    write_rows(scene, first_ids(scene, 1), true);
    PsSelection sent = first_ids(scene, 1000);
    /* Whether it has to wait depends on how many other rows are hot. It must not have to fetch its own. */
    if (part_await(scene->part, &sent, USE_STEP, NULL, &(PsError){0}) != PS_OK) {
        while (table_run_upkeep(table))
            continue;
        CHECK_INT(part_await(scene->part, &sent, USE_STEP, NULL, &(PsError){0}), PS_OK);
    }
    part_release(scene->part, &sent);
    routine_resume(&table->cache->upkeep);
    read_rows(scene, first_ids(scene, N_IDS));
}

TEST(a_call_that_is_tried_again_and_again_does_not_keep_the_room_that_it_waits_for)
{
    g_autoptr(PsScene) scene = scene_new(1);
    PsTable *table = overfill_cache(scene);
    PsCache *cache = table->cache;
    PsSelection many = first_ids(scene, N_IDS);
    for (int n_turns = 0; table_n_hot_rows(table) > cache->capacity; n_turns++) {
        CHECK(n_turns < 100);
        /* Another call's guard covers the marks that are made meanwhile. */
        PsSelection other = {.rows = true, .ids = scene->ids, .n_ids = 1, .is_missed = true};
        await(scene, &other, USE_READ);
        CHECK_INT(part_await(scene->part, &many, USE_READ, NULL, &(PsError){0}), PS_PENDING);
        table_run_upkeep(table);
        part_release(scene->part, &other);
    }
    routine_resume(&cache->upkeep);
    read_rows(scene, many);
}

TEST(a_step_is_applied_also_to_rows_that_were_not_brought_in_for_it)
{
    g_autoptr(PsScene) scene = scene_new(2);
    write_all(scene);
    g_autofree float *ones = g_new0(float, (size_t)N_IDS *WIDTH);
    for (size_t i = 0; i < N_IDS; i++) {
        ones[i * WIDTH] = 1;
        scene->written[i] += 2;
    }
    PsError error;
    PsSelection all = first_ids(scene, N_IDS);
    g_autoptr(PsGradient) first = NULL, second = NULL;
    CHECK_INT(gradient_new(scene->part, &first, &error) ?: gradient_new(scene->part, &second, &error), PS_OK);
    CHECK_INT(gradient_add(first, scene->part, &all, ones, &error)
                  ?: gradient_add(second, scene->part, &all, ones, &error),
              PS_OK);
    PsMerge merge = {.terms = (PsTerm[]){gradient_term(first, 1), gradient_term(second, 1)},
                     .n_terms = 2,
                     .cost = 20 * MIB};
    merge_plan(&merge, scene->part, 2);
    for (uint32_t piece = 0; piece < merge.n_pieces; piece++)
        CHECK_INT(SLEEP_ON(waiter, merge_apply(&merge, scene->part, piece, waiter, &(size_t){0}, &error)),
                  PS_OK);
    merge_finish(&merge, scene->part);
    read_rows(scene, all);
}
