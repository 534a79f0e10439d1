#include "simulation/plan.h"

/* Each kind of fault is absent from half of the plans, so that one does not always hide another. */
static unsigned sometimes(PsWorld *world, unsigned most)
{
    return world_chance(world, 50) ? (unsigned)world_between(world, 1, most) : 0;
}

static PsRules draw_rules(PsWorld *world, bool steady)
{
    static const PsMode modes[] = {MODE_SYNC, MODE_SYNC, MODE_SYNC, MODE_STALE, MODE_STALE, MODE_ASYNC};
    PsRules rules = {.lease = 30 * SECOND, .join_timeout = 60 * SECOND};
    rules.n_trainers = (uint32_t)world_between(world, 1, 4);
    rules.mode = modes[world_between(world, 0, G_N_ELEMENTS(modes) - 1)];
    rules.elastic = world_chance(world, 50);
    if (rules.mode == MODE_STALE)
        rules.staleness = (uint32_t)world_between(world, 0, 3);
    if (rules.mode == MODE_SYNC && world_chance(world, 35))
        rules.quorum = (uint32_t)world_between(world, 1, rules.n_trainers);
    if (!steady) {
        rules.lease = world_between(world, 1, 6) * SECOND;
        rules.join_timeout = world_between(world, 2, 8) * SECOND;
    }
    return rules;
}

PsPlan plan_draw(PsWorld *world)
{
    PsPlan plan = {.memory = 256 * MIB, .steady = world_chance(world, 35)};
    plan.rules = draw_rules(world, plan.steady);
    plan.n_shards = (uint32_t)world_between(world, 1, MAX_SIMULATED_SHARDS);
    plan.n_lanes = 1 + sometimes(world, 3);
    plan.n_steps = world_between(world, 1, 9);
    plan.any_rank = world_chance(world, 25);
    plan.resend = plan.steady || world_chance(world, 90);
    plan.computation = world_chance(world, 15) ? 2 * SECOND : 100 * MILLISECOND;
    plan.applying = sometimes(world, 300) * MILLISECOND;

    plan.latency = world_between(world, 1, 30) * MILLISECOND;
    plan.longest_stall = plan.steady ? SECOND / 2 : world_between(world, 1, 8) * SECOND;
    plan.drops = sometimes(world, 10);
    plan.duplicates = sometimes(world, 20);
    plan.stalls = sometimes(world, 3);
    plan.congestion = sometimes(world, 30);
    plan.n_silent_drops = sometimes(world, plan.steady ? 1 : 4);
    plan.haste = sometimes(world, 25);
    if (plan.steady)
        return plan;

    plan.n_kills = sometimes(world, 3);
    plan.n_stops = sometimes(world, 2);
    plan.n_added = plan.rules.elastic ? sometimes(world, 2) : 0;
    plan.n_relaunches = (unsigned)world_between(world, 0, 4);
    plan.restart = world_chance(world, 15);
    return plan;
}

char *plan_describe(const PsPlan *plan)
{
    g_autofree char *rules = rules_describe(&plan->rules);
    return g_strdup_printf("%u shard%s, %u lane%s, %s, lease %.0f s, %" PRId64 " steps%s%s%s%s",
                           plan->n_shards, plan->n_shards == 1 ? "" : "s", plan->n_lanes,
                           plan->n_lanes == 1 ? "" : "s", rules, time_to_seconds(plan->rules.lease),
                           plan->n_steps, plan->any_rank ? ", any rank" : "",
                           plan->resend ? "" : ", no resends", plan->steady ? ", steady" : "",
                           plan->restart ? ", a restart" : "");
}
