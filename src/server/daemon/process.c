#include "server/daemon/process.h"

#include <stdio.h>
#include <unistd.h>

#include "server/checkpoint/data_dir.h"
#include "server/daemon/followers.h"
#include "server/daemon/log_queue.h"
#include "server/daemon/supervisor.h"
#include "server/engine/jobs/drain.h"
#include "server/frontend/grpc/server.h"
#include "server/frontend/grpc/standard.h"
#include "server/frontend/meter.h"
#include "server/frontend/parking.h"
#include "server/frontend/rings/connection.h"
#include "server/frontend/tcp/connection.h"
#include "server/metrics/metrics.h"

#define LAST_ANSWERS (2 * SECOND) /* for the last answers to leave */
#define STOP_POLL MILLISECOND     /* how often a stop looks whether it can go on */

/* What the main thread has while it serves. */
typedef struct {
    const PsProcess *process;
    PsService *service;
    PsServer *server;
    PsPoller *poller;
    PsTime ticked_at;
} PsLoop;

sigset_t process_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    return signals;
}

/* ---- Serving ---- */

static PsStatus load_again(const PsProcess *process, PsError *error)
{
    g_auto(PsSettings) settings = {0};
    g_auto(PsAuth) fresh = AUTH_INIT;
    TRY(settings_parse(&settings, process->argv, error));
    TRY(auth_load(&fresh, settings.token_files, error));
    if (auth_is_open(&fresh) && !auth_is_open(process->auth))
        return error_set(error, PS_INVALID,
                         "with no file of tokens everybody would be admitted, which needs a restart");
    /* This is the last step that can fail, so that a reload is all or nothing. */
    TRY(tls_load(process->tls, &settings.tls, error));
    auth_swap(process->auth, &fresh);
    log_set_level(settings.log_level);
    return PS_OK;
}

static void reload(const PsProcess *process)
{
    supervisor_reloading();
    PsError error;
    if (load_again(process, &error) == PS_OK) {
        g_info("reloaded the log level, tokens and certificates");
        supervisor_reloaded("reloaded");
    } else {
        error_prefix(&error, "the reload failed, and the old settings stay");
        g_warning("%s", error.message);
        supervisor_reloaded(error.message);
    }
}

/* Waits at most `wait` for a signal, and ticks if it is time. */
static void keep_time(PsLoop *loop, PsTime wait)
{
    PsService *service = loop->service;
    sigset_t signals = process_signals();
    int signal = sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = wait * 1000});
    if (signal == SIGHUP)
        reload(loop->process);
    else if (signal > 0)
        stop_ask(&service->engine->stop, STOP_EXIT);
    PsTime now = g_get_monotonic_time();
    if (now - loop->ticked_at < TICK)
        return;
    service_tick(service, now - loop->ticked_at);
    server_tick(loop->server);
    poller_tick(loop->poller);
    supervisor_tick(thread_pool_busy_since(service->engine->pools.workers));
    loop->ticked_at = now;
}

static void serve_until_stop(PsLoop *loop)
{
    PsEngine *engine = loop->service->engine;
    while (engine->stop.requested == STOP_NONE) {
        keep_time(loop, TICK);
        PsError error;
        PsStatus status = checkpoints_check_sound(loop->service->checkpoints, &error);
        if (status == PS_OK)
            status = loop->process->settings->exit_when_done && engine->stop.requested == STOP_NONE
                         ? service_outcome(loop->service, &error)
                         : PS_PENDING;
        if (status != PS_PENDING && status != PS_OK)
            engine->stop.cause = error;
        if (status != PS_PENDING)
            stop_ask(&engine->stop, STOP_EXIT);
    }
}

/* ---- Stopping ---- */

static void drain(PsLoop *loop)
{
    uint64_t seconds = loop->process->settings->drain_seconds;
    PsTime end = time_after(g_get_monotonic_time(), time_from_seconds((double)seconds));
    PsError waiting;
    service_begin_drain(loop->service);
    while (drain_check(loop->service->engine, &waiting) != PS_OK) {
        if (g_get_monotonic_time() >= end) {
            g_warning("the drain failed after %" PRIu64 " s, so a shard may skip a step: %s", seconds,
                      waiting.message);
            break;
        }
        keep_time(loop, STOP_POLL);
    }
    service_end_drain(loop->service);
}

/* Waits for every operation that began before the stop, so that nothing is applied after the last snapshot.
 */
static void await_threads(void)
{
    PsMeterReading reading;
    for (PsTime now = g_get_monotonic_time(); meter_read(&reading), reading.busy_since <= now;)
        g_usleep(200);
}

static void await_answers(void)
{
    PsMeterReading reading;
    for (PsTime end = g_get_monotonic_time() + LAST_ANSWERS; g_get_monotonic_time() < end; g_usleep(200)) {
        meter_read(&reading);
        if (!parking_count() && !reading.n_busy && !health_is_watched() && !server_is_sending() &&
            !tcp_connection_any_is_sending())
            return;
    }
}

/* Returns whether psd is to exit. `saved` says how the save went. */
static bool stop(PsLoop *loop, PsError *saved)
{
    PsService *service = loop->service;
    bool tentative = service->engine->stop.requested != STOP_EXIT;
    if (!tentative)
        supervisor_stopping();
    g_info("stopping");
    drain(loop);
    health_wake_watchers();
    await_threads();
    supervisor_saving(true);
    if (service_save(service, saved) == PS_OK)
        *saved = (PsError){0};
    supervisor_saving(false);
    while (!service_resume(service)) {
        if (service->engine->stop.requested != STOP_EXIT) {
            keep_time(loop, STOP_POLL);
            continue;
        }
        if (tentative)
            supervisor_stopping();
        await_answers();
        return true;
    }
    g_warning("the shutdown is called off, and psd serves again: %s",
              saved->status ? saved->message : "the client has withdrawn it");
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

static PsStatus serve(const PsProcess *process, PsService *service, PsError *error)
{
    const PsSettings *settings = process->settings;
    g_autoptr(PsPoller) poller = NULL;
    TRY(poller_start(&service->engine->clock, service->clients->n_threads, &poller, error));
    g_autoptr(PsMetrics) metrics = NULL;
    if (settings->metrics) {
        TRY(metrics_start(service, settings->metrics, &metrics, error));
        fprintf(stderr, "metrics on %s\n", metrics_address(metrics));
    }
    PsLoop loop = {.process = process, .service = service, .poller = poller};
    g_auto(PsListener) listener = {0};
    TRY(open_ports(&loop, &listener, error));
    if (process->mpi)
        process->mpi->serve((PsMpiServer){adopt_ring, on_deserted, &loop});
    g_autoptr(PsFollowers) followers = NULL;
    if (followers_start(settings, service, server_address(loop.server), &followers, error) != PS_OK) {
        server_stop(loop.server);
        return error->status;
    }
    fprintf(stderr, "listening on %s\n", server_address(loop.server));
    supervisor_ready(server_address(loop.server));

    loop.ticked_at = g_get_monotonic_time();
    do
        serve_until_stop(&loop);
    while (!stop(&loop, error));
    g_clear_pointer(&followers, followers_stop);
    if (process->mpi)
        process->mpi->stop();
    server_stop(loop.server);
    return error->status ?: (*error = service->engine->stop.cause).status;
}

static PsStatus restore_and_serve(const PsProcess *process, PsError *error)
{
    const PsSettings *settings = process->settings;
    g_autoptr(PsService) service = service_new(settings->shard, settings->memory, settings->transport_memory,
                                               pools_new((unsigned)settings->n_workers));
    PsEngine *engine = service->engine;
    service->clients->n_threads = (unsigned)settings->n_threads;
    service->tls = process->tls;
    service->ring_budget.limit = settings->ring_memory;
    service->buffer_budget.limit = settings->buffer_memory;
    engine->clock.stopwatch = g_get_monotonic_time;
    thread_pool_start(engine->pools.workers);
    thread_pool_start(engine->pools.background);
    if (settings->paddle)
        service->paddle = paddle_new(service->checkpoints, settings->paddle,
                                     (uint32_t)settings->n_paddle_trainers, settings->max_message);
    service->clients->auth = process->auth;
    checkpoints_configure(service->checkpoints,
                          (PsCheckpointSettings){.directory = settings->data_directory,
                                                 .n_kept = (unsigned)settings->n_kept,
                                                 .full_every = (unsigned)settings->full_every});
    TRY(followers_add_jobs(settings, service, error));
    TRY(data_dir_open(service->checkpoints, error));
    engine->limits = settings->limits; /* only now, so that stored jobs load whatever the limits are */
    for (size_t i = 0; i < settings->declarations->len; i++)
        if (declaration_apply(&g_array_index(settings->declarations, PsConfigDeclaration, i), engine,
                              error) != PS_OK)
            return error_prefix(error, "%s", settings->config);
    return serve(process, service, error);
}

PsStatus process_run(const PsProcess *process, PsError *error)
{
    log_queue_start();
    supervisor_start();
    PsStatus status = restore_and_serve(process, error);
    supervisor_stop();
    log_queue_stop();
    return status;
}
