/* The checks that the ledger makes after every event, and after the last. */
#include "simulation/cells.h"

static void check_values(PsLedger *ledger, uint32_t shard, int variable)
{
    PsShardView *view = &ledger->shards[shard];
    float values[N_CELLS] = {0};
    if (network_peek(ledger->network, shard, variable_names[variable], ledger->ids[shard], values) &&
        view->emptied)
        world_fail(ledger->world, "the restarted shard %u was filled anew beside trained ones", shard);

    if (memcmp((const void *)values, (const void *)view->values[variable], sizeof values) != 0) {
        PsCells applied = ledger_cells_of(ledger, values, variable, shard),
                fresh = applied & ~view->applied[variable];
        ledger_forbid(ledger, view->applied[variable] & ~applied, variable, shard, "applied, and then lost");
        if (ledger_is_bounded(ledger, variable))
            ledger_forbid(ledger, fresh & ledger_sent_before(ledger, variable, view->read_through), variable,
                          shard, "a read was staler than the bound, for it did not wait for");
        view->applied[variable] = applied;
        memcpy(view->values[variable], values, sizeof values);
    }
    ledger_forbid(ledger, ledger->acknowledged[variable] & ~view->applied[variable], variable, shard,
                  "acknowledged, but lost");
}

/* Returns whether the shard has passed the batch's step without it, as a quorum allows. */
static bool check_batch(PsLedger *ledger, PsJob *job, uint32_t shard, const PsStepSends *batch)
{
    const PsCells *applied = ledger->shards[shard].applied;
    bool begun = batch->cells[DENSE] & applied[DENSE] || batch->cells[TABLE] & applied[TABLE];
    bool due = batch->step && !batch->spoiled && !batch->is_in_doubt &&
               job_history(job)->last_run == batch->runs[shard] && job_step(job) >= batch->step;
    bool dropped = false;
    for (int variable = DENSE; variable <= TABLE; variable++) {
        PsCells cells = ledger_holds(ledger, shard, variable) ? batch->cells[variable] : 0;
        PsCells missing = cells & ~applied[variable];
        if (!batch->closed || batch->spoiled)
            ledger_forbid(ledger, cells & ~missing, variable, shard,
                          "applied, though its step was not taken");
        if (begun)
            ledger_forbid(ledger, missing, variable, shard, "a step was applied in part, without");
        if (due && !ledger->plan->rules.quorum)
            ledger_forbid(ledger, missing, variable, shard, "acknowledged, but missing from its step");
        dropped |= due && missing;
    }
    return dropped;
}

static void check_leases(PsLedger *ledger, uint32_t shard)
{
    PsTime since = ledger->world->now - ledger->plan->rules.lease - 2 * TICK;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ledger->network->shards[shard]->clients->by_id);
    for (PsRemoteClient *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);)
        if (session_is_trainer(peer->session) && !network_has_heard(ledger->network, shard, peer->id, since))
            world_fail(ledger->world, "shard %u still waits for a trainer whose lease has lapsed", shard);
}

static void check_shard(PsLedger *ledger, uint32_t shard)
{
    PsJob *job = network_job(ledger->network, shard);
    for (int variable = 0; variable < N_VARIABLES; variable++)
        if (ledger_holds(ledger, shard, variable))
            check_values(ledger, shard, variable);
    if (!job)
        return;
    check_leases(ledger, shard);
    if (job_step(job) < ledger->shards[shard].step)
        world_fail(ledger->world, "shard %u went back to step %" PRId64, shard, job_step(job));
    ledger->shards[shard].step = job_step(job);

    uint64_t n_dropped = 0;
    for (size_t i = 0; i < ledger->batches->len; i++)
        n_dropped += check_batch(ledger, job, shard, ledger->batches->pdata[i]);
    if (n_dropped > stepper_counts(job_stepper(job))->n_dropped)
        world_fail(ledger->world, "shard %u dropped late gradients without counting them", shard);
    ledger->counts.dropped_batches = MAX(ledger->counts.dropped_batches, n_dropped);
}

void ledger_check(PsLedger *ledger)
{
    for (uint32_t shard = 0; shard < ledger->plan->n_shards; shard++)
        check_shard(ledger, shard);
    for (size_t i = 0; i < ledger->outstanding->len; i++) {
        const PsNote *call = ledger->outstanding->pdata[i];
        const PsProcess *process = call->tenure->process;
        if (!process->killed && ledger->world->now > MAX(call->deadline, process->stopped_until))
            world_fail(ledger->world, "a %s of %s has outlived its deadline", ops[call->op].name,
                       process->name);
    }
}

void ledger_close(PsLedger *ledger)
{
    for (size_t i = 0; i < ledger->calls->len; i++) {
        const PsNote *call = ledger->calls->pdata[i];
        bool untouched = true;
        for (size_t j = 0; j < G_N_ELEMENTS(call->values); j++)
            untouched &= call->values[j] == POISON;
        if (!untouched)
            world_fail(ledger->world, "a %s of %s %s", ops[call->op].name, call->tenure->process->name,
                       call->completed ? "wrote to its buffer after it had completed" : "never completed");
    }
}
