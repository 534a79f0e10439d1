/* How long a run's trainers wait and are waited for, on a time that the test makes up. */
#include "server/engine/steps/run.h"
#include "support/harness.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsRun, run_free)

static PsBudget budget = {.limit = MIB, .lock = PTHREAD_MUTEX_INITIALIZER};
static PsClock made_up;
static PsLease leases[3];

static void time_at(PsRun *run, int64_t job_step, PsTime now)
{
    made_up.now = now;
    run_time_waits(run, job_step);
}

/* Three trainers, at the time 1000. */
static PsRun *begin(PsMode mode, uint32_t staleness)
{
    made_up.now = 1000;
    PsRules rules = {.n_trainers = 3, .mode = mode, .staleness = staleness};
    PsRun *run = run_new(&(PsRunInfo){.job = "job", .number = 1, .rules = rules},
                         &(PsResources){.budget = &budget, .clock = &made_up});
    for (uint32_t rank = 0; rank < 3; rank++) {
        PsApplicant applicant = {.rules = rules, .rank = rank, .lease = &leases[rank], .name = ""};
        CHECK_INT(run_admit(run, &applicant, 0, &(uint32_t){0}, &(PsError){0}), PS_OK);
    }
    run_time_waits(run, 0);
    return run;
}

static void reach(PsRun *run, uint32_t rank, int64_t step, PsTime now)
{
    made_up.now = now;
    run_reach(run, rank, MARK_STEP, step);
    run_time_waits(run, 0);
}

#define CHECK_TIMES(field, first, second, third)         \
    do {                                                 \
        CHECK_INT(run_wait_times(run, 0).field, first);  \
        CHECK_INT(run_wait_times(run, 1).field, second); \
        CHECK_INT(run_wait_times(run, 2).field, third);  \
    } while (0)

TEST(in_a_sync_step_all_wait_for_the_update_and_only_the_late_are_waited_for)
{
    g_autoptr(PsRun) run = begin(MODE_SYNC, 0);
    reach(run, 0, 1, 1010);
    reach(run, 1, 1, 1013);
    reach(run, 2, 1, 1050);
    time_at(run, 1, 1055); /* it is applied */
    time_at(run, 1, 2000);
    CHECK_TIMES(waited, 45, 42, 5);
    CHECK_TIMES(waited_for, 0, 3, 40);
    CHECK_INT(run_timed(run), 1000);
}

TEST(in_a_stale_run_only_a_lead_beyond_the_bound_is_a_wait)
{
    g_autoptr(PsRun) run = begin(MODE_STALE, 2);
    reach(run, 0, 2, 1010);
    reach(run, 1, 1, 1020);
    reach(run, 0, 3, 1030);
    reach(run, 2, 1, 1037);
    time_at(run, 0, 2000);
    CHECK_TIMES(waited, 7, 0, 0);
    CHECK_TIMES(waited_for, 0, 0, 7);
}

TEST(in_an_async_run_only_barriers_are_waits)
{
    g_autoptr(PsRun) run = begin(MODE_ASYNC, 0);
    reach(run, 0, 100, 1010);
    for (uint32_t rank = 0; rank < 3; rank++) {
        made_up.now = 1100 + 10 * (PsTime)rank;
        run_reach(run, rank, MARK_BARRIER, 1);
        run_pass(run, MARK_BARRIER);
        run_time_waits(run, 100);
    }
    time_at(run, 100, 2000);
    CHECK_TIMES(waited, 20, 10, 0);
    CHECK_TIMES(waited_for, 0, 10, 20);
}

TEST(a_trainer_that_has_completed_neither_waits_nor_is_waited_for)
{
    g_autoptr(PsRun) run = begin(MODE_SYNC, 0);
    reach(run, 0, 1, 1010);
    reach(run, 1, 1, 1010);
    made_up.now = 1014;
    run_complete(run, 1);
    run_complete(run, 2);
    run_time_waits(run, 0);
    time_at(run, 1, 1020);
    CHECK_TIMES(waited, 10, 4, 0);
    CHECK_TIMES(waited_for, 0, 0, 4);
}
