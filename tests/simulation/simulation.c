#include "simulation/simulation.h"

#include "simulation/trainer.h"

#define FAULTS_END (60 * SECOND)
#define HORIZON (1000 * SECOND)
#define MAX_EVENTS 1000000

typedef struct {
    PsWorld world;
    PsPlan plan;
    PsNetwork network;
    PsLedger ledger;
    GPtrArray *trainers, *running;
    unsigned n_relaunches;
} PsSimulation;

static PsSimulatedTrainer *launch(PsSimulation *simulation, int rank, PsTime delay)
{
    PsSimulatedTrainer *trainer = simulated_trainer_start(&simulation->ledger, simulation->trainers->len,
                                                          simulation->plan.any_rank ? PS_ANY_RANK : rank,
                                                          simulation->world.now + delay);
    g_ptr_array_add(simulation->trainers, trainer);
    g_ptr_array_add(simulation->running, trainer);
    return trainer;
}

/* ---- Faults ---- */

static PsSimulatedTrainer *draw_victim(PsSimulation *simulation)
{
    const GPtrArray *running = simulation->running;
    if (!running->len || simulation->network.healed)
        return NULL;
    PsSimulatedTrainer *trainer = running->pdata[world_between(&simulation->world, 0, running->len - 1)];
    return trainer->host.client && !trainer->process.killed ? trainer : NULL;
}

/* Stops a trainer for `pause`, or with none kills it: at once, or between two frames, as between telling one
 * shard of a step and the next. */
static void strike(PsSimulation *simulation, PsTime pause)
{
    PsWorld *world = &simulation->world;
    const PsPlan *plan = &simulation->plan;
    PsSimulatedTrainer *victim = draw_victim(simulation);
    if (!victim)
        return;
    victim->host.pause = pause;
    int64_t n_steps_left = MAX(plan->n_steps - (victim->tenure ? victim->tenure->steps : 0), 1);
    if (world_chance(world, 50)) {
        int64_t n_whole = world_chance(world, 30) ? n_steps_left - 1 : 0;
        victim->host.step_fuse = n_whole * plan->n_shards + world_between(world, 1, plan->n_shards);
    } else if (world_chance(world, 60)) {
        victim->host.frame_fuse = world_between(world, 1, 20);
    } else if (pause) {
        process_stop(&victim->process, pause);
    } else {
        host_kill(&victim->host);
    }
}

static void kill_one(void *simulation)
{
    strike(simulation, 0);
}

static void stop_one(void *object)
{
    PsSimulation *simulation = object;
    strike(simulation, world_between(&simulation->world, 1, 3 * simulation->plan.rules.lease));
}

static void restart_one(void *object)
{
    PsSimulation *simulation = object;
    if (simulation->network.healed)
        return;
    uint32_t shard = (uint32_t)world_between(&simulation->world, 0, simulation->plan.n_shards - 1);
    network_restart(&simulation->network, shard);
    ledger_restart(&simulation->ledger, shard);
}

static void heal(void *network)
{
    ((PsNetwork *)network)->healed = true;
}

/* Some time while the trainers are likely to be at work. */
static PsTime draw_moment(PsSimulation *simulation)
{
    PsWorld *world = &simulation->world;
    const PsPlan *plan = &simulation->plan;
    PsTime joining = 20 * plan->latency,
           training = plan->n_steps * (4 * plan->latency + plan->computation / 2);
    if (world_chance(world, 25))
        return world_between(world, 0, joining);
    PsTime aftermath = world_chance(world, 25) ? 2 * plan->rules.lease : 0; /* of an earlier fault */
    return world_between(world, 0, joining + training + aftermath);
}

static void set_stage(PsSimulation *simulation)
{
    PsWorld *world = &simulation->world;
    const PsPlan *plan = &simulation->plan;
    for (unsigned rank = 0; rank < plan->rules.n_trainers; rank++)
        launch(simulation, (int)rank, world_between(world, 0, 5 * plan->latency));
    for (unsigned i = 0; i < plan->n_added; i++)
        launch(simulation, (int)(plan->rules.n_trainers + i), draw_moment(simulation));
    for (unsigned i = 0; i < plan->n_kills; i++)
        world_at(world, draw_moment(simulation), kill_one, simulation);
    for (unsigned i = 0; i < plan->n_stops; i++)
        world_at(world, draw_moment(simulation), stop_one, simulation);
    if (plan->restart)
        world_at(world, draw_moment(simulation), restart_one, simulation);
    world_at(world, FAULTS_END, heal, &simulation->network);
}

/* ---- Running ---- */

/* As a launcher does, it starts another in the place of a trainer that has failed. */
static void reap(PsSimulation *simulation)
{
    for (guint i = simulation->running->len; i-- > 0;) {
        const PsSimulatedTrainer *trainer = simulation->running->pdata[i];
        if (!trainer->process.ended)
            continue;
        g_ptr_array_remove_index(simulation->running, i);
        if (!trainer->completed && simulation->n_relaunches < simulation->plan.n_relaunches &&
            !simulation->network.healed) {
            simulation->n_relaunches++;
            launch(simulation, trainer->rank,
                   world_between(&simulation->world, 0, simulation->plan.rules.lease));
        }
    }
}

static bool has_trainers(const PsSimulation *simulation)
{
    return simulation->running->len > 0;
}

static bool has_run(const PsSimulation *simulation)
{
    return network_has_run(&simulation->network);
}

static void run_while(PsSimulation *simulation, bool (*busy)(const PsSimulation *simulation),
                      const char *what)
{
    PsWorld *world = &simulation->world;
    while (!world->failure && busy(simulation) && world_fire(world)) {
        ledger_check(&simulation->ledger);
        reap(simulation);
        if (world->now > HORIZON || world->n_fired > MAX_EVENTS)
            world_fail(world, "a wait without end: %s after %" PRIu64 " events", what, world->n_fired);
    }
}

static void come_to_rest(PsSimulation *simulation)
{
    run_while(simulation, has_trainers, "trainers are still at work");
    simulation->network.healed = true;
    run_while(simulation, has_run, "a run has outlived its trainers");
}

static void check_agreement(PsSimulation *simulation, int64_t least)
{
    const PsShardView *shards = simulation->ledger.shards;
    for (uint32_t shard = 0; shard < simulation->plan.n_shards; shard++)
        if (shards[shard].step != shards[0].step || shards[shard].step < least)
            world_fail(&simulation->world,
                       "shard %u ended at step %" PRId64 " and shard 0 at %" PRId64
                       ", where a trainer completed after %" PRId64,
                       shard, shards[shard].step, shards[0].step, least);
}

/* Whether the last run did not fail, and a trainer completed that had come as far as any. */
static bool has_ended_well(const PsSimulation *simulation)
{
    int64_t farthest = 0;
    for (size_t i = 0; i < simulation->ledger.tenures->len; i++)
        farthest = MAX(farthest, ((const PsTenure *)simulation->ledger.tenures->pdata[i])->steps);
    bool completed = false;
    for (size_t i = 0; i < simulation->trainers->len; i++) {
        const PsSimulatedTrainer *trainer = simulation->trainers->pdata[i];
        completed |= trainer->completed && trainer->tenure->steps == farthest;
    }
    for (uint32_t shard = 0; completed && shard < simulation->plan.n_shards; shard++)
        if (job_history(network_job(&simulation->network, shard))->last_failure.status != PS_OK)
            return false;
    return completed;
}

/* A run that fails may leave the shards a step apart, and so may a trainer that dies in a step which no other
 * takes. The next run evens that out. */
static void play(PsSimulation *simulation)
{
    const PsPlan *plan = &simulation->plan;
    set_stage(simulation);
    come_to_rest(simulation);
    if (simulation->world.failure || simulation->ledger.restarted)
        return;
    if (has_ended_well(simulation))
        check_agreement(simulation, plan->n_steps);

    PsSimulatedTrainer *closer = launch(simulation, 0, 0);
    closer->closer = true;
    come_to_rest(simulation);
    if (closer->completed)
        check_agreement(simulation, closer->tenure->steps);
    else
        world_fail(&simulation->world, "the next run could not complete, though no fault was left");
}

/* After a failure, the trainers still have to free what they hold. */
static void unwind(PsSimulation *simulation)
{
    simulation->network.healed = true;
    for (size_t i = 0; i < simulation->running->len; i++)
        host_kill(&((PsSimulatedTrainer *)simulation->running->pdata[i])->host);
    for (unsigned i = 0; i < MAX_EVENTS && has_trainers(simulation) && world_fire(&simulation->world); i++)
        reap(simulation);
}

static PsVerdict pronounce(const PsSimulation *simulation, const char *plan)
{
    const PsWorld *world = &simulation->world;
    PsVerdict verdict = {world->failure ? g_strdup_printf("(%s) %s", plan, world->failure) : NULL,
                         world->digest, world->n_fired, simulation->network.counts,
                         simulation->ledger.counts};
    for (size_t i = 0; i < simulation->trainers->len; i++) {
        const PsSimulatedTrainer *trainer = simulation->trainers->pdata[i];
        bool late = trainer->n_recoveries || i >= simulation->plan.rules.n_trainers;
        verdict.n_kills += trainer->process.killed;
        verdict.n_completions += trainer->completed && !trainer->closer;
        verdict.n_comebacks += trainer->completed && !trainer->closer && late;
    }
    return verdict;
}

PsVerdict simulate(uint32_t seed, bool traced)
{
    PsSimulation simulation = {.trainers = g_ptr_array_new(), .running = g_ptr_array_new()};
    world_init(&simulation.world, seed, traced);
    simulation.plan = plan_draw(&simulation.world);
    g_autofree char *plan = plan_describe(&simulation.plan);
    world_trace(&simulation.world, "%s", plan);
    network_init(&simulation.network, &simulation.world, &simulation.plan, NULL);
    ledger_init(&simulation.ledger, &simulation.network);

    play(&simulation);
    ledger_close(&simulation.ledger);
    PsVerdict verdict = pronounce(&simulation, plan);

    unwind(&simulation);
    ledger_clear(&simulation.ledger);
    network_clear(&simulation.network);
    world_clear(&simulation.world);
    g_ptr_array_unref(simulation.trainers);
    g_ptr_array_unref(simulation.running);
    return verdict;
}
