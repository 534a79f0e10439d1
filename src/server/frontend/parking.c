#include "server/frontend/parking.h"

#define MAX_FREE_PAYLOAD (8 * KIB) /* so a step or a read may wait also when the budget is spent */
#define MAX_DELAYED (16 * MIB)     /* the allowance of the calls that wait for the server */

static _Atomic uint64_t n_parked[2]; /* by `awaits_server`, so that neither kind takes the other's places */

static pthread_mutex_t lock =
    PTHREAD_MUTEX_INITIALIZER; /* orders waiting for the allowance against refunds */
static PsWaitQueue unread_calls;

static PsStatus check(PsEngine *engine, const PsParkingRequest *request, uint64_t n_others, PsError *error)
{
    const PsBudget *budget = &engine->budget;
    if (request->awaits_server) {
        bool is_full = n_others >= engine->limits.parked ||
                       (request->size && budget->by_class[MEMORY_DELAYED] + request->size > MAX_DELAYED);
        return is_full && request->can_be_reread ? PS_BUSY : PS_OK;
    }
    bool needs_room = request->is_data || request->size > MAX_FREE_PAYLOAD;
    if ((needs_room && budget_check(budget, request->size, error) != PS_OK) ||
        limit_check(n_others, engine->limits.parked, "calls that wait", "max-parked", error) != PS_OK)
        return error_prefix(error, "it has to wait");
    return PS_OK;
}

static void take(PsParkingSpot *spot, PsBudget *budget, bool awaits_server, size_t size)
{
    spot->charge = CHARGE(budget, awaits_server ? MEMORY_DELAYED : MEMORY_CLIENTS);
    charge_force(&spot->charge, size);
}

static bool is_delayed(const PsParkingSpot *spot)
{
    return spot->charge.memory_class == MEMORY_DELAYED;
}

PsStatus parking_admit(PsEngine *engine, PsParkingRequest request, PsParkingSpot *spot, PsError *error)
{
    PsStatus status = check(engine, &request, n_parked[request.awaits_server]++, error);
    if (status == PS_OK)
        take(spot, &engine->budget, request.awaits_server, request.size + request.overhead);
    else
        n_parked[request.awaits_server]--;
    return status;
}

void parking_reclassify(PsParkingSpot *spot, bool awaits_server)
{
    if (is_delayed(spot) == awaits_server)
        return;
    PsBudget *budget = spot->charge.budget;
    size_t size = spot->charge.bytes;
    n_parked[awaits_server]++;
    parking_release(spot);
    take(spot, budget, awaits_server, size);
}

void parking_release(PsParkingSpot *spot)
{
    if (!parking_is_taken(spot))
        return;
    charge_release(&spot->charge);
    const PsBudget *budget = g_steal_pointer(&spot->charge.budget);
    n_parked[is_delayed(spot)]--;
    if (is_delayed(spot) && budget->by_class[MEMORY_DELAYED] < MAX_DELAYED) {
        LOCK(&lock);
        wait_queue_wake(&unread_calls);
    }
}

bool parking_is_full(const PsEngine *engine)
{
    return engine->budget.by_class[MEMORY_DELAYED] >= MAX_DELAYED;
}

PsStatus parking_await_room(PsEngine *engine, PsWaiter *waiter)
{
    if (G_LIKELY(!parking_is_full(engine)))
        return PS_OK;
    LOCK(&lock);
    return parking_is_full(engine) ? wait_queue_add(&unread_calls, waiter, 0) : PS_OK;
}

uint64_t parking_count(void)
{
    return n_parked[false] + n_parked[true];
}
