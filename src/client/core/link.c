#include "client/core/link.h"

#include "common/wire/message.h"

#define MIN_BACKOFF (10 * MILLISECOND)
#define MAX_BACKOFF (2 * SECOND)
#define MAX_SILENCE (300 * SECOND) /* of a client that has no lease to keep */
#define LAZY_DELAY MILLISECOND
#define URGENT_SLOTS 256   /* kept from data operations, so that a step or a barrier always finds one */
#define MAX_OPEN_BLOCKS 32 /* blocks of one parcel that may be unanswered */

static void hang_up(PsLink *link, PsLinkState state)
{
    dialer_close(&link->dialer);
    link->state = state;
    link->asked_at = NEVER;
    g_clear_pointer(&link->waiting, g_free);
}

void link_stop(PsLink *link)
{
    hang_up(link, LINK_STOPPED);
}

void link_clear(PsLink *link)
{
    link_stop(link);
    slots_clear(&link->slots);
    g_array_unref(link->resends);
    g_array_unref(link->cancels);
    g_array_unref(link->gone);
}

static void fail(PsLink *link, const PsError *error)
{
    link_stop(link);
    link->owner.failed(link->owner.object, link, error);
}

/* With resends off, a break fails the calls that have no answer. A step is sent again all the same, so that
 * the shards agree. */
static void fail_unanswered(PsLink *link, const PsError *why, uint64_t blamed)
{
    for (size_t i = 0; i < link->slots.all->len; i++) {
        PsLeg *leg = ((PsSlot *)link->slots.all->pdata[i])->leg;
        if (leg && !leg->call->always_resent && blamed & UINT64_C(1) << leg->call->op)
            link->owner.answered(link->owner.object, leg, 0, why);
    }
}

static void on_broken(void *object, const PsError *cause, uint64_t blamed)
{
    PsLink *link = object;
    PsError told = *cause, *why = &told;
    const PsError *renew_error = &link->config->tokens->renew_error;
    if (renew_error->status != PS_OK)
        error_format(why, cause->status, "%s (and reading the client's files again failed: %s)",
                     cause->message, renew_error->message);
    if (why->status != PS_UNAVAILABLE && why->status != PS_INJECTED) {
        fail(link, why);
        return;
    }
    bool was_up = link->state == LINK_UP;
    link->backoff = was_up ? 0 : CLAMP(2 * link->backoff, MIN_BACKOFF, MAX_BACKOFF);
    link->dial_at = link->transport->ops->now(link->transport) + link->backoff;
    link->last_break = *why;
    hang_up(link, LINK_DOWN);
    if (was_up && !link->config->resend)
        fail_unanswered(link, why, blamed);
}

static void on_opened(void *object, size_t credit)
{
    PsLink *link = object;
    link->stats->reconnects += link->has_been_up;
    link->stats->transport = transport_names[link->dialer.kind];
    link->has_been_up = true;
    link->credit = credit;
    link->state = LINK_UP;
    link->asked_at = NEVER;
    g_array_unref(link->resends);
    link->resends = slots_rewind(&link->slots);
    g_array_set_size(link->cancels, 0);
}

static PsStatus take_pulse(PsLink *link, PsReader payload, PsError *error)
{
    UNPACKED(Ps__V1__Pulse) pulse = answer_unpack(&ps__v1__pulse__descriptor, payload, error);
    if (!pulse)
        return error->status;
    g_free(link->waiting);
    link->waiting = *pulse->waiting ? g_strdup(pulse->waiting) : NULL;
    g_array_append_vals(g_array_set_size(link->gone, 0), pulse->gone, (guint)pulse->n_gone);
    link->called |= pulse->called;
    link->drain = pulse->drain;
    if (pulse->progress && pulse->progress != link->progress) {
        link->progress = pulse->progress;
        link->progress_at = link->transport->ops->now(link->transport);
    }
    link->asked_at = NEVER;
    return PS_OK;
}

/* Fails only if the link cannot go on. An operation's own failure goes to the owner. */
static PsStatus take_answer(PsLink *link, const PsRecord *record, PsReader payload, PsError *error)
{
    PsStatus status = answer_status(record, payload, error);
    if (status_is_fatal(status))
        link->owner.failed(link->owner.object, link, error);
    else if (record->op == OP_PING)
        return status == PS_OK ? take_pulse(link, payload, error) : status;

    PsSlot *slot = slots_find(&link->slots, record->slot, record->sequence);
    if (!slot)
        return PS_OK;
    PsLeg *leg = slot->leg;
    if (leg && status == PS_OK)
        status = leg_decode(leg, slot->first, slot->count, payload, error);
    slots_close(&link->slots, slot);
    if (leg)
        link->owner.answered(link->owner.object, leg, record->step, status == PS_OK ? NULL : error);
    return PS_OK;
}

static PsStatus take_frame(PsLink *link, PsReader bytes, PsError *error)
{
    PsFrameReader frame;
    TRY(frame_open(&frame, bytes, error));
    while (link->state == LINK_UP && frame_has_more(&frame)) {
        PsRecord record;
        PsReader payload;
        TRY(frame_next(&frame, &record, &payload, error));
        TRY(take_answer(link, &record, payload, error));
    }
    return PS_OK;
}

static void on_received(void *object, PsReader frame)
{
    PsLink *link = object;
    link->stats->bytes_received += frame.size;
    if (link->asked_at != NEVER) /* the pulse may queue behind much data */
        link->asked_at = link->transport->ops->now(link->transport);
    PsError error;
    if (take_frame(link, frame, &error) != PS_OK)
        fail(link, &error);
}

void link_init(PsLink *link, PsTransport *transport, const PsCoreConfig *config, PsCaller *caller,
               uint32_t lane, PsShardStats *stats, PsLinkOwner owner)
{
    *link = (PsLink){
        .transport = transport,
        .config = config,
        .owner = owner,
        .stats = stats,
        .dialer =
            {
                .transport = transport,
                .config = config,
                .owner = {on_opened, {on_received, on_broken, link}},
                .caller = caller,
                .lane = lane,
            },
        .resends = g_array_new(false, false, sizeof(PsRecord)),
        .cancels = g_array_new(false, false, sizeof(PsRecord)),
        .asked_at = NEVER,
        .silence_limit = CLAMP(config->rules.lease / 2, 2 * SECOND, 30 * SECOND),
        .gone = g_array_new(false, false, sizeof(uint32_t)),
    };
    slots_init(&link->slots);
}

static GQueue *queue_of(PsLink *link, const PsLeg *leg)
{
    if (ops[leg->call->op].mail && leg->call->op != OP_RELEASE)
        return &link->mail;
    return ops[leg->call->op].on_variable ? &link->data : &link->urgent;
}

void link_enqueue(PsLink *link, PsLeg *leg)
{
    if (!leg->call->lazy)
        link->lazy_until = 0;
    else if (!link->lazy_until && !link_has_backlog(link))
        link->lazy_until = link->transport->ops->now(link->transport) + LAZY_DELAY;
    queue_append(queue_of(link, leg), &leg->node, leg);
}

void link_withdraw(PsLink *link, PsLeg *leg)
{
    if (leg->next < leg->end)
        queue_unlink(queue_of(link, leg), &leg->node);
    leg->end = leg->next;
    for (PsSlot *slot; (slot = queue_first(&leg->slots)); slots_orphan(&link->slots, slot))
        g_array_append_val(link->cancels,
                           ((PsRecord){OP_CANCEL, .slot = slot->number, .sequence = slot->sequence}));
}

void link_probe(PsLink *link)
{
    link->wants_ping = true;
}

static void write_next(PsLink *link, GQueue *queue, PsLeg *leg, PsFrameWriter *out)
{
    PsSlot *slot = slots_open(&link->slots, leg);
    PsRecord record = {.slot = slot->number, .sequence = slot->sequence};
    leg_encode(leg, slot->first, slot->count, &record, out);
    slot->credit = ops[record.op].data && !ops[record.op].reads ? record.size : 0;
    link->slots.credit_used += slot->credit;
    if (leg->next == leg->end)
        queue_unlink(queue, &leg->node);
}

static bool can_send_urgent(const PsLink *link)
{
    return link->urgent.length && slots_n_busy(&link->slots) < MAX_SLOTS;
}

static bool can_send_data(const PsLink *link)
{
    const PsLeg *leg = queue_first(&link->data);
    return leg && slots_n_busy(&link->slots) < MAX_SLOTS - URGENT_SLOTS &&
           (ops[leg->call->op].reads || link->slots.credit_used <= link->credit);
}

/* Mail needs no credit here: outbox.c bounds the posts that may be parked, and the shard has set room aside
 * for blocks. */
static PsLeg *next_mail(const PsLink *link)
{
    for (GList *node = link->mail.head; node; node = node->next)
        if (((PsLeg *)node->data)->slots.length < MAX_OPEN_BLOCKS)
            return slots_n_busy(&link->slots) < MAX_SLOTS - URGENT_SLOTS ? node->data : NULL;
    return NULL;
}

/* A get that directly follows a write to its variable keeps pace with it. The server then answers each block
 * while it is in cache, and the two directions overlap. */
static PsLeg *follower_of(const PsLeg *leg)
{
    PsLeg *next = leg->node.next ? leg->node.next->data : NULL;
    bool follows = next && next->call->op == OP_GET && next->call->variable == leg->call->variable &&
                   (leg->call->op == OP_SEND || leg->call->op == OP_ASSIGN);
    return follows ? next : NULL;
}

static void write_data(PsLink *link, PsFrameWriter *out)
{
    PsLeg *leg = queue_first(&link->data), *follower = follower_of(leg);
    if (!follower || follower->next == leg->next)
        write_next(link, &link->data, leg, out);
    if (follower)
        write_next(link, &link->data, follower, out);
}

static void write_mail(PsLink *link, PsFrameWriter *out)
{
    for (PsLeg *leg; !frame_is_full(out) && (leg = next_mail(link));)
        write_next(link, &link->mail, leg, out);
}

static PsRecord pop(GArray *records)
{
    PsRecord record = g_array_index(records, PsRecord, records->len - 1);
    g_array_set_size(records, records->len - 1);
    return record;
}

static void write_resend(PsLink *link, PsFrameWriter *out)
{
    PsRecord record = pop(link->resends);
    PsSlot *slot = slots_find(&link->slots, record.slot, record.sequence);
    if (slot && slot->leg) {
        leg_encode(slot->leg, slot->first, slot->count, &record, out);
        link->stats->resends++;
    } else if (slot) {
        slots_close(&link->slots, slot);
    }
}

static void write_frame(PsLink *link, PsFrameWriter *out)
{
    link->lazy_until = 0;
    while (link->cancels->len && !frame_is_full(out)) {
        PsRecord record = pop(link->cancels);
        frame_add(out, &record);
    }
    while (link->resends->len && !frame_is_full(out))
        write_resend(link, out);
    while (can_send_urgent(link) && !frame_is_full(out))
        write_next(link, &link->urgent, queue_first(&link->urgent), out);
    link->mail_first = !link->mail_first;
    if (link->mail_first)
        write_mail(link, out);
    while (can_send_data(link) && !frame_is_full(out))
        write_data(link, out);
    write_mail(link, out);
    if (link->wants_ping && out->n_records < FRAME_MAX_RECORDS) {
        frame_add(out, &(PsRecord){OP_PING});
        link->wants_ping = false;
    }
}

bool link_has_backlog(const PsLink *link)
{
    if (link->state != LINK_UP)
        return link->dialer.wants_hello;
    return link->wants_ping || link->cancels->len || link->resends->len ||
           (!link->lazy_until && (can_send_urgent(link) || can_send_data(link) || next_mail(link)));
}

static void flush(PsLink *link)
{
    const PsTransportOps *transport = link->transport->ops;
    for (uint8_t *buffer;
         link_has_backlog(link) && (buffer = transport->reserve(link->transport, link->dialer.channel));) {
        PsFrameWriter out;
        frame_writer_init(&out, buffer);
        write_frame(link, &out);
        size_t size = frame_finish(&out);
        link->stats->bytes_sent += size;
        transport->send(link->transport, link->dialer.channel, size);
    }
}

/* A connection can die without closing, so a silent one is given up while there is still time to keep the
 * lease. The connection may merely have been slow, so the next one gets more time, as far as the lease
 * allows. */
static void check_silence(PsLink *link, PsTime now)
{
    if (link->state == LINK_GREETING && link->connecting) {
        link->asked_at = now;
        link->connecting = dialer_is_connecting(&link->dialer);
    }
    if (now - link->asked_at <= link->silence_limit)
        return;
    PsTime most = link->config->observer ? MAX_SILENCE : link->config->rules.lease / 2;
    link->silence_limit = MAX(link->silence_limit, MIN(2 * link->silence_limit, most));
    PsError why;
    error_format(&why, PS_UNAVAILABLE, "the server does not answer");
    on_broken(link, &why, BLAME_ALL);
}

PsTime link_advance(PsLink *link, PsTime now, bool alive)
{
    check_silence(link, now);
    /* The other lanes wait for the first lane's handshake, so that all lanes talk to the same server process.
     */
    if (link->dialer.lane && !link->dialer.caller->start)
        return NEVER;
    if (link->state == LINK_DOWN && now >= link->dial_at) {
        dialer_dial(&link->dialer);
        link->state = LINK_GREETING;
        link->asked_at = link->pinged_at = now;
        link->connecting = dialer_is_connecting(&link->dialer);
    }
    PsTime interval = link->config->rules.lease / 4;
    bool pings = link->state == LINK_UP && alive;
    if (link->state == LINK_UP && (link->wants_ping || (pings && now - link->pinged_at >= interval))) {
        link->wants_ping = true;
        link->pinged_at = now;
        link->asked_at = MIN(link->asked_at, now);
    }
    if (now >= link->lazy_until)
        link->lazy_until = 0;
    if (link->state == LINK_UP)
        flush(link);
    else
        dialer_greet(&link->dialer);
    if (link->state == LINK_DOWN)
        return link->dial_at;
    PsTime due = MIN(pings ? link->pinged_at + interval : NEVER, link->asked_at + link->silence_limit + 1);
    return MIN(due, link->lazy_until ?: NEVER);
}

char *link_describe(const PsLink *link)
{
    return g_strdup_printf("shard %u at %s", link->dialer.caller->shard, link->stats->address);
}

char *link_explain(const PsLink *link)
{
    if (link->state != LINK_UP && link->last_break.status != PS_OK)
        return g_strdup_printf("no connection: %s", link->last_break.message);
    if (link->state != LINK_UP || (link->asked_at != NEVER && !link->waiting))
        return g_strdup("the server does not answer");
    return g_strdup(link->waiting);
}

PsStatus link_time_out(PsLink *link, const char *what, PsTime timeout, const char *reason, PsError *error)
{
    PsShortText seconds = text_of_double(time_to_seconds(timeout));
    if (reason && link->state == LINK_UP && link->asked_at == NEVER)
        return error_set(error, PS_TIMEOUT, "%s timed out after %s s: %s", what, seconds.text, reason);
    link->stats->errors++;
    g_autofree char *where = link_describe(link), *told = link_explain(link);
    return error_set(error, PS_TIMEOUT, "%s timed out after %s s: %s: %s", what, seconds.text, where,
                     told ?: "it had not finished");
}
