/* psd. The main thread keeps the time and waits for a signal; the server's threads do the rest. */
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>

#include "server/engine/storage.h"
#include "server/frontend/grpc/server.h"
#include "server/settings.h"

static void log_line(const char *domain, GLogLevelFlags level, const char *message, void *settings)
{
    level &= G_LOG_LEVEL_MASK;
    if (level <= ((const PsSettings *)settings)->log_level)
        fprintf(stderr, "psd: %s%s\n", level < G_LOG_LEVEL_MESSAGE ? "warning: " : "", message);
}

static void tick_until(PsService *service, const sigset_t *signals)
{
    const struct timespec tick = {.tv_nsec = TICK * 1000};
    for (PsTime last = g_get_monotonic_time(); sigtimedwait(signals, NULL, &tick) < 0;) {
        PsTime now = g_get_monotonic_time();
        service_tick(service, now - last);
        last = now;
    }
}

static PsStatus serve(const PsSettings *settings, PsError *error)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
    /* gRPC allocates what it receives. Memory that malloc gave back would fault in again for each frame. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);

    g_autoptr(PsService) service = service_new(settings->shard, settings->memory);
    service->engine->storage = (PsStorage){settings->data_directory, settings->n_kept, settings->full_every};
    TRY(storage_open(service->engine, error));
    PsServer *server = NULL;
    TRY(server_start(service, settings->listen, settings->n_threads, &server, error));
    fprintf(stderr, "listening on %s\n", server_address(server));
    tick_until(service, &stops);
    server_stop(server);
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
