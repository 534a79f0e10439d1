/* Why connections take turns.
 *
 * When a step is applied, the reads of all trainers become answerable at once, and each connection would make
 * two frames long before the network has carried the first. The size of a frame is known only once it is
 * made. So a connection may make a frame while the budget is not yet full, and the limit is exceeded by at
 * most a frame for each serving thread.
 *
 * Waiting connections are woken one at a time, and each wakes the next while there is room. A connection in a
 * bulk transfer joins the end of the queue for every frame, so large transfers share the budget evenly. The
 * other connections go first, so that a ping or a status request never waits behind all the large transfers.
 *
 * A client that does not read must not hold up the others. A holder that has made no progress for STALL_TIME
 * is *stalled*, and its frames stop counting towards the limit. They are still held until the client reads
 * or its connection ends, and the gRPC server takes them out of gRPC's quota. */
#include "server/frontend/frame_budget.h"

#define STALL_TIME (500 * MILLISECOND)

struct PsFrameBudget {
    size_t limit;

    pthread_mutex_t lock; /* guards the fields below; it comes after the engine's locks */
    size_t held, stalled; /* bytes of all holders, and of the stalled ones among them */
    GQueue holding;       /* the holders that hold frames and have not stalled, by `progressed_at` */
    GQueue waiting, waiting_in_bulk;
    PsTime now; /* as of the last tick */
};

PsFrameBudget *frame_budget_new(size_t limit)
{
    PsFrameBudget *budget = g_new(PsFrameBudget, 1);
    *budget = (PsFrameBudget){.limit = limit, .lock = PTHREAD_MUTEX_INITIALIZER};
    return budget;
}

void frame_budget_free(PsFrameBudget *budget)
{
    g_free(budget);
}

static bool has_room(const PsFrameBudget *budget)
{
    return budget->held - budget->stalled < budget->limit;
}

static void give_next_turn(PsFrameBudget *budget)
{
    PsFrameHolder *next = NULL;
    if (has_room(budget))
        next = queue_shift(&budget->waiting) ?: queue_shift(&budget->waiting_in_bulk);
    if (!next)
        return;
    next->waits_in = NULL;
    next->has_turn = true;
    next->wake(next->object);
}

size_t frame_budget_tick(PsFrameBudget *budget, PsTime now)
{
    LOCK(&budget->lock);
    budget->now = now;
    for (PsFrameHolder *oldest; (oldest = queue_first(&budget->holding));) {
        if (budget->now - oldest->progressed_at < STALL_TIME)
            break;
        queue_shift(&budget->holding);
        oldest->stalled = true;
        budget->stalled += oldest->held;
    }
    give_next_turn(budget);
    return budget->held;
}

static void stop_waiting(PsFrameHolder *holder)
{
    if (holder->waits_in)
        queue_unlink(g_steal_pointer(&holder->waits_in), &holder->waiting_node);
}

bool holder_may_take_frame(PsFrameHolder *holder, bool in_bulk)
{
    PsFrameBudget *budget = holder->budget;
    LOCK(&budget->lock);
    bool others_first =
        in_bulk && !holder->has_turn && (budget->waiting.length || budget->waiting_in_bulk.length);
    if (has_room(budget) && !others_first) {
        stop_waiting(holder);
        return true;
    }
    if (!holder->waits_in) {
        holder->waits_in = in_bulk ? &budget->waiting_in_bulk : &budget->waiting;
        queue_append(holder->waits_in, &holder->waiting_node, holder);
    }
    if (holder->has_turn) /* the room went to another holder, so this one keeps its place */
        g_queue_push_head_link(holder->waits_in, g_queue_pop_tail_link(holder->waits_in));
    holder->has_turn = false;
    return false;
}

bool holder_may_work_ahead(PsFrameHolder *holder)
{
    LOCK(&holder->budget->lock);
    return holder->budget->held < holder->budget->limit / 2;
}

static void set_held(PsFrameHolder *holder, size_t size)
{
    PsFrameBudget *budget = holder->budget;
    if (holder->stalled)
        budget->stalled -= holder->held;
    else if (holder->held)
        queue_unlink(&budget->holding, &holder->holding_node);
    budget->held += size - holder->held;
    holder->held = size;
    holder->stalled = false;
    holder->progressed_at = budget->now;
    if (size)
        queue_append(&budget->holding, &holder->holding_node, holder);
}

void holder_hold(PsFrameHolder *holder, size_t size)
{
    LOCK(&holder->budget->lock);
    bool frees_room = size < holder->held, had_turn = holder->has_turn;
    if (size != holder->held)
        set_held(holder, size);
    holder->has_turn = false;
    if (frees_room || had_turn)
        give_next_turn(holder->budget);
}

void holder_clear(PsFrameHolder *holder)
{
    LOCK(&holder->budget->lock);
    stop_waiting(holder);
    set_held(holder, 0);
    give_next_turn(holder->budget);
}
