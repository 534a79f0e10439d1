/* An operation that has to wait is *parked* with a copy of its payload, and tried again, in order, whenever
 * the job changes. Others pass it, except those in the same line, which is a variable or the posts to one
 * box, and those that follow a parked step. */
#include "server/frontend/frames/exchange.h"

#include "common/wire/buffer.h"
#include "server/frontend/frames/operations.h"
#include "server/frontend/meter.h"

#define CREDIT (16 * MIB)
#define MAX_QUIET 8
#define HELLO_TIMEOUT (10 * SECOND)

typedef struct {
    GList node;
    PsTime arrived_at;
    PsRecord record;
    _Alignas(8) uint8_t payload[];
} PsParked;

struct PsExchange {
    PsClientTable *clients;
    PsOrigin origin;
    PsStranger stranger;
    PsRemoteClient *peer; /* these two are NULL before the handshake */
    PsLane *lane;
    int64_t job_step; /* as of its last operation */
    uint32_t drain;   /* that the client was last told of */
    char *token;
    PsRole role;
    unsigned generation; /* of the auth, when that was given */
    PsFrameReader input;
    PsTime input_at, arrived_at; /* of that frame, and of the operation at hand */

    PsRecord quiet[MAX_QUIET]; /* answers that wait for a frame */
    size_t n_quiet;

    GQueue parked;
    PsCharge charge;
    GList *retry;        /* where a pass over them has got to */
    GHashTable *blocked; /* the lines that have a parked operation, up to there */
    bool step_blocked;

    PsWaiter waiter;
    atomic_bool woken;
    void (*wake)(void *object);
    void *object;
};

static void on_change(void *object)
{
    PsExchange *exchange = object;
    exchange->woken = true;
    exchange->wake(exchange->object);
}

PsExchange *exchange_new(PsClientTable *clients, PsOrigin origin, void (*wake)(void *object), void *object)
{
    PsExchange *exchange = g_new(PsExchange, 1);
    *exchange = (PsExchange){
        .clients = clients,
        .origin = origin,
        .stranger = {.connection = &exchange->waiter, .due = clients->engine->now + HELLO_TIMEOUT},
        .charge = {&clients->engine->budget},
        .blocked = g_hash_table_new(NULL, NULL),
        .waiter = {on_change, exchange},
        .wake = wake,
        .object = object,
    };
    client_table_expect(clients, &exchange->stranger);
    return exchange;
}

static void unwatch(PsExchange *exchange)
{
    LOCK(&exchange->peer->lock);
    session_unwatch(exchange->peer->session, &exchange->waiter);
}

void exchange_free(PsExchange *exchange)
{
    client_table_stop_expecting(exchange->clients, &exchange->stranger);
    if (exchange->peer) {
        unwatch(exchange);
        client_table_disconnect(exchange->clients, exchange->peer, exchange->lane, &exchange->waiter);
    }
    for (; exchange->parked.length; meter_unpark())
        g_free(queue_shift(&exchange->parked));
    g_free(exchange->token);
    charge_release(&exchange->charge);
    g_hash_table_unref(exchange->blocked);
    g_free(exchange);
}

bool exchange_wants_frame(const PsExchange *exchange)
{
    return !frame_has_more(&exchange->input);
}

PsStatus exchange_take_frame(PsExchange *exchange, PsReader frame, PsError *error)
{
    if (exchange->peer)
        session_renew(exchange->peer->session);
    exchange->input_at = 0;
    meter_count_bytes(exchange->origin.transport, frame.size, 0);
    return frame_open(&exchange->input, frame, error);
}

/* The payload is in place already, unless this is a failure. Returns its size. */
static size_t add_answer(PsFrameWriter *out, PsRecord record, PsStatus status, size_t size,
                         const PsError *error)
{
    if (status != PS_OK)
        memcpy(frame_payload(out), error->message, size = strlen(error->message));
    record.status = (uint16_t)status;
    record.size = (uint32_t)size;
    frame_add(out, &record);
    return size;
}

static PsReceipt *receipt_of(const PsExchange *exchange, uint32_t slot)
{
    return &g_array_index(exchange->lane->receipts, PsReceipt, slot);
}

static const PsOpInfo *info_of(const PsRecord *record)
{
    return &ops[record->op < N_OPS ? record->op : 0];
}

static void answer(PsExchange *exchange, PsFrameWriter *out, PsRecord record, PsStatus status, size_t size,
                   const PsError *error)
{
    const uint8_t *payload = frame_payload(out);
    record.step = exchange->job_step;
    meter_count_call(record.op, status, exchange->arrived_at);
    if (record.flags & RECORD_QUIET && status == PS_OK && !size && exchange->n_quiet < MAX_QUIET)
        exchange->quiet[exchange->n_quiet++] = record;
    else
        size = add_answer(out, record, status, size, error);
    if (record.op != OP_PING && !info_of(&record)->reads)
        lane_keep_answer(exchange->lane, record.slot, status, record.step, payload, size);
}

/* NULL if it is in none. */
static void *line_of(const PsRecord *record)
{
    if (record->op != OP_POST && !info_of(record)->on_variable)
        return NULL;
    return GSIZE_TO_POINTER((size_t)record->variable * 2 + (record->op == OP_POST) + 1);
}

static bool has_to_queue(const PsExchange *exchange, const PsRecord *record)
{
    if (!exchange->parked.length)
        return false;
    if (record->op == OP_STEP || record->op == OP_PROGRESS)
        return exchange->step_blocked;
    if (record->op == OP_FLUSH)
        return exchange->woken;
    return (info_of(record)->on_variable && exchange->step_blocked) ||
           g_hash_table_contains(exchange->blocked, line_of(record));
}

static PsStatus run(PsExchange *exchange, PsOperation *operation, PsError *error)
{
    PsSession *session = exchange->peer->session;
    LOCK(&exchange->peer->lock);
    PsStatus status = operation_run(operation, error);
    exchange->job_step = session_job_step(session);
    if (status == PS_PENDING)
        session_watch(session, &exchange->waiter);
    return status;
}

/* Returns whether the operation has been answered. If not, those that must follow it will queue. */
static bool attempt(PsExchange *exchange, const PsRecord *record, uint8_t *payload, PsFrameWriter *out)
{
    PsError error;
    PsOperation operation = {exchange->clients,
                             exchange->peer,
                             exchange->lane->number,
                             exchange->role,
                             record,
                             payload,
                             frame_payload(out),
                             0};
    PsStatus status = has_to_queue(exchange, record) ? PS_PENDING : run(exchange, &operation, &error);
    if (status != PS_PENDING) {
        answer(exchange, out, *record, status, operation.answer_size, &error);
        return true;
    }
    exchange->step_blocked |= record->op == OP_STEP;
    if (line_of(record))
        g_hash_table_add(exchange->blocked, line_of(record));
    return false;
}

static void refuse_gradient(PsExchange *exchange, const PsRecord *record)
{
    LOCK(&exchange->peer->lock);
    session_refuse(exchange->peer->session, &(PsAccess){record->variable, record->step});
}

static void park(PsExchange *exchange, const PsRecord *record, const uint8_t *payload, PsFrameWriter *out)
{
    PsError error;
    bool charged = info_of(record)->data ? record->size > 0 : record->size > MAX_FREE_PAYLOAD;
    if ((charged && budget_check(exchange->charge.budget, record->size, &error) != PS_OK) ||
        meter_park(exchange->clients->engine->limits.parked, &error) != PS_OK) {
        if (info_of(record)->gradient)
            refuse_gradient(exchange, record);
        answer(exchange, out, *record, error_prefix(&error, "it has to wait"), 0, &error);
        exchange->woken = true; /* its line is not blocked after all */
        return;
    }
    PsParked *parked = g_malloc(sizeof *parked + record->size);
    charge_force(&exchange->charge, sizeof *parked + record->size);
    parked->record = *record;
    parked->arrived_at = exchange->arrived_at;
    copy_values(parked->payload, payload, record->size);
    queue_append(&exchange->parked, &parked->node, parked);
    receipt_of(exchange, record->slot)->parked = parked;
}

static void unpark(PsExchange *exchange, PsParked *parked)
{
    receipt_of(exchange, parked->record.slot)->parked = NULL;
    queue_unlink(&exchange->parked, &parked->node);
    charge_refund(&exchange->charge, sizeof *parked + parked->record.size);
    g_free(parked);
    meter_unpark();
}

static void retry_parked(PsExchange *exchange, PsFrameWriter *out)
{
    if (!exchange->retry && exchange->woken) {
        exchange->woken = false;
        exchange->retry = exchange->parked.head;
        exchange->step_blocked = false;
        g_hash_table_remove_all(exchange->blocked);
    }
    while (exchange->retry && !frame_is_full(out)) {
        PsParked *parked = exchange->retry->data;
        exchange->retry = exchange->retry->next;
        exchange->arrived_at = parked->arrived_at;
        if (attempt(exchange, &parked->record, parked->payload, out))
            unpark(exchange, parked);
    }
}

static void cancel(PsExchange *exchange, const PsRecord *record, PsFrameWriter *out)
{
    PsParked *parked =
        record->slot < exchange->lane->receipts->len ? receipt_of(exchange, record->slot)->parked : NULL;
    if (!parked || parked->record.sequence != record->sequence)
        return;
    PsError error;
    answer(exchange, out, parked->record, error_set(&error, PS_CANCELLED, "it was cancelled"), 0, &error);
    unpark(exchange, parked);
    exchange->woken = true;
}

static void repeat_answer(PsFrameWriter *out, PsRecord record, const PsReceipt *receipt)
{
    record.status = (uint16_t)receipt->status;
    record.step = receipt->step;
    record.size = receipt->payload ? (uint32_t)g_bytes_get_size(receipt->payload) : 0;
    if (record.size)
        memcpy(frame_payload(out), g_bytes_get_data(receipt->payload, NULL), record.size);
    frame_add(out, &record);
}

/* Everything is checked on a copy, since the frame may lie in memory that the client can write. */
static PsStatus next_record(PsExchange *exchange, PsRecord *record, uint8_t *copy, PsError *error)
{
    PsReader payload;
    TRY(frame_next(&exchange->input, record, &payload, error));
    reader_read(&payload, copy, record->size);
    return PS_OK;
}

static PsStatus serve_record(PsExchange *exchange, uint8_t *payload, PsFrameWriter *out, PsError *error)
{
    PsRecord record;
    TRY(next_record(exchange, &record, payload, error));
    if (record.op == OP_CANCEL)
        cancel(exchange, &record, out);
    else if (record.op == OP_PING)
        attempt(exchange, &record, payload, out);
    if (record.op == OP_CANCEL || record.op == OP_PING || record.op == OP_HELLO)
        return PS_OK;

    PsReceipt *receipt = NULL;
    TRY(lane_receipt(exchange->lane, record.slot, record.sequence, &receipt, error));
    if (!receipt || receipt->parked)
        return PS_OK;
    if (receipt->answered)
        repeat_answer(out, record, receipt);
    else if (!attempt(exchange, &record, payload, out))
        park(exchange, &record, payload, out);
    return PS_OK;
}

static PsStatus show_token(PsExchange *exchange, PsError *error)
{
    exchange->generation = exchange->clients->auth ? exchange->clients->auth->generation : 0;
    return client_table_admit(exchange->clients, exchange->token, &exchange->role, error);
}

static bool owes_pulse(const PsExchange *exchange)
{
    return exchange->drain != exchange->clients->engine->stop.drain && exchange->peer &&
           exchange->peer->pauses && !exchange->lane->number;
}

bool exchange_has_work(const PsExchange *exchange)
{
    return frame_has_more(&exchange->input) || exchange->retry || exchange->woken || owes_pulse(exchange);
}

/* Tells a trainer that a drain has begun, or is called off. */
static void send_pulse(PsExchange *exchange, PsFrameWriter *out)
{
    exchange->drain = exchange->clients->engine->stop.drain;
    PsError error;
    PsRecord record = {OP_PING};
    PsOperation operation = {exchange->clients, exchange->peer, .role = exchange->role, .record = &record,
                             .answer = frame_payload(out)};
    if (run(exchange, &operation, &error) == PS_OK)
        add_answer(out, record, PS_OK, operation.answer_size, NULL);
}

static PsStatus serve(PsExchange *exchange, uint8_t *scratch, PsFrameWriter *out, PsError *error)
{
    LOCK(&exchange->lane->lock);
    if (exchange->lane->current != &exchange->waiter)
        return error_set(error, PS_UNAVAILABLE, "this client has connected again");
    PsAuth *auth = exchange->clients->auth;
    if (auth && exchange->generation != auth->generation)
        TRY(show_token(exchange, error));
    if (owes_pulse(exchange))
        send_pulse(exchange, out);
    retry_parked(exchange, out);
    exchange->arrived_at = exchange->input_at;
    while (frame_has_more(&exchange->input) && !frame_is_full(out))
        TRY(serve_record(exchange, scratch, out, error));
    if (frame_is_full(out)) /* a client that takes a long answer is alive, though its pings queue behind it */
        session_renew(exchange->peer->session);
    while (exchange->n_quiet && out->n_records && !frame_is_full(out))
        add_answer(out, exchange->quiet[--exchange->n_quiet], PS_OK, 0, NULL);
    return PS_OK;
}

static PsStatus greet(PsExchange *exchange, uint8_t *payload, PsFrameWriter *out, PsError *error)
{
    PsRecord record;
    TRY(next_record(exchange, &record, payload, error));
    if (record.op != OP_HELLO)
        return error_set(error, PS_PROTOCOL, "a connection begins with a hello");
    UNPACKED(Ps__V1__Hello) hello = message_unpack(&ps__v1__hello__descriptor, payload, record.size, error);
    if (!hello)
        return error->status;

    Ps__V1__Welcome welcome = PS__V1__WELCOME__INIT;
    welcome.protocol = MIN(hello->protocol, PROTOCOL_VERSION);
    welcome.features = hello->features & FEATURE_PAUSE;
    welcome.start = exchange->clients->engine->start;
    welcome.credit = CREDIT;
    g_free(exchange->token);
    exchange->token = g_strndup(hello->token, MIN(strlen(hello->token), 8 * KIB));
    PsStatus status = show_token(exchange, error)
                          ?: client_table_connect(exchange->clients, hello, exchange->origin,
                                                  &exchange->waiter, &exchange->peer, &exchange->lane, error);
    if (status == PS_OK)
        client_table_stop_expecting(exchange->clients, &exchange->stranger);
    g_autofree char *offer = NULL;
    for (size_t i = 0; status == PS_OK && !offer && i < hello->n_transports; i++)
        if (g_str_equal(hello->transports[i], transport_names[TRANSPORT_SHM]))
            offer = client_table_offer_shm(exchange->clients, exchange->peer, exchange->lane);
    meter_count_call(OP_HELLO, status, exchange->input_at);
    welcome.offers = &offer;
    welcome.n_offers = offer != NULL;
    add_answer(out, record, status, ps__v1__welcome__pack(&welcome, frame_payload(out)), error);
    return PS_OK;
}

PsStatus exchange_run(PsExchange *exchange, uint8_t *out, size_t *sizep, PsError *error)
{
    g_autoptr(PsBuffer) scratch = buffer_take();
    PsFrameWriter writer;
    frame_writer_init(&writer, out);
    PsTime now = meter_begin();
    exchange->input_at = exchange->input_at ?: now;
    PsStatus status = PS_OK;
    if (exchange->peer)
        status = serve(exchange, scratch, &writer, error);
    else if (exchange->clients->engine->now >= exchange->stranger.due)
        status = error_set(error, PS_UNAVAILABLE, "no hello was accepted within %g s",
                           time_to_seconds(HELLO_TIMEOUT));
    else if (frame_has_more(&exchange->input))
        status = greet(exchange, scratch, &writer, error);
    *sizep = frame_finish(&writer);
    meter_count_bytes(exchange->origin.transport, 0, *sizep);
    meter_end();
    return status;
}
