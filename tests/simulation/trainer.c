#include "simulation/trainer.h"

#define MAX_RECOVERIES 3

static PsSimulatedTrainer *trainer_of(const PsRuntime *runtime)
{
    return ((PsHost *)runtime->transport)->process->object;
}

/* Stands between the schedule and the runtime, to see a call's outcome at the moment when it has one. */
static void on_report(void *runtime, PsCall *call, const PsError *error)
{
    PsSimulatedTrainer *trainer = trainer_of(runtime);
    if (call->future && call->future->userdata)
        ledger_complete(trainer->ledger, call->future->userdata, call->step, error ? error->status : PS_OK,
                        error ? error->message : "");
    trainer->report(runtime, call, error);
}

static PsStatus submit(PsSimulatedTrainer *trainer, PsNote *call, const PsCallOptions *options)
{
    PsVariable *variable = trainer->variables[call->variable];
    const PsLedger *ledger = trainer->ledger;
    switch (call->op) {
    case OP_GET:
        return ps_get(variable, call->values, N_CELLS, options);
    case OP_SEND:
        return ps_send(variable, call->values, N_CELLS, options);
    case OP_PREFETCH:
        return ps_prefetch(variable, ledger->ids, ledger->plan->n_shards, call->values, options);
    case OP_SEND_ROWS:
        return ps_send_rows(variable, ledger->ids, ledger->plan->n_shards, call->values, options);
    case OP_STEP:
        return ps_step(trainer->host.client, options);
    default:
        return ps_barrier(trainer->host.client, options);
    }
}

static void make_call(PsSimulatedTrainer *trainer, PsOp op, int variable)
{
    PsLedger *ledger = trainer->ledger;
    PsWorld *world = ledger->world;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.skip = op == OP_STEP && world_chance(world, 5);
    PsNote *call = ledger_open(ledger, trainer->tenure, op, variable, options.skip);
    if (!call)
        return;
    bool hasty = !trainer->closer && world_chance(world, ledger->plan->haste);
    call->hasty = hasty && world_chance(world, 60);
    options.timeout =
        time_to_seconds(call->hasty ? world_between(world, 1, 4 * ledger->plan->latency) : LONG_TIMEOUT);
    options.future = &call->future;
    options.userdata = call;
    call->deadline = world->now + time_from_seconds(options.timeout);
    g_ptr_array_add(trainer->calls, call);

    PsStatus status = submit(trainer, call, &options);
    if (status != PS_OK) {
        ledger_complete(ledger, call, 0, status, ps_error_message());
    } else if (hasty && !call->hasty) {
        host_compute(&trainer->host, 2 * ledger->plan->latency);
        call->cancelled = true;
        ps_future_cancel(call->future);
    }
}

/* Returns the status that ends the trainer's tenure, if there is one. */
static PsStatus wait_for_calls(PsSimulatedTrainer *trainer)
{
    PsWorld *world = trainer->ledger->world;
    PsStatus waited = ps_wait(trainer->host.client), fatal = PS_OK;
    bool failed = false;
    for (size_t i = 0; i < trainer->calls->len; i++) {
        PsNote *call = trainer->calls->pdata[i];
        if (!call->completed || (call->future && ps_future_wait(call->future, 0) != call->status))
            world_fail(world, "%s has waited, but the future of a %s lacks its outcome",
                       trainer->process.name, ops[call->op].name);
        g_clear_pointer(&call->future, ps_future_free);
        failed |= call->status != PS_OK;
        fatal = status_is_fatal(call->status) ? call->status : fatal;
    }
    if (failed != (waited != PS_OK))
        world_fail(world, "ps_wait() gave %s %s, though %s call failed", trainer->process.name,
                   status_name(waited), failed ? "a" : "no");
    g_ptr_array_set_size(trainer->calls, 0);
    trainer->tenure->steps = MAX(trainer->tenure->steps, ps_steps(trainer->host.client));
    return trainer->process.killed ? PS_MISUSE : fatal;
}

static void touch_variables(PsSimulatedTrainer *trainer, bool sends, unsigned percent)
{
    static const PsOp kinds[2][2] = {{OP_PREFETCH, OP_GET}, {OP_SEND_ROWS, OP_SEND}};
    for (int variable = 0; variable < N_VARIABLES; variable++)
        if (world_chance(trainer->ledger->world, percent))
            make_call(trainer, kinds[sends][variable == DENSE], variable);
}

static PsStatus pass_barrier(PsSimulatedTrainer *trainer)
{
    for (int64_t before = trainer->tenure->barriers; trainer->tenure->barriers == before;) {
        make_call(trainer, OP_BARRIER, 0);
        TRY(wait_for_calls(trainer));
    }
    return PS_OK;
}

static PsStatus take_step(PsSimulatedTrainer *trainer)
{
    PsWorld *world = trainer->ledger->world;
    touch_variables(trainer, false, 60);
    if (world_chance(world, 70))
        TRY(wait_for_calls(trainer));
    if (world_chance(world, 70))
        host_compute(&trainer->host, trainer->ledger->plan->computation);
    touch_variables(trainer, true, 70);
    touch_variables(trainer, false, 10);
    touch_variables(trainer, true, 10);
    make_call(trainer, OP_STEP, 0);
    return world_chance(world, 30) ? wait_for_calls(trainer) : PS_OK;
}

/* Under a quorum the trainers end at different steps, and a joiner cannot know which barriers of a step are
 * behind it. Barriers are left out where the trainers would thus wait for each other by their own fault. */
static PsStatus train(PsSimulatedTrainer *trainer)
{
    const PsPlan *plan = trainer->ledger->plan;
    bool meets = !plan->rules.quorum && !trainer->closer;
    int64_t last = trainer->closer ? trainer->tenure->steps + 1 : plan->n_steps;
    while (trainer->tenure->steps < last) {
        TRY(take_step(trainer));
        if (meets && plan->steady && trainer->tenure->steps % 3 == 0)
            TRY(pass_barrier(trainer));
    }
    touch_variables(trainer, false, 60);
    TRY(wait_for_calls(trainer));
    return meets ? pass_barrier(trainer) : PS_OK;
}

/* Accounts for the outcome of a function that returns when it is done. */
static PsStatus judge(PsSimulatedTrainer *trainer, PsStatus status, const char *message)
{
    PsLedger *ledger = trainer->ledger;
    bool refused = status == PS_CONFLICT && (ledger->restarted || strstr(message, "taken"));
    bool overtaken = strstr(message, "too slow") || strstr(message, "half way");
    if (status != PS_OK && (refused || overtaken) && !ledger->plan->steady)
        world_trace(ledger->world, "%s is refused: %s", trainer->process.name, message);
    else
        ledger_explain(ledger, &trainer->process, status, message);
    return trainer->process.killed ? PS_MISUSE : status;
}

static PsStatus declare(PsSimulatedTrainer *trainer, int variable)
{
    static const float zeros[N_CELLS];
    PsClient *client = trainer->host.client;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    spec.on_arrival = variable == ON_ARRIVAL;
    if (variable != DENSE)
        return ps_declare_table(client, variable_names[variable], N_CELLS, &spec,
                                &trainer->variables[variable]);
    spec.values = world_chance(trainer->ledger->world, 50) ? zeros : NULL;
    return ps_declare_dense(client, variable_names[variable], (int64_t[]){N_CELLS}, 1, &spec,
                            &trainer->variables[variable]);
}

static PsStatus serve_tenure(PsSimulatedTrainer *trainer)
{
    PsClient *client = trainer->host.client;
    world_trace(trainer->ledger->world, "%s has joined as rank %d after step %" PRId64, trainer->process.name,
                ps_rank(client), ps_steps(client));
    trainer->tenure = ledger_join(trainer->ledger, &trainer->process, ps_steps(client));
    for (int variable = 0; variable < N_VARIABLES; variable++)
        TRY(judge(trainer, declare(trainer, variable), ps_error_message()));
    TRY(train(trainer));
    TRY(judge(trainer, ps_complete(client), ps_error_message()));
    world_trace(trainer->ledger->world, "%s has completed", trainer->process.name);
    trainer->completed = true;
    return PS_OK;
}

static PsStatus connect_trainer(PsSimulatedTrainer *trainer, PsError *error)
{
    const PsPlan *plan = trainer->ledger->plan;
    PsShortText mode = rules_mode_text(&plan->rules);
    PsOptions options = host_options(&trainer->host, trainer->rank);
    options.trainers = trainer->closer ? 1 : (int)plan->rules.n_trainers;
    options.mode = mode.text;
    options.quorum = trainer->closer ? 0 : (int)plan->rules.quorum;
    TRY(client_new(&options, &trainer->host.transport, &trainer->host.client, error));
    trainer->report = trainer->host.client->runtime.schedule.report;
    trainer->host.client->runtime.schedule.report = on_report;
    return client_join(trainer->host.client, error);
}

static void run(void *object)
{
    PsSimulatedTrainer *trainer = object;
    trainer->calls = g_ptr_array_new();
    PsError error = {0};
    PsStatus status = judge(trainer, connect_trainer(trainer, &error), error.message);
    if (status == PS_OK)
        status = serve_tenure(trainer);
    else
        status = PS_MISUSE; /* as ps_connect() does, it leaves no client to recover */
    while (status_is_fatal(status) && trainer->n_recoveries < MAX_RECOVERIES &&
           world_chance(trainer->ledger->world, 85)) {
        trainer->n_recoveries++;
        status = judge(trainer, ps_recover(trainer->host.client, PS_CONTINUE), ps_error_message());
        if (status == PS_OK)
            status = serve_tenure(trainer);
    }
    ps_close(trainer->host.client);
    world_trace(trainer->ledger->world, "%s exits", trainer->process.name);
    g_ptr_array_unref(trainer->calls);
}

PsSimulatedTrainer *simulated_trainer_start(PsLedger *ledger, unsigned number, int rank, PsTime time)
{
    PsSimulatedTrainer *trainer = world_allocate(ledger->world, sizeof *trainer);
    trainer->ledger = ledger;
    trainer->rank = rank;
    g_snprintf(trainer->process.name, sizeof trainer->process.name, "trainer %c", 'A' + number);
    host_init(&trainer->host, ledger->network, &trainer->process);
    process_start(&trainer->process, ledger->world, time, run, trainer);
    return trainer;
}
