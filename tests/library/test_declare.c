/* Declaring, opening and listing variables. */
#include <math.h>

#include "library/team.h"

TEST(redeclaring_finds_the_trained_values_and_changes_no_setting)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    send_one(team->w[0], 3);
    team_step(team);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd(lr=50)";
    spec.init = "constant(val=9)";
    spec.values = &(float){7};
    PsVariable *again = NULL;
    CHECK_OK(ps_declare_dense(team->ps[0], "w", &(int64_t){1}, 1, &spec, &again));
    CHECK_CONTAINS(ps_info(again)->optimizer, "lr=1,");
    CHECK_NEAR(read_one(again), -3, 0);
    send_one(again, 1);
    team_step(team);
    CHECK_NEAR(read_one(team->w[0]), -4, 0);
}

TEST(redeclaring_otherwise_is_a_conflict_that_shows_both)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsClient *ps = team->ps[1];
    PsVariable *variable = NULL;
    PsSpec spec = PS_SPEC_INIT;
    CHECK_OK(ps_declare_dense(team->ps[0], "m", (int64_t[]){2, 3}, 2, NULL, &variable));
    declare_table(team->ps[0], "t", 8, NULL);
    CHECK_FAILS(ps_declare_dense(ps, "m", (int64_t[]){3, 2}, 2, NULL, &variable), PS_CONFLICT, "[2, 3]");
    CHECK_CONTAINS(ps_error_message(), "[3, 2]");
    CHECK_FAILS(ps_declare_table(ps, "m", 6, NULL, &variable), PS_CONFLICT, "width 6");
    CHECK_FAILS(ps_declare_table(ps, "t", 9, NULL, &variable), PS_CONFLICT, "width 8");
    CHECK_CONTAINS(ps_error_message(), "width 9");
    spec.dtype = PS_INT32;
    CHECK_FAILS(ps_declare_dense(ps, "m", (int64_t[]){2, 3}, 2, &spec, &variable), PS_CONFLICT, "int32");
    spec.dtype = PS_FLOAT32;
    spec.optimizer = "adam";
    CHECK_FAILS(ps_declare_dense(ps, "w", &(int64_t){1}, 1, &spec, &variable), PS_CONFLICT, "sgd");
    CHECK_CONTAINS(ps_error_message(), "adam");
    send_one(team->w[1], 4);
    team_step(team);
    CHECK_NEAR(read_one(team->w[1]), -2, 0);
}

TEST(a_bad_name_shape_or_spec_is_refused)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsClient *ps = team->ps[0];
    PsVariable *v = NULL;
    g_autofree char *too_long = g_strnfill(256, 'n');
    const char *names[] = {NULL, "", "a\nb", "\xc3(", too_long};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        CHECK_FAILS(ps_declare_dense(ps, names[i], NULL, 0, NULL, &v), PS_INVALID, "name");
    CHECK_FAILS(ps_declare_dense(ps, "v", (int64_t[]){2, -1}, 2, NULL, &v), PS_INVALID, "negative");
    CHECK_FAILS(ps_declare_dense(ps, "v", (int64_t[]){INT64_MAX, 4}, 2, NULL, &v), PS_INVALID, "elements");
    CHECK_FAILS(ps_declare_dense(ps, "v", (int64_t[9]){0}, 9, NULL, &v), PS_INVALID, "dimensions");
    CHECK_FAILS(ps_declare_table(ps, "v", 0, NULL, &v), PS_INVALID, "width");
    CHECK_FAILS(ps_declare_table(ps, "v", BLOCK + 1, NULL, &v), PS_INVALID, "width");
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd";
    spec.scale = 2;
    CHECK_FAILS(ps_declare_table(ps, "v", 1, &spec, &v), PS_INVALID, "scale");
    spec.dtype = PS_FLOAT16;
    CHECK_FAILS(ps_declare_dense(ps, "v", NULL, 0, &spec, &v), PS_INVALID, "float16");
    CHECK(!v);
    CHECK_OK(ps_declare_dense(ps, too_long + 1, NULL, 0, NULL, &v));
    CHECK_OK(ps_declare_dense(ps, "../層 1/weight", NULL, 0, NULL, &v));
}

TEST(open_and_list_give_the_definition)
{
    g_autoptr(PsTeam) team = team_start(3, 1, NULL);
    PsSpec spec = PS_SPEC_INIT;
    spec.init = "uniform(a=-1)";
    spec.optimizer = "adagrad";
    spec.seed = UINT64_MAX;
    spec.reduce = PS_REDUCE_SUM;
    spec.scale = 0.5;
    spec.on_arrival = true;
    PsVariable *variable = NULL;
    CHECK_OK(ps_declare_dense(team->ps[0], "matrix", (int64_t[]){5, BLOCK}, 2, &spec, &variable));
    variable = declare_table(team->ps[0], "items", 1, "adam");
    for (int64_t id = 0; id < 20; id++)
        send_row(variable, id, 1);
    team_step(team);
    for (int64_t id = 0; id < 20; id++)
        CHECK(read_row(variable, id) < 0); /* so every shard has applied the step */

    PsClient *observer = cluster_connect(team->cluster, -1, 0);
    PsInfo **list = NULL;
    CHECK_OK(ps_open(observer, "matrix", &variable));
    CHECK_OK(ps_list(observer, &list));
    CHECK(list[0] && list[1] && list[2] && !list[3]);
    CHECK(g_str_equal(list[0]->name, "items") && g_str_equal(list[2]->name, "w"));
    CHECK(list[0]->width == 1 && list[0]->rows == 20 && list[0]->bytes == sizeof(float) * 3 * 20);
    const PsInfo *infos[] = {ps_info(variable), list[1]};
    for (size_t i = 0; i < G_N_ELEMENTS(infos); i++) {
        const PsInfo *info = infos[i];
        CHECK(g_str_equal(info->name, "matrix") && g_str_equal(info->init, "uniform(a=-1, b=1)"));
        CHECK(info->n_dims == 2 && info->shape[0] == 5 && info->n_elements == 5 * BLOCK && info->width == 0);
        CHECK(info->seed == UINT64_MAX && info->reduce == PS_REDUCE_SUM && info->scale == 0.5);
        CHECK(info->on_arrival && info->bytes == 5 * BLOCK * 2 * sizeof(float));
    }
    ps_list_free(list);
    leave(observer);
}

TEST(a_long_list_is_complete_and_sorted)
{
    enum {
        N_VARIABLES = 1200
    };
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    for (int i = 0; i < N_VARIABLES; i++) {
        g_autofree char *name = g_strdup_printf("%0250d", i * 7 % N_VARIABLES);
        declare_vector(team->ps[0], name, 1, "adam");
    }
    PsInfo **list = NULL;
    CHECK_OK(ps_list(team->ps[0], &list));
    for (int i = 0; i < N_VARIABLES; i++)
        CHECK_INT(list[i] ? g_ascii_strtoll(list[i]->name, NULL, 10) : -1, i);
    CHECK(g_str_equal(list[N_VARIABLES]->name, "w") && !list[N_VARIABLES + 1]);
    ps_list_free(list);
}

TEST(initial_values_do_not_depend_on_the_number_of_shards_or_on_when_a_row_is_made)
{
    enum {
        LENGTH = 5 * BLOCK + 3
    };
    g_autofree float *values = floats_new((size_t)2 * LENGTH, 0);
    float rows[2];
    for (size_t i = 0; i < 2; i++) {
        g_autoptr(PsTeam) team = team_start(i ? 3 : 1, 1, NULL);
        PsSpec spec = PS_SPEC_INIT;
        spec.init = "normal(mean=10)";
        spec.optimizer = "add";
        PsVariable *dense = NULL, *table = NULL;
        CHECK_OK(ps_declare_dense(team->ps[0], "dense", &(int64_t){LENGTH}, 1, &spec, &dense));
        CHECK_OK(ps_declare_table(team->ps[0], "table", 1, &spec, &table));
        if (i)
            send_row(table, -5, 0);
        team_step(team);
        read_all(dense, values + i * LENGTH);
        rows[i] = read_row(table, -5);
    }
    size_t n_wrong = 0;
    for (size_t i = 0; i < LENGTH; i++)
        n_wrong += values[i] != values[LENGTH + i] || values[i] < 3;
    CHECK_INT(n_wrong, 0);
    CHECK(values[0] != values[BLOCK] && rows[0] == rows[1] && rows[0] > 3);
}

TEST(refused_initial_values_leave_the_name_free)
{
    g_autoptr(PsTeam) team = team_start(3, 2, NULL);
    const int64_t length = 6 * BLOCK;
    g_autofree float *values = floats_new(length, 1);
    values[length - 1] = NAN;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd";
    spec.values = values;
    PsVariable *v = NULL;
    CHECK_FAILS(ps_declare_dense(team->ps[0], "v", &length, 1, &spec, &v), PS_NOT_FINITE, "'v'");
    CHECK_FAILS(ps_open(team->ps[1], "v", &v), PS_NOT_FOUND, "'v'");
    read_all(declare_vector(team->ps[1], "v", length, "adam"), values);
    CHECK_INT(floats_unlike(values, length, 0), 0);
    CHECK_OK(ps_open(team->ps[0], "v", &v));
    CHECK_CONTAINS(ps_info(v)->optimizer, "adam");
}

enum {
    N_RACES = 12,
    RACE_LENGTH = 6 * BLOCK + 1,
};

typedef struct {
    PsClient *ps;
    float own;
    pthread_barrier_t *start;
    float seen[N_RACES]; /* the value of every element, or NaN */
} PsRacer;

static void *race(void *object)
{
    PsRacer *racer = object;
    g_autofree float *own = floats_new(RACE_LENGTH, racer->own), *values = floats_new(RACE_LENGTH, 0);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd";
    spec.values = own;
    for (int i = 0; i < N_RACES; i++) {
        g_autofree char *name = g_strdup_printf("race %d", i);
        PsVariable *v = NULL;
        pthread_barrier_wait(racer->start);
        bool read = ps_declare_dense(racer->ps, name, &(int64_t){RACE_LENGTH}, 1, &spec, &v) == PS_OK &&
                    ps_get(v, values, RACE_LENGTH, NULL) == PS_OK && ps_wait(racer->ps) == PS_OK;
        racer->seen[i] = read && !floats_unlike(values, RACE_LENGTH, values[0]) ? values[0] : NAN;
    }
    return NULL;
}

static void check_races(PsClient *const *clients)
{
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, MAX_TEAM);
    PsRacer racers[MAX_TEAM];
    pthread_t threads[MAX_TEAM];
    for (int i = 0; i < MAX_TEAM; i++) {
        racers[i] = (PsRacer){clients[i], (float)i + 1, &start};
        pthread_create(&threads[i], NULL, race, &racers[i]);
    }
    for (int i = 0; i < MAX_TEAM; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
    for (int i = 0; i < N_RACES; i++) {
        CHECK(racers[0].seen[i] >= 1);
        for (int other = 1; other < MAX_TEAM; other++)
            CHECK_NEAR(racers[other].seen[i], racers[0].seen[i], 0);
    }
}

TEST(of_racing_trainers_one_fills_the_whole_variable_before_any_reads_it)
{
    g_autoptr(PsTeam) team = team_start(3, MAX_TEAM, NULL);
    check_races(team->ps);
}

TEST(threads_of_one_client_may_race_to_declare_too)
{
    g_autoptr(PsTeam) team = team_start(3, 1, NULL);
    check_races((PsClient *[]){team->ps[0], team->ps[0], team->ps[0], team->ps[0]});
}

TEST(observers_may_race_to_create_the_job_and_its_variables)
{
    g_autoptr(PsCluster) cluster = cluster_start(3, NULL);
    PsClient *observers[MAX_TEAM];
    for (int i = 0; i < MAX_TEAM; i++)
        observers[i] = cluster_connect(cluster, -1, 0);
    check_races(observers);
    for (int i = 0; i < MAX_TEAM; i++)
        leave(observers[i]);
}
