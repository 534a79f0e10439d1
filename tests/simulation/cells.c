#include "simulation/cells.h"

PsCells cells_only(int cell)
{
    return (PsCells)1 << cell;
}

bool ledger_holds(const PsLedger *ledger, uint32_t shard, int variable)
{
    return variable != DENSE || shard == ledger->dense_shard;
}

bool ledger_waits_for_step(const PsLedger *ledger, int variable)
{
    return ledger->plan->rules.mode == MODE_SYNC && variable != ON_ARRIVAL;
}

bool ledger_is_bounded(const PsLedger *ledger, int variable)
{
    return ledger->plan->rules.mode == MODE_STALE || ledger_waits_for_step(ledger, variable);
}

void ledger_forbid(PsLedger *ledger, PsCells cells, int variable, uint32_t shard, const char *what)
{
    if (!cells)
        return;
    int cell = 0;
    while (!(cells & cells_only(cell)))
        cell++;
    const PsNote *send = ledger->sends[variable][cell];
    world_fail(ledger->world, "%s: send %d to '%s' on shard %u, which %s made after step %" PRId64, what,
               cell, variable_names[variable], shard, send ? send->tenure->process->name : "nobody",
               send ? send->steps : 0);
}

PsCells ledger_cells_of(PsLedger *ledger, const float *values, int variable, uint32_t shard)
{
    PsCells once = 0, otherwise = 0;
    for (int cell = 0; cell < N_CELLS; cell++)
        if (values[cell] != 0)
            *(values[cell] == 1 && ledger->sends[variable][cell] ? &once : &otherwise) |= cells_only(cell);
    ledger_forbid(ledger, otherwise, variable, shard, "applied twice");
    return once;
}

PsCells ledger_sent_before(const PsLedger *ledger, int variable, int64_t steps)
{
    PsCells cells = 0;
    for (int cell = 0; cell < ledger->n_sends[variable]; cell++) {
        const PsNote *send = ledger->sends[variable][cell];
        if ((send->completed || !send->future ? send->steps : send->future->call->step) < steps)
            cells |= cells_only(cell);
    }
    return cells;
}
