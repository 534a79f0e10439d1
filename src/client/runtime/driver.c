#include "client/runtime/driver.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include "common/base/thread.h"

#define DOZE MILLISECOND           /* until ps-io takes over calls that nobody waits for */
#define SLUMBER (50 * MILLISECOND) /* until ps-io takes over a client that has no calls */
#define SMALL (16 * KIB)           /* a lone call up to this size needs no help before it is waited for */
#define BURST ((PsTime)30)         /* calls that come within so many microseconds share frames */
#define BATCH (256 * KIB)          /* a burst is sent when it moves this many bytes */
#define LINGER ((PsTime)300)       /* microseconds after the last flush by which a burst is sent */

PsTime driver_now(const PsDriver *driver)
{
    return driver->schedule->transport->ops->now(driver->schedule->transport);
}

static void sleep_until(PsDriver *driver, PsTime time)
{
    struct timespec until = {time / SECOND, time % SECOND * 1000};
    if (time >= NEVER)
        pthread_cond_wait(&driver->changed, driver->lock);
    else
        pthread_cond_timedwait(&driver->changed, driver->lock, &until);
}

static void set_alarm(PsDriver *driver, PsTime delay)
{
    driver->alarm_is_near = delay < SLUMBER;
    if (driver->threaded)
        timerfd_settime(driver->alarm, 0, &(struct itimerspec){.it_value.tv_nsec = delay * 1000 + 1}, NULL);
}

void driver_hand_over(PsDriver *driver)
{
    if (!driver->alarm_is_near && !driver->n_waiters && !schedule_is_idle(driver->schedule))
        set_alarm(driver, DOZE);
}

static void kick(PsDriver *driver)
{
    driver->schedule->transport->ops->kick(driver->schedule->transport);
}

static PsTime flush(PsDriver *driver, PsTime now)
{
    driver->is_delegated = false;
    driver->n_unsent = 0;
    driver->flushed_at = now;
    PsTime due = driver->advance(driver->object, now);
    if (driver->polling && due < driver->polling_until)
        kick(driver);
    return due;
}

/* Waits for one round of events, and handles them. */
static void poll_once(PsDriver *driver, PsTime now, PsTime until)
{
    PsTransport *transport = driver->schedule->transport;
    driver->polling = true;
    driver->polling_until = until;
    bool eager = !driver->thread_polling;
    pthread_mutex_unlock(driver->lock);
    transport->ops->wait(transport, until - now, eager);
    pthread_mutex_lock(driver->lock);
    driver->polling = false;
    transport->ops->dispatch(transport);
}

static void wake_sleepers(PsDriver *driver)
{
    if (driver->n_sleepers)
        pthread_cond_broadcast(&driver->changed);
}

bool driver_await(PsDriver *driver, bool (*done)(const void *object), const void *object, PsTime deadline)
{
    if (done(object))
        return true;
    driver->n_waiters++;
    if (driver->alarm_is_near)
        set_alarm(driver, SLUMBER);
    for (bool tried = false;; tried = true) {
        PsTime now = driver_now(driver), due = flush(driver, now);
        if (done(object) || (tried && now >= deadline))
            break;
        if (!driver->polling) {
            poll_once(driver, now, MIN(due, deadline));
            continue;
        }
        driver->n_sleepers++;
        sleep_until(driver, deadline);
        driver->n_sleepers--;
    }
    driver->n_waiters--;
    driver->visited = true;
    wake_sleepers(driver); /* one of them drives now */
    driver_hand_over(driver);
    return done(object);
}

static bool is_idle(const void *schedule)
{
    return schedule_is_idle(schedule);
}

void driver_await_idle(PsDriver *driver)
{
    driver_await(driver, is_idle, driver->schedule, NEVER);
}

void driver_notify(PsDriver *driver)
{
    wake_sleepers(driver);
    if (driver->polling && !driver->thread_polling)
        kick(driver);
}

static bool is_only_call(const PsSchedule *schedule)
{
    return schedule->ordered.length + schedule->unordered.length <= 1;
}

void driver_submitted(PsDriver *driver, PsTime now, size_t size, bool urgent)
{
    bool burst = !urgent && now - driver->submitted_at < BURST && !is_only_call(driver->schedule);
    bool waited_for =
        driver->polling && !driver->thread_polling; /* another caller drives, and may sleep long */
    driver->submitted_at = now;
    driver->n_unsent += size;
    if (size > SMALL || !is_only_call(driver->schedule))
        driver_hand_over(driver);
    if (burst && !waited_for) {
        driver->visited = true; /* ps-io then dozes, and sends the rest if nobody comes to wait */
        if (driver->polling)
            kick(driver);
        if (driver->n_unsent < BATCH && now - driver->flushed_at < LINGER)
            return;
    }
    flush(driver, now);
    /* A transport learns only from a poll that a frame has left, or has been answered. */
    if (!driver->polling && driver->threaded && (burst || schedule_has_backlog(driver->schedule))) {
        poll_once(driver, now, now);
        flush(driver, now);
        wake_sleepers(driver);
    }
    driver->submitted_at = driver_now(driver);
    if (urgent && !driver->polling && !driver->n_waiters) {
        driver->visited = false;
        set_alarm(driver, 0);
    }
}

void driver_submitted_write(PsDriver *driver, PsTime now, size_t size)
{
    if (driver->is_delegated)
        return;
    if (size < MIN_BULK || !driver->threaded || driver->n_waiters) {
        driver_submitted(driver, now, size, false);
        return;
    }
    driver->is_delegated = true;
    driver->visited = false;
    if (driver->thread_polling)
        kick(driver);
    else
        driver_hand_over(driver);
}

void driver_hurry(PsDriver *driver)
{
    driver_submitted(driver, driver_now(driver), 0, true);
}

static void doze(PsDriver *driver)
{
    driver->visited = false;
    set_alarm(driver, driver->n_waiters || schedule_is_idle(driver->schedule) ? SLUMBER : DOZE);
    pthread_mutex_unlock(driver->lock);
    uint64_t n_expirations = 0;
    ssize_t n_read G_GNUC_UNUSED = read(driver->alarm, &n_expirations, sizeof n_expirations);
    pthread_mutex_lock(driver->lock);
}

static void *run_thread(void *object)
{
    PsDriver *driver = object;
    LOCK(driver->lock);
    while (!driver->stopping) {
        if (driver->visited || driver->polling || driver->n_waiters) {
            doze(driver);
            continue;
        }
        PsTime now = driver_now(driver), due = flush(driver, now);
        driver->thread_polling = true;
        poll_once(driver, now, due);
        driver->thread_polling = false;
        flush(driver, driver_now(driver));
        wake_sleepers(driver);
    }
    return NULL;
}

bool driver_start(PsDriver *driver, pthread_mutex_t *lock, PsSchedule *schedule, PsAdvance advance,
                  void *object, bool threaded)
{
    *driver = (PsDriver){.lock = lock,
                         .schedule = schedule,
                         .advance = advance,
                         .object = object,
                         .visited = true,
                         .alarm = threaded ? timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC) : -1};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&driver->changed, &monotonic);
    LOCK(lock);
    driver->threaded = driver->alarm >= 0 && thread_start(&driver->thread, "ps-io", run_thread, driver);
    return driver->threaded == threaded;
}

void driver_stop(PsDriver *driver)
{
    {
        LOCK(driver->lock);
        driver->stopping = true;
        set_alarm(driver, 0);
        if (driver->polling)
            kick(driver);
    }
    if (driver->threaded)
        pthread_join(driver->thread, NULL);
    if (driver->alarm >= 0)
        close(driver->alarm);
    driver->threaded = false;
}
