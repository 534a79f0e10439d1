/* Who waits for whom in a run, timed for the statistics and described for error messages.
 *
 * Whether a member waits depends on its own marks and on the run's *frontier*. A message moves one member,
 * and only that member's timers are set. The frontier moves about twice in a step, and then everybody's are.
 */
#include "server/engine/steps/run_private.h"

#define MAX_EXACT 64 /* members, up to which a wait is described afresh for each who asks */

/* ---- Timing ---- */

/* `*nowp` is 0 until the stopwatch has been read. */
static void timer_set(PsTimer *timer, bool is_on, const PsClock *clock, PsTime *nowp)
{
    if (timer->is_on == is_on)
        return;
    *nowp = *nowp ?: clock_read_stopwatch(clock);
    timer->total += timer->is_on ? *nowp - timer->since : 0;
    timer->since = *nowp;
    timer->is_on = is_on;
}

static PsTime timer_read(const PsTimer *timer, PsTime now)
{
    return timer->total + (timer->is_on ? now - timer->since : 0);
}

static void set_timers(const PsRun *run, PsRank *rank, PsTime *nowp)
{
    const PsFrontier *frontier = &run->frontier;
    int64_t step = rank->member.marks[MARK_STEP], barrier = rank->member.marks[MARK_BARRIER];
    bool is_ahead = rules_step_to_await(&run->info.rules, step) > frontier->readable_step ||
                    barrier > frontier->passed_barrier;
    bool is_behind = step < frontier->awaited_step || barrier < frontier->awaited_barrier;
    timer_set(&rank->waits, rank->member.state == MEMBER_ACTIVE && is_ahead, run->clock, nowp);
    timer_set(&rank->is_waited_for, member_is_awaited(&rank->member) && is_behind, run->clock, nowp);
}

void run_time_member(PsRun *run, uint32_t rank)
{
    set_timers(run, &run->ranks[rank], &(PsTime){0});
}

void run_time_waits(PsRun *run, int64_t job_step)
{
    PsFrontier frontier = {
        .readable_step = run_readable_step(run, job_step),
        .passed_barrier = run->passed[MARK_BARRIER],
        .awaited_step = run_awaited_step(run, job_step, histogram_highest(&run->awaited[MARK_STEP])),
        .awaited_barrier = histogram_highest(&run->awaited[MARK_BARRIER]),
    };
    if (memcmp(&frontier, &run->frontier, sizeof frontier) == 0)
        return;
    run->frontier = frontier;
    PsTime now = 0;
    for (uint32_t rank = 0; rank < run->n_ranks; rank++)
        set_timers(run, &run->ranks[rank], &now);
}

PsWaitTimes run_wait_times(const PsRun *run, uint32_t rank)
{
    PsTime now = clock_read_stopwatch(run->clock);
    return (PsWaitTimes){.waited = timer_read(&run->ranks[rank].waits, now),
                         .waited_for = timer_read(&run->ranks[rank].is_waited_for, now)};
}

PsTime run_timed(const PsRun *run)
{
    return clock_read_stopwatch(run->clock) - run->timed_since;
}

/* ---- Listing ---- */

/* The ranks for which the condition holds. The condition sees each as `member`. */
#define RANKS_WHERE(run, condition)                                  \
    ({                                                               \
        GArray *ranks = g_array_new(false, false, sizeof(uint32_t)); \
        for (uint32_t rank = 0; rank < (run)->n_ranks; rank++) {     \
            const PsMember *member = &(run)->ranks[rank].member;     \
            if (condition)                                           \
                g_array_append_val(ranks, rank);                     \
        }                                                            \
        ranks;                                                       \
    })

GArray *run_behind(const PsRun *run, PsMark mark, int64_t number)
{
    return RANKS_WHERE(run, member_is_awaited(member) && member->marks[mark] < number);
}

GArray *run_gone(PsRun *run)
{
    run->gone = run->gone ?: RANKS_WHERE(run, !member_is_awaited(member));
    return g_array_copy(run->gone);
}

GArray *run_retired(const PsRun *run)
{
    return RANKS_WHERE(run, member->state == MEMBER_COMPLETED || member->state == MEMBER_VACANT);
}

/* ---- Describing ---- */

/* "ranks 1 and 2 to GOAL (rank 2 has not connected)". */
static char *phrase_of(const PsRun *run, const GArray *ranks, const char *goal, bool names_absent)
{
    GString *text = g_string_new(NULL);
    text_append_ranks(text, (const uint32_t *)ranks->data, ranks->len);
    g_string_append_printf(text, " to %s", goal);

    g_autoptr(GArray) absent = g_array_new(false, false, sizeof(uint32_t));
    for (size_t i = 0; names_absent && i < ranks->len; i++)
        if (run_member(run, g_array_index(ranks, uint32_t, i))->state == MEMBER_EXPECTED)
            g_array_append_val(absent, g_array_index(ranks, uint32_t, i));
    if (absent->len) {
        g_string_append(text, " (");
        text_append_ranks(text, (const uint32_t *)absent->data, absent->len);
        g_string_append(text, absent->len == 1 ? " has not connected)" : " have not connected)");
    }
    return g_string_free(text, false);
}

static void append_phrase(GString *text, const char *phrase)
{
    g_string_append(text, text->len ? ", and for " : "waiting for ");
    g_string_append(text, phrase);
}

void run_describe_wait(const PsRun *run, const GArray *ranks, const char *goal, GString *text)
{
    g_autofree char *phrase = ranks->len ? phrase_of(run, ranks, goal, true) : NULL;
    if (phrase)
        append_phrase(text, phrase);
}

static char *make_phrase(const PsRun *run, unsigned kind, int64_t number)
{
    static const char *const goals[N_PHRASES] = {
        [MARK_BARRIER] = "reach the barrier",
        [MARK_COLLECTIVE] = "reach the all-reduce or broadcast",
        [MARK_JOIN] = "join",
        [PHRASE_CONNECT] = "connect",
        [PHRASE_END] = "end the run that is under way, or to be lost when the lease ends",
    };
    g_autoptr(GArray) behind = kind == PHRASE_CONNECT
                                   ? RANKS_WHERE(run, member->state == MEMBER_EXPECTED)
                                   : run_behind(run, kind < N_MARKS ? kind : MARK_STEP, number);
    g_autofree char *step_goal = g_strdup_printf("take step %" PRId64, number);
    return phrase_of(run, behind, goals[kind] ?: step_goal, kind != PHRASE_CONNECT);
}

static void describe(PsRun *run, unsigned kind, int64_t number, GString *text)
{
    PsCachedPhrase *cached = &run->phrases[kind];
    PsTime now = run->clock->now;
    if (!cached->text || cached->number != number || cached->made_at != now || run->n_ranks <= MAX_EXACT) {
        g_free(cached->text);
        *cached = (PsCachedPhrase){.number = number, .made_at = now, .text = make_phrase(run, kind, number)};
    }
    append_phrase(text, cached->text);
}

void run_describe_mark_wait(PsRun *run, PsMark mark, int64_t number, GString *text)
{
    if (histogram_lowest(&run->awaited[mark]) < number)
        describe(run, mark, number, text);
}

void run_describe_connect_wait(PsRun *run, GString *text)
{
    if (run->counts[MEMBER_EXPECTED])
        describe(run, PHRASE_CONNECT, 0, text);
}

void run_describe_end_wait(PsRun *run, GString *text)
{
    if (!run_is_over(run))
        describe(run, PHRASE_END, INT64_MAX, text);
}
