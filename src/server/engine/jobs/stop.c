#include "server/engine/jobs/stop.h"

void stop_wish(PsStop *stop, PsWish wish)
{
    LOCK(&stop->lock);
    stop->wish = MAX(stop->wish, wish);
}

PsStatus stop_request(PsStop *stop, PsWish wish, uint64_t client, uint64_t *awaitedp, PsError *error)
{
    LOCK(&stop->lock);
    if (!*awaitedp) {
        *awaitedp = stop->n_saves + !stop->saved;
        stop->wisher = client;
        stop->wish = MAX(stop->wish, wish);
    }
    if (stop->n_saves < *awaitedp)
        return PS_PENDING;
    *awaitedp = 0;
    return (*error = stop->outcome).status;
}

void stop_withdraw(PsStop *stop)
{
    LOCK(&stop->lock);
    if (stop->wish == WISH_TENTATIVE)
        stop->wish = WISH_NONE;
}

void stop_begin_drain(PsStop *stop)
{
    LOCK(&stop->lock);
    stop->drain = ++stop->n_drains;
}

void stop_end_save(PsStop *stop, const PsError *error)
{
    LOCK(&stop->lock);
    stop->n_saves++;
    stop->outcome = error ? *error : (PsError){0};
    stop->saved = !error || stop->wish == WISH_EXIT;
    if (!stop->saved)
        stop->wish = WISH_NONE;
}

bool stop_resume(PsStop *stop)
{
    LOCK(&stop->lock);
    if (stop->saved && stop->wish != WISH_NONE)
        return false;
    stop->saved = false;
    stop->drain = 0;
    stop->stopping = false;
    return true;
}
