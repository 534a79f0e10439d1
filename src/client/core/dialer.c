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

static void hang_up(PsRoute *route, void **channelp)
{
    if (*channelp)
        route->transport->ops->hang_up(route->transport, g_steal_pointer(channelp));
}

void route_close(PsRoute *route)
{
    hang_up(route, &route->trial);
    hang_up(route, &route->channel);
    route->open = route->wants_hello = false;
}

static void on_broken(void *object, const PsError *why, uint64_t blamed)
{
    PsRoute *route = object;
    route_close(route);
    route->owner.channel.broken(route->owner.channel.object, why, blamed);
}

/* Takes the channel that it has, if the user allows that. `why_not` is what is wrong with shared memory. */
static void settle(PsRoute *route, const char *why_not)
{
    if (!route->config->transports.places[route->kind]) {
        PsError error;
        error_format(&error, PS_CONFLICT, "PS_TRANSPORTS asks for shm, but %s; add grpc to it", why_not);
        on_broken(route, &error, BLAME_ALL);
        return;
    }
    route->open = true;
    route->wants_hello = false;
    route->owner.opened(route->owner.channel.object, route->credit);
}

static bool wants_shm(const PsRoute *route)
{
    return route->kind != TRANSPORT_SHM && !route->trial &&
           transports_prefer(&route->config->transports, TRANSPORT_SHM, route->kind);
}

static void on_trial_broken(void *object, const PsError *why, uint64_t blamed)
{
    PsRoute *route = object;
    /* If it has worked before and nothing else is allowed, the server has most likely just stopped. */
    if (!route->trial || (route->had_shm && !route->config->transports.places[route->kind])) {
        on_broken(route, why, blamed);
        return;
    }
    hang_up(route, &route->trial);
    settle(route, why->message);
}

static void on_received(void *object, PsReader frame);

static void on_trial_received(void *object, PsReader frame)
{
    PsRoute *route = object;
    if (route->trial) {
        hang_up(route, &route->channel);
        route->channel = g_steal_pointer(&route->trial);
        route->kind = TRANSPORT_SHM;
        route->had_shm = true;
    }
    on_received(route, frame);
}

static PsStatus take_welcome(PsRoute *route, PsReader bytes, PsError *error)
{
    PsFrameReader frame;
    PsRecord record = {0};
    PsReader payload;
    TRY(frame_open(&frame, bytes, error));
    if (frame_has_more(&frame))
        TRY(frame_next(&frame, &record, &payload, error));
    if (record.op != OP_HELLO || route->trial)
        return PS_OK;
    TRY(answer_status(&record, payload, error));
    UNPACKED(Ps__V1__Welcome) welcome = answer_unpack(&ps__v1__welcome__descriptor, payload, error);
    if (!welcome)
        return error->status;
    if (welcome->protocol != PROTOCOL_VERSION || !welcome->start)
        return error_set(error, PS_PROTOCOL, "it speaks protocol version %u, and this library %d",
                         welcome->protocol, PROTOCOL_VERSION);
    route->caller->start = welcome->start;
    route->credit = welcome->credit;
    for (size_t i = 0; wants_shm(route) && i < welcome->n_offers; i++)
        if (g_str_has_prefix(welcome->offers[i], SHM_PREFIX))
            route->trial =
                route->transport->ops->dial(route->transport, welcome->offers[i],
                                            (PsChannelOwner){on_trial_received, on_trial_broken, route});
    route->wants_hello = route->trial != NULL;
    if (!route->trial)
        settle(route, "the server's --transports does not have it");
    return PS_OK;
}

static void on_received(void *object, PsReader frame)
{
    PsRoute *route = object;
    PsError error;
    if (route->open)
        route->owner.channel.received(route->owner.channel.object, frame);
    else if (take_welcome(route, frame, &error) != PS_OK)
        on_broken(route, &error, BLAME_ALL);
}

void route_dial(PsRoute *route)
{
    const char *address = route->config->servers[route->caller->shard];
    credentials_renew(route->config->credentials);
    route->kind = route->config->over_mpi ? TRANSPORT_MPI : TRANSPORT_GRPC;
    route->channel = route->transport->ops->dial(route->transport, address,
                                                 (PsChannelOwner){on_received, on_broken, route});
    route->wants_hello = true;
}

bool route_is_connecting(const PsRoute *route)
{
    return route->channel && transport_is_connecting(route->transport, route->channel);
}

void route_greet(PsRoute *route)
{
    const PsTransportOps *transport = route->transport->ops;
    void *channel = route->trial ?: route->channel;
    uint8_t *buffer = route->wants_hello ? transport->reserve(route->transport, channel) : NULL;
    if (!buffer)
        return;
    Ps__V1__Hello hello = PS__V1__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.features = FEATURE_PAUSE;
    hello.client = route->caller->client;
    hello.start = route->caller->start;
    hello.shard = route->caller->shard;
    hello.shards = g_strv_length(route->config->servers);
    hello.job = route->config->job;
    hello.lease = time_to_seconds(route->config->rules.lease);
    hello.token = route->config->credentials->token ?: "";
    hello.lane = route->lane;
    const char *wanted[] = {transport_names[TRANSPORT_SHM], transport_names[TRANSPORT_GRPC]};
    hello.transports = (char **)wanted;
    if (wants_shm(route)) /* naming grpc too lets a server that is short of rings keep this client there */
        hello.n_transports = route->config->transports.places[TRANSPORT_GRPC] ? 2 : 1;
    PsFrameWriter out;
    frame_writer_init(&out, buffer);
    frame_add(&out,
              &(PsRecord){OP_HELLO, .size = (uint32_t)ps__v1__hello__pack(&hello, frame_payload(&out))});
    transport->send(route->transport, channel, frame_finish(&out));
    route->wants_hello = false;
}
