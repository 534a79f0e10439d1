#include "server/base/waiting.h"

typedef struct {
    GList in_queue, in_waiter;
    PsWaitQueue *queue;
    PsWaiter *waiter;
    int64_t key;
} PsWaitLink;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_link_to(const GList *node, const PsWaitQueue *queue, int64_t key)
{
    const PsWaitLink *link = node ? node->data : NULL;
    return link && link->queue == queue && link->key == key;
}

PsStatus wait_queue_add(PsWaitQueue *queue, PsWaiter *waiter, int64_t key)
{
    if (!waiter)
        return PS_PENDING;
    LOCK(&lock);
    waiter->last_queue = queue;
    waiter->last_key = key;
    /* A second link to the same thing does no harm, so only the likely ones are looked for. */
    if (is_link_to(waiter->links.head, queue, key) || is_link_to(waiter->links.tail, queue, key))
        return PS_PENDING;
    PsWaitLink *link = g_new(PsWaitLink, 1);
    *link = (PsWaitLink){.queue = queue, .waiter = waiter, .key = key};
    queue_append(&queue->links, &link->in_queue, link);
    queue_append(&waiter->links, &link->in_waiter, link);
    queue->is_used = true;
    return PS_PENDING;
}

static void remove_links(PsWaiter *waiter)
{
    waiter->last_queue = NULL;
    for (PsWaitLink *link; (link = queue_shift(&waiter->links)); g_free(link))
        queue_unlink(&link->queue->links, &link->in_queue);
}

void wait_queue_wake_range(PsWaitQueue *queue, int64_t lowest, int64_t highest)
{
    if (!queue->is_used)
        return;
    LOCK(&lock);
    /* `passed` has a key outside the range, but may be a link of a waiter that is woken by a later one. */
    for (GList *passed = NULL, *node; (node = passed ? passed->next : queue->links.head);) {
        const PsWaitLink *link = node->data;
        if (link->key < lowest || link->key > highest) {
            passed = node;
            continue;
        }
        PsWaiter *waiter = link->waiter;
        while (passed && ((PsWaitLink *)passed->data)->waiter == waiter)
            passed = passed->prev;
        remove_links(waiter);
        waiter->wake(waiter->object);
    }
    queue->is_used = queue->links.length > 0;
}

void waiter_cancel(PsWaiter *waiter)
{
    LOCK(&lock);
    remove_links(waiter);
}

static void wake_sleeper(void *sleeper)
{
    sem_post(&((PsSleeper *)sleeper)->woken);
}

void sleeper_init(PsSleeper *sleeper)
{
    sleeper->waiter = (PsWaiter){.wake = wake_sleeper, .object = sleeper};
    sem_init(&sleeper->woken, false, 0);
}

void sleeper_sleep(PsSleeper *sleeper)
{
    while (sem_wait(&sleeper->woken) != 0)
        continue;
}

void sleeper_clear(PsSleeper *sleeper)
{
    waiter_cancel(&sleeper->waiter);
    sem_destroy(&sleeper->woken);
}
