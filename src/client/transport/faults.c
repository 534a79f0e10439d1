#include "client/transport/faults.h"

#include "common/wire/frame_buffer.h"
#include "common/wire/rules.h"

#define MAX_DELAYED 64 /* frames on one channel */
#define PING_INTERVAL (MIN_LEASE / 4)

static PsStatus find_op(const char *name, PsOp *opp, PsError *error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (PsOp op = OP_GET; op < N_OPS; op++) {
        if (ops[op].slotless)
            continue;
        if (g_str_equal(ops[op].name, name)) {
            *opp = op;
            return PS_OK;
        }
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", ops[op].name);
    }
    return error_set(error, PS_INVALID, "unknown type of operation '%s'; there are %s", name, known->str);
}

static PsStatus parse_one(PsFaults *faults, const char *item, PsError *error)
{
    g_auto(GStrv) words = g_strsplit_set(item, ":=", -1);
    if (g_strv_length(words) != 3)
        return error_set(error, PS_INVALID, "write TYPE:fail=N, TYPE:drop=N or TYPE:delay=SECONDS, not '%s'",
                         item);
    PsOp op = OP_GET;
    TRY(find_op(g_strstrip(words[0]), &op, error));
    const char *kind = g_strstrip(words[1]), *value = g_strstrip(words[2]);
    PsFault *fault = &faults->by_op[op];
    double seconds = 0;
    guint64 count = 0;
    if (g_str_equal(kind, "delay")) {
        if (!text_to_number(value, &seconds) || seconds < 0 || seconds > 86400)
            return error_set(error, PS_INVALID, "a delay is 0 to 86400 seconds, not '%s'", value);
        fault->delay = time_from_seconds(seconds);
    } else if (g_str_equal(kind, "fail") || g_str_equal(kind, "drop")) {
        if (!g_ascii_string_to_unsigned(value, 10, 0, INT32_MAX, &count, NULL))
            return error_set(error, PS_INVALID, "%s takes a count, not '%s'", kind, value);
        *(g_str_equal(kind, "fail") ? &fault->n_failures : &fault->n_drops) = (uint32_t)count;
    } else {
        return error_set(error, PS_INVALID, "unknown fault '%s'; there are fail, drop, delay", kind);
    }
    faults->any = true;
    return PS_OK;
}

PsStatus faults_parse(PsFaults *faults, const char *text, PsError *error)
{
    *faults = (PsFaults){0};
    g_auto(GStrv) items = g_strsplit(text, ",", -1);
    for (char **item = items; *item; item++)
        if (*g_strstrip(*item))
            TRY(parse_one(faults, *item, error));
    return PS_OK;
}

/* What has been done to the operation in one slot. */
typedef struct {
    uint64_t sequence;
    PsFault suffered;
} PsHistory;

typedef struct {
    PsTransport base;
    PsTransport *inner;
    PsFaults faults;
    GHashTable *histories; /* by channel owner, an array by slot: they outlive the channels */
    GQueue channels;
    _Atomic PsTime due; /* when dispatch() next has something of its own to do */
} PsFaulty;

typedef struct {
    GList node;
    PsTime due;
    size_t size;
    PsFrameBuffer *buffer;
} PsDelayed;

typedef struct {
    GList node;
    PsFaulty *transport;
    void *inner;
    PsChannelOwner owner;
    GArray *history;
    PsFrameBuffer *reserved;
    GQueue delayed;
    PsTime sent_at;  /* when the server was last sent anything */
    uint64_t doomed; /* a bit for each kind of operation whose failure is yet to be reported */
    bool closed;
} PsFaultyChannel;

/* Returns one bit for each kind of operation in the frame that is to be lost, and adds up their delay. */
static uint64_t inspect(PsFaultyChannel *channel, PsReader bytes, bool answers, PsTime *delayp)
{
    PsFrameReader frame;
    PsRecord record;
    PsReader payload;
    PsError error;
    uint64_t lost = 0;
    frame_open(&frame, bytes, &error); /* the link reports a malformed frame */
    while (frame_has_more(&frame) && frame_next(&frame, &record, &payload, &error) == PS_OK) {
        if (record.op >= N_OPS || ops[record.op].slotless || record.slot >= MAX_SLOTS)
            continue;
        if (record.slot >= channel->history->len)
            g_array_set_size(channel->history, record.slot + 1);
        PsHistory *history = &g_array_index(channel->history, PsHistory, record.slot);
        if (history->sequence != record.sequence)
            *history = (PsHistory){record.sequence};
        const PsFault *fault = &channel->transport->faults.by_op[record.op];
        PsFault *suffered = &history->suffered;
        if (answers ? suffered->n_drops++ < fault->n_drops : suffered->n_failures++ < fault->n_failures) {
            lost |= UINT64_C(1) << record.op;
        } else if (!answers && !suffered->delay) {
            suffered->delay = fault->delay;
            *delayp = MAX(*delayp, fault->delay);
        }
    }
    return lost;
}

static void on_broken(void *object, const PsError *why, uint64_t blamed)
{
    PsFaultyChannel *channel = object;
    if (channel->closed)
        return;
    channel->closed = true;
    channel->owner.broken(channel->owner.object, why, blamed);
}

static void inject(PsFaultyChannel *channel, uint64_t blamed, const char *what)
{
    PsError why;
    error_format(&why, PS_INJECTED, "injected fault: %s", what);
    on_broken(channel, &why, blamed);
}

static void on_received(void *object, PsReader frame)
{
    PsFaultyChannel *channel = object;
    uint64_t lost = channel->closed ? 0 : inspect(channel, frame, true, NULL);
    if (lost)
        inject(channel, lost, "the answer was dropped");
    else if (!channel->closed)
        channel->owner.received(channel->owner.object, frame);
}

static void *dial(PsTransport *base, const char *address, PsChannelOwner owner)
{
    PsFaulty *transport = (PsFaulty *)base;
    PsFaultyChannel *channel = g_new(PsFaultyChannel, 1);
    *channel = (PsFaultyChannel){.transport = transport,
                                 .owner = owner,
                                 .history = g_hash_table_lookup(transport->histories, owner.object)};
    if (!channel->history)
        g_hash_table_insert(transport->histories, owner.object,
                            channel->history = g_array_new(false, true, sizeof(PsHistory)));
    channel->inner = transport->inner->ops->dial(transport->inner, address,
                                                 (PsChannelOwner){on_received, on_broken, channel});
    queue_append(&transport->channels, &channel->node, channel);
    return channel;
}

static uint8_t *reserve(PsTransport *base, void *object)
{
    PsFaultyChannel *channel = object;
    return channel->doomed || channel->delayed.length >= MAX_DELAYED
               ? NULL
               : (channel->reserved = frame_buffer_take());
}

static void drop_first(PsFaultyChannel *channel)
{
    g_autofree PsDelayed *frame = queue_shift(&channel->delayed);
    frame_buffer_give(frame->buffer);
}

/* The link's own pings lie behind the delayed frame. This function pings in their place, so that a delay
 * makes a slow trainer, and neither a lost trainer nor a broken link. Returns when the next ping is due. */
static PsTime keep_alive(PsFaultyChannel *channel, PsTime now)
{
    PsTransport *inner = channel->transport->inner;
    if (now - channel->sent_at < PING_INTERVAL)
        return channel->sent_at + PING_INTERVAL;
    uint8_t *buffer = inner->ops->reserve(inner, channel->inner);
    if (!buffer)
        return NEVER;
    PsFrameWriter out;
    frame_writer_init(&out, buffer);
    frame_add(&out, &(PsRecord){OP_PING});
    inner->ops->send(inner, channel->inner, frame_finish(&out));
    channel->sent_at = now;
    return now + PING_INTERVAL;
}

/* Passes on the frames that are due, and returns when the channel next needs attention. */
static PsTime forward(PsFaultyChannel *channel)
{
    PsTransport *inner = channel->transport->inner;
    for (PsDelayed *frame; (frame = queue_first(&channel->delayed)); drop_first(channel)) {
        PsTime now = inner->ops->now(inner);
        if (frame->due > now) {
            PsTime ping_at = keep_alive(channel, now);
            return MIN(frame->due, ping_at);
        }
        uint8_t *out = inner->ops->reserve(inner, channel->inner);
        if (!out)
            return NEVER;
        memcpy(out, frame->buffer, frame->size);
        inner->ops->send(inner, channel->inner, frame->size);
        channel->sent_at = now;
    }
    return channel->doomed && !channel->closed ? 0 : NEVER;
}

static void send_frame(PsTransport *base, void *object, size_t size)
{
    PsFaultyChannel *channel = object;
    PsFaulty *transport = channel->transport;
    PsTime delay = 0;
    struct iovec piece = {channel->reserved, size};
    channel->doomed = inspect(channel, reader_of_piece(&piece), false, &delay);
    if (channel->doomed || !size) {
        frame_buffer_give(channel->reserved);
    } else {
        PsDelayed *frame = g_new(PsDelayed, 1);
        *frame = (PsDelayed){.due = base->ops->now(base) + delay, .size = size, .buffer = channel->reserved};
        queue_append(&channel->delayed, &frame->node, frame);
    }
    PsTime due = forward(channel);
    if (due < transport->due) {
        transport->due = due;
        base->ops->kick(base);
    }
}

static void hang_up(PsTransport *base, void *object)
{
    PsFaulty *transport = (PsFaulty *)base;
    g_autofree PsFaultyChannel *channel = object;
    transport->inner->ops->hang_up(transport->inner, channel->inner);
    queue_unlink(&transport->channels, &channel->node);
    while (channel->delayed.length)
        drop_first(channel);
}

static bool is_connecting(PsTransport *base, void *channel)
{
    return transport_is_connecting(((PsFaulty *)base)->inner, ((PsFaultyChannel *)channel)->inner);
}

static char *peer_address(PsTransport *base, void *channel)
{
    return transport_peer_address(((PsFaulty *)base)->inner, ((PsFaultyChannel *)channel)->inner);
}

static bool pass_file(PsTransport *base, void *channel, int file)
{
    return transport_pass_file(((PsFaulty *)base)->inner, ((PsFaultyChannel *)channel)->inner, file);
}

static PsTime now(PsTransport *base)
{
    PsTransport *inner = ((PsFaulty *)base)->inner;
    return inner->ops->now(inner);
}

static void wait_for_event(PsTransport *base, PsTime timeout, bool eager)
{
    PsFaulty *transport = (PsFaulty *)base;
    transport->inner->ops->wait(transport->inner, MIN(timeout, transport->due - now(base)), eager);
}

static void dispatch(PsTransport *base)
{
    PsFaulty *transport = (PsFaulty *)base;
    transport->inner->ops->dispatch(transport->inner);
    transport->due = NEVER;
    QUEUE_EACH (node, &transport->channels) {
        PsFaultyChannel *channel = node->data;
        PsTime due = forward(channel);
        transport->due = MIN(transport->due, due);
        if (due == 0) { /* the owner may hang up any channel, so the others wait for the next dispatch() */
            inject(channel, channel->doomed, "the send failed");
            return;
        }
    }
}

static void kick(PsTransport *base)
{
    PsTransport *inner = ((PsFaulty *)base)->inner;
    inner->ops->kick(inner);
}

static void free_transport(PsTransport *base)
{
    g_autofree PsFaulty *transport = (PsFaulty *)base;
    transport->inner->ops->free(transport->inner);
    g_hash_table_unref(transport->histories);
}

PsTransport *faults_wrap(PsTransport *inner, const PsFaults *faults)
{
    static const PsTransportOps table = {
        .dial = dial,
        .reserve = reserve,
        .send = send_frame,
        .hang_up = hang_up,
        .wait = wait_for_event,
        .dispatch = dispatch,
        .kick = kick,
        .now = now,
        .free = free_transport,
        .is_connecting = is_connecting,
        .peer_address = peer_address,
        .pass_file = pass_file,
    };
    PsFaulty *transport = g_new(PsFaulty, 1);
    *transport = (PsFaulty){
        .base = {&table},
        .inner = inner,
        .faults = *faults,
        .histories = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
        .due = NEVER,
    };
    return &transport->base;
}
