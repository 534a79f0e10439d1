#include "server/daemon/process.h"

#include <stdio.h>
#include <unistd.h>

#include "common/base/pages.h"
#include "server/checkpoint/data_dir.h"
#include "server/cluster/map_file.h"
#include "server/daemon/followers.h"
#include "server/daemon/log_queue.h"
#include "server/daemon/stopping.h"
#include "server/daemon/supervisor.h"
#include "server/daemon/timekeeper.h"
#include "server/frontend/maps.h"
#include "server/frontend/rings/connection.h"
#include "server/frontend/tcp/connection.h"
#include "server/metrics/metrics.h"

/* ---- The model ---- */

static PsStatus declare(const PsSettings *settings, PsEngine *engine, PsError *error)
{
    HOLD_GATE(&engine->replication);
    for (size_t i = 0; i < settings->declarations->len; i++)
        if (declaration_apply(&g_array_index(settings->declarations, PsConfigDeclaration, i), engine,
                              error) != PS_OK)
            return error_prefix(error, "%s", settings->config);
    return PS_OK;
}

static bool is_signalled(void *unused)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT));
}

static PsStatus load(const PsSettings *settings, PsService *service, PsMover *mover, PsError *error)
{
    if (mover)
        TRY(mover_load_map(mover, is_signalled, NULL, error));
    TRY(data_dir_load(service->checkpoints, error));
    return declare(settings, service->engine, error);
}

/* ---- Serving ---- */

/* Returns what is left for the caller to do. `*has_declaredp` is false at first. */
static PsDuty do_duty(PsLoop *loop, bool *has_declaredp, PsError *error)
{
    const PsSettings *settings = loop->process->settings;
    PsPairing *pairing = loop->partnership->pairing;
    PsDuty duty = pairing ? pairing_duty(pairing) : DUTY_NONE;
    if (duty == DUTY_LOAD && !loop->is_terminated) {
        PsError failure; /* also a load that succeeds may leave one, such as that of a damaged checkpoint */
        supervisor_excuse_ticks(true);
        PsStatus status = load(settings, loop->service, loop->mover, &failure)
                              ?: disk_state_found(checkpoints_disk(loop->service->checkpoints), &failure);
        supervisor_excuse_ticks(false);
        if (status != PS_OK) {
            *error = failure;
            return DUTY_EXIT;
        }
        *has_declaredp = true;
        pairing_note_loaded(pairing);
    } else if (!*has_declaredp && loop_leads(loop)) { /* it has taken over */
        PsError failure;
        if (declare(settings, loop->service->engine, &failure) != PS_OK)
            g_warning("%s", failure.message);
        *has_declaredp = true;
    }
    return duty == DUTY_LOAD ? DUTY_NONE : duty;
}

/* Asks for a stop if the shard has a cause of its own. Returns false if that is a fault of this psd alone. */
static bool look_for_cause(PsLoop *loop)
{
    PsStop *stop = &loop->service->engine->stop;
    PsError error;
    if (loop->mover && stop->requested == STOP_NONE && loop_leads(loop) && mover_is_dismissed(loop->mover)) {
        g_info("this shard has been removed, and its clients have gone on without it");
        stop_ask(stop, STOP_EXIT);
    }
    bool is_sound = checkpoints_check_sound(loop->service->checkpoints, &error) == PS_OK;
    bool may_be_done =
        loop->process->settings->exit_when_done && stop->requested == STOP_NONE && loop_leads(loop);
    PsStatus status = !is_sound     ? error.status
                      : may_be_done ? service_outcome(loop->service, &error)
                                    : PS_PENDING;
    if (status != PS_PENDING && status != PS_OK)
        stop->cause = error;
    if (status != PS_PENDING && is_sound)
        stop_ask(stop, STOP_EXIT);
    return is_sound;
}

/* Returns whether another start is to follow. */
static bool serve_until_end(PsLoop *loop, PsError *error)
{
    PsStop *stop = &loop->service->engine->stop;
    bool has_declared = !loop->partnership->pairing, is_leaving = false;
    do {
        *error = (PsError){0}; /* a stop that was called off has left the failure of its save */
        while (stop->requested == STOP_NONE) {
            loop_keep_time(loop, loop_leads(loop) ? TICK : TICK / 10);
            PsDuty duty = do_duty(loop, &has_declared, error);
            if (duty != DUTY_NONE)
                return duty == DUTY_RESTART && !loop->is_terminated;
            is_leaving = !look_for_cause(loop) || loop->is_terminated;
            if (is_leaving && loop->partnership->pairing)
                stopping_hand_over(loop);
            if (is_leaving)
                stop_ask(stop, STOP_EXIT);
        }
    } while (!stopping_stop(loop, error));
    if (loop->partnership->pairing && !is_leaving)
        stopping_dismiss_partner(loop);
    return false;
}

/* ---- Starting ---- */

static void on_deserted(void *object)
{
    kill(getpid(), SIGTERM);
}

static void adopt_ring(void *object, PsRing *ring)
{
    const PsLoop *loop = object;
    poller_adopt(loop->poller, &ring_connection_new(loop->service, ring)->base);
}

/* gRPC comes last, since its handshake offers the others. */
static PsStatus open_ports(PsLoop *loop, PsListener *listener, PsError *error)
{
    const PsSettings *settings = loop->process->settings;
    if (listener_claim(listener, settings->listen, error) != PS_OK)
        return error_prefix(error, "cannot listen on %s", settings->listen);
    if (settings->transports.places[TRANSPORT_SHM])
        TRY(ring_connection_listen(loop->service, loop->poller, error));
    if (settings->transports.places[TRANSPORT_TCP] && !listener->is_unix)
        TRY(tcp_connection_listen(loop->service, loop->poller, listener, (int)settings->tcp_port, error));
    if (server_start(loop->service, listener, settings->max_message, &loop->server, error) != PS_OK)
        return error_prefix(error, "cannot listen on %s", settings->listen);
    return PS_OK;
}

/* The next start takes the same port, also if any was asked for. */
static PsStatus start_metrics(PsProcess *process, PsService *service, PsMetrics **metricsp, PsError *error)
{
    PsSettings *settings = process->settings;
    TRY(metrics_start(service, settings->metrics, metricsp, error));
    if (!process->n_starts)
        fprintf(stderr, "metrics on %s\n", metrics_address(*metricsp));
    if (g_str_has_suffix(settings->metrics, ":0")) {
        *strrchr(settings->metrics, ':') = '\0';
        g_autofree char *host = settings->metrics;
        settings->metrics = g_strconcat(host, strrchr(metrics_address(*metricsp), ':'), NULL);
    }
    return PS_OK;
}

static PsStatus serve(PsProcess *process, PsService *service, PsMover *mover, PsPartnership *partnership,
                      bool *goes_onp, PsError *error)
{
    const PsSettings *settings = process->settings;
    g_autoptr(PsPoller) poller = NULL;
    TRY(poller_start(&service->engine->clock, service->clients->n_threads, &poller, error));
    g_autoptr(PsMetrics) metrics = NULL;
    if (settings->metrics)
        TRY(start_metrics(process, service, &metrics, error));
    PsLoop loop = {
        .process = process, .service = service, .partnership = partnership, .mover = mover, .poller = poller};
    g_auto(PsListener) listener = {0};
    TRY(open_ports(&loop, &listener, error));
    if (process->mpi)
        process->mpi->serve((PsMpiServer){adopt_ring, on_deserted, &loop});
    g_autoptr(PsFollowers) followers = NULL;
    if (followers_start(settings, service, server_address(loop.server), &followers, error) != PS_OK ||
        partnership_run(partnership, error) != PS_OK) {
        server_stop(loop.server);
        return error->status;
    }
    if (!process->n_starts) {
        log_queue_flush();
        fprintf(stderr, "listening on %s\n", server_address(loop.server));
        supervisor_ready(server_address(loop.server));
    }
    supervisor_excuse_ticks(false);

    loop.ticked_at = g_get_monotonic_time();
    *goes_onp = serve_until_end(&loop, error);
    supervisor_excuse_ticks(true);
    stop_end_drain(&service->engine->stop);
    while (mover && !mover_stop(mover))
        g_usleep(MILLISECOND);
    stopping_await_answers(&loop);
    partnership_stop(partnership);
    g_clear_pointer(&followers, followers_stop);
    if (process->mpi)
        process->mpi->stop();
    server_stop(loop.server);
    engine_give_up_alterations(service->engine);
    return error->status ?: error_pass(error, &service->engine->stop.cause);
}

static PsService *make_service(const PsProcess *process)
{
    const PsSettings *settings = process->settings;
    PsService *service = service_new(settings->shard, settings->memory, settings->transport_memory,
                                     pools_new((unsigned)settings->n_workers));
    PsEngine *engine = service->engine;
    service->clients->n_threads = (unsigned)settings->n_threads;
    service->tls = process->tls;
    service->ring_budget.limit = settings->ring_memory;
    service->buffer_budget.limit = settings->buffer_memory;
    engine->clock.stopwatch = g_get_monotonic_time;
    engine->limits = settings->limits;
    thread_pool_start(engine->pools.workers);
    thread_pool_start(engine->pools.background);
    if (settings->spill_directory) {
        spill_directory_init(&engine->spill, settings->spill_directory, settings->spill_limit,
                             timekeeper_clock());
        thread_pool_start(engine->spill.pool);
    }
    if (settings->paddle)
        service->paddle = paddle_new(service->checkpoints, settings->paddle,
                                     (uint32_t)settings->n_paddle_trainers, settings->max_message);
    service->clients->auth = process->auth;
    checkpoints_configure(service->checkpoints,
                          (PsCheckpointSettings){.directory = settings->data_directory,
                                                 .n_kept = (unsigned)settings->n_kept,
                                                 .full_every = (unsigned)settings->full_every});
    return service;
}

/* One of a pair compares its disk with its partner's before it loads anything. */
static PsStatus read_stored_map(PsService *service, PsError *error)
{
    UNPACKED(PsMapRecord) stored = NULL;
    TRY(map_file_read(service->checkpoints, &stored, error));
    PsMapRecord record = *stored;
    record.move = NULL;
    maps_set_record(service->engine, &record);
    maps_publish(service->engine);
    return PS_OK;
}

static PsStatus run_one_start(PsProcess *process, bool *goes_onp, PsError *error)
{
    g_autoptr(PsService) service = make_service(process);
    TRY(followers_add_jobs(process->settings, service, error));
    TRY(data_dir_claim(service->checkpoints, error));
    bool can_move = !service->engine->is_follower && !service->paddle && !process->mpi;
    g_autoptr(PsMover) mover = can_move ? mover_new(service, (PsMoverHost){0}) : NULL;
    TRY(read_stored_map(service, error));
    g_auto(PsPartnership) partnership = {0};
    TRY(partnership_configure(&partnership, process, service, false, error));
    if (!partnership.pairing) {
        /* What it writes without a partner is newer than what a former partner has. */
        PsDiskState *disk = checkpoints_disk(service->checkpoints);
        if (disk_state_version(disk).line) {
            g_warning("%s has been one of a pair's, and this psd has no --partner; if the other still runs, "
                      "the shard now has TWO MODELS",
                      process->settings->data_directory);
            disk_state_begin_term(disk, disk_state_version(disk).term + 1);
        }
        TRY(load(process->settings, service, mover, error));
    }
    return serve(process, service, mover, &partnership, goes_onp, error);
}

PsStatus process_run(PsProcess *process, PsError *error)
{
    if (process->settings->spill_directory)
        TRY(timekeeper_start(error));
    log_queue_start();
    supervisor_start();
    PsStatus status = PS_OK;
    for (bool goes_on = true; status == PS_OK && goes_on; process->n_starts++) {
        status = run_one_start(process, &goes_on, error);
        if (status == PS_OK && goes_on)
            pages_trim();
    }
    supervisor_stop();
    log_queue_stop();
    return status;
}
