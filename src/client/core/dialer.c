#include "client/core/dialer.h"

PsStatus answer_status(const PsRecord *record, PsReader payload, PsError *error)
{
    if (record->status == PS_OK)
        return PS_OK;
    char message[sizeof error->message] = "";
    reader_read(&payload, message, MIN(payload.size, sizeof message - 1));
    return error_set(error, record->status == PS_PENDING ? PS_PROTOCOL : record->status, "%s", message);
}

void *answer_unpack(const ProtobufCMessageDescriptor *type, PsReader payload, PsError *error)
{
    size_t size = payload.size;
    g_autofree uint8_t *bytes = g_malloc(size + 1);
    reader_read(&payload, bytes, size);
    return message_unpack(type, bytes, size, error);
}

static void hang_up(PsDialer *dialer, void **channelp)
{
    if (*channelp)
        dialer->transport->ops->hang_up(dialer->transport, g_steal_pointer(channelp));
}

void dialer_close(PsDialer *dialer)
{
    hang_up(dialer, &dialer->trial);
    hang_up(dialer, &dialer->channel);
    dialer->open = dialer->wants_hello = false;
}

static void on_broken(void *object, const PsError *why, uint64_t blamed)
{
    PsDialer *dialer = object;
    dialer_close(dialer);
    dialer->owner.channel.broken(dialer->owner.channel.object, why, blamed);
}

/* Ends the handshake on the present channel, if PS_TRANSPORTS allows its kind. `why_not` is what is wrong
 * with shared memory. */
static void open_channel(PsDialer *dialer, const char *why_not)
{
    if (!dialer->config->transports.places[dialer->kind]) {
        PsError error;
        error_format(&error, PS_CONFLICT, "PS_TRANSPORTS asks for shm, but %s; add grpc to it", why_not);
        on_broken(dialer, &error, BLAME_ALL);
        return;
    }
    dialer->open = true;
    dialer->wants_hello = false;
    dialer->owner.opened(dialer->owner.channel.object, dialer->credit);
}

static bool wants_shm(const PsDialer *dialer)
{
    return dialer->kind != TRANSPORT_SHM && !dialer->trial &&
           transports_prefer(&dialer->config->transports, TRANSPORT_SHM, dialer->kind);
}

static void on_trial_broken(void *object, const PsError *why, uint64_t blamed)
{
    PsDialer *dialer = object;
    /* A server that has just died breaks the trial too. So where nothing else is allowed, shared memory is
     * blamed only if it has never worked, and fails again after the server has welcomed another dial. */
    bool dials_again =
        !dialer->config->transports.places[dialer->kind] && (dialer->had_shm || !dialer->has_lost_trial);
    dialer->has_lost_trial = true;
    if (!dialer->trial || dials_again) {
        on_broken(dialer, why, blamed);
        return;
    }
    hang_up(dialer, &dialer->trial);
    open_channel(dialer, why->message);
}

static void on_received(void *object, PsReader frame);

static void on_trial_received(void *object, PsReader frame)
{
    PsDialer *dialer = object;
    if (dialer->trial) {
        hang_up(dialer, &dialer->channel);
        dialer->channel = g_steal_pointer(&dialer->trial);
        dialer->kind = TRANSPORT_SHM;
        dialer->had_shm = true;
    }
    on_received(dialer, frame);
}

static PsStatus take_welcome(PsDialer *dialer, PsReader bytes, PsError *error)
{
    PsFrameReader frame;
    PsRecord record = {0};
    PsReader payload;
    TRY(frame_open(&frame, bytes, error));
    if (frame_has_more(&frame))
        TRY(frame_next(&frame, &record, &payload, error));
    if (record.op != OP_HELLO || dialer->trial)
        return PS_OK;
    TRY(answer_status(&record, payload, error));
    UNPACKED(Ps__V1__Welcome) welcome = answer_unpack(&ps__v1__welcome__descriptor, payload, error);
    if (!welcome)
        return error->status;
    if (welcome->protocol != PROTOCOL_VERSION || !welcome->start)
        return error_set(error, PS_PROTOCOL, "it speaks protocol version %u, and this library %d",
                         welcome->protocol, PROTOCOL_VERSION);
    dialer->caller->start = welcome->start;
    dialer->credit = welcome->credit;
    for (size_t i = 0; wants_shm(dialer) && i < welcome->n_offers; i++)
        if (g_str_has_prefix(welcome->offers[i], SHM_PREFIX))
            dialer->trial =
                dialer->transport->ops->dial(dialer->transport, welcome->offers[i],
                                             (PsChannelOwner){on_trial_received, on_trial_broken, dialer});
    dialer->wants_hello = dialer->trial != NULL;
    if (!dialer->trial)
        open_channel(dialer, "the server's --transports does not have it");
    return PS_OK;
}

static void on_received(void *object, PsReader frame)
{
    PsDialer *dialer = object;
    PsError error;
    if (dialer->open)
        dialer->owner.channel.received(dialer->owner.channel.object, frame);
    else if (take_welcome(dialer, frame, &error) != PS_OK)
        on_broken(dialer, &error, BLAME_ALL);
}

void dialer_dial(PsDialer *dialer)
{
    const char *address = dialer->config->servers[dialer->caller->shard];
    dialer->config->tokens->renew(dialer->config->tokens);
    dialer->kind = dialer->config->over_mpi ? TRANSPORT_MPI : TRANSPORT_GRPC;
    dialer->channel = dialer->transport->ops->dial(dialer->transport, address,
                                                   (PsChannelOwner){on_received, on_broken, dialer});
    dialer->wants_hello = true;
}

bool dialer_is_connecting(const PsDialer *dialer)
{
    return dialer->channel && transport_is_connecting(dialer->transport, dialer->channel);
}

void dialer_greet(PsDialer *dialer)
{
    const PsTransportOps *transport = dialer->transport->ops;
    void *channel = dialer->trial ?: dialer->channel;
    uint8_t *buffer = dialer->wants_hello ? transport->reserve(dialer->transport, channel) : NULL;
    if (!buffer)
        return;
    Ps__V1__Hello hello = PS__V1__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.features = FEATURE_PAUSE;
    hello.client = dialer->caller->client;
    hello.start = dialer->caller->start;
    hello.shard = dialer->caller->shard;
    hello.shards = g_strv_length(dialer->config->servers);
    hello.job = dialer->config->job;
    hello.lease = time_to_seconds(dialer->config->rules.lease);
    hello.token = dialer->config->tokens->token ?: "";
    hello.lane = dialer->lane;
    const char *wanted[] = {transport_names[TRANSPORT_SHM], transport_names[TRANSPORT_GRPC]};
    hello.transports = (char **)wanted;
    if (wants_shm(dialer)) /* naming grpc too lets a server that is short of rings keep this client there */
        hello.n_transports = dialer->config->transports.places[TRANSPORT_GRPC] ? 2 : 1;
    PsFrameWriter out;
    frame_writer_init(&out, buffer);
    frame_add(&out,
              &(PsRecord){OP_HELLO, .size = (uint32_t)ps__v1__hello__pack(&hello, frame_payload(&out))});
    transport->send(dialer->transport, channel, frame_finish(&out));
    dialer->wants_hello = false;
}
