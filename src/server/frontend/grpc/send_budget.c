/* Why streams take turns.
 *
 * When a step is applied, the reads of all trainers become answerable at once, and each stream would make two
 * frames long before the network has carried the first. The size of a frame is known only once it is made. So
 * a stream may make a frame while the budget is not yet full, and the limit is exceeded by at most a frame
 * for each serving thread.
 *
 * Waiting streams are woken one at a time, and each wakes the next while there is room. A stream in a bulk
 * transfer joins the end of the queue for every frame, so large transfers share the budget evenly. The other
 * streams go first, so that a ping or a status request never waits behind all the large transfers.
 *
 * A client that does not read must not hold up the others. A sender that has made no progress for STALL_TIME
 * is *stalled*, and its frames stop counting towards the limit. They are still held until the client reads
 * or its connection ends, and the server takes them out of gRPC's quota. */
#include "server/frontend/grpc/send_budget.h"

#define STALL_TIME (500 * MILLISECOND)

struct PsSendBudget {
    size_t limit;

    pthread_mutex_t lock; /* guards the fields below; it comes after the engine's locks */
    size_t held, stalled; /* bytes of all senders, and of the stalled ones among them */
    GQueue holding;       /* the senders that hold frames and have not stalled, by `progressed_at` */
    GQueue waiting, waiting_in_bulk;
    PsTime now; /* as of the last tick */
};

PsSendBudget *send_budget_new(size_t limit)
{
    PsSendBudget *budget = g_new(PsSendBudget, 1);
    *budget = (PsSendBudget){.limit = limit, .lock = PTHREAD_MUTEX_INITIALIZER};
    return budget;
}

void send_budget_free(PsSendBudget *budget)
{
    g_free(budget);
}

static bool has_room(const PsSendBudget *budget)
{
    return budget->held - budget->stalled < budget->limit;
}

static void give_next_turn(PsSendBudget *budget)
{
    PsSender *next = NULL;
    if (has_room(budget))
        next = queue_shift(&budget->waiting) ?: queue_shift(&budget->waiting_in_bulk);
    if (!next)
        return;
    next->waits_in = NULL;
    next->has_turn = true;
    next->wake(next->object);
}

size_t send_budget_tick(PsSendBudget *budget, PsTime now)
{
    LOCK(&budget->lock);
    budget->now = now;
    for (PsSender *oldest; (oldest = queue_first(&budget->holding));) {
        if (budget->now - oldest->progressed_at < STALL_TIME)
            break;
        queue_shift(&budget->holding);
        oldest->stalled = true;
        budget->stalled += oldest->held;
    }
    give_next_turn(budget);
    return budget->held;
}

static void stop_waiting(PsSender *sender)
{
    if (sender->waits_in)
        queue_unlink(g_steal_pointer(&sender->waits_in), &sender->waiting_node);
}

bool sender_may_make_frame(PsSender *sender, bool in_bulk)
{
    PsSendBudget *budget = sender->budget;
    LOCK(&budget->lock);
    bool others_first =
        in_bulk && !sender->has_turn && (budget->waiting.length || budget->waiting_in_bulk.length);
    if (has_room(budget) && !others_first) {
        stop_waiting(sender);
        return true;
    }
    if (!sender->waits_in) {
        sender->waits_in = in_bulk ? &budget->waiting_in_bulk : &budget->waiting;
        queue_append(sender->waits_in, &sender->waiting_node, sender);
    }
    if (sender->has_turn) /* the room went to another sender, so this one keeps its place */
        g_queue_push_head_link(sender->waits_in, g_queue_pop_tail_link(sender->waits_in));
    sender->has_turn = false;
    return false;
}

bool sender_may_work_ahead(PsSender *sender)
{
    LOCK(&sender->budget->lock);
    return sender->budget->held < sender->budget->limit / 2;
}

static void set_held(PsSender *sender, size_t size)
{
    PsSendBudget *budget = sender->budget;
    if (sender->stalled)
        budget->stalled -= sender->held;
    else if (sender->held)
        queue_unlink(&budget->holding, &sender->holding_node);
    budget->held += size - sender->held;
    sender->held = size;
    sender->stalled = false;
    sender->progressed_at = budget->now;
    if (size)
        queue_append(&budget->holding, &sender->holding_node, sender);
}

void sender_hold(PsSender *sender, size_t size)
{
    LOCK(&sender->budget->lock);
    bool frees_room = size < sender->held, had_turn = sender->has_turn;
    if (size != sender->held)
        set_held(sender, size);
    sender->has_turn = false;
    if (frees_room || had_turn)
        give_next_turn(sender->budget);
}

void sender_clear(PsSender *sender)
{
    LOCK(&sender->budget->lock);
    stop_waiting(sender);
    set_held(sender, 0);
    give_next_turn(sender->budget);
}
