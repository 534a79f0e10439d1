/* Pairs under seeded kills, pauses, partitions, outages of etcd, late swaps, switchovers and promotions.
 * Never do two psds of a shard serve. Nothing is lost or doubled, and a trainer gets no error, unless all
 * that etcd's key named were killed; then it may get PS_RESTARTED. In the end every pair is in sync. seeds.h
 * says how to replay a schedule. */
#include "simulation/cluster/stage.h"
#include "support/harness.h"

#ifdef __SANITIZE_ADDRESS__
#define N_SCHEDULES 1500
#else
#define N_SCHEDULES 5000
#endif
#define FAULTY_TIME (2 * SECOND)

static void draw_plan(PsStage *stage)
{
    PsWorld *world = &stage->world;
    PsPlan *plan = &stage->plan;
    *plan = (PsPlan){.memory = 256 * MIB, .resend = true, .n_steps = 3, .longest_stall = 400 * MILLISECOND};
    plan->rules = (PsRules){.n_trainers = (uint32_t)world_between(world, 1, MAX_COUNTERS),
                            .lease = 60 * SECOND,
                            .join_timeout = 60 * SECOND};
    plan->n_lanes = world_chance(world, 30) ? 2 : 1;
    plan->computation = world_between(world, 100, 600) * MILLISECOND;
    plan->latency = world_between(world, 1, 30) * MILLISECOND;
    plan->stalls = world_chance(world, 30) ? 1 : 0;
    plan->drops = world_chance(world, 20) ? 1 : 0;
    plan->congestion = world_chance(world, 20) ? 10 : 0;
    plan->applying = world_chance(world, 50) ? 50 * MILLISECOND : 0;
    stage->n_values = 1;
    stage->n_rows = 6;
    stage->n_shards = stage->n_first_shards = world_chance(world, 25) ? 2 : 1;
    stage->takeover_after = world_between(world, 500, 1000) * MILLISECOND;
    stage->is_sync = world_chance(world, 50);
    stage->lateness = world_chance(world, 50) ? 30 : 0;
}

/* ---- Faults ---- */

static void part(PsStage *stage, PsPsd *psd, PsTime duration)
{
    PsWorld *world = &stage->world;
    if (world_chance(world, 70))
        psd_part_from_partner(psd, duration);
    if (world_chance(world, 50)) {
        world_trace(world, "%s is parted from etcd for %.3f s", psd->process.name, time_to_seconds(duration));
        psd->etcd_parted_until = world->now + duration;
    }
    for (uint32_t rank = 0; rank < stage->plan.rules.n_trainers; rank++)
        if (world_chance(world, 40))
            stage->counters[rank].host.parted_until[psd->number] = world->now + duration;
}

/* The operator is right that the partner is gone. */
static void promote(void *object)
{
    PsPsd *psd = object;
    if (!psd->pairing || psd_partner(psd)->pairing)
        return;
    world_trace(&psd->stage->world, "%s is promoted", psd->process.name);
    psd->stage->counts.promotions += pairing_order(psd->pairing, ORDER_PROMOTE) != 0;
}

static void strike(void *object)
{
    PsStage *stage = object;
    PsWorld *world = &stage->world;
    PsPsd *psd = &stage->psds[world_between(world, 0, 2 * stage->n_shards - 1)];
    PsTime duration = world_between(world, 0, 3 * stage->takeover_after);
    int64_t kind = world_between(world, 0, 9);
    stage->n_ahead--;
    if (kind < 3) {
        stage->counts.kills++;
        psd_kill(psd, duration);
        if (world_chance(world, 30))
            world_at(world, world->now + world_between(world, 0, duration), promote, psd_partner(psd));
    } else if (kind < 5) {
        stage->counts.pauses++;
        psd_pause(psd, duration);
    } else if (kind < 8) {
        stage->counts.partitions++;
        part(stage, psd, duration);
    } else if (kind < 9) {
        world_trace(world, "etcd is down for %.3f s", time_to_seconds(duration));
        stage->counts.outages++;
        stage->etcd_down_until = world->now + duration;
    } else {
        world_trace(world, "shard %u is to switch over", psd->number / 2);
        for (int side = 0; side < 2; side++, psd = psd_partner(psd))
            stage->counts.switchovers += psd->pairing && psd->service->engine->replication.waits &&
                                         pairing_order(psd->pairing, ORDER_SWITCHOVER);
    }
}

static void heal(void *object)
{
    ((PsStage *)object)->network.healed = true;
}

/* Returns the failure, or NULL. */
static char *play(uint32_t seed, bool traced, PsStageCounts *counts)
{
    PsStage stage = {0};
    PsWorld *world = &stage.world;
    world_init(world, seed, traced);
    draw_plan(&stage);
    stage_open(&stage);
    for (int64_t left = world_between(world, 1, 4); left > 0; left--, stage.n_ahead++)
        world_at(world, world->now + world_between(world, 0, FAULTY_TIME), strike, &stage);
    world_at(world, world->now + 2 * FAULTY_TIME, heal, &stage);
    stage_run_until(&stage, stage_have_counters_ended, "the trainers end");
    stage_run_until(&stage, stage_is_in_sync, "the pairs are in sync again");
    return stage_close(&stage, counts);
}

TEST(one_psd_of_a_pair_serves_and_nothing_is_lost_in_silence)
{
    static const PsHappening happenings[] = {
        HAPPENING("steps", steps),
        HAPPENING("messages", messages),
        HAPPENING("kills", kills),
        HAPPENING("pauses", pauses),
        HAPPENING("partitions", partitions),
        HAPPENING("outages of etcd", outages),
        HAPPENING("late swaps", late_swaps),
        HAPPENING("writes that landed after their timeout", landed_late),
        HAPPENING("takeovers", takeovers),
        HAPPENING("switchovers", switchovers),
        HAPPENING("promotions", promotions),
        HAPPENING("psds that gave up their role", retirements),
        HAPPENING("losses, each reported", reported_losses),
        HAPPENING("runs with no error", whole_runs),
        {NULL},
    };
    stage_play_seeds(play, N_SCHEDULES, happenings);
}
