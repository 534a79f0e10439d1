#include "server/engine/jobs/history.h"

void history_init(PsHistory *history)
{
    *history =
        (PsHistory){.generation = FIRST_GENERATION, .retired = g_array_new(false, true, sizeof(uint32_t))};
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

void history_note_restart(PsHistory *history)
{
    history->source = (PsSource){.restarted = true};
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

void image_history(PsImage *image, PsHistory *history, PsTime now)
{
    IMAGE_NUMBER(image, history->generation);
    IMAGE_NUMBER(image, history->source.checkpoint);
    IMAGE_NUMBER(image, history->source.restarted);
    IMAGE_NUMBER(image, history->source.rolled_back);
    IMAGE_STEP(image, history->last_run);
    IMAGE_NUMBER(image, history->was_sync);
    image_error(image, &history->last_failure);
    PsTime left = history->given_up_at ? CLAMP(history->given_up_at - now, 1, NEVER) : 0;
    IMAGE_UP_TO(image, left, NEVER);
    if (image_is_read(image))
        history->given_up_at = left ? now + left : 0;
}

void image_retired(PsImage *image, PsHistory *history)
{
    g_array_set_size(history->retired, (guint)image_number(image, history->retired->len, MAX_TRAINERS));
    for (size_t i = 0; i < history->retired->len; i++)
        IMAGE_NUMBER(image, g_array_index(history->retired, uint32_t, i));
}

void history_forget_failure(PsHistory *history)
{
    history->last_failure = (PsError){0};
}
