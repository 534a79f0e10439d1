#include "server/process.h"

#include <stdio.h>
#include <unistd.h>

#include "server/engine/storage.h"
#include "server/frontend/grpc/server.h"
#include "server/frontend/grpc/standard.h"
#include "server/frontend/meter.h"
#include "server/frontend/rings/ring_server.h"
#include "server/metrics/metrics.h"
#include "server/supervisor.h"

#define FAREWELL (2 * SECOND) /* for the last answers to leave */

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
    g_auto(PsGate) fresh = GATE_INIT;
    TRY(settings_parse(&settings, process->argv, error));
    TRY(gate_load(&fresh, settings.token_files, error));
    if (gate_is_open(&fresh) && !gate_is_open(process->gate))
        return error_set(error, PS_INVALID,
                         "with no file of tokens everybody would be admitted, which needs a restart");
    TRY(tls_load(process->tls, &settings.tls,
                 error)); /* the last that can fail, so that it is all or nothing */
    gate_swap(process->gate, &fresh);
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

/* Returns when it is time to stop; with a failure if that is because the last run failed. */
static PsStatus keep_time(const PsProcess *process, PsService *service, PsRingServer *rings, PsError *error)
{
    sigset_t signals = process_signals();
    for (PsTime last = g_get_monotonic_time(); !service->engine->stop_wanted;) {
        int signal = sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = TICK * 1000});
        if (signal == SIGHUP)
            reload(process);
        else if (signal > 0)
            break;
        PsTime now = g_get_monotonic_time();
        service_tick(service, now - last);
        ring_server_tick(rings);
        supervisor_tick();
        last = now;
        PsStatus status = process->settings->exit_when_done ? service_outcome(service, error) : PS_PENDING;
        if (status != PS_PENDING)
            return status;
    }
    return PS_OK;
}

/* ---- Stopping ---- */

/* Every piece of work that may have missed the stop ends, so that nothing is applied after the last snapshot.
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
    for (PsTime end = g_get_monotonic_time() + FAREWELL; g_get_monotonic_time() < end; g_usleep(200)) {
        meter_read(&reading);
        if (!reading.n_parked && !reading.n_busy && !health_is_watched() && !server_is_sending())
            return;
    }
}

static PsStatus stop(PsService *service, PsError *error)
{
    supervisor_stopping();
    g_info("stopping");
    service->engine->stopping = true;
    health_wake_watchers();
    service_wake_all(service);
    await_threads();
    PsStatus status = storage_save_finals(service->engine, error);
    engine_set_stopped(service->engine, status == PS_OK ? NULL : error);
    service_wake_all(service);
    await_answers();
    return status;
}

/* ---- Starting ---- */

static void on_deserted(void *object)
{
    kill(getpid(), SIGTERM);
}

static PsStatus serve(const PsProcess *process, PsService *service, PsError *error)
{
    const PsSettings *settings = process->settings;
    g_autoptr(PsRingServer) rings = NULL;
    TRY(ring_server_start(service->peers, service->n_threads, &rings, error));
    if (settings->transports.places[TRANSPORT_SHM])
        TRY(ring_server_listen(rings, error));
    g_autoptr(PsMetrics) metrics = NULL;
    if (settings->metrics) {
        TRY(metrics_start(service, settings->metrics, &metrics, error));
        fprintf(stderr, "metrics on %s\n", metrics_address(metrics));
    }
    PsServer *server = NULL;
    PsServerOptions options = {settings->listen, process->tls, settings->max_message,
                               settings->transport_memory};
    TRY(server_start(service, &options, &server, error));
    if (process->mpi)
        process->mpi->serve((PsMpiServer){ring_server_adopt, on_deserted, rings});
    fprintf(stderr, "listening on %s\n", server_address(server));
    supervisor_ready(server_address(server));

    PsError outcome;
    PsStatus ended = keep_time(process, service, rings, &outcome);
    PsStatus saved = stop(service, error);
    if (process->mpi)
        process->mpi->stop();
    server_stop(server);
    return saved != PS_OK || ended == PS_OK ? saved : (*error = outcome).status;
}

static PsStatus restore_and_serve(const PsProcess *process, PsError *error)
{
    const PsSettings *settings = process->settings;
    g_autoptr(PsService) service = service_new(settings->shard, settings->memory);
    PsEngine *engine = service->engine;
    service->n_threads = (unsigned)settings->n_threads;
    engine->stopwatch = g_get_monotonic_time;
    if (settings->paddle)
        service->paddle = paddle_new(engine, settings->paddle, (uint32_t)settings->n_paddle_trainers,
                                     settings->max_message);
    service->peers->gate = process->gate;
    engine->storage =
        (PsStorage){settings->data_directory, (unsigned)settings->n_kept, (unsigned)settings->full_every};
    TRY(storage_open(engine, error));
    engine->limits = settings->limits; /* what was stored opens whatever they are */
    for (size_t i = 0; i < settings->declarations->len; i++)
        if (declaration_apply(&g_array_index(settings->declarations, PsDeclaration, i), engine, error) !=
            PS_OK)
            return error_prefix(error, "%s", settings->config);
    return serve(process, service, error);
}

PsStatus process_run(const PsProcess *process, PsError *error)
{
    supervisor_start();
    PsStatus status = restore_and_serve(process, error);
    supervisor_stop();
    return status;
}
