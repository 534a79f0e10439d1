#include "simulation/serving/cast.h"

#include "client/api/checkpoint.h"

#define N_SAME 12 /* rows */
#define N_IDS 64  /* of "churn" */
#define WIDEST 4
#define N_SENT 10

static const char *const follower_addresses[N_FOLLOWERS] = {"3.invalid:1", "4.invalid:1"};

static PsStatus connect_to(PsHost *host, const char *followers, PsError *error)
{
    PsOptions options = host_options(host, 0);
    options.servers = followers ?: options.servers;
    options.observer = followers != NULL;
    options.recovery = PS_ROLL_BACK;
    TRY(client_new(&options, &host->transport, &host->client, error));
    return client_join(host->client, error);
}

static void count_up(int64_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ids[i] = (int64_t)i;
}

static void sleep_for(PsPlayer *player, PsTime duration)
{
    for (PsTime end = player->cast->world.now + duration; player->cast->world.now < end;)
        process_sleep(&player->process, end);
}

/* ---- Followers ---- */

static void follow_until_killed(PsPlayer *player)
{
    PsCast *cast = player->cast;
    PsThreads *workers = threads_new(&cast->world, 0, &cast->network.counts.worker_tasks),
              *background = threads_new(&cast->world, TICK, &cast->network.counts.background_tasks);
    g_autoptr(PsService) service =
        service_new((PsShard){0, 1}, cast->plan.memory, 0,
                    (PsPools){.workers = workers->pool, .background = background->pool});
    clock_advance(&service->engine->clock, cast->world.now);
    PsJob *job = NULL;
    PsError error;
    g_assert(engine_add_job(service->engine, DEFAULT_JOB, &job, &error) == PS_OK);
    job_begin_following(job, host_options(&player->host, 0).servers, cast->every, PS_FLOAT32);
    service->engine->is_follower = true;
    PsFollowerSettings settings = {
        .address = player->process.name, .max_pin = cast->max_pin, .transport = &player->host.transport};
    g_assert(follower_new(service->checkpoints, job, &settings, &player->follower, &error) == PS_OK);
    PsFollower *follower = player->follower;
    network_set_server(&cast->network, player->number, service);
    follower_run(follower);
    follower_free(follower);
    cast->counts.versions += job_following(job)->n_versions;
    cast->counts.start_overs += job_following(job)->n_start_overs;
    workers->pool = background->pool = NULL;
}

static void run_follower(void *object)
{
    PsPlayer *player = object;
    for (PsWorld *world = &player->cast->world; !player->cast->is_over;) {
        follow_until_killed(player);
        sleep_for(player, world_between(world, 0, SECOND));
    }
}

void cast_kill_follower(PsCast *cast, PsPlayer *player)
{
    if (!player->follower)
        return;
    world_trace(&cast->world, "%s is killed", player->process.name);
    network_set_server(&cast->network, player->number, NULL);
    follower_stop(g_steal_pointer(&player->follower));
}

/* ---- The reader ---- */

typedef struct {
    int64_t ids[N_SAME];
    float rows[N_SAME], values[2];
} PsSame;

static bool is_one_step(const PsSame *same)
{
    for (size_t i = 0; i < N_SAME; i++)
        if (same->rows[i] != same->values[0])
            return false;
    return true;
}

static PsStatus read_at_once(PsClient *client, PsVariable *dense, PsVariable *table, PsSame *same)
{
    PsRead reads[] = {
        {.size = sizeof(PsRead), .variable = dense, .values = same->values, .count = 2},
        {.size = sizeof(PsRead), .variable = table, .values = same->rows, .count = N_SAME, .ids = same->ids}};
    return ps_read_many(client, reads, G_N_ELEMENTS(reads), NULL) ?: ps_wait(client);
}

static PsStatus read_pinned(PsPlayer *player, PsVariable *dense, PsVariable *table, PsSame *same)
{
    PsCast *cast = player->cast;
    PsClient *client = player->host.client;
    PsVersion version = PS_VERSION_INIT;
    TRY(ps_pin(client, &version));
    PsStatus status = ps_get(dense, same->values, 2, NULL) ?: ps_wait(client);
    host_compute(&player->host, 3 * cast->every);
    status = status ?: ps_prefetch(table, same->ids, N_SAME, same->rows, NULL) ?: ps_wait(client);
    TRY(ps_unpin(client));
    if (status == PS_OK && same->values[0] > (float)version.highest_step)
        world_fail(&cast->world, "a pin of step %" PRId64 " read step %g", version.step, same->values[0]);
    cast->counts.pinned_reads += status == PS_OK;
    cast->counts.lost_pins += status == PS_UNPINNED;
    return status == PS_UNPINNED ? read_at_once(client, dense, table, same) : status;
}

static PsStatus read_all_along(PsPlayer *player)
{
    PsCast *cast = player->cast;
    PsClient *client = player->host.client;
    PsVariable *dense = NULL, *table = NULL;
    TRY(ps_open(client, "w", &dense) ?: ps_open(client, "same", &table));
    PsSame same;
    count_up(same.ids, N_SAME);
    for (; !cast->is_over; host_compute(&player->host, cast->every)) {
        TRY(world_chance(&cast->world, 50) ? read_pinned(player, dense, table, &same)
                                           : read_at_once(client, dense, table, &same));
        if (!is_one_step(&same) && !cast->has_mixture)
            world_fail(&cast->world, "a read has mixed step %g with another", same.values[0]);
        cast->counts.reads++;
    }
    return PS_OK;
}

static void run_reader(void *object)
{
    PsPlayer *player = object;
    g_autofree char *both = g_strjoin("|", follower_addresses[0], follower_addresses[1], NULL);
    PsError error;
    if ((connect_to(&player->host, both, &error) ?: checked(read_all_along(player), &error)) != PS_OK &&
        !player->cast->is_over)
        world_fail(&player->cast->world, "the reader got %s: %s", status_name(error.status), error.message);
    ps_close(player->host.client);
}

/* ---- The trainer ---- */

static PsStatus found(PsPlayer *player, PsError *error)
{
    PsWorld *world = &player->cast->world;
    PsClient *client = player->host.client;
    PsVariable *variable = NULL;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    TRY(checked(ps_declare_dense(client, "w", (int64_t[]){2}, 1, &spec, &variable)
                    ?: ps_declare_table(client, "same", 1, &spec, &variable),
                error));
    spec.init = "normal";
    spec.expire_steps = world_chance(world, 50) ? 3 : 0;
    spec.max_rows = world_chance(world, 50) ? 24 : 0;
    TRY(checked(ps_declare_table(client, "churn", 1, &spec, &variable), error));
    return checkpoint_take(client, NULL, &(uint64_t){0}, error);
}

static PsStatus take_step(PsPlayer *player)
{
    PsWorld *world = &player->cast->world;
    PsClient *client = player->host.client;
    PsVariable *dense = NULL, *same = NULL, *churn = NULL;
    TRY(ps_open(client, "w", &dense) ?: ps_open(client, "same", &same) ?: ps_open(client, "churn", &churn));
    int64_t ids[N_SAME], sent[N_SENT];
    float ones[N_SAME * WIDEST];
    count_up(ids, N_SAME);
    for (size_t i = 0; i < G_N_ELEMENTS(ones); i++)
        ones[i] = 1;
    for (size_t i = 0; i < N_SENT; i++)
        sent[i] = world_between(world, 0, N_IDS - 1);
    host_compute(&player->host, player->cast->plan.computation);
    ps_delete_rows(churn, sent, 2, NULL);
    ps_send_rows(churn, sent + 1, N_SENT - 1, ones, NULL);
    ps_send_rows(same, ids, N_SAME, ones, NULL);
    ps_send(dense, ones, 2, NULL);
    ps_step(client, NULL);
    return ps_wait(client);
}

/* Any of this may fail beside a crash, which the next step then hears of. */
static void manage(PsPlayer *player)
{
    PsCast *cast = player->cast;
    PsWorld *world = &cast->world;
    PsClient *client = player->host.client;
    PsAlteration alteration = PS_ALTERATION_INIT;
    int64_t ids[] = {world_between(world, 0, N_IDS - 1), world_between(world, 0, N_IDS - 1)};
    if (world_chance(world, 30))
        alteration.width = (size_t)world_between(world, 1, WIDEST);
    else
        alteration.expire_steps = world_between(world, 0, 4);
    PsVariable *churn = NULL;
    if (world_chance(world, 15) && ps_open(client, "churn", &churn) == PS_OK)
        cast->counts.alterations += ps_alter(churn, &alteration) == PS_OK;
    if (world_chance(world, 10))
        cast->counts.erasures += ps_erase(client, "churn", ids, G_N_ELEMENTS(ids)) == PS_OK;
    if (world_chance(world, 10))
        checkpoint_take(client, NULL, &(uint64_t){0}, &(PsError){0});
}

static PsStatus train(PsPlayer *player)
{
    PsCast *cast = player->cast;
    for (int64_t n_left = cast->plan.n_steps; n_left > 0 || cast->n_faults_ahead; n_left--) {
        manage(player);
        TRY(take_step(player));
    }
    return take_step(player); /* it hears of the last fault */
}

typedef struct {
    float rows[N_IDS * WIDEST];
    bool found[N_IDS];
} PsChurn;

static PsStatus read_churn(PsClient *client, PsChurn *churn)
{
    int64_t ids[N_IDS];
    count_up(ids, N_IDS);
    PsVariable *table = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.found = churn->found;
    TRY(ps_open(client, "churn", &table));
    return ps_prefetch(table, ids, N_IDS, churn->rows, &options) ?: ps_wait(client);
}

static PsStatus await_version_after(PsHost *host, PsTime time)
{
    for (PsVersion version = PS_VERSION_INIT;; host_compute(host, TICK)) {
        PsTime asked_at = host->network->world->now;
        TRY(ps_pin(host->client, &version) ?: ps_unpin(host->client));
        if (asked_at - time_from_seconds(version.age) >
            time + 2 * TICK) /* a follower's clock goes by ticks */
            return PS_OK;
    }
}

static PsStatus compare(PsPlayer *player, PsError *error)
{
    PsCast *cast = player->cast;
    PsChurn trained = {0};
    TRY(checked(read_churn(player->host.client, &trained), error));
    PsTime read_at = cast->world.now;
    for (uint32_t shard = 0; shard < cast->plan.n_shards; shard++) {
        PsPartStats stats =
            part_stats(catalog_find(job_catalog(network_job(&cast->network, shard)), "churn"));
        cast->counts.rows_expired += stats.expired;
        cast->counts.rows_evicted += stats.evicted;
    }
    TRY(checked(ps_complete(player->host.client), error));
    for (size_t i = 0; i < N_FOLLOWERS; i++) {
        ps_close(g_steal_pointer(&player->host.client));
        TRY(connect_to(&player->host, follower_addresses[i], error));
        PsChurn served = {0};
        TRY(checked(await_version_after(&player->host, read_at) ?: read_churn(player->host.client, &served),
                    error));
        for (size_t k = 0; k < G_N_ELEMENTS(served.rows); k++)
            if (served.rows[k] != trained.rows[k] || served.found[k % N_IDS] != trained.found[k % N_IDS])
                return error_set(error, PS_CORRUPT, "follower %zu's rows differ from the shards'", i);
    }
    for (size_t id = 0; id < N_IDS; id++)
        cast->counts.rows_compared += trained.found[id];
    return PS_OK;
}

static PsStatus live(PsPlayer *player, PsError *error)
{
    PsCast *cast = player->cast;
    TRY(connect_to(&player->host, NULL, error) ?: found(player, error));
    cast->is_founded = true;
    sleep_for(player, 1); /* for the faults to be planned */
    for (PsStatus status = train(player); status != PS_OK; cast->counts.roll_backs++) {
        if (!status_is_fatal(status))
            return checked(status, error);
        status = ps_recover(player->host.client, PS_ROLL_BACK) ?: train(player);
    }
    return compare(player, error);
}

static void run_trainer(void *object)
{
    PsPlayer *player = object;
    PsError error;
    if (live(player, &error) != PS_OK)
        world_fail(&player->cast->world, "the trainer got %s: %s", status_name(error.status), error.message);
    ps_close(player->host.client);
}

static void start(PsCast *cast, PsPlayer *player, const char *name, PsAction main)
{
    player->cast = cast;
    g_strlcpy(player->process.name, name, sizeof player->process.name);
    host_init(&player->host, &cast->network, &player->process);
    process_start(&player->process, &cast->world, cast->world.now, main, player);
}

void cast_start(PsCast *cast)
{
    start(cast, &cast->trainer, "the trainer", run_trainer);
    while (!cast->is_founded && !cast->trainer.process.ended && world_fire(&cast->world))
        continue;
    start(cast, &cast->reader, "the reader", run_reader);
    for (uint32_t i = 0; i < N_FOLLOWERS; i++) {
        cast->followers[i].number = MAX_SIMULATED_SHARDS + i;
        start(cast, &cast->followers[i], follower_addresses[i], run_follower);
    }
}
