#include "client/api/client.h"

#define REST SECOND

typedef struct {
    PsErrand errand;
    Ps__V1__Parcel wanted; /* it owns the key */
    uint64_t ticket;       /* 0 while the shard holds nothing under it */
    PsArrival *streaming;
    PsParcel **parcelp; /* for a tensor */
} PsTake;

typedef struct {
    PsErrand errand;
    PsParcel **parcelp;
    GList node;
} PsReceive;

/* ---- Messages ---- */

PsArrival *inbox_shift(PsInbox *inbox)
{
    PsArrival *message = queue_shift(&inbox->messages);
    inbox->backlog -= message ? arrival_weight(message) : 0;
    return message;
}

void inbox_empty(PsInbox *inbox)
{
    while (inbox->messages.length)
        arrival_free(inbox_shift(inbox));
}

/* Ends a receive or a take with the parcel, which it takes over. */
static void hand_out(PsErrand *errand, PsArrival *arrival, PsParcel **parcelp)
{
    g_autoptr(PsArrival) held = arrival;
    if (!held->failure)
        *parcelp = ps_parcel_keep(&held->parcel);
    errand_end(errand, held->failure);
}

static void serve_receives(PsInbox *inbox)
{
    for (PsReceive *receive; inbox->messages.length && (receive = queue_first(&inbox->receives));)
        hand_out(&receive->errand, inbox_shift(inbox), receive->parcelp);
}

static void begin_receive(PsErrand *errand)
{
    PsInbox *inbox = &errand->mail->inbox;
    queue_append(&inbox->receives, &((PsReceive *)errand)->node, errand);
    serve_receives(inbox);
}

static void end_receive(PsErrand *errand, const PsError *error)
{
    if (errand->mail)
        queue_unlink(&errand->mail->inbox.receives, &((PsReceive *)errand)->node);
}

static char *explain_receive(const PsErrand *errand)
{
    return g_strdup("no message has come");
}

/* ---- Takes ---- */

static bool is_for_tensor(const PsTake *take)
{
    return (PsParcelKind)take->wanted.kind == PARCEL_TENSOR;
}

static void begin_take(PsErrand *errand)
{
    PsTake *take = (PsTake *)errand;
    take->ticket = ++errand->mail->last_ticket;
    PsCall *call = call_new_control(OP_TAKE, errand->shard, errand->shard + 1, &take->wanted);
    call->lazy = (PsParcelKind)take->wanted.kind == PARCEL_CALL; /* the answer to the last one is near */
    errand_ask(errand, call, take->ticket);
}

static PsArrival *stop_streaming(PsTake *take)
{
    take->errand.mail->inbox.n_streaming--;
    return g_steal_pointer(&take->streaming);
}

static void release(PsTake *take, bool undone)
{
    if (take->streaming)
        arrival_free(stop_streaming(take));
    if (take->ticket)
        mail_release(take->errand.mail, take->errand.shard, take->ticket, undone);
    take->ticket = 0;
}

/* Takes over the parcel. That ends the take of a tensor. */
static void deliver(PsTake *take, PsArrival *arrival)
{
    PsMail *mail = take->errand.mail;
    arrival_open(arrival);
    PsPeerStats *stats = roster_stats(&mail->roster, arrival->envelope.rank);
    stats->parcels_received += *arrival->envelope.name != '\0'; /* else the shard answered in its place */
    stats->bytes_received += arrival->n_payload;
    switch ((PsParcelKind)take->wanted.kind) {
    case PARCEL_MESSAGE:
        queue_append(&mail->inbox.messages, &arrival->node, arrival);
        mail->inbox.backlog += arrival_weight(arrival);
        serve_receives(&mail->inbox);
        break;
    case PARCEL_CALL:
        handlers_take_call(mail, arrival);
        break;
    case PARCEL_ANSWER:
        outbox_take_answer(mail, arrival);
        break;
    default:
        hand_out(&take->errand, arrival, take->parcelp);
    }
}

static void finish_take(PsTake *take, PsArrival **arrivals, size_t n_arrivals)
{
    bool ends_itself = is_for_tensor(take);
    release(take, false);
    for (size_t i = 0; i < n_arrivals; i++)
        deliver(take, arrivals[i]);
    if (!ends_itself)
        errand_end(&take->errand, NULL);
}

static PsStatus take_delivery(PsTake *take, GBytes *answer, PsError *error)
{
    UNPACKED(Ps__V1__Delivery) delivery = message_unpack_bytes(&ps__v1__delivery__descriptor, answer, error);
    if (!delivery)
        return error->status;
    if (!delivery->n_parcels || (delivery->n_parcels > 1 && is_for_tensor(take)))
        return error_set(error, PS_PROTOCOL, "%s was answered with %zu parcels", take->errand.what,
                         delivery->n_parcels);
    PsMail *mail = take->errand.mail;
    mail->n_events++;
    g_autofree PsArrival **arrivals = g_new(PsArrival *, delivery->n_parcels);
    for (size_t i = 0; i < delivery->n_parcels; i++)
        arrivals[i] = arrival_new(delivery->parcels[i]);
    PsArrival *first = arrivals[0];
    if (delivery->n_parcels > 1 || first->envelope.size <= SMALL_BODY || !first->body) {
        finish_take(take, arrivals, delivery->n_parcels);
        return PS_OK;
    }
    take->streaming = first;
    mail->inbox.n_streaming++;
    errand_ask(&take->errand,
               call_new_blocks(OP_TAKE_BLOCK, take->errand.shard, (PsReader){.size = first->envelope.size},
                               first->body),
               take->ticket);
    return PS_OK;
}

static void hear_take(PsErrand *errand, GBytes *answer, const PsError *failure)
{
    PsTake *take = (PsTake *)errand;
    PsError error;
    if (failure && failure->status == PS_CANCELLED) { /* by its sender, half way */
        release(take, false);
        mail_notify(errand->mail);
        begin_take(errand);
    } else if (failure) {
        errand_end(errand, failure);
    } else if (take->streaming) {
        finish_take(take, (PsArrival *[]){stop_streaming(take)}, 1);
    } else if (take_delivery(take, answer, &error) != PS_OK) {
        errand_end(errand, &error);
    }
}

static void end_take(PsErrand *errand, const PsError *error)
{
    PsTake *take = (PsTake *)errand;
    PsMail *mail = errand->mail;
    g_free(take->wanted.key);
    if (!mail)
        return;
    release(take, true);
    mail->inbox.taking[take->wanted.kind] = false;
    if (error && !is_for_tensor(take) && mail_is_open(mail)) {
        mail->inbox.rests_until = driver_now(&mail->client->driver) + REST;
        client_note_failure(mail->client, error);
    }
}

static char *explain_take(const PsErrand *errand)
{
    return g_strdup(((const PsTake *)errand)->streaming ? "it was still arriving" : "nobody has put it");
}

/* Takes over `what`. */
static PsTake *new_take(PsParcelKind kind, const char *key, char *what)
{
    static const PsErrandKind errand_kind = {begin_take, hear_take, end_take, explain_take};
    PsTake *take = g_new(PsTake, 1);
    *take = (PsTake){{&errand_kind, what}, PS__V1__PARCEL__INIT};
    take->wanted.kind = (Ps__V1__Parcel__Kind)kind;
    take->wanted.key = g_strdup(key);
    return take;
}

static bool is_wanted(const PsMail *mail, PsParcelKind kind)
{
    if (kind == PARCEL_MESSAGE)
        return (mail->inbox.receives.length || mail->handlers.on_message) &&
               mail->inbox.backlog < INBOX_BACKLOG;
    if (kind == PARCEL_CALL)
        return (mail->handlers.listens || mail->client->schedule.links[0].called) &&
               mail->handlers.backlog < INBOX_BACKLOG;
    return g_hash_table_size(mail->outbox.calls) || mail->outbox.n_forsaken;
}

PsTime inbox_advance(PsMail *mail, PsTime now)
{
    static const char *const whats[] = {"taking messages", "taking calls", "taking answers"};
    if (now < mail->inbox.rests_until)
        return mail->inbox.rests_until;
    for (PsParcelKind kind = PARCEL_MESSAGE; kind < PARCEL_TENSOR; kind++) {
        if (!mail->inbox.taking[kind] && is_wanted(mail, kind)) {
            mail->inbox.taking[kind] = true;
            errand_start(mail, &new_take(kind, "", g_strdup(whats[kind]))->errand, NEVER);
        }
    }
    return NEVER;
}

/* ---- The public functions ---- */

static PsStatus receive_message(PsClient *client, PsParcel **parcelp, const PsCallOptions *options,
                                PsError *error)
{
    static const PsErrandKind kind = {begin_receive, NULL, end_receive, explain_receive};
    TRY(client_check(client, error));
    REQUIRE(parcelp);
    PsReceive *receive = g_new(PsReceive, 1);
    *receive = (PsReceive){{&kind, g_strdup("receive"), .standing = true}, parcelp};
    return errand_submit(client, &receive->errand, options, error);
}

PsStatus ps_receive(PsClient *client, PsParcel **parcelp, const PsCallOptions *options)
{
    PsError error;
    return api_return(receive_message(client, parcelp, options, &error), &error);
}

static PsStatus take_tensor(PsClient *client, const char *key, int64_t step, PsParcel **parcelp,
                            const PsCallOptions *options, PsError *error)
{
    TRY(client_check(client, error));
    REQUIRE(parcelp);
    TRY(text_check_name("key", key, error));
    PsTake *take = new_take(PARCEL_TENSOR, key, g_strdup_printf("take '%s' of step %" PRId64, key, step));
    take->wanted.step = step;
    take->parcelp = parcelp;
    take->errand.shard = placement_of_key(key, client->n_shards);
    take->errand.standing = true;
    return errand_submit(client, &take->errand, options, error);
}

PsStatus ps_take(PsClient *client, const char *key, int64_t step, PsParcel **parcelp,
                 const PsCallOptions *options)
{
    PsError error;
    return api_return(take_tensor(client, key, step, parcelp, options, &error), &error);
}
