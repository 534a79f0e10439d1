#include "server/frontend/service.h"

#include "server/checkpoint/data_dir.h"

PsService *service_new(PsShard shard, size_t memory)
{
    PsEngine *engine = engine_new(shard, memory);
    PsService *service = g_new(PsService, 1);
    *service =
        (PsService){engine, client_table_new(engine), seats_new(engine), outcomes_new(&engine->budget)};
    return service;
}

void service_free(PsService *service)
{
    g_clear_pointer(&service->paddle, paddle_free);
    outcomes_free(service->outcomes);
    seats_free(service->seats);
    client_table_free(service->clients);
    engine_free(service->engine);
    g_free(service);
}

void service_tick(PsService *service, PsTime elapsed)
{
    engine_tick(service->engine, MIN(elapsed, 2 * TICK));
    client_table_tick(service->clients);
    seats_tick(service->seats);
    outcomes_tick(service->outcomes, service->engine->now);
}

void service_wake_all(PsService *service)
{
    g_autoptr(GList) jobs = engine_list_jobs(service->engine);
    for (GList *node = jobs; node; node = node->next) {
        PsJob *job = node->data;
        LOCK(&job->lock);
        job_wake_all(job);
    }
    client_table_wake_all(service->clients);
}

void service_begin_drain(PsService *service)
{
    stop_begin_drain(&service->engine->stop);
    client_table_wake_all(service->clients);
}

void service_end_drain(PsService *service)
{
    service->engine->stop.stopping = true;
    service_wake_all(service);
}

PsStatus service_save(PsService *service, PsError *error)
{
    PsStatus status = storage_save_finals(service->engine, error);
    stop_end_save(&service->engine->stop, status == PS_OK ? NULL : error);
    service_wake_all(service);
    return status;
}

bool service_resume(PsService *service)
{
    PsStop *stop = &service->engine->stop;
    if (stop->wish == WISH_TENTATIVE && !client_table_is_present(service->clients, stop->wisher))
        stop_wish(stop, WISH_EXIT);
    if (!stop_resume(stop))
        return false;
    service_wake_all(service);
    return true;
}

PsStatus service_outcome(PsService *service, PsError *error)
{
    PsStatus status = engine_outcome(service->engine, error);
    return status == PS_OK && client_table_have_trainer(service->clients) ? PS_PENDING : status;
}
