#include "server/engine/jobs/maintenance.h"

#define HOLD (10 * SECOND) /* after so long, training goes on and the checkpoint fails */

struct PsMaintenance {
    PsActivity activity;
    uint64_t ticket;
    int64_t hold_step;
    PsTime hold_until;
    PsContents contents;
    const void *loader;
    PsWaitQueue waiters;
};

PsMaintenance *maintenance_new(void)
{
    return g_new0(PsMaintenance, 1);
}

void maintenance_free(PsMaintenance *maintenance)
{
    g_free(maintenance);
}

PsStatus maintenance_await(PsMaintenance *maintenance, PsWaiter *waiter)
{
    return wait_queue_add(&maintenance->waiters, waiter, 0);
}

PsActivity maintenance_activity(const PsMaintenance *maintenance)
{
    return maintenance->activity;
}

bool maintenance_is(const PsMaintenance *maintenance, PsActivity activity, uint64_t ticket)
{
    return maintenance->activity == activity && maintenance->ticket == ticket;
}

bool maintenance_is_working(const PsMaintenance *maintenance)
{
    return maintenance->activity != ACTIVITY_NONE && maintenance->activity != ACTIVITY_HOLDING;
}

bool maintenance_is_idle(const PsMaintenance *maintenance)
{
    return maintenance->activity == ACTIVITY_NONE && !maintenance->loader;
}

void maintenance_set(PsMaintenance *maintenance, PsActivity activity, uint64_t ticket)
{
    if (maintenance->activity != ACTIVITY_NONE)
        wait_queue_wake(&maintenance->waiters);
    maintenance->activity = activity;
    maintenance->ticket = ticket;
}

void maintenance_hold_at(PsMaintenance *maintenance, int64_t step)
{
    maintenance->hold_step = step;
}

void maintenance_renew_hold(PsMaintenance *maintenance, PsTime now)
{
    maintenance->hold_until = now + HOLD;
}

bool maintenance_hold_has_lapsed(const PsMaintenance *maintenance, PsTime now)
{
    return maintenance->activity == ACTIVITY_HOLDING && now > maintenance->hold_until;
}

int64_t maintenance_step_limit(const PsMaintenance *maintenance, int64_t job_step)
{
    if (maintenance->activity == ACTIVITY_HOLDING)
        return maintenance->hold_step;
    return maintenance->activity == ACTIVITY_ALTERING ? job_step : INT64_MAX;
}

PsContents maintenance_contents(const PsMaintenance *maintenance)
{
    return maintenance->contents;
}

const void *maintenance_loader(const PsMaintenance *maintenance)
{
    return maintenance->loader;
}

void maintenance_begin_loading(PsMaintenance *maintenance, const void *loader)
{
    maintenance->contents = CONTENTS_LOADING;
    maintenance->loader = loader;
}

void maintenance_end_loading(PsMaintenance *maintenance, bool is_whole)
{
    maintenance->contents = is_whole ? CONTENTS_WHOLE : CONTENTS_INCOMPLETE;
    maintenance->loader = NULL;
    wait_queue_wake(&maintenance->waiters);
}
