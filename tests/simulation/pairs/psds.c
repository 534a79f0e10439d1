/* Each psd is a process that does what daemon/process.c does. */
#include "simulation/pairs/stage.h"

#define DUTY_POLL (50 * MILLISECOND)

static const char *const addresses[] = {"0.invalid:1", "1.invalid:1", "2.invalid:1", "3.invalid:1"};
static const PsWorld *present_world;

static PsTime read_stopwatch(void)
{
    return present_world->now;
}

static void run_one_start(PsPsd *psd)
{
    PsStage *stage = psd->stage;
    PsThreads *workers =
                  threads_new(&stage->world, stage->plan.applying, &stage->network.counts.worker_tasks),
              *background = threads_new(&stage->world, TICK, &stage->network.counts.background_tasks);
    g_autoptr(PsService) service =
        service_new((PsShard){psd->number / 2, stage->n_pairs}, stage->plan.memory, 0,
                    (PsPools){.workers = workers->pool, .background = background->pool});
    service->engine->clock.stopwatch = read_stopwatch;
    if (stage->plan.applying)
        service->engine->max_small_step = 0;
    PsPairingSettings settings = {.address = addresses[psd->number],
                                  .partner = addresses[psd->number ^ 1],
                                  .takeover_after = stage->takeover_after,
                                  .store = etcd_model_connect(psd),
                                  .key = "key",
                                  .transport = &psd->host.transport};
    g_assert(pairing_new(service, &settings, &psd->pairing, &(PsError){0}) == PS_OK);
    PsPairing *pairing = psd->pairing;
    psd->start = service->engine->start;
    network_set_server(&stage->network, psd->number, service);
    pairing_run(pairing);
    stage->counts.takeovers += replication_status(&service->engine->replication).has_taken_over;
    pairing_free(pairing);
    workers->pool = background->pool = NULL;
}

static void run_psd(void *object)
{
    PsPsd *psd = object;
    for (PsWorld *world = &psd->stage->world; !psd->stage->is_over;) {
        run_one_start(psd);
        for (PsTime end = world->now + psd->down_for; world->now < end && !psd->stage->is_over;)
            process_sleep(&psd->process, end);
    }
}

static void end_start(PsPsd *psd, PsTime down_for)
{
    network_set_server(&psd->stage->network, psd->number, NULL);
    psd->down_for = down_for;
    psd->process.stopped_until = 0;
    pairing_stop(g_steal_pointer(&psd->pairing));
    process_wake(&psd->process);
}

void psd_kill(PsPsd *psd, PsTime down_for)
{
    if (!psd->pairing)
        return;
    world_trace(&psd->stage->world, "%s is killed", psd->process.name);
    g_array_append_val(psd->stage->killed, psd->start);
    etcd_model_look_for_loss(psd->stage);
    end_start(psd, down_for);
}

void psd_part_from_partner(PsPsd *psd, PsTime duration)
{
    world_trace(&psd->stage->world, "%s is parted from its partner for %.3f s", psd->process.name,
                time_to_seconds(duration));
    for (int side = 0; side < 2; side++, psd = psd_partner(psd)) {
        PsTime *until = &psd->host.parted_until[psd->number ^ 1];
        *until = MAX(*until, psd->stage->world.now + duration);
    }
}

PsReplication *psd_replication(const PsPsd *psd)
{
    return psd->pairing ? &psd->stage->network.shards[psd->number]->engine->replication : NULL;
}

static void do_duties(void *object)
{
    PsStage *stage = object;
    for (PsPsd *psd = stage->psds; psd < stage->psds + 2 * stage->n_pairs; psd++) {
        PsDuty duty = psd->pairing && psd->process.stopped_until <= stage->world.now
                          ? pairing_duty(psd->pairing)
                          : DUTY_NONE;
        if (duty == DUTY_LOAD) {
            pairing_note_loaded(psd->pairing);
        } else if (duty == DUTY_RESTART) {
            world_trace(&stage->world, "%s has given up its role", psd->process.name);
            stage->counts.retirements++;
            end_start(psd, 0);
        }
    }
    world_at(&stage->world, stage->world.now + DUTY_POLL, do_duties, stage);
}

void psds_start(PsStage *stage)
{
    present_world = &stage->world;
    for (uint32_t number = 0; number < 2 * stage->n_pairs; number++) {
        PsPsd *psd = &stage->psds[number];
        *psd = (PsPsd){.stage = stage, .number = number};
        g_snprintf(psd->process.name, sizeof psd->process.name, "psd %u", number);
        host_init(&psd->host, &stage->network, &psd->process);
        stage->network.processes[number] = &psd->process;
        process_start(&psd->process, &stage->world, 0, run_psd, psd);
    }
    do_duties(stage);
}
