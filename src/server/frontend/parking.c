#include "server/frontend/parking.h"

#define MAX_FREE_PAYLOAD (8 * KIB) /* so a step or a read may wait also when the budget is spent */
#define MAX_DELAYED (16 * MIB)     /* the allowance of the calls that wait for the server */

static _Atomic uint64_t n_parked;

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

PsStatus parking_admit(PsEngine *engine, PsParkingRequest request, PsParkingSpot *spot, PsError *error)
{
    PsStatus status = check(engine, &request, n_parked++, error);
    if (status != PS_OK) {
        n_parked--;
        return status;
    }
    spot->charge = CHARGE(&engine->budget, request.awaits_server ? MEMORY_DELAYED : MEMORY_CLIENTS);
    charge_force(&spot->charge, request.size + request.overhead);
    return PS_OK;
}

void parking_release(PsParkingSpot *spot)
{
    if (!parking_is_taken(spot))
        return;
    charge_release(&spot->charge);
    spot->charge.budget = NULL;
    n_parked--;
}

PsStatus parking_await_room(PsEngine *engine, PsWaiter *waiter)
{
    PsBudget *budget = &engine->budget;
    return budget->by_class[MEMORY_DELAYED] < MAX_DELAYED ? PS_OK : budget_await_write(budget, true, waiter);
}

uint64_t parking_count(void)
{
    return n_parked;
}
