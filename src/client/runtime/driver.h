/* Who does a client's I/O. Handing work to another thread costs tens of microseconds, so a caller that waits
 * anyway *drives* the transport itself. The client's own thread dozes while callers come by often, and takes
 * over when they do not, which also keeps the lease through a long computation.
 *
 * All functions but the first two expect the lock to be held. */
#pragma once

#include "client/core/schedule.h"

/* As schedule_advance(), with whatever its owner builds on the schedule. */
typedef PsTime (*PsAdvance)(PsSchedule *schedule, PsTime now);

typedef struct {
    pthread_mutex_t *lock;
    PsSchedule *schedule;
    PsAdvance advance;
    pthread_cond_t changed; /* for callers that wait while another thread drives */
    int alarm; /* a timer for the driver's own thread, which can be put off without waking that */
    bool alarm_is_near;
    pthread_t thread;
    bool threaded, stopping;

    bool polling;        /* some thread is in the transport's wait() */
    bool thread_polling; /* and it is the driver's own */
    PsTime polling_until;
    unsigned n_waiters, n_sleepers;
    bool visited;    /* by a caller, since the thread began to doze */
    size_t n_unsent; /* about how many bytes were submitted since the last flush */
    PsTime submitted_at, flushed_at;
} PsDriver;

/* Without a thread, nothing happens except in driver_await(). Returns false if the thread cannot start. */
bool driver_start(PsDriver *driver, pthread_mutex_t *lock, PsSchedule *schedule, PsAdvance advance,
                  bool threaded);
void driver_stop(PsDriver *driver);

PsTime driver_now(const PsDriver *driver);

/* Lets go of the lock until `done` holds or the deadline passes. Returns whether it holds. */
bool driver_await(PsDriver *driver, bool (*done)(const void *object), const void *object, PsTime deadline);
/* Likewise until the schedule has no calls. */
void driver_await_idle(PsDriver *driver);
/* A caller goes back to its own work, and leaves calls behind that need looking after. */
void driver_hand_over(PsDriver *driver);
/* Something that a waiter may wait for has changed. */
void driver_notify(PsDriver *driver);
/* A call that moves about so many bytes was submitted. It leaves at once if `urgent`, or if it is not part of
 * a burst. */
void driver_submitted(PsDriver *driver, PsTime now, size_t size, bool urgent);
/* Something has changed that is to be acted on at once, also if nobody waits. */
void driver_hurry(PsDriver *driver);
