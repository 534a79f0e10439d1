/* ps_scan(), and with it a table that is large enough to be loaded by several threads. */
#include "checkpoints/site.h"

enum {
    WIDTH = 3,
    FIRST_ID = -40,
};

/* The row of id i is i, i + 1/4, i + 1/2. */
static void write_rows(PsClient *client, PsVariable *table, int64_t first, size_t count)
{
    g_autofree int64_t *ids = ids_from(first, count);
    g_autofree float *rows = filled(count * WIDTH, 0);
    for (size_t i = 0; i < count; i++)
        for (size_t column = 0; column < WIDTH; column++)
            rows[i * WIDTH + column] = (float)ids[i] + (float)column / 4;
    CHECK_OK(ps_assign_rows(table, ids, count, rows, NULL));
    CHECK_OK(ps_wait(client));
}

/* Notes a page in `seen`, which has a flag for each of `count` ids from FIRST_ID. */
static void check_page(const int64_t *ids, const float *rows, size_t n_ids, bool *seen, size_t count)
{
    for (size_t i = 0; i < n_ids; i++) {
        size_t place = (size_t)(ids[i] - FIRST_ID);
        if (place >= count || seen[place])
            FAIL("id %" PRId64 " is unknown, or came twice", ids[i]);
        seen[place] = true;
        for (size_t column = 0; rows && column < WIDTH; column++)
            if (rows[i * WIDTH + column] != (float)ids[i] + (float)column / 4)
                FAIL("column %zu of id %" PRId64 " is %g", column, ids[i], rows[i * WIDTH + column]);
    }
}

static void check_scan(PsVariable *table, size_t count, size_t capacity, bool with_rows)
{
    g_autofree int64_t *ids = g_new(int64_t, capacity);
    g_autofree float *rows = with_rows ? filled(capacity * WIDTH, -1) : NULL;
    g_autofree bool *seen = g_new0(bool, count + 1);
    uint64_t cursor = 0;
    size_t total = 0, n_ids = 0;
    do {
        CHECK_OK(ps_scan(table, &cursor, ids, rows, capacity, &n_ids));
        CHECK(n_ids <= capacity);
        check_page(ids, rows, n_ids, seen, count);
        total += n_ids;
    } while (n_ids);
    CHECK_INT(total, count);
    CHECK_OK(ps_scan(table, &cursor, ids, rows, capacity, &n_ids));
    CHECK_INT(n_ids, 0);
}

TEST(a_scan_gives_each_row_once_whatever_the_page_size_and_the_shards)
{
    const size_t counts[] = {0, 1, 500}, capacities[] = {1, 7, 500, 100000};
    for (unsigned n_shards = 1; n_shards <= 3; n_shards += 2) {
        g_autoptr(PsCluster) cluster = cluster_start(n_shards, NULL);
        PsClient *client = cluster_connect(cluster, 0, 0);
        PsVariable *table = declare_table(client, "t", WIDTH, "adam");
        float row[WIDTH];
        CHECK_OK(ps_prefetch(table, &(int64_t){9999}, 1, row, NULL)); /* which makes no row */
        for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
            write_rows(client, table, FIRST_ID, counts[i]);
            for (size_t j = 0; j < G_N_ELEMENTS(capacities); j++) {
                check_scan(table, counts[i], capacities[j], true);
                check_scan(table, counts[i], capacities[j], false);
            }
        }
        CHECK_OK(ps_close(client));
    }
}

TEST(a_row_that_is_there_throughout_comes_once_while_the_table_grows)
{
    enum {
        N_OLD = 1000,
        N_ALL = 41000,
        PAGE = 50
    };
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsClient *client = cluster_connect(cluster, 0, 0);
    PsVariable *table = declare_table(client, "t", WIDTH, "add");
    write_rows(client, table, FIRST_ID, N_OLD);
    g_autofree bool *seen = g_new0(bool, N_ALL);
    int64_t ids[PAGE];
    float rows[PAGE * WIDTH];
    uint64_t cursor = 0;
    for (size_t n_ids = 1, count = N_OLD; n_ids; count += 2000) {
        CHECK_OK(ps_scan(table, &cursor, ids, rows, PAGE, &n_ids));
        check_page(ids, rows, n_ids, seen, N_ALL);
        if (count < N_ALL)
            write_rows(client, table, FIRST_ID + (int64_t)count, 2000);
    }
    for (size_t i = 0; i < N_OLD; i++)
        CHECK(seen[i]);
    CHECK_OK(ps_close(client));
}

TEST(a_bad_scan_says_why_and_sets_no_output)
{
    g_autoptr(PsSite) site = site_start(1);
    PsClient *client = cluster_connect(site->cluster, 0, 0);
    PsVariable *table = declare_table(client, "t", WIDTH, "add"),
               *dense = declare_vector(client, "d", 1, NULL);
    write_rows(client, table, FIRST_ID, 5);
    uint64_t cursor = 0;
    int64_t id = 0;
    size_t n_ids = 77;
    CHECK_FAILS(ps_scan(NULL, &cursor, &id, NULL, 1, &n_ids), PS_INVALID, "table");
    CHECK_FAILS(ps_scan(table, NULL, &id, NULL, 1, &n_ids), PS_INVALID, "cursor");
    CHECK_FAILS(ps_scan(table, &cursor, NULL, NULL, 1, &n_ids), PS_INVALID, "ids");
    CHECK_FAILS(ps_scan(table, &cursor, &id, NULL, 1, NULL), PS_INVALID, "n_ids");
    CHECK_FAILS(ps_scan(table, &cursor, &id, NULL, 0, &n_ids), PS_INVALID, "at least one row");
    CHECK_FAILS(ps_scan(dense, &cursor, &id, NULL, 1, &n_ids), PS_INVALID, "scan 'd'");

    const uint64_t past_the_end[] = {UINT32_MAX, UINT64_C(1) << 32, UINT64_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(past_the_end); i++) {
        size_t n_found = 77;
        CHECK_OK(ps_scan(table, &(uint64_t){past_the_end[i]}, &id, NULL, 1, &n_found));
        CHECK_INT(n_found, 0);
    }
    PSCTL(site, "drop", "t");
    CHECK_FAILS(ps_scan(table, &cursor, &id, NULL, 1, &n_ids), PS_NOT_FOUND, "scan 't'");
    CHECK_INT(cursor, 0);
    CHECK_INT(n_ids, 77);
    CHECK_OK(ps_close(client));
}

TEST(a_table_of_300000_rows_comes_back_from_a_checkpoint_with_its_optimizer_state)
{
    const size_t count = 300000;
    g_autoptr(PsSite) site = site_start(1);
    PsClient *client = cluster_connect(site->cluster, 0, 0);
    PsVariable *table = declare_table(client, "t", WIDTH, "sgd(lr=1, momentum=0.5)");
    g_autofree int64_t *ids = ids_from(FIRST_ID, count);
    g_autofree float *rows = filled(count * WIDTH, 0), *zeros = filled(count * WIDTH, 0);
    for (size_t i = 0; i < count * WIDTH; i++)
        rows[i] = (float)(2 * (i % 1001)); /* which becomes the momentum */
    CHECK_OK(ps_send_rows(table, ids, count, rows, NULL));
    write_rows(client, table, FIRST_ID, count);
    take_checkpoint(client, NULL);
    CHECK_OK(ps_close(client));

    site_crash(site, 0);
    client = cluster_connect(site->cluster, 0, 0);
    table = open_variable(client, "t");
    CHECK_INT(ps_info(table)->rows, count);
    check_scan(table, count, count, true);
    CHECK_OK(ps_send_rows(table, ids, count, zeros, NULL));
    CHECK_OK(ps_prefetch(table, ids, count, rows, NULL));
    CHECK_OK(ps_wait(client));
    for (size_t row = 0, i = 0; row < count; row++)
        for (size_t column = 0; column < WIDTH; column++, i++)
            if (rows[i] != (float)ids[row] + (float)column / 4 - (float)(i % 1001))
                FAIL("column %zu of id %" PRId64 " is %g", column, ids[row], rows[i]);
    CHECK_OK(ps_close(client));
}
