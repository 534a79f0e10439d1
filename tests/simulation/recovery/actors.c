#include "simulation/recovery/actors.h"

#include "client/api/checkpoint_list.h"

static PsStatus connect_actor(PsActor *actor, PsError *error)
{
    PsOptions options = host_options(&actor->host, MAX(actor->rank, 0));
    options.observer = actor->rank < 0;
    options.recovery = actor->episode->recovery;
    TRY(client_new(&options, &actor->host.transport, &actor->host.client, error));
    return client_join(actor->host.client, error);
}

static PsStatus declare(const PsActor *actor, PsVariable **tablep)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    return ps_declare_table(actor->host.client, "steps", N_COLUMNS, &spec, tablep);
}

static PsStatus take_checkpoint(const PsActor *actor, PsError *error)
{
    TRY(checkpoint_take(actor->host.client, NULL, &(uint64_t){0}, error));
    world_trace(&actor->episode->world, "%s has taken a checkpoint", actor->process.name);
    actor->episode->counts.checkpoints++;
    actor->episode->has_checkpoint = true;
    return PS_OK;
}

static PsActor *start(PsEpisode *episode, int rank, PsTime time, PsAction main)
{
    PsActor *actor = world_allocate(&episode->world, sizeof *actor);
    *actor = (PsActor){episode, .rank = rank};
    g_snprintf(actor->process.name, sizeof actor->process.name, rank < 0 ? "operator %u" : "trainer %u/%d",
               episode->actors->len, rank);
    host_init(&actor->host, &episode->network, &actor->process);
    process_start(&actor->process, &episode->world, time, main, actor);
    g_ptr_array_add(episode->actors, actor);
    return actor;
}

/* ---- Trainers ---- */

/* Takes a step if any is left. It reads now and then, so that it may also run ahead of the shards. */
static PsStatus work(PsActor *actor, PsVariable *table)
{
    PsEpisode *episode = actor->episode;
    PsClient *client = actor->host.client;
    uint32_t n_rows = episode->plan.n_shards;
    int64_t ids[MAX_SIMULATED_SHARDS], step = ps_steps(client);
    float gradients[MAX_SIMULATED_SHARDS][N_COLUMNS] = {0}, rows[MAX_SIMULATED_SHARDS][N_COLUMNS];
    bool steps = step < episode->plan.n_steps;
    for (uint32_t shard = 0; shard < n_rows; shard++) {
        ids[shard] = episode_row(episode, shard);
        gradients[shard][steps ? step : 0] = 1;
    }
    host_compute(&actor->host, steps ? episode->plan.computation : SECOND);
    if (steps) {
        ps_send_rows(table, ids, n_rows, *gradients, NULL);
        ps_step(client, NULL);
    }
    if (!steps || world_chance(&episode->world, 70))
        ps_prefetch(table, ids, n_rows, *rows, NULL);
    TRY(ps_wait(client));
    if (steps && actor->rank == 0 && world_chance(&episode->world, episode->seeded ? 20 : 5))
        take_checkpoint(actor, &(PsError){0});
    return PS_OK;
}

static PsStatus train(PsActor *actor)
{
    PsEpisode *episode = actor->episode;
    PsClient *client = actor->host.client;
    world_trace(&episode->world, "%s has joined after step %" PRId64, actor->process.name, ps_steps(client));
    PsVariable *table = NULL;
    TRY(declare(actor, &table));
    while (ps_steps(client) < episode->plan.n_steps || episode->n_faults_ahead)
        TRY(work(actor, table));
    TRY(work(actor, table)); /* it hears of the last fault */
    ps_barrier(client, NULL);
    TRY(ps_wait(client));
    TRY(ps_complete(client));
    actor->completed = true;
    return PS_OK;
}

static PsStatus judge(const PsActor *actor, PsStatus status, const char *message)
{
    PsEpisode *episode = actor->episode;
    if (status == PS_OK || actor->process.killed)
        return actor->process.killed ? PS_MISUSE : PS_OK;
    world_trace(&episode->world, "%s gets %s: %s", actor->process.name, status_name(status), message);
    bool lacks_checkpoint = status == PS_NOT_FOUND && strstr(message, "no checkpoint") && !episode->seeded;
    bool overtaken = strstr(message, "too slow") || strstr(message, "half way; declare");
    if (!status_is_fatal(status) && !lacks_checkpoint && !overtaken)
        world_fail(&episode->world, "%s got %s: %s", actor->process.name, status_name(status), message);
    return status;
}

static PsStatus recover(PsActor *actor)
{
    PsEpisode *episode = actor->episode;
    const PsRun *run = network_run(&episode->network, 0);
    bool is_late = run && run_member(run, (uint32_t)actor->rank)->state == MEMBER_EXPECTED;
    bool if_needed = episode->recovery == PS_ROLL_BACK && world_chance(&episode->world, 30);
    TRY(ps_recover(actor->host.client, if_needed ? PS_ROLL_BACK_IF_NEEDED : episode->recovery));
    run = network_run(&episode->network, 0);
    uint64_t rolled_back = run ? run_info(run)->origin.rolled_back : 0;
    episode->counts.roll_backs += rolled_back && rolled_back != CHECKPOINT_BEGINNING;
    episode->counts.roll_backs_to_stops +=
        rolled_back & CHECKPOINT_STOP && rolled_back != CHECKPOINT_BEGINNING;
    episode->counts.starts_over += rolled_back == CHECKPOINT_BEGINNING;
    episode->counts.late_roll_backs += is_late && !rolled_back && episode->recovery == PS_ROLL_BACK;
    return PS_OK;
}

static void run_trainer(void *object)
{
    PsActor *actor = object;
    PsEpisode *episode = actor->episode;
    PsError error;
    bool had_checkpoint = episode->has_checkpoint;
    PsStatus status = judge(actor, connect_actor(actor, &error), error.message);
    if (status == PS_NOT_FOUND && had_checkpoint)
        world_fail(&episode->world, "%s found no checkpoint, though one was taken", actor->process.name);
    episode->over |= status == PS_NOT_FOUND;
    status = status == PS_OK ? train(actor) : PS_MISUSE;
    while (status != PS_OK && status != PS_MISUSE &&
           status_is_fatal(judge(actor, status, ps_error_message()))) {
        host_compute(&actor->host, episode->plan.rules.lease); /* so a replacement may come first */
        status = recover(actor) ?: train(actor);
    }
    ps_close(actor->host.client);
    world_trace(&episode->world, "%s exits", actor->process.name);
}

void actor_start_trainer(PsEpisode *episode, int rank, PsTime time)
{
    start(episode, rank, time, run_trainer);
}

/* ---- Operators ---- */

static PsStatus restore(const PsActor *actor, PsError *error)
{
    PsClient *client = actor->host.client;
    g_autoptr(GPtrArray) listings = NULL, verified = NULL, restored = NULL;
    TRY(checkpoint_ask(client, PHASE(LIST), 0, &listings, error));
    const Ps__V1__CheckpointReply *first = listings->pdata[0];
    if (!first->n_checkpoints)
        return PS_OK;
    uint64_t id =
        first->checkpoints[world_between(&actor->episode->world, 0, (int64_t)first->n_checkpoints - 1)]->id;
    if (!checkpoint_counts(listings, id))
        return PS_OK;
    world_trace(&actor->episode->world, "%s restores checkpoint %" PRIu64, actor->process.name, id);
    TRY(checkpoint_ask(client, PHASE(VERIFY), id, &verified, error));
    TRY(checkpoint_ask(client, PHASE(RESTORE), id, &restored, error));
    actor->episode->counts.restores++;
    return PS_OK;
}

static void operate(PsActor *actor, PsStatus (*task)(const PsActor *actor, PsError *error))
{
    PsEpisode *episode = actor->episode;
    PsOptions options = host_options(&actor->host, 0);
    options.observer = 1;
    PsError error;
    if ((client_new(&options, &actor->host.transport, &actor->host.client, &error) ?: task(actor, &error)) !=
        PS_OK) {
        world_trace(&episode->world, "%s gets %s", actor->process.name, error.message);
        if (error.status == PS_TIMEOUT && strstr(error.message, "timed out"))
            world_fail(&episode->world, "a wait without end: %s", error.message);
    }
    ps_close(actor->host.client);
    /* What it has asked for may still be on its way, or be waiting for the disk. */
    for (PsTime end = episode->world.now + 15 * SECOND; actor->process.killed && episode->world.now < end;)
        process_sleep(&actor->process, end);
    episode->n_faults_ahead--;
}

static PsStatus attach_and_save(const PsActor *actor, PsError *error)
{
    return client_join(actor->host.client, error) ?: take_checkpoint(actor, error);
}

static void run_saver(void *actor)
{
    operate(actor, attach_and_save);
}

static void run_restorer(void *actor)
{
    operate(actor, restore);
}

void actor_start_operator(PsEpisode *episode, bool restores, PsTime time)
{
    PsActor *actor = start(episode, -1, time, restores ? run_restorer : run_saver);
    if (!episode->gentle && world_chance(&episode->world, 30))
        actor->host.frame_fuse = world_between(&episode->world, 1, 5 * (int64_t)episode->plan.n_shards);
    episode->n_faults_ahead++;
}

static void run_founder(void *object)
{
    PsActor *actor = object;
    PsError error = {0};
    if (connect_actor(actor, &error) != PS_OK || declare(actor, &(PsVariable *){NULL}) != PS_OK ||
        take_checkpoint(actor, &error) != PS_OK)
        world_fail(&actor->episode->world, "the first checkpoint failed: %s", error.message);
    ps_close(actor->host.client);
}

void actor_start_founder(PsEpisode *episode)
{
    start(episode, -1, 0, run_founder);
}
