/* Row plans and the table, with seeded random ids, against models that are too simple to be wrong. */
#include "common/row_plan.h"
#include "server/store/table.h"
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

typedef struct {
    PsBudget budget;
    PsDefinition definition;
    _Atomic int64_t step;
    PsJournal journal;
    PsTracker tracker;
    PsInitializer initializer;
    PsOptimizer optimizer;
    PsTable *table;
} PsFixture;

static PsFixture *fixture_new(const char *optimizer)
{
    PsFixture *fixture = g_new0(PsFixture, 1);
    fixture->budget.limit = 1024 * MIB;
    PsError error;
    fixture->definition = (PsDefinition){.width = WIDTH, .name = "table", .init = "constant(val=5)"};
    CHECK_INT(initializer_init(&fixture->initializer, &fixture->definition, &error), PS_OK);
    CHECK_INT(optimizer_parse(&fixture->optimizer, optimizer, &error), PS_OK);
    journal_init(&fixture->journal, &fixture->budget, &fixture->step);
    fixture->tracker = (PsTracker){&fixture->journal, &fixture->definition,
                                   layout_of_variable(&fixture->definition, &fixture->optimizer)};
    CHECK_INT(table_new(&fixture->tracker, &fixture->initializer, (PsShard){0, 1}, &fixture->table, &error),
              PS_OK);
    return fixture;
}

static void fixture_free(PsFixture *fixture)
{
    table_free(fixture->table);
    CHECK_INT(fixture->budget.used, 0);
    g_free(fixture);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsFixture, fixture_free)

static PsStatus update(PsFixture *fixture, const int64_t *ids, size_t n_ids, const float *gradients)
{
    PsUpdater updater;
    PsError error;
    updater_init(&updater, &fixture->optimizer);
    return table_update(fixture->table, ids, n_ids, gradients, &updater, &error);
}

typedef struct {
    bool written;
    float change[WIDTH]; /* from the initial 5 */
    float momentum[WIDTH];
} PsModelRow;

typedef enum {
    READ,
    WRITE,
    UPDATE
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
            table_read(fixture->table, ids, n_ids, values, NULL, false);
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
        CHECK_INT(table_tally(fixture->table).rows, n_written);
    }
    CHECK(fixture->budget.used >= table_tally(fixture->table).bytes);
}

TEST(a_full_budget_refuses_only_rows_that_are_new)
{
    g_autoptr(PsFixture) fixture = fixture_new("add");
    const int64_t ids[] = {1, 2, 3};
    CHECK_INT(update(fixture, ids, 2, (float[2 * WIDTH]){0}), PS_OK);
    fixture->budget.limit = fixture->budget.used;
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
    CHECK_INT(table_tally(fixture->table).rows, N_KEYS);
    int n_wrong = 0;
    for (int key = 0; key < N_KEYS; key++) {
        float row[WIDTH];
        table_read(fixture->table, &(int64_t){id_of(key)}, 1, row, NULL, false);
        n_wrong += row[0] != 5 + 4 || row[WIDTH - 1] != 5 + 4;
    }
    CHECK_INT(n_wrong, 0);
}
