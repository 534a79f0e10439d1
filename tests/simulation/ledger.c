#include "simulation/ledger.h"

#define POISON 1000.0f /* fills a buffer once its call has completed */

const char *const variable_names[N_VARIABLES] = {"dense", "table", "on_arrival"};

void ledger_init(PsLedger *ledger, PsNetwork *network)
{
    uint32_t n_shards = network->plan->n_shards;
    *ledger = (PsLedger){
        network->world,
        network->plan,
        network,
        .dense_shard = placement_of_block(hash_name(variable_names[DENSE]), 0, n_shards),
        .tenures = g_ptr_array_new(),
        .batches = g_ptr_array_new(),
        .calls = g_ptr_array_new(),
        .outstanding = g_ptr_array_new(),
    };
    for (uint32_t shard = 0; shard < n_shards; shard++)
        while (placement_of_row(ledger->ids[shard], n_shards) != shard)
            ledger->ids[shard]++;
}

void ledger_clear(PsLedger *ledger)
{
    g_ptr_array_unref(ledger->tenures);
    g_ptr_array_unref(ledger->batches);
    g_ptr_array_unref(ledger->calls);
    g_ptr_array_unref(ledger->outstanding);
}

static PsCells only(int cell)
{
    return (PsCells)1 << cell;
}

static bool holds(const PsLedger *ledger, uint32_t shard, int variable)
{
    return variable != DENSE || shard == ledger->dense_shard;
}

static bool waits_for_step(const PsLedger *ledger, int variable)
{
    return ledger->plan->rules.mode == MODE_SYNC && variable != ON_ARRIVAL;
}

static bool is_bounded(const PsLedger *ledger, int variable)
{
    return ledger->plan->rules.mode == MODE_STALE || waits_for_step(ledger, variable);
}

/* Fails if there are any `cells`, and names the first. */
static void forbid(PsLedger *ledger, PsCells cells, int variable, uint32_t shard, const char *what)
{
    if (!cells)
        return;
    int cell = 0;
    while (!(cells & only(cell)))
        cell++;
    const PsNote *send = ledger->sends[variable][cell];
    world_fail(ledger->world, "%s: send %d to '%s' on shard %u, which %s made after step %" PRId64, what,
               cell, variable_names[variable], shard, send ? send->tenure->process->name : "nobody",
               send ? send->steps : 0);
}

static PsCells cells_of(PsLedger *ledger, const float *values, int variable, uint32_t shard)
{
    PsCells once = 0, otherwise = 0;
    for (int cell = 0; cell < N_CELLS; cell++)
        if (values[cell] != 0)
            *(values[cell] == 1 && ledger->sends[variable][cell] ? &once : &otherwise) |= only(cell);
    forbid(ledger, otherwise, variable, shard, "applied twice");
    return once;
}

/* The sends that belong to the first so many steps. */
static PsCells sent_before(const PsLedger *ledger, int variable, int64_t steps)
{
    PsCells cells = 0;
    for (int cell = 0; cell < ledger->n_sends[variable]; cell++) {
        const PsNote *send = ledger->sends[variable][cell];
        if ((send->completed || !send->future ? send->steps : send->future->call->step) < steps)
            cells |= only(cell);
    }
    return cells;
}

/* ---- Calls ---- */

static void begin_batch(PsLedger *ledger, PsTenure *tenure)
{
    tenure->batch = world_allocate(ledger->world, sizeof(PsBatch));
    tenure->batch->tenure = tenure;
    if (ledger->plan->rules.mode == MODE_SYNC)
        g_ptr_array_add(ledger->batches, tenure->batch);
}

PsTenure *ledger_join(PsLedger *ledger, const PsProcess *process, int64_t steps)
{
    PsTenure *tenure = world_allocate(ledger->world, sizeof *tenure);
    *tenure = (PsTenure){process, .steps = steps};
    memcpy(tenure->n_starts, ledger->network->n_starts, sizeof tenure->n_starts);
    begin_batch(ledger, tenure);
    g_ptr_array_add(ledger->tenures, tenure);
    return tenure;
}

static void open_send(PsLedger *ledger, PsNote *send)
{
    send->cell = ledger->n_sends[send->variable]++;
    ledger->sends[send->variable][send->cell] = send;
    send->tenure->sent[send->variable] |= only(send->cell);
    if (waits_for_step(ledger, send->variable))
        send->batch->cells[send->variable] |= only(send->cell);
    for (size_t row = 0; row < MAX_SIMULATED_SHARDS; row++)
        send->values[row * N_CELLS + send->cell] = 1;
}

static void open_step(PsLedger *ledger, PsNote *step, bool skip)
{
    step->batch->closed = true;
    step->batch->spoiled |= skip;
    for (uint32_t shard = 0; shard < ledger->plan->n_shards; shard++) {
        const PsJob *job = network_job(ledger->network, shard);
        step->batch->runs[shard] = job ? job->last_run : 0;
    }
    step->tenure->steps++;
    begin_batch(ledger, step->tenure);
}

PsNote *ledger_open(PsLedger *ledger, PsTenure *tenure, PsOp op, int variable, bool skip)
{
    if (ops[op].gradient && ledger->n_sends[variable] == N_CELLS)
        return NULL;
    PsNote *call = world_allocate(ledger->world, sizeof *call);
    *call = (PsNote){
        tenure, op, variable, .batch = tenure->batch, .steps = tenure->steps, .own = tenure->sent[variable]};
    for (uint32_t shard = 0; shard < ledger->plan->n_shards; shard++) {
        call->n_starts[shard] = ledger->network->n_starts[shard];
        call->applied[shard] = ledger->shards[shard].applied[variable];
    }
    if (ops[op].gradient)
        open_send(ledger, call);
    else if (op == OP_STEP)
        open_step(ledger, call, skip);
    else if (op == OP_BARRIER)
        tenure->barrier_called = tenure->barriers + 1;
    g_ptr_array_add(ledger->calls, call);
    g_ptr_array_add(ledger->outstanding, call);
    return call;
}

static void check_read(PsLedger *ledger, const PsNote *read, uint32_t shard)
{
    int variable = read->variable;
    PsShardView *view = &ledger->shards[shard];
    PsCells seen =
        cells_of(ledger, read->values + (variable == DENSE ? 0 : shard * N_CELLS), variable, shard);
    PsCells missed = view->applied[variable] & ~seen;
    forbid(ledger, seen & ~view->applied[variable], variable, shard, "a read saw what was not applied");
    forbid(ledger, missed & read->applied[shard], variable, shard,
           "a read missed what was applied before it");
    forbid(ledger, seen & read->tenure->sent[variable] & ~read->own, variable, shard,
           "a read saw a later call of its own client");
    if (!waits_for_step(ledger, variable))
        forbid(ledger, missed & read->own, variable, shard,
               "a read missed an earlier call of its own client");
    if (!is_bounded(ledger, variable))
        return;
    int64_t promised = read->steps - ledger->plan->rules.staleness;
    forbid(ledger, missed & sent_before(ledger, variable, promised), variable, shard,
           "a read was staler than the bound, for it missed");
    view->read_through = MAX(view->read_through, promised);
}

static void check_barrier(PsLedger *ledger, PsTenure *tenure)
{
    tenure->barriers++;
    uint32_t n_there = 0;
    for (size_t i = 0; i < ledger->tenures->len; i++)
        n_there += ((const PsTenure *)ledger->tenures->pdata[i])->barrier_called >= tenure->barriers;
    if (ledger->plan->steady && n_there < ledger->plan->rules.n_trainers)
        world_fail(ledger->world, "%s passed barrier %" PRId64 ", which only %u trainers have reached",
                   tenure->process->name, tenure->barriers, n_there);
}

static void take_success(PsLedger *ledger, PsNote *call)
{
    bool current = true;
    for (uint32_t shard = 0; shard < ledger->plan->n_shards; shard++) {
        if (ops[call->op].data && !holds(ledger, shard, call->variable))
            continue;
        if (call->n_starts[shard] != call->tenure->n_starts[shard])
            world_fail(ledger->world, "a restart was silent: a %s of %s succeeded on the new shard %u",
                       ops[call->op].name, call->tenure->process->name, shard);
        if (call->n_starts[shard] != ledger->network->n_starts[shard])
            current = false;
        else if (ops[call->op].reads)
            check_read(ledger, call, shard);
    }
    ledger->counts.reads += ops[call->op].reads;
    ledger->counts.sends += ops[call->op].gradient;
    if (ops[call->op].gradient && !waits_for_step(ledger, call->variable) && current)
        ledger->acknowledged[call->variable] |= only(call->cell);
    if (call->op == OP_STEP && current)
        call->batch->step = call->steps + 1;
    if (call->op == OP_BARRIER)
        check_barrier(ledger, call->tenure);
}

static bool has_cause(const PsLedger *ledger, const PsProcess *process, PsStatus status, const char *message)
{
    const PsPlan *plan = ledger->plan;
    switch (status) {
    case PS_RESTARTED:
        return ledger->restarted;
    case PS_UNAVAILABLE:
        return !plan->resend;
    case PS_EXPELLED:
        return !plan->steady && (process->stopped_until || plan->drops || plan->stalls);
    case PS_TRAINER_LOST:
        /* An elastic run goes on, but a joiner may find that it has ended. */
        return !plan->steady &&
               (strstr(message, "the run has ended") || (!plan->rules.elastic && strstr(message, "rank")));
    default:
        return false;
    }
}

void ledger_explain(PsLedger *ledger, const PsProcess *process, PsStatus status, const char *message)
{
    if (status == PS_OK || process->killed)
        return;
    world_trace(ledger->world, "%s gets %s: %s", process->name, status_name(status), message);
    ledger->counts.lost += status == PS_TRAINER_LOST;
    ledger->counts.expelled += status == PS_EXPELLED;
    ledger->counts.restarted += status == PS_RESTARTED;
    if (!has_cause(ledger, process, status, message))
        world_fail(ledger->world, "%s: %s got %s: %s",
                   status == PS_TIMEOUT ? "a wait without end" : "a failure without cause", process->name,
                   status_name(status), message);
}

void ledger_complete(PsLedger *ledger, PsNote *call, int64_t steps, PsStatus status, const char *message)
{
    const PsProcess *process = call->tenure->process;
    if (call->completed)
        world_fail(ledger->world, "a %s of %s completed twice", ops[call->op].name, process->name);
    call->completed = true;
    call->status = status;
    g_ptr_array_remove(ledger->outstanding, call);

    /* Only a straggler under a quorum moves up. */
    if (status == PS_OK && call->op != OP_BARRIER &&
        (ledger->plan->rules.quorum ? steps < call->steps : steps != call->steps))
        world_fail(ledger->world, "a %s of %s came after step %" PRId64 ", but was numbered %" PRId64,
                   ops[call->op].name, process->name, call->steps, steps);
    call->steps = MAX(call->steps, steps);

    if (status == PS_OK)
        take_success(ledger, call);
    else if (status == PS_TIMEOUT && call->hasty && ledger->world->now >= call->deadline)
        ledger->counts.timeouts++;
    else if (status == PS_CANCELLED && call->cancelled)
        ledger->counts.cancels++;
    else
        ledger_explain(ledger, process, status, message);
    if (status != PS_OK && ops[call->op].gradient && waits_for_step(ledger, call->variable))
        call->batch->spoiled = true;
    for (size_t i = 0; i < G_N_ELEMENTS(call->values); i++)
        call->values[i] = POISON;
}

void ledger_restart(PsLedger *ledger, uint32_t shard)
{
    ledger->restarted = true;
    ledger->shards[shard] = (PsShardView){0};
    for (uint32_t other = 0; other < ledger->plan->n_shards; other++)
        ledger->shards[shard].emptied |= ledger->shards[other].step > 0;
    memset(ledger->acknowledged, 0, sizeof ledger->acknowledged);
    for (size_t i = 0; i < ledger->batches->len; i++)
        ((PsBatch *)ledger->batches->pdata[i])->step = 0;
}

/* ---- After every event ---- */

static void check_values(PsLedger *ledger, const PsJob *job, uint32_t shard, int variable)
{
    PsShardView *view = &ledger->shards[shard];
    const PsEntry *entry = job ? g_tree_lookup(job->catalog.entries, variable_names[variable]) : NULL;
    float values[N_CELLS] = {0};
    if (entry && !entry->held && view->emptied)
        world_fail(ledger->world, "the restarted shard %u was filled anew beside trained ones", shard);
    if (entry && !entry->held && variable == DENSE)
        dense_read(entry->part->dense, 0, values);
    else if (entry && !entry->held)
        table_read(entry->part->table, &ledger->ids[shard], 1, values);

    if (memcmp((const void *)values, (const void *)view->values[variable], sizeof values) != 0) {
        PsCells applied = cells_of(ledger, values, variable, shard),
                fresh = applied & ~view->applied[variable];
        forbid(ledger, view->applied[variable] & ~applied, variable, shard, "applied, and then lost");
        if (is_bounded(ledger, variable))
            forbid(ledger, fresh & sent_before(ledger, variable, view->read_through), variable, shard,
                   "a read was staler than the bound, for it did not wait for");
        view->applied[variable] = applied;
        memcpy(view->values[variable], values, sizeof values);
    }
    forbid(ledger, ledger->acknowledged[variable] & ~view->applied[variable], variable, shard,
           "acknowledged, but lost");
}

/* Returns whether the shard has passed the batch's step without it, as a quorum allows. */
static bool check_batch(PsLedger *ledger, const PsJob *job, uint32_t shard, const PsBatch *batch)
{
    const PsCells *applied = ledger->shards[shard].applied;
    bool begun = batch->cells[DENSE] & applied[DENSE] || batch->cells[TABLE] & applied[TABLE];
    bool due =
        batch->step && !batch->spoiled && job->last_run == batch->runs[shard] && job->step >= batch->step;
    bool dropped = false;
    for (int variable = DENSE; variable <= TABLE; variable++) {
        PsCells cells = holds(ledger, shard, variable) ? batch->cells[variable] : 0;
        PsCells missing = cells & ~applied[variable];
        if (!batch->closed || batch->spoiled)
            forbid(ledger, cells & ~missing, variable, shard, "applied, though its step was not taken");
        if (begun)
            forbid(ledger, missing, variable, shard, "a step was applied in part, without");
        if (due && !ledger->plan->rules.quorum)
            forbid(ledger, missing, variable, shard, "acknowledged, but missing from its step");
        dropped |= due && missing;
    }
    return dropped;
}

static void check_shard(PsLedger *ledger, uint32_t shard)
{
    const PsJob *job = network_job(ledger->network, shard);
    for (int variable = 0; variable < N_VARIABLES; variable++)
        if (holds(ledger, shard, variable))
            check_values(ledger, job, shard, variable);
    if (!job)
        return;
    if (job->step < ledger->shards[shard].step)
        world_fail(ledger->world, "shard %u went back to step %" PRId64, shard, job->step);
    ledger->shards[shard].step = job->step;

    uint64_t n_dropped = 0;
    for (size_t i = 0; i < ledger->batches->len; i++)
        n_dropped += check_batch(ledger, job, shard, ledger->batches->pdata[i]);
    if (n_dropped > job->n_dropped)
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
