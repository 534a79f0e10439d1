#include "server/frontend/service.h"

#include "server/checkpoint/data_dir.h"

#define MIN_FRAME_BUDGET (16 * MIB)

PsService *service_new(PsShard shard, size_t memory, size_t transport_memory, PsPools pools)
{
    size_t for_frames = MAX(transport_memory / 4, MIN_FRAME_BUDGET);
    PsEngine *engine = engine_new(shard, memory, pools);
    PsCheckpoints *checkpoints = checkpoints_new(engine);
    PsService *service = g_new(PsService, 1);
    *service = (PsService){
        .engine = engine,
        .checkpoints = checkpoints,
        .clients = client_table_new(checkpoints),
        .unary_clients = unary_clients_new(engine),
        .request_ids = request_ids_new(&engine->budget),
        .transport_memory = transport_memory,
        .grpc_budget = frame_budget_new(for_frames),
        .tcp_budget = frame_budget_new(for_frames),
    };
    return service;
}

void service_free(PsService *service)
{
    g_clear_pointer(&service->paddle, paddle_free);
    request_ids_free(service->request_ids);
    unary_clients_free(service->unary_clients);
    client_table_free(service->clients);
    engine_finish_work(service->engine);
    checkpoints_free(service->checkpoints);
    engine_free(service->engine);
    frame_budget_free(service->grpc_budget);
    frame_budget_free(service->tcp_budget);
    g_free(service);
}

void service_tick(PsService *service, PsTime elapsed)
{
    engine_tick(service->engine, MIN(elapsed, 2 * TICK));
    client_table_tick(service->clients);
    unary_clients_tick(service->unary_clients);
    PsTime now = service->engine->clock.now;
    request_ids_tick(service->request_ids, now);
    service->grpc_held = frame_budget_tick(service->grpc_budget, now);
    service->tcp_held = frame_budget_tick(service->tcp_budget, now);
}

void service_begin_drain(PsService *service)
{
    stop_begin_drain(&service->engine->stop);
    client_table_wake_all(service->clients);
}

void service_end_drain(PsService *service)
{
    stop_end_drain(&service->engine->stop);
}

PsStatus service_save(PsService *service, PsError *error)
{
    PsStatus status = data_dir_save_finals(service->checkpoints, error);
    stop_end_save(&service->engine->stop, status == PS_OK ? NULL : error);
    return status;
}

bool service_resume(PsService *service)
{
    PsStop *stop = &service->engine->stop;
    if (stop->requested == STOP_TENTATIVE && !client_table_is_present(service->clients, stop->requester))
        stop_ask(stop, STOP_EXIT);
    if (!stop_resume(stop))
        return false;
    client_table_wake_all(service->clients);
    return true;
}

PsStatus service_outcome(PsService *service, PsError *error)
{
    PsStatus status = engine_outcome(service->engine, error);
    return status == PS_OK && client_table_have_trainer(service->clients) ? PS_PENDING : status;
}
