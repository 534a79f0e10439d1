#include "server/engine/jobs/history.h"

void history_init(PsHistory *history)
{
    *history =
        (PsHistory){.generation = FIRST_GENERATION, .retired = g_array_new(false, false, sizeof(uint32_t))};
}

void history_clear(PsHistory *history)
{
    g_array_unref(history->retired);
}

void history_start_afresh(PsHistory *history)
{
    history->generation++;
    history->was_sync = false;
    history->source = (PsSource){0};
}

uint64_t history_begin_run(PsHistory *history, uint64_t number, const PsRules *rules)
{
    history_start_afresh(history);
    history->last_run = number;
    history->was_sync = rules->mode == MODE_SYNC;
    return history->generation;
}

void history_end_run(PsHistory *history, const PsRun *run, PsTime now)
{
    g_array_unref(history->retired);
    history->retired = run_retired(run);
    history->last_failure = *run_failure(run);
    /* An elastic run also ends, with no failure, when all its trainers are lost. */
    bool completed = run_count(run, MEMBER_COMPLETED) && history->last_failure.status == PS_OK;
    history->given_up_at = completed ? 0 : now + run_info(run)->rules.join_timeout;
    history->generation++;
}

void history_end_restore(PsHistory *history)
{
    history->generation++;
}

void history_set_source(PsHistory *history, PsSource source)
{
    history->source = source;
}

void history_forget_failure(PsHistory *history)
{
    history->last_failure = (PsError){0};
}
