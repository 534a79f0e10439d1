#include "library/team.h"

PsTeam *team_start(unsigned n_shards, int size, const char *mode)
{
    g_assert(size <= MAX_TEAM);
    PsTeam *team = g_new(PsTeam, 1);
    *team = (PsTeam){cluster_start(n_shards, NULL), size};
    for (int rank = 0; rank < size; rank++) {
        PsOptions options = cluster_options(team->cluster, rank, size);
        options.mode = mode;
        CHECK_OK(ps_connect(&options, &team->ps[rank]));
        team->w[rank] = declare_vector(team->ps[rank], "w", 1, "sgd(lr=1)");
    }
    return team;
}

void team_stop(PsTeam *team)
{
    for (int rank = 0; rank < team->size; rank++)
        if (team->ps[rank])
            leave(team->ps[rank]);
    cluster_stop(team->cluster);
    g_free(team);
}

void team_step(PsTeam *team)
{
    for (int rank = 0; rank < team->size; rank++)
        CHECK_OK(ps_step(team->ps[rank], NULL));
    for (int rank = 0; rank < team->size; rank++)
        CHECK_OK(ps_wait(team->ps[rank]));
}

void leave(PsClient *client)
{
    if (ps_rank(client) >= 0)
        CHECK_OK(ps_complete(client));
    CHECK_OK(ps_close(client));
}

void read_all(PsVariable *variable, void *values)
{
    PsFuture *future = NULL;
    CHECK_OK(ps_get(variable, values, ps_info(variable)->n_elements, detached(&future)));
    CHECK_OK(finish(future));
}

float read_one(PsVariable *variable)
{
    float value = -12345;
    CHECK_INT(ps_info(variable)->n_elements, 1);
    read_all(variable, &value);
    return value;
}

float read_row(PsVariable *table, int64_t id)
{
    float value = -12345;
    PsFuture *future = NULL;
    CHECK_INT(ps_info(table)->width, 1);
    CHECK_OK(ps_prefetch(table, &id, 1, &value, detached(&future)));
    CHECK_OK(finish(future));
    return value;
}

static float whole_numbers[256];

__attribute__((constructor)) static void fill_whole_numbers(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(whole_numbers); i++)
        whole_numbers[i] = (float)i;
}

static const float *lasting(int value)
{
    g_assert((size_t)value < G_N_ELEMENTS(whole_numbers));
    return &whole_numbers[value];
}

PsStatus send_one(PsVariable *variable, int gradient)
{
    return ps_send(variable, lasting(gradient), 1, NULL);
}

PsStatus assign_one(PsVariable *variable, int value)
{
    return ps_assign(variable, lasting(value), 1, NULL);
}

PsStatus send_row(PsVariable *table, int64_t id, int gradient)
{
    return ps_send_rows(table, &id, 1, lasting(gradient), NULL);
}

const PsCallOptions *detached(PsFuture **futurep)
{
    static _Thread_local PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = futurep;
    options.detached = true;
    return &options;
}

PsStatus finish(PsFuture *future)
{
    PsStatus status = ps_future_wait(future, PS_FOREVER);
    ps_future_free(future);
    return status;
}

bool is_held(PsFuture *future)
{
    return ps_future_wait(future, 0.1) == PS_PENDING;
}

float *floats_new(size_t count, float value)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

size_t floats_unlike(const float *values, size_t count, float value)
{
    size_t n_unlike = 0;
    for (size_t i = 0; i < count; i++)
        n_unlike += values[i] != value;
    return n_unlike;
}
