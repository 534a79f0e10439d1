/* psd. The main thread keeps the time and waits for a signal; the server's threads do the rest. */
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/mpi_module.h"
#include "server/engine/storage.h"
#include "server/frontend/grpc/server.h"
#include "server/frontend/rings/ring_server.h"
#include "server/settings.h"

static void log_line(const char *domain, GLogLevelFlags level, const char *message, void *settings)
{
    level &= G_LOG_LEVEL_MASK;
    if (level <= ((const PsSettings *)settings)->log_level)
        fprintf(stderr, "psd: %s%s\n", level < G_LOG_LEVEL_MESSAGE ? "warning: " : "", message);
}

static void tick_until(PsService *service, PsRingServer *rings, const sigset_t *signals)
{
    const struct timespec tick = {.tv_nsec = TICK * 1000};
    for (PsTime last = g_get_monotonic_time(); sigtimedwait(signals, NULL, &tick) < 0;) {
        PsTime now = g_get_monotonic_time();
        service_tick(service, now - last);
        ring_server_tick(rings);
        last = now;
    }
}

static void prepare_process(sigset_t *stops)
{
    sigemptyset(stops);
    sigaddset(stops, SIGTERM);
    sigaddset(stops, SIGINT);
    pthread_sigmask(SIG_BLOCK, stops, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    /* gRPC allocates what it receives. Memory that malloc gave back would fault in again for each frame. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);
    struct rlimit files; /* each connection is one */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

/* The MPI job says which shard this is. Its shards may share a host, so they have no default port. */
static PsStatus join_mpi(PsSettings *settings, const PsMpiModule **modulep, PsError *error)
{
    PsMpiPlace place;
    TRY(mpi_module_load(modulep, error));
    TRY((*modulep)->join(true, &place, error));
    if (settings->names_shard &&
        (settings->shard.index != place.index || settings->shard.count != place.n_shards))
        return error_set(error, PS_CONFLICT, "this is shard %u/%u of the MPI job; leave --shard out",
                         place.index, place.n_shards);
    settings->shard = (PsShard){place.index, place.n_shards};
    if (!settings->names_listen) {
        g_free(settings->listen);
        settings->listen = g_strdup("127.0.0.1:0");
    }
    return PS_OK;
}

static void stop_serving(void *unused)
{
    kill(getpid(), SIGTERM);
}

static PsStatus serve_until(const PsSettings *settings, PsService *service, const PsMpiModule *mpi,
                            const sigset_t *stops, PsError *error)
{
    g_autoptr(PsRingServer) rings = NULL;
    TRY(ring_server_start(service->peers, settings->n_threads, &rings, error));
    if (settings->transports.places[TRANSPORT_SHM])
        TRY(ring_server_listen(rings, error));
    PsServer *server = NULL;
    TRY(server_start(service, settings, &server, error));
    if (mpi)
        mpi->serve((PsMpiServer){ring_server_adopt, stop_serving, rings});
    fprintf(stderr, "listening on %s\n", server_address(server));
    tick_until(service, rings, stops);
    if (mpi)
        mpi->stop();
    server_stop(server);
    return PS_OK;
}

static PsStatus serve(PsSettings *settings, PsError *error)
{
    sigset_t stops;
    prepare_process(&stops);
    const PsMpiModule *mpi = NULL;
    if (settings->transports.places[TRANSPORT_MPI])
        TRY(join_mpi(settings, &mpi, error));
    g_autoptr(PsService) service = service_new(settings->shard, settings->memory);
    service->engine->storage = (PsStorage){settings->data_directory, settings->n_kept, settings->full_every};
    TRY(storage_open(service->engine, error));
    TRY(serve_until(settings, service, mpi, &stops, error));
    return storage_save_finals(service->engine, error);
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "");
    g_auto(PsSettings) settings = {0};
    PsError error;
    if (settings_parse(&settings, argv, &error) != PS_OK) {
        fprintf(stderr, "psd: %s\n", error.message);
        return 2;
    }
    if (settings.version) {
        puts("psd " PSD_VERSION);
        return 0;
    }
    g_log_set_default_handler(log_line, &settings);
    if (serve(&settings, &error) != PS_OK) {
        fprintf(stderr, "psd: %s\n", error.message);
        return 1;
    }
    return 0;
}
