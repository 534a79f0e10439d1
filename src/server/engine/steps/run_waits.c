/* Who waits for whom in a run: the part of run.h that decides a read's wait, and times and describes waits.
 */
#include "server/engine/steps/run.h"

/* The step that all must have taken before a trainer at this one may read. */
static int64_t needed_step(const PsRun *run, int64_t job_step, int64_t step)
{
    if (run->rules.mode == MODE_SYNC)
        return step > job_step ? job_step + 1 : 0;
    return run->rules.mode == MODE_STALE ? step - run->rules.staleness : 0;
}

int64_t run_awaited_step(const PsRun *run, int64_t job_step, int64_t reader_step)
{
    int64_t needed = needed_step(run, job_step, reader_step);
    if (run->rules.mode != MODE_STALE)
        return needed;
    for (uint32_t rank = 0; rank < run->n_members; rank++)
        if (member_is_awaited(&run->members[rank]) && run->members[rank].step < needed)
            return needed;
    return 0;
}

void run_time_waits(PsRun *run, int64_t job_step, PsTime now)
{
    PsTime elapsed = run->is_timed ? now - run->timed_at : 0;
    run->is_timed = true;
    run->timed_at = now;
    run->timed += elapsed;

    int64_t slowest = INT64_MAX, fastest = 0, barrier = 0;
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        const PsMember *member = &run->members[rank];
        if (member_is_awaited(member))
            slowest = MIN(slowest, member->step);
        if (member->state == MEMBER_ACTIVE) {
            fastest = MAX(fastest, member->step);
            barrier = MAX(barrier, member->barriers);
        }
    }
    int64_t reached = run->rules.mode == MODE_SYNC ? job_step : slowest;
    int64_t awaited = needed_step(run, job_step, fastest);
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        PsMember *member = &run->members[rank];
        member->waited += member->waits ? elapsed : 0;
        member->waited_for += member->is_waited_for ? elapsed : 0;
        member->waits =
            member->state == MEMBER_ACTIVE &&
            (needed_step(run, job_step, member->step) > reached || member->barriers > run->barriers);
        member->is_waited_for =
            member_is_awaited(member) && (member->step < awaited || member->barriers < barrier);
    }
}

int64_t run_leading_step(const PsRun *run)
{
    int64_t step = 0;
    for (uint32_t rank = 0; rank < run->n_members; rank++)
        step = MAX(step, run->members[rank].step);
    return step;
}

/* The ranks for which the condition holds. That sees each as `member`. */
#define RANKS_WHERE(run, condition)                                  \
    ({                                                               \
        GArray *ranks = g_array_new(false, false, sizeof(uint32_t)); \
        for (uint32_t rank = 0; rank < (run)->n_members; rank++) {   \
            const PsMember *member = &(run)->members[rank];          \
            if (condition)                                           \
                g_array_append_val(ranks, rank);                     \
        }                                                            \
        ranks;                                                       \
    })

GArray *run_behind_step(const PsRun *run, int64_t step)
{
    return RANKS_WHERE(run, member_is_awaited(member) && member->step < step);
}

GArray *run_behind_barrier(const PsRun *run, int64_t barrier)
{
    return RANKS_WHERE(run, member_is_awaited(member) && member->barriers < barrier);
}

GArray *run_behind_round(const PsRun *run, PsSeries series, int64_t round)
{
    return RANKS_WHERE(run, member_is_awaited(member) && member->rounds[series] < round);
}

GArray *run_expected(const PsRun *run)
{
    return RANKS_WHERE(run, member->state == MEMBER_EXPECTED);
}

GArray *run_gone(const PsRun *run)
{
    return RANKS_WHERE(run, !member_is_awaited(member));
}

GArray *run_retired(const PsRun *run)
{
    return RANKS_WHERE(run, member->state == MEMBER_COMPLETED || member->state == MEMBER_VACANT);
}

void run_describe_wait(const PsRun *run, const GArray *ranks, const char *goal, GString *text)
{
    if (!ranks->len)
        return;
    g_string_append(text, text->len ? ", and for " : "waiting for ");
    text_append_ranks(text, (const uint32_t *)ranks->data, ranks->len);
    g_string_append_printf(text, " to %s", goal);

    g_autoptr(GArray) absent = g_array_new(false, false, sizeof(uint32_t));
    for (size_t i = 0; i < ranks->len; i++)
        if (run->members[g_array_index(ranks, uint32_t, i)].state == MEMBER_EXPECTED)
            g_array_append_val(absent, g_array_index(ranks, uint32_t, i));
    if (absent->len && !g_str_equal(goal, "connect")) {
        g_string_append(text, " (");
        text_append_ranks(text, (const uint32_t *)absent->data, absent->len);
        g_string_append(text, absent->len == 1 ? " has not connected)" : " have not connected)");
    }
}
