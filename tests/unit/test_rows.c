/* Row plans and the table, with seeded random ids, against models that are too simple to be wrong. */
#include "common/wire/row_plan.h"
#include "server/store/table/table.h"
#include "support/harness.h"

enum {
    WIDTH = 3,
    N_KEYS = 30000,
    MAX_BATCH = 5000,
};

/* Distinct ids in the patterns that trouble hashes: small, negative, strided and extreme. */
static int64_t id_of(int key)
{
    int64_t n = key / 5;
    const int64_t ids[] = {n, -1 - n, (n + 1) << 32, INT64_MAX - n, INT64_MIN + n};
    return ids[key % 5];
}

/* Checks one entry against a scan of all ids, and returns how often its id stands there. */
static size_t check_entry(const PsRowPlan *plan, uint32_t entry, const int64_t *ids, size_t n_ids,
                          const float *rows)
{
    float sum[WIDTH], last[WIDTH], expected_sum[WIDTH] = {0};
    row_plan_gather(plan, entry, 1, rows, true, sum);
    row_plan_gather(plan, entry, 1, rows, false, last);
    g_autofree float *repeated = g_memdup2(rows, n_ids * sizeof sum);
    row_plan_repeat(plan, entry, repeated);

    size_t count = 0, first = 0, final = 0, n_wrong = 0;
    for (size_t i = 0; i < n_ids; i++) {
        bool same = ids[i] == plan->ids[entry];
        first = same && !count ? i : first;
        final = same ? i : final;
        count += same;
        for (size_t column = 0; column < WIDTH; column++) {
            expected_sum[column] += same ? rows[i * WIDTH + column] : 0;
            n_wrong += repeated[i * WIDTH + column] != rows[(same ? first : i) * WIDTH + column];
        }
    }
    for (size_t column = 0; column < WIDTH; column++)
        n_wrong += sum[column] != expected_sum[column] || last[column] != rows[final * WIDTH + column];
    CHECK(count > 0 && plan->position[entry] == first && !n_wrong);
    return count;
}

TEST(a_plan_has_each_id_once_on_its_shard_and_sums_its_rows_by_position)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t n_ids = 0; n_ids < 200; n_ids++) {
        uint32_t n_shards = (uint32_t)g_rand_int_range(random, 1, 10);
        int n_keys = g_rand_int_range(random, 1, 300);
        int64_t ids[200];
        float rows[200 * WIDTH] = {0};
        for (size_t i = 0; i < n_ids; i++)
            ids[i] = id_of(g_rand_int_range(random, 0, n_keys));
        for (size_t i = 0; i < n_ids * WIDTH; i++)
            rows[i] = (float)g_rand_double_range(random, -1, 1);
        g_autofree PsRowPlan *plan = NULL;
        PsError error;
        CHECK_INT(row_plan_new(ids, n_ids, WIDTH, n_shards, &plan, &error), PS_OK);
        size_t n_covered = 0;
        for (uint32_t shard = 0; shard < n_shards; shard++) {
            for (uint32_t entry = plan->starts[shard]; entry < plan->starts[shard + 1]; entry++) {
                CHECK_INT(placement_of_row(plan->ids[entry], n_shards), shard);
                n_covered += check_entry(plan, entry, ids, n_ids, rows);
            }
        }
        CHECK_INT(n_covered, n_ids);
    }
}

TEST(a_plan_fits_only_the_ids_that_it_was_made_for)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (size_t n_ids = 1; n_ids < 40; n_ids++) {
        int64_t ids[40];
        for (size_t i = 0; i < n_ids; i++)
            ids[i] = id_of(g_rand_int_range(random, 0, 20));
        g_autofree PsRowPlan *plan = NULL;
        CHECK_INT(row_plan_new(ids, n_ids, WIDTH, 3, &plan, &(PsError){0}), PS_OK);
        CHECK(!row_plan_fits(plan, 3, ids, n_ids - 1));
        for (size_t i = 0; i < n_ids; i++) {
            int64_t planned = ids[i];
            for (int key = 0; key < 21; key++) {
                ids[i] = id_of(key);
                CHECK(row_plan_fits(plan, 3, ids, n_ids) == (ids[i] == planned));
            }
            ids[i] = planned;
        }
    }
}

TEST(sequential_strided_and_random_ids_spread_within_two_percent_over_three_and_four_shards)
{
    enum {
        COUNT = 600000
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (int kind = 0; kind < 3; kind++) {
        for (uint32_t n_shards = 3; n_shards <= 4; n_shards++) {
            double loads[4] = {0}, least = COUNT, most = 0;
            for (uint64_t i = 0; i < COUNT; i++) {
                uint64_t high = kind == 2 ? g_rand_int(random) : kind * i,
                         low = kind == 2 ? g_rand_int(random) : !kind * i;
                loads[placement_of_row((int64_t)(high << 32 | low), n_shards)]++;
            }
            for (uint32_t shard = 0; shard < n_shards; shard++) {
                least = MIN(least, loads[shard]);
                most = MAX(most, loads[shard]);
            }
            CHECK_NEAR(most / least, 1, 0.02);
        }
    }
}

typedef struct {
    PsBudget budget;
    PsDefinition definition;
    _Atomic int64_t step;
    PsStore store;
    PsTracker tracker;
    PsInitializer initializer;
    PsOptimizer optimizer;
    PsTable *table;
} PsFixture;

static PsFixture *fixture_with(const char *optimizer, uint32_t admit_after, uint32_t expire_steps,
                               uint64_t max_rows)
{
    PsFixture *fixture = g_new0(PsFixture, 1);
    fixture->budget.limit = 1024 * MIB;
    PsError error;
    fixture->definition = (PsDefinition){.width = WIDTH,
                                         .name = "table",
                                         .init = "constant(val=5)",
                                         .admit_after = admit_after,
                                         .admit_memory = 4 * MIB,
                                         .expire_steps = expire_steps,
                                         .max_rows = max_rows};
    CHECK_INT(initializer_init(&fixture->initializer, &fixture->definition, &error), PS_OK);
    CHECK_INT(optimizer_parse(&fixture->optimizer, optimizer, &error), PS_OK);
    store_init(&fixture->store, &fixture->budget, &fixture->step);
    fixture->tracker = (PsTracker){&fixture->store, &fixture->definition,
                                   layout_of_variable(&fixture->definition, &fixture->optimizer)};
    CHECK_INT(table_new(&fixture->tracker, &fixture->initializer, (PsShard){0, 1}, &fixture->table, &error),
              PS_OK);
    return fixture;
}

static PsFixture *fixture_new(const char *optimizer)
{
    return fixture_with(optimizer, 0, 0, 0);
}

static void fixture_free(PsFixture *fixture)
{
    table_free(fixture->table);
    CHECK_INT(budget_used(&fixture->budget), 0);
    g_free(fixture);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsFixture, fixture_free)

static PsStatus update(PsFixture *fixture, const int64_t *ids, size_t n_ids, const float *gradients)
{
    PsUpdater updater;
    PsError error;
    updater_init(&updater, &fixture->optimizer);
    return table_update(fixture->table, &(PsRowValues){ids, n_ids, (float *)gradients}, &updater, &error);
}

typedef struct {
    bool written;
    float change[WIDTH]; /* from the initial 5 */
    float momentum[WIDTH];
} PsModelRow;

typedef enum {
    READ,
    WRITE,
    UPDATE,
    DELETE
} PsAction;

/* Under sgd(lr=1, momentum=1), small whole numbers stay exact. Returns whether a read value was right. */
static bool model(PsModelRow *row, size_t column, PsAction action, float value)
{
    row->written |= action != READ;
    if (action == WRITE)
        row->change[column] = value - 5;
    if (action == UPDATE)
        row->change[column] -= row->momentum[column] += value;
    return action != READ || value == 5 + row->change[column];
}

TEST(a_growing_table_agrees_with_an_array)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    g_autoptr(PsFixture) fixture = fixture_new("sgd(lr=1, momentum=1)");
    g_autofree PsModelRow *rows = g_new0(PsModelRow, N_KEYS);
    g_autofree int64_t *ids = g_new(int64_t, MAX_BATCH);
    g_autofree float *values = g_new(float, (size_t)MAX_BATCH *WIDTH);
    for (int round = 0; round < 150; round++) {
        PsAction action = g_rand_int_range(random, 0, 3);
        int n_ids = g_rand_int_range(random, 0, round % 2 ? MAX_BATCH : 20);
        int first = g_rand_int_range(random, 0, N_KEYS);
        for (int i = 0; i < n_ids; i++)
            ids[i] = id_of((first + 7 * i) % N_KEYS);
        for (int i = 0; i < n_ids * WIDTH; i++)
            values[i] = (float)g_rand_int_range(random, -9, 10);
        PsError error;
        if (action == READ)
            table_read(fixture->table, &(PsRowValues){ids, n_ids, values}, NULL, false);
        else if (action == WRITE)
            CHECK_INT(table_write(fixture->table, &(PsBatch){n_ids, ids, NULL, {(uint8_t *)values}}, &error),
                      PS_OK);
        else
            CHECK_INT(update(fixture, ids, n_ids, values), PS_OK);

        int n_wrong = 0, n_written = 0;
        for (int i = 0; i < n_ids * WIDTH; i++)
            n_wrong += !model(&rows[(first + 7 * (i / WIDTH)) % N_KEYS], i % WIDTH, action, values[i]);
        for (int key = 0; key < N_KEYS; key++)
            n_written += rows[key].written;
        CHECK_INT(n_wrong, 0);
        CHECK_INT(table_stats(fixture->table).rows, n_written);
    }
    CHECK(budget_used(&fixture->budget) >= table_stats(fixture->table).bytes);
}

TEST(a_full_budget_refuses_only_rows_that_are_new)
{
    g_autoptr(PsFixture) fixture = fixture_new("add");
    const int64_t ids[] = {1, 2, 3};
    CHECK_INT(update(fixture, ids, 2, (float[2 * WIDTH]){0}), PS_OK);
    fixture->budget.limit = budget_used(&fixture->budget);
    PsError error;
    CHECK_INT(table_check_room(fixture->table, ids, 2, &error), PS_OK);
    CHECK_INT(table_check_room(fixture->table, ids, 3, &error), PS_EXHAUSTED);
    CHECK_CONTAINS(error.message, "1 new row");
}

static void *add_ones(void *fixture)
{
    int64_t ids[100];
    float ones[100 * WIDTH];
    for (size_t i = 0; i < G_N_ELEMENTS(ones); i++)
        ones[i] = 1;
    for (int first = 0; first < N_KEYS; first += 100) {
        for (int i = 0; i < 100; i++)
            ids[i] = id_of(first + i);
        update(fixture, ids, 100, ones);
    }
    return NULL;
}

TEST(threads_that_create_the_same_rows_lose_no_update)
{
    g_autoptr(PsFixture) fixture = fixture_new("add");
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, add_ones, fixture);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    CHECK_INT(table_stats(fixture->table).rows, N_KEYS);
    int n_wrong = 0;
    for (int key = 0; key < N_KEYS; key++) {
        float row[WIDTH];
        table_read(fixture->table, &(PsRowValues){&(int64_t){id_of(key)}, 1, row}, NULL, false);
        n_wrong += row[0] != 5 + 4 || row[WIDTH - 1] != 5 + 4;
    }
    CHECK_INT(n_wrong, 0);
}

enum {
    N_OWNERS = 4,
    N_OWNED = 3000,
    ADMIT_AFTER = 2,
    LIFE = 3
};

/* A thread with ids of its own, so that its model needs no lock. */
typedef struct {
    PsFixture *fixture;
    int first_key;
    GRand *random;
    struct PsOwned {
        PsModelRow row;
        int n_seen;
        int64_t used;
    } owned[N_OWNED];
    size_t n_wrong, n_found;
} PsOwner;

static void follow(PsOwner *owner, struct PsOwned *owned, PsAction action, const float *values, bool found)
{
    int64_t step = owner->fixture->step;
    if (action == DELETE || step - owned->used > LIFE)
        owned->row = (PsModelRow){0};
    bool waits = action == UPDATE && !owned->row.written && ++owned->n_seen % ADMIT_AFTER;
    if (action == DELETE || waits)
        return;
    owner->n_wrong += action == READ && found != owned->row.written;
    owner->n_found += found;
    owned->used = action == READ ? owned->used : step;
    for (size_t column = 0; column < WIDTH; column++)
        owner->n_wrong += !model(&owned->row, column, action, values[column]);
}

static void *act_at_random(void *object)
{
    PsOwner *owner = object;
    PsTable *table = owner->fixture->table;
    int64_t ids[N_OWNED / 2];
    float values[N_OWNED / 2 * WIDTH] = {0};
    for (int round = 0; round < 6; round++) {
        PsAction action = g_rand_int_range(owner->random, READ, DELETE + 1);
        int n_ids = g_rand_int_range(owner->random, 0, N_OWNED / 2),
            first = g_rand_int_range(owner->random, 0, N_OWNED);
        for (int i = 0; i < n_ids; i++)
            ids[i] = id_of(owner->first_key + (first + 7 * i) % N_OWNED);
        for (int i = 0; i < n_ids * WIDTH; i++)
            values[i] = (float)g_rand_int_range(owner->random, -9, 10);
        uint8_t found[N_OWNED / 2] = {0};
        PsBatch batch = {n_ids, ids, NULL, {(uint8_t *)values}, .removes = action == DELETE};
        if (action == READ)
            table_read(table, &(PsRowValues){ids, n_ids, values}, found, false);
        else if (action == UPDATE)
            owner->n_wrong += update(owner->fixture, ids, n_ids, values) != PS_OK;
        else
            owner->n_wrong += table_write(table, &batch, &(PsError){0}) != PS_OK;
        for (size_t i = 0; i < (size_t)n_ids; i++)
            follow(owner, &owner->owned[(first + 7 * i) % N_OWNED], action, values + i * WIDTH, found[i]);
    }
    return NULL;
}

TEST(a_table_with_admission_and_expiry_agrees_with_an_array_while_threads_write_delete_and_sweep)
{
    g_autoptr(PsFixture) fixture = fixture_with("sgd(lr=1, momentum=1)", ADMIT_AFTER, LIFE, 0);
    fixture->store.epoch++; /* as after a checkpoint, so that removals are noted */
    g_autofree PsOwner *owners = g_new(PsOwner, N_OWNERS);
    for (int i = 0; i < N_OWNERS; i++)
        owners[i] = (PsOwner){fixture, i * N_OWNED, g_rand_new_with_seed(i)};
    for (; fixture->step < 60; fixture->step++) {
        pthread_t threads[N_OWNERS];
        for (int i = 0; i < N_OWNERS; i++)
            pthread_create(&threads[i], NULL, act_at_random, &owners[i]);
        table_sweep(fixture->table, fixture->step % 3 ? 0 : SIZE_MAX);
        for (int i = 0; i < N_OWNERS; i++)
            pthread_join(threads[i], NULL);
    }
    uint64_t n_alive = 0;
    for (int i = 0; i < N_OWNERS; i++) {
        CHECK_INT(owners[i].n_wrong, 0);
        CHECK(owners[i].n_found > N_OWNED);
        for (int key = 0; key < N_OWNED; key++)
            n_alive += owners[i].owned[key].row.written && fixture->step - owners[i].owned[key].used <= LIFE;
        g_rand_free(owners[i].random);
    }
    for (int i = 0; i < 2; i++) /* the first may only finish a pass */
        table_sweep(fixture->table, SIZE_MAX);
    CHECK_INT(table_stats(fixture->table).rows, n_alive);
    CHECK(table_stats(fixture->table).expired > 0);
}

TEST(tidying_is_put_off_while_a_snapshots_copies_overdraw_the_budget)
{
    g_autoptr(PsFixture) fixture = fixture_with("add", 0, LIFE, 1);
    PsBatch batch = {3, (int64_t[]){1, 2, 3}, NULL, {(uint8_t *)(float[3 * WIDTH]){0}}};
    CHECK_INT(table_write(fixture->table, &batch, &(PsError){0}), PS_OK);
    fixture->step = LIFE + 1;
    PsCharge copies = CHARGE(&fixture->budget, MEMORY_COPIES);
    charge_force(&copies, fixture->budget.limit);
    table_sweep(fixture->table, SIZE_MAX); /* nobody would end its wait */
    CHECK_INT(table_stats(fixture->table).rows, 3);
    charge_release(&copies);
    table_sweep(fixture->table, SIZE_MAX);
    CHECK_INT(table_stats(fixture->table).rows, 0);
}

TEST(threads_that_stream_ids_into_a_limited_table_leave_it_full)
{
    g_autoptr(PsFixture) fixture = fixture_with("add", 0, 0, 5000);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, add_ones, fixture);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    CHECK_INT(table_stats(fixture->table).rows, 5000);
}

TEST(restored_ticks_keep_their_order_wherever_they_stand_in_32_bits)
{
    static const uint32_t latest[] = {100, 3, 0x80000003, 0xc0000000};
    for (size_t i = 0; i < G_N_ELEMENTS(latest); i++) {
        g_autoptr(PsFixture) fixture = fixture_with("add", 0, 0, 8);
        int64_t ids[8];
        uint32_t ticks[8], updates[8] = {0};
        float values[8 * WIDTH] = {0};
        for (uint32_t row = 0; row < 8; row++) {
            ids[row] = row;
            ticks[row] = latest[i] - row;
        }
        PsBatch batch = {8, ids, updates, {(uint8_t *)values, (uint8_t *)ticks}};
        CHECK_INT(table_write(fixture->table, &batch, &(PsError){0}), PS_OK);
        for (int64_t id = 100; id < 103; id++)
            CHECK_INT(update(fixture, &id, 1, values), PS_OK);
        uint8_t found[7];
        table_read(fixture->table, &(PsRowValues){(int64_t[]){0, 1, 2, 3, 100, 101, 102}, 7, values}, found,
                   false);
        CHECK(!memchr(found, 0, sizeof found));
    }
}

TEST(evicting_crosses_a_long_stretch_of_hot_rows_in_several_calls_and_then_catches_up)
{
    enum {
        N_COLD = 200000,
        LIMIT = 800000,
        SIZE = 1000
    };
    g_autoptr(PsFixture) fixture = fixture_with("add", 0, 0, LIMIT);
    static const float zeros[SIZE * WIDTH];
    uint64_t most = 0;
    /* The table is filled, its first rows are used again, and new ids come. */
    const int64_t spans[][2] = {{0, LIMIT}, {0, LIMIT - N_COLD}, {LIMIT, LIMIT + 20 * SIZE}};
    for (size_t span = 0; span < G_N_ELEMENTS(spans); span++) {
        for (int64_t first = spans[span][0], ids[SIZE]; first < spans[span][1]; first += SIZE) {
            for (int i = 0; i < SIZE; i++)
                ids[i] = first + i;
            CHECK_INT(update(fixture, ids, SIZE, zeros), PS_OK);
            most = MAX(most, table_stats(fixture->table).rows);
        }
    }
    CHECK(most > LIMIT && most <= LIMIT + 3 * SIZE);
    CHECK_INT(table_stats(fixture->table).rows, LIMIT);
}
