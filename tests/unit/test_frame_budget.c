/* Whose turn it is to make a frame, when the frames that wait to leave have filled their budget. */
#include "server/frontend/frame_budget.h"
#include "support/harness.h"

enum {
    LIMIT = 100,
    N_SENDERS = 4
};

static PsFrameBudget *budget;
static PsFrameHolder holders[N_SENDERS];
static char woken[16]; /* the digit of each holder that was woken, in order */

static void on_wake(void *holder)
{
    woken[strlen(woken)] = (char)('0' + ((PsFrameHolder *)holder - holders));
}

/* Sender 0 fills the budget. */
static void begin_full(void)
{
    budget = frame_budget_new(LIMIT);
    memset(woken, 0, sizeof woken);
    for (size_t i = 0; i < N_SENDERS; i++)
        holders[i] = (PsFrameHolder){.budget = budget, .wake = on_wake, .object = &holders[i]};
    CHECK(holder_may_take_frame(&holders[0], true));
    holder_hold(&holders[0], LIMIT);
}

static void end(void)
{
    for (size_t i = 0; i < N_SENDERS; i++)
        holder_clear(&holders[i]);
    CHECK_INT(frame_budget_tick(budget, NEVER), 0);
    frame_budget_free(budget);
}

TEST(bulk_holders_take_turns_and_the_others_go_first)
{
    begin_full();
    CHECK(!holder_may_take_frame(&holders[1], true));
    CHECK(!holder_may_take_frame(&holders[2], true));
    CHECK(!holder_may_take_frame(&holders[3], false));
    holder_hold(&holders[0], 0);
    CHECK(!holder_may_take_frame(&holders[0], true));
    for (size_t i = 0; i < N_SENDERS; i++) {
        CHECK_INT(strlen(woken), i + 1);
        PsFrameHolder *next = &holders[woken[i] - '0'];
        CHECK(holder_may_take_frame(next, next != &holders[3]));
        holder_hold(next, 1);
    }
    CHECK_CONTAINS(woken, "3120");
    end();
}

TEST(a_holder_that_finds_the_room_taken_keeps_its_place)
{
    begin_full();
    CHECK(!holder_may_take_frame(&holders[1], true));
    CHECK(!holder_may_take_frame(&holders[2], true));
    holder_hold(&holders[0], 0);
    holder_hold(&holders[3], LIMIT);
    CHECK(!holder_may_take_frame(&holders[1], true));
    holder_hold(&holders[3], 0);
    CHECK_CONTAINS(woken, "11");
    end();
}

TEST(a_holder_that_ends_passes_on_its_room_and_its_turn)
{
    begin_full();
    for (size_t i = 1; i < N_SENDERS; i++)
        CHECK(!holder_may_take_frame(&holders[i], true));
    holder_clear(&holders[2]);
    holder_clear(&holders[0]);
    holder_clear(&holders[1]);
    CHECK(g_str_equal(woken, "13"));
    end();
}

TEST(a_stalled_holder_holds_up_nobody_but_is_still_counted)
{
    begin_full();
    CHECK(!holder_may_take_frame(&holders[1], true));
    frame_budget_tick(budget, 100 * MILLISECOND);
    CHECK(!*woken);
    CHECK_INT(frame_budget_tick(budget, SECOND), LIMIT);
    CHECK(g_str_equal(woken, "1"));
    CHECK(holder_may_take_frame(&holders[1], true));
    CHECK(!holder_may_work_ahead(&holders[1]));
    holder_hold(&holders[0], 0);
    CHECK(holder_may_work_ahead(&holders[1]));
    end();
}
