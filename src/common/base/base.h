/* What every file needs: GLib, scoped locks, intrusive queues and units of time.
 *
 * Locks are pthread's and atomics are C11's, because ThreadSanitizer cannot see GLib's. The public header
 * is here for its enums, which are the whole project's vocabulary. */
#pragma once

#include <glib.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include <psclient.h>

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN); /* tensors and records travel as they lie in memory */

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* Microseconds on a monotonic clock. */
typedef int64_t PsTime;

#define MILLISECOND ((PsTime)1000)
#define SECOND ((PsTime)1000000)
#define NEVER (INT64_MAX / 4) /* leaves room to add */

/* PS_FOREVER, and anything else that is negative or beyond reach, is NEVER. */
static inline PsTime time_from_seconds(double seconds)
{
    return seconds >= 0 && seconds < 1e9 ? (PsTime)(seconds * 1e6) : NEVER;
}

static inline PsTime time_after(PsTime now, PsTime timeout)
{
    return MIN(now + timeout, NEVER);
}

static inline double time_to_seconds(PsTime time)
{
    return time >= NEVER ? PS_FOREVER : (double)time / 1e6;
}

static inline void mutex_unlockp(pthread_mutex_t **mutexp)
{
    pthread_mutex_unlock(*mutexp);
}

/* Holds the mutex until the end of the scope. */
#define LOCK(mutex)                                                                             \
    __attribute__((cleanup(mutex_unlockp), unused)) pthread_mutex_t *G_PASTE(guard, __LINE__) = \
        (pthread_mutex_lock(mutex), (mutex))

/* Returns any status but PS_OK to the caller. */
#define TRY(expression)                \
    do {                               \
        PsStatus tried = (expression); \
        if (tried != PS_OK)            \
            return tried;              \
    } while (0)

/* GQueues hold objects by a GList embedded in them, so queueing allocates nothing. A call passes through
 * several, and GLib's own functions for them are not inline. */
static inline void queue_append(GQueue *queue, GList *node, void *object)
{
    *node = (GList){object, NULL, queue->tail};
    *(queue->tail ? &queue->tail->next : &queue->head) = node;
    queue->tail = node;
    queue->length++;
}

/* Returns the node's object. */
static inline void *queue_unlink(GQueue *queue, GList *node)
{
    *(node->prev ? &node->prev->next : &queue->head) = node->next;
    *(node->next ? &node->next->prev : &queue->tail) = node->prev;
    queue->length--;
    return node->data;
}

static inline void *queue_first(const GQueue *queue)
{
    return queue->head ? queue->head->data : NULL;
}

static inline void *queue_shift(GQueue *queue)
{
    return queue->head ? queue_unlink(queue, queue->head) : NULL;
}

/* The body may unlink `node`, and no other. */
#define QUEUE_EACH(node, queue)                                                                  \
    for (GList * (node) = (queue)->head, *following; (node) && (following = (node)->next, true); \
         (node) = following)

/* A random number other than 0, which stands for "none" in identities. It comes from the system, since the
 * children of a fork would all draw the same from GLib. */
static inline uint64_t random_identity(void)
{
    uint64_t identity = 0;
    if (getrandom(&identity, sizeof identity, 0) != sizeof identity)
        g_error("the system has no random numbers");
    return identity | 1;
}
