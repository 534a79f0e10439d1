/* The entries, and the checks that a call gets when it completes. audit.c has those of the shards. */
#include "simulation/cells.h"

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

static void begin_batch(PsLedger *ledger, PsTenure *tenure)
{
    tenure->batch = world_allocate(ledger->world, sizeof(PsStepSends));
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
    send->tenure->sent[send->variable] |= cells_only(send->cell);
    if (ledger_waits_for_step(ledger, send->variable))
        send->batch->cells[send->variable] |= cells_only(send->cell);
    for (size_t row = 0; row < MAX_SIMULATED_SHARDS; row++)
        send->values[row * N_CELLS + send->cell] = 1;
}

static void open_step(PsLedger *ledger, PsNote *step, bool skip)
{
    step->batch->closed = true;
    step->batch->spoiled |= skip;
    for (uint32_t shard = 0; shard < ledger->plan->n_shards; shard++) {
        PsJob *job = network_job(ledger->network, shard);
        step->batch->runs[shard] = job ? job_history(job)->last_run : 0;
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
        ledger_cells_of(ledger, read->values + (variable == DENSE ? 0 : shard * N_CELLS), variable, shard);
    PsCells missed = view->applied[variable] & ~seen;
    ledger_forbid(ledger, seen & ~view->applied[variable], variable, shard,
                  "a read saw what was not applied");
    ledger_forbid(ledger, missed & read->applied[shard], variable, shard,
                  "a read missed what was applied before it");
    ledger_forbid(ledger, seen & read->tenure->sent[variable] & ~read->own, variable, shard,
                  "a read saw a later call of its own client");
    if (!ledger_waits_for_step(ledger, variable))
        ledger_forbid(ledger, missed & read->own, variable, shard,
                      "a read missed an earlier call of its own client");
    if (!ledger_is_bounded(ledger, variable))
        return;
    int64_t promised = read->steps - ledger->plan->rules.staleness;
    ledger_forbid(ledger, missed & ledger_sent_before(ledger, variable, promised), variable, shard,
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
        if (ops[call->op].data && !ledger_holds(ledger, shard, call->variable))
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
    if (ops[call->op].gradient && !ledger_waits_for_step(ledger, call->variable) && current)
        ledger->acknowledged[call->variable] |= cells_only(call->cell);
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

/* With one shard, a step leaves right behind its sends. A send's error says so, unless the client has failed
 * as a whole, and its step with it. */
static void note_failed_send(const PsLedger *ledger, const PsNote *send, const char *message)
{
    bool may_have_left = ledger->plan->n_shards == 1 && send->batch->closed;
    bool has_client_failed = send->tenure->process->killed || status_is_fatal(send->status);
    if (may_have_left && (has_client_failed || strstr(message, "its step had left")))
        send->batch->is_in_doubt = true;
    else
        send->batch->spoiled = true;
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
    if (status != PS_OK && ops[call->op].gradient && ledger_waits_for_step(ledger, call->variable))
        note_failed_send(ledger, call, message);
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
        ((PsStepSends *)ledger->batches->pdata[i])->step = 0;
}
