/* How long a run's trainers wait and are waited for, on a time that the test makes up. */
#include "server/engine/steps/run.h"
#include "support/harness.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsRun, run_free)

/* Three trainers, at the time 1000. */
static PsRun *begin(PsMode mode, uint32_t staleness)
{
    PsRun *run = run_new(1, &(PsRules){3, mode, staleness}, 0, 0);
    for (uint32_t rank = 0; rank < 3; rank++)
        run->members[rank].state = MEMBER_ACTIVE;
    run_time_waits(run, 0, 1000);
    return run;
}

static void reach(PsRun *run, uint32_t rank, int64_t step, PsTime now)
{
    run->members[rank].step = step;
    run_time_waits(run, 0, now);
}

#define CHECK_TIMES(field, first, second, third)  \
    do {                                          \
        CHECK_INT(run->members[0].field, first);  \
        CHECK_INT(run->members[1].field, second); \
        CHECK_INT(run->members[2].field, third);  \
    } while (0)

TEST(in_a_sync_step_all_wait_for_the_update_and_only_the_late_are_waited_for)
{
    g_autoptr(PsRun) run = begin(MODE_SYNC, 0);
    reach(run, 0, 1, 1010);
    reach(run, 1, 1, 1013);
    reach(run, 2, 1, 1050);
    run_time_waits(run, 1, 1055); /* it is applied */
    run_time_waits(run, 1, 2000);
    CHECK_TIMES(waited, 45, 42, 5);
    CHECK_TIMES(waited_for, 0, 3, 40);
    CHECK_INT(run->timed, 1000);
}

TEST(in_a_stale_run_only_a_lead_beyond_the_bound_is_a_wait)
{
    g_autoptr(PsRun) run = begin(MODE_STALE, 2);
    reach(run, 0, 2, 1010);
    reach(run, 1, 1, 1020);
    reach(run, 0, 3, 1030);
    reach(run, 2, 1, 1037);
    run_time_waits(run, 0, 2000);
    CHECK_TIMES(waited, 7, 0, 0);
    CHECK_TIMES(waited_for, 0, 0, 7);
}

TEST(in_an_async_run_only_barriers_are_waits)
{
    g_autoptr(PsRun) run = begin(MODE_ASYNC, 0);
    reach(run, 0, 100, 1010);
    for (uint32_t rank = 0; rank < 3; rank++) {
        run->members[rank].barriers = 1;
        run_pass_barriers(run);
        run_time_waits(run, 100, 1100 + 10 * (PsTime)rank);
    }
    run_time_waits(run, 100, 2000);
    CHECK_TIMES(waited, 20, 10, 0);
    CHECK_TIMES(waited_for, 0, 10, 20);
}

TEST(a_trainer_that_has_completed_neither_waits_nor_is_waited_for)
{
    g_autoptr(PsRun) run = begin(MODE_SYNC, 0);
    reach(run, 0, 1, 1010);
    reach(run, 1, 1, 1010);
    run_complete(run, 1);
    run_complete(run, 2);
    run_time_waits(run, 0, 1014);
    run_time_waits(run, 1, 1020);
    CHECK_TIMES(waited, 10, 4, 0);
    CHECK_TIMES(waited_for, 0, 0, 4);
}
