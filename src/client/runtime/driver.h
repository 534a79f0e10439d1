/* Which thread does a client's I/O. To *drive* is to advance the schedule, sleep in the transport's wait(),
 * and dispatch what came. Handing work to another thread costs tens of microseconds, so a caller that has to
 * wait anyway drives. The client's own thread, ps-io, dozes while callers come by often, and takes over when
 * they do not, which also keeps the lease through a long computation.
 *
 * One thread at a time is in wait(), and it alone has released the client's lock. Other callers that wait
 * sleep on `changed`. Whichever thread dispatches an answer also ends its call, under the lock, whoever made
 * the call. A thread that stops driving wakes the sleepers, so that one of them goes on. Any thread may send
 * frames, since that needs only the lock.
 *
 * All functions but driver_start(), driver_stop() and driver_now() expect the lock to be held. */
#pragma once

#include "client/core/schedule.h"

/* Calls schedule_advance(), and advances whatever the client has built on the schedule. */
typedef PsTime (*PsAdvance)(void *object, PsTime now);

typedef struct {
    pthread_mutex_t *lock;
    PsSchedule *schedule;
    PsAdvance advance;
    void *object;           /* for advance() */
    pthread_cond_t changed; /* for callers that wait while another thread drives */
    int alarm;              /* the timerfd on which ps-io dozes; it can be put off without waking ps-io */
    bool alarm_is_near;
    pthread_t thread;
    bool threaded, stopping;

    bool polling;        /* some thread is in the transport's wait() */
    bool thread_polling; /* the thread in wait() is ps-io */
    PsTime polling_until;
    unsigned n_waiters;  /* callers in driver_await() */
    unsigned n_sleepers; /* those of them that sleep on `changed` */
    bool visited;        /* a caller has driven or submitted since ps-io began to doze */
    bool is_delegated;   /* ps-io has been asked for the next flush */
    size_t n_unsent;     /* about how many bytes were submitted since the last flush */
    PsTime submitted_at, flushed_at;
} PsDriver;

/* Without a thread, nothing happens except in driver_await(). Returns false if the thread cannot start. */
bool driver_start(PsDriver *driver, pthread_mutex_t *lock, PsSchedule *schedule, PsAdvance advance,
                  void *object, bool threaded);
void driver_stop(PsDriver *driver);

PsTime driver_now(const PsDriver *driver);

/* Drives or sleeps until `done` holds or the deadline passes. Releases the lock meanwhile. Returns whether
 * `done` holds. */
bool driver_await(PsDriver *driver, bool (*done)(const void *object), const void *object, PsTime deadline);
/* Likewise until the schedule has no calls. */
void driver_await_idle(PsDriver *driver);
/* The caller goes back to its own work, so ps-io is to take over soon if calls are left. */
void driver_hand_over(PsDriver *driver);
/* Something that a waiter may wait for has changed. */
void driver_notify(PsDriver *driver);
/* A call that moves about `size` bytes was submitted. It leaves at once if `urgent`, or if it is not part of
 * a burst. */
void driver_submitted(PsDriver *driver, PsTime now, size_t size, bool urgent);
/* In place of driver_submitted(), for a write whose values have to be copied. A large write, and the writes
 * behind it, are left to ps-io so that the caller can compute. They leave sooner if the caller waits, or
 * makes another kind of call. */
void driver_submitted_write(PsDriver *driver, PsTime now, size_t size);
/* Something has changed that is to be acted on at once, also if nobody waits. */
void driver_hurry(PsDriver *driver);
