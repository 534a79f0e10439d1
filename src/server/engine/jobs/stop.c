#include "server/engine/jobs/stop.h"

void stop_ask(PsStop *stop, PsStopKind kind)
{
    LOCK(&stop->lock);
    stop->requested = MAX(stop->requested, kind);
}

PsStatus stop_request(PsStop *stop, PsStopKind kind, uint64_t client, uint64_t *awaitedp, PsError *error)
{
    LOCK(&stop->lock);
    if (!*awaitedp) {
        *awaitedp = stop->n_saves + !stop->saved;
        stop->requester = client;
        stop->requested = MAX(stop->requested, kind);
    }
    if (stop->n_saves < *awaitedp)
        return PS_PENDING;
    *awaitedp = 0;
    return error_pass(error, &stop->outcome);
}

void stop_withdraw(PsStop *stop)
{
    LOCK(&stop->lock);
    if (stop->requested == STOP_TENTATIVE)
        stop->requested = STOP_NONE;
}

void stop_announce(PsStop *stop)
{
    stop->n_changes++;
    wait_queue_wake(&stop->waiters);
}

void stop_begin_drain(PsStop *stop)
{
    LOCK(&stop->lock);
    stop->drain = ++stop->n_drains;
    stop_announce(stop);
}

void stop_end_drain(PsStop *stop)
{
    stop->stopping = true;
    stop_announce(stop);
}

void stop_end_save(PsStop *stop, const PsError *error)
{
    LOCK(&stop->lock);
    stop->n_saves++;
    stop->outcome = error ? *error : (PsError){0};
    stop->saved = !error || stop->requested == STOP_EXIT;
    if (!stop->saved)
        stop->requested = STOP_NONE;
    stop_announce(stop);
}

bool stop_resume(PsStop *stop)
{
    LOCK(&stop->lock);
    if (stop->saved && stop->requested != STOP_NONE)
        return false;
    stop->saved = false;
    stop->drain = 0;
    stop->stopping = false;
    stop_announce(stop);
    return true;
}
