#include "server/supervisor.h"

#include <semaphore.h>
#include <systemd/sd-daemon.h>

#include "server/checkpoint/files.h"
#include "server/frontend/meter.h"

#define EXTENSION (120 * SECOND) /* from the last sign of progress */

static pthread_t thread;
static bool started;
static sem_t ends;
static uint64_t watchdog; /* its patience in microseconds; 0 if there is none */
static atomic_bool serving;
static _Atomic PsTime ticked_at;

/* A thread counts as stuck after half the watchdog's patience, which then runs out by itself. */
static void feed_watchdog(void)
{
    PsMeterReading reading;
    meter_read(&reading);
    PsTime stuck_for = g_get_monotonic_time() - MIN(reading.busy_since, ticked_at);
    if (!serving || stuck_for < MAX((PsTime)watchdog / 2, 500 * MILLISECOND))
        sd_notify(false, "WATCHDOG=1");
    else
        g_warning("a thread has been stuck for %.1f s, so the watchdog is not fed",
                  time_to_seconds(stuck_for));
}

static void *watch(void *unused)
{
    PsTime interval = MIN((PsTime)watchdog / 4 ?: SECOND, SECOND / 4);
    for (uint64_t n_bytes = 0;;) {
        PsTime until = g_get_monotonic_time() + interval;
        if (sem_clockwait(&ends, CLOCK_MONOTONIC,
                          &(struct timespec){until / SECOND, until % SECOND * 1000}) == 0)
            return NULL;
        if (watchdog)
            feed_watchdog();
        if (!serving && n_bytes != files_bytes_moved())
            sd_notifyf(false, "EXTEND_TIMEOUT_USEC=%" PRId64, EXTENSION);
        n_bytes = files_bytes_moved();
    }
}

void supervisor_start(void)
{
    if (sd_notifyf(false, "STATUS=starting\nEXTEND_TIMEOUT_USEC=%" PRId64, EXTENSION) <= 0)
        return;
    sd_watchdog_enabled(false, &watchdog);
    sem_init(&ends, false, 0);
    started = pthread_create(&thread, NULL, watch, NULL) == 0;
}

void supervisor_ready(const char *address)
{
    supervisor_tick();
    serving = true;
    sd_notifyf(false, "READY=1\nSTATUS=listening on %s", address);
}

void supervisor_reloading(void)
{
    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, (PsTime)g_get_monotonic_time());
}

void supervisor_reloaded(const char *outcome)
{
    g_autofree char *line = g_strdelimit(g_strdup(outcome), "\n", ' ');
    sd_notifyf(false, "READY=1\nSTATUS=%s", line);
}

void supervisor_tick(void)
{
    ticked_at = g_get_monotonic_time();
}

void supervisor_stopping(void)
{
    serving = false;
    sd_notifyf(false, "STOPPING=1\nSTATUS=stopping\nEXTEND_TIMEOUT_USEC=%" PRId64, EXTENSION);
}

void supervisor_stop(void)
{
    if (!started)
        return;
    sem_post(&ends);
    pthread_join(thread, NULL);
}
