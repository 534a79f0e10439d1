/* Whose turn it is to make a frame, when the frames that wait to leave have filled their budget. */
#include "server/frontend/grpc/send_budget.h"
#include "support/harness.h"

enum {
    LIMIT = 100,
    N_SENDERS = 4
};

static PsSendBudget *budget;
static PsSender senders[N_SENDERS];
static char woken[16]; /* the digit of each sender that was woken, in order */

static void on_wake(void *sender)
{
    woken[strlen(woken)] = (char)('0' + ((PsSender *)sender - senders));
}

/* Sender 0 fills the budget. */
static void begin_full(void)
{
    budget = send_budget_new(LIMIT);
    memset(woken, 0, sizeof woken);
    for (size_t i = 0; i < N_SENDERS; i++)
        senders[i] = (PsSender){.budget = budget, .wake = on_wake, .object = &senders[i]};
    CHECK(sender_may_make_frame(&senders[0], true));
    sender_hold(&senders[0], LIMIT);
}

static void end(void)
{
    for (size_t i = 0; i < N_SENDERS; i++)
        sender_clear(&senders[i]);
    CHECK_INT(send_budget_tick(budget, NEVER), 0);
    send_budget_free(budget);
}

TEST(bulk_senders_take_turns_and_the_others_go_first)
{
    begin_full();
    CHECK(!sender_may_make_frame(&senders[1], true));
    CHECK(!sender_may_make_frame(&senders[2], true));
    CHECK(!sender_may_make_frame(&senders[3], false));
    sender_hold(&senders[0], 0);
    CHECK(!sender_may_make_frame(&senders[0], true));
    for (size_t i = 0; i < N_SENDERS; i++) {
        CHECK_INT(strlen(woken), i + 1);
        PsSender *next = &senders[woken[i] - '0'];
        CHECK(sender_may_make_frame(next, next != &senders[3]));
        sender_hold(next, 1);
    }
    CHECK_CONTAINS(woken, "3120");
    end();
}

TEST(a_sender_that_finds_the_room_taken_keeps_its_place)
{
    begin_full();
    CHECK(!sender_may_make_frame(&senders[1], true));
    CHECK(!sender_may_make_frame(&senders[2], true));
    sender_hold(&senders[0], 0);
    sender_hold(&senders[3], LIMIT);
    CHECK(!sender_may_make_frame(&senders[1], true));
    sender_hold(&senders[3], 0);
    CHECK_CONTAINS(woken, "11");
    end();
}

TEST(a_sender_that_ends_passes_on_its_room_and_its_turn)
{
    begin_full();
    for (size_t i = 1; i < N_SENDERS; i++)
        CHECK(!sender_may_make_frame(&senders[i], true));
    sender_clear(&senders[2]);
    sender_clear(&senders[0]);
    sender_clear(&senders[1]);
    CHECK(g_str_equal(woken, "13"));
    end();
}

TEST(a_stalled_sender_holds_up_nobody_but_is_still_counted)
{
    begin_full();
    CHECK(!sender_may_make_frame(&senders[1], true));
    send_budget_tick(budget, 100 * MILLISECOND);
    CHECK(!*woken);
    CHECK_INT(send_budget_tick(budget, SECOND), LIMIT);
    CHECK(g_str_equal(woken, "1"));
    CHECK(sender_may_make_frame(&senders[1], true));
    CHECK(!sender_may_work_ahead(&senders[1]));
    sender_hold(&senders[0], 0);
    CHECK(sender_may_work_ahead(&senders[1]));
    end();
}
