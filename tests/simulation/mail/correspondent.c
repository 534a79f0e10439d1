#include "simulation/mail/correspondent.h"

#define POOL_WIDTH 4

/* One call of the library. It lives in the world's memory. */
typedef struct {
    PsCorrespondent *self;
    PsHop *hop;
    bool hasty, cancelled;
    bool is_repeated;
    PsFuture *future; /* until its callback runs */
    PsParcel *parcel;
    struct PsDebt *debt; /* to be settled then */
} PsTry;

/* A request that is not answered yet. */
typedef struct PsDebt {
    PsCorrespondent *self;
    PsHop *hop;
    PsRequest *request;
} PsDebt;

static void send_hop(PsCorrespondent *self, PsHop *hop, PsDebt *debt);

/* ---- The pool ---- */

static void run_chore(void *object)
{
    PsCorrespondent *self = object;
    self->has_chore_due = false;
    if (self->process.ended)
        return;
    PsClient *client = self->host.client;
    LOCK(&client->runtime.lock);
    GQueue *chores = &client->runtime.callback_threads.queue;
    if (client->runtime.callback_threads.stopping)
        world_fail(self->script->world, "%s has stopped its pool, which had a chore left",
                   self->process.name);
    guint index = (guint)world_between(self->script->world, 0, MIN(chores->length, POOL_WIDTH) - 1);
    PsWorkItem *chore = queue_unlink(chores, g_queue_peek_nth_link(chores, index));
    chore->run(chore->object);
}

void correspondent_staff_pool(PsCorrespondent *self)
{
    if (self->process.ended || !self->host.client ||
        !self->host.client->runtime.callback_threads.queue.length || self->has_chore_due)
        return;
    PsWorld *world = self->script->world;
    self->has_chore_due = true;
    world_at(world, world->now + world_between(world, 0, self->sloth), run_chore, self);
}

/* ---- Calls of the library, some of which time out or are cancelled ---- */

static PsTime draw_while(const PsCorrespondent *self)
{
    return world_between(self->script->world, 1, 6 * self->script->plan->latency);
}

static void cancel(void *object)
{
    PsTry *attempt = object;
    attempt->cancelled = true;
    ps_future_cancel(attempt->future);
}

static PsTry *prepare(PsCorrespondent *self, PsHop *hop, PsCallback callback, double timeout,
                      PsCallOptions *options)
{
    PsWorld *world = self->script->world;
    PsTry *attempt = world_allocate(world, sizeof *attempt);
    *attempt = (PsTry){self, hop};
    if (world_chance(world, self->script->plan->haste) && !(attempt->hasty = world_chance(world, 60)))
        world_at(world, world->now + draw_while(self), cancel, attempt);
    *options = (PsCallOptions)PS_CALL_OPTIONS_INIT;
    options->timeout = attempt->hasty ? time_to_seconds(draw_while(self)) : timeout;
    options->callback = callback;
    options->userdata = attempt;
    options->future = &attempt->future;
    options->detached = true;
    return attempt;
}

/* Returns whether the attempt was cut short on purpose. */
static bool conclude(PsTry *attempt, PsStatus status, const char *message)
{
    PsScript *script = attempt->self->script;
    g_clear_pointer(&attempt->future, ps_future_free);
    bool timed_out = status == PS_TIMEOUT && attempt->hasty,
         cancelled = status == PS_CANCELLED && attempt->cancelled;
    script->seen[SEEN_TIMEOUT] += timed_out;
    script->seen[SEEN_CANCEL] += cancelled;
    if (!timed_out && !cancelled)
        script_explain(script, attempt->self->rank, attempt->hop, status, message);
    return timed_out || cancelled;
}

static void check_start(PsStatus status, const PsCallOptions *options)
{
    if (status == PS_OK)
        return;
    g_autofree char *message = g_strdup(ps_error_message());
    ((PsTry *)options->userdata)->cancelled = false;
    options->callback(status, message, options->userdata);
}

/* ---- Getting hops ---- */

static PsHop *get_hop(PsCorrespondent *self, int id, const PsParcel *parcel)
{
    g_assert(id >= 0 && id < self->script->n_hops);
    script_arrive(self->script, &self->script->hops[id], self->rank, parcel);
    return &self->script->hops[id];
}

static void settle(void *object)
{
    PsDebt *debt = object;
    if (debt->self->closing)
        return;
    script_answer(debt->self->script, debt->hop);
    PsParcel results = PS_PARCEL_INIT;
    results.bytes = hop_bytes(debt->hop, true);
    results.n_bytes = debt->hop->answer_size;
    PsStatus status =
        debt->hop->refused ? ps_refuse(debt->request, "no") : ps_answer(debt->request, &results);
    script_explain(debt->self->script, debt->self->rank, NULL, status, ps_error_message());
}

static void on_call(PsRequest *request, const PsParcel *arguments, void *object)
{
    PsCorrespondent *self = object;
    PsWorld *world = self->script->world;
    PsDebt *debt = world_allocate(world, sizeof *debt);
    *debt = (PsDebt){self, get_hop(self, arguments->type, arguments), request};
    PsHop *next = debt->hop->next;
    bool nests = next && next->kind == PARCEL_CALL;
    send_hop(self, next, nests ? debt : NULL);
    if (!nests && world_chance(world, 50))
        settle(debt);
    else if (!nests)
        world_at(world, world->now + 5 * draw_while(self), settle, debt);
}

static void on_message(const PsParcel *message, void *self)
{
    send_hop(self, get_hop(self, message->type, message)->next, NULL);
}

static void receive(PsCorrespondent *self);

static void on_received(PsStatus status, const char *message, void *object)
{
    PsTry *attempt = object;
    bool goes_on = conclude(attempt, status, message) || status == PS_OK;
    if (status == PS_OK)
        on_message(attempt->parcel, attempt->self);
    ps_parcel_free(attempt->parcel);
    if (goes_on)
        receive(attempt->self);
}

static void receive(PsCorrespondent *self)
{
    PsCallOptions options;
    PsTry *attempt = prepare(self, NULL, on_received, PS_FOREVER, &options);
    check_start(ps_receive(self->host.client, &attempt->parcel, &options), &options);
}

static void take(PsCorrespondent *self, PsHop *hop, bool again);

static void on_taken(PsStatus status, const char *message, void *object)
{
    PsTry *attempt = object;
    PsCorrespondent *self = attempt->self;
    if (conclude(attempt, status, message)) {
        take(self, attempt->hop, true);
    } else if (status == PS_OK) {
        self->script->seen[SEEN_RETAKEN] += attempt->is_repeated;
        send_hop(self, get_hop(self, attempt->hop->id, attempt->parcel)->next, NULL);
    }
    ps_parcel_free(attempt->parcel);
}

/* Several keys, so that the tensors lie on several shards. A hop's step is its own. */
static const char *key_of(const PsHop *hop)
{
    static const char *const keys[] = {"a", "b", "c", "d", "e", "f", "g"};
    return keys[hop->id % G_N_ELEMENTS(keys)];
}

static void take(PsCorrespondent *self, PsHop *hop, bool again)
{
    PsCallOptions options;
    PsTry *attempt = prepare(self, hop, on_taken, PS_FOREVER, &options);
    attempt->is_repeated = again;
    check_start(ps_take(self->host.client, key_of(hop), hop->id, &attempt->parcel, &options), &options);
}

/* ---- Sending them ---- */

static void on_sent(PsStatus status, const char *message, void *object)
{
    PsTry *attempt = object;
    conclude(attempt, status, message);
    script_end(attempt->self->script, attempt->hop, status, attempt->parcel);
    ps_parcel_free(attempt->parcel);
    if (attempt->debt)
        settle(attempt->debt);
}

/* `hop` and `debt` may be NULL. */
static void send_hop(PsCorrespondent *self, PsHop *hop, PsDebt *debt)
{
    if (!hop)
        return;
    script_begin(self->script, hop);
    PsClient *client = self->host.client;
    /* A put that waits in vain ends well before the calls that may wait for it. */
    PsTime timeout = hop->kind == PARCEL_TENSOR ? LONG_TIMEOUT / 2 : LONG_TIMEOUT;
    PsCallOptions options;
    PsTry *attempt = prepare(self, hop, on_sent, time_to_seconds(timeout), &options);
    attempt->debt = debt;
    int peer = world_chance(self->script->world, 50) ? hop->to : ps_named(client, rank_names[hop->to]);
    PsParcel parcel = {sizeof parcel, hop->id, hop_bytes(hop, false), hop->size};
    PsTensor tensor = {sizeof tensor, PS_UINT8, 1, {(int64_t)hop->size}, parcel.bytes};
    if (hop->kind == PARCEL_MESSAGE)
        check_start(ps_post(client, peer, &parcel, &options), &options);
    else if (hop->kind == PARCEL_CALL)
        check_start(ps_call(client, peer, "hop", &parcel, &attempt->parcel, &options), &options);
    else
        check_start(ps_put(client, key_of(hop), hop->id, &tensor, &options), &options);
}

/* ---- The main thread ---- */

static PsStatus judge(PsCorrespondent *self, PsStatus status)
{
    script_explain(self->script, self->rank, NULL, status, ps_error_message());
    return self->process.killed ? PS_MISUSE : status;
}

static void dawdle(PsCorrespondent *self)
{
    if (world_chance(self->script->world, 20))
        host_compute(&self->host, 3 * draw_while(self));
}

static void begin_chains(PsCorrespondent *self, bool last_minute)
{
    for (PsHop *hop = self->script->hops; hop < self->script->hops + self->script->n_hops; hop++) {
        if (hop->leads && hop->from == self->rank && hop->last_minute == last_minute)
            send_hop(self, hop, NULL);
        if (hop->from == self->rank && !last_minute)
            dawdle(self);
    }
}

static void begin_listening(PsCorrespondent *self)
{
    if (world_chance(self->script->world, 50))
        receive(self);
    else
        judge(self, ps_on_message(self->host.client, on_message, self));
    for (PsHop *hop = self->script->hops; hop < self->script->hops + self->script->n_hops; hop++) {
        if (hop->kind != PARCEL_TENSOR || hop->to != self->rank)
            continue;
        take(self, hop, false);
        dawdle(self);
        if (hop->aborted)
            judge(self, ps_abort_step(self->host.client, hop->id, "", NULL));
    }
}

static PsStatus add_up(PsCorrespondent *self, int round)
{
    int64_t value = script_share(round, self->rank);
    PsCallOptions options;
    PsTry *attempt = prepare(self, NULL, NULL, 0, &options);
    PsStatus status =
        judge(self, ps_all_reduce(self->host.client, &value, 1, PS_INT64, PS_COMBINE_SUM, &options));
    if (status != PS_OK) {
        g_clear_pointer(&attempt->future, ps_future_free); /* it has one if it was killed meanwhile */
        return status;
    }
    status = ps_future_wait(attempt->future, PS_FOREVER);
    if (status == PS_OK)
        script_sum(self->script, round, value);
    return conclude(attempt, status, ps_error_message()) ? PS_OK : status;
}

static PsStatus join(PsCorrespondent *self)
{
    PsScript *script = self->script;
    script->joining[self->rank] = true;
    PsStatus status = PS_TIMEOUT;
    while (status == PS_TIMEOUT) {
        bool hasty = world_chance(script->world, 2 * script->plan->haste);
        status = ps_join(self->host.client, hasty ? time_to_seconds(3 * draw_while(self)) : PS_FOREVER);
    }
    TRY(judge(self, status));
    script_join(script, self->rank);
    return PS_OK;
}

/* Returns whether the others are sure to be waiting for it still, so that it may send them more. */
static bool gives_up_joining(PsCorrespondent *self)
{
    const PsJoin *joining = &self->host.client->join;
    self->script->joining[self->rank] = true;
    PsStatus status = ps_join(self->host.client, time_to_seconds(3 * draw_while(self)));
    while (joining->in_round && !self->process.killed)
        host_compute(&self->host, SECOND);
    return status == PS_TIMEOUT && !joining->passed;
}

static void die(void *self)
{
    if (!((PsCorrespondent *)self)->process.ended)
        host_kill(&((PsCorrespondent *)self)->host);
}

static PsStatus play(PsCorrespondent *self)
{
    PsScript *script = self->script;
    PsWorld *world = script->world;
    if (self->rank == script->victim && world_chance(world, 50))
        self->host.frame_fuse = world_between(world, 1, 60);
    else if (self->rank == script->victim)
        world_at(world, world->now + 10 * draw_while(self), die, self);

    TRY(judge(self, ps_on_call(self->host.client, "hop", on_call, self)));
    bool listens_first = world_chance(world, 50);
    if (listens_first)
        begin_listening(self);
    begin_chains(self, false);
    for (int round = 0; round < script->n_rounds; round++)
        TRY(add_up(self, round));
    if (!listens_first)
        begin_listening(self);
    host_compute(&self->host, world_chance(world, 30) ? 30 * draw_while(self) : 0);
    if (self->rank != script->leaver || world_chance(world, 30) || gives_up_joining(self))
        begin_chains(self, true);
    if (self->rank != script->leaver)
        TRY(join(self));
    script->leaving[self->rank] = true;
    PsStatus status = ps_complete(self->host.client);
    return judge(self, status);
}

static void run(void *object)
{
    PsCorrespondent *self = object;
    PsOptions options = host_options(&self->host, self->rank);
    options.name = rank_names[self->rank];
    PsError error = {0};
    PsStatus status = client_new(&options, &self->host.transport, &self->host.client, &error);
    g_assert(status == PS_OK);
    self->host.client->runtime.callback_threads.size = 0;
    /* The library draws this from the system, and it decides the order in which a shard fails calls. */
    self->host.client->mail.tasks.last_mail_id =
        (uint64_t)world_between(self->script->world, 0, INT32_MAX - 1);
    status = client_join(self->host.client, &error);
    script_explain(self->script, self->rank, NULL, status, error.message);
    if (status == PS_OK)
        play(self);
    self->closing = self->script->leaving[self->rank] = true;
    ps_close(self->host.client);
}

PsCorrespondent *correspondent_start(PsScript *script, PsNetwork *network, int rank)
{
    PsWorld *world = script->world;
    PsCorrespondent *self = world_allocate(world, sizeof *self);
    self->script = script;
    self->rank = rank;
    self->sloth = world_chance(world, 30) ? draw_while(self) : 50;
    g_strlcpy(self->process.name, rank_names[rank], sizeof self->process.name);
    script->processes[rank] = &self->process;
    host_init(&self->host, network, &self->process);
    process_start(&self->process, world, world_chance(world, 20) ? 10 * draw_while(self) : 0, run, self);
    return self;
}
