/* The clients' end of the simulated network. */
#include "simulation/wire.h"

static const char *list_servers(const PsNetwork *network)
{
    static const char *const lists[MAX_SIMULATED_SHARDS] = {"0.invalid:1", "0.invalid:1,1.invalid:1",
                                                            "0.invalid:1,1.invalid:1,2.invalid:1"};
    return lists[network->plan->n_shards - 1];
}

void host_receive(void *object)
{
    PsPacket *packet = object;
    PsHost *host = packet->connection->host;
    if (packet->connection->hung_up)
        return;
    g_queue_push_tail(&host->inbox, packet);
    process_wake(host->process);
}

static void *host_dial(PsTransport *transport, const char *address, PsChannelOwner owner)
{
    PsHost *host = (PsHost *)transport;
    PsNetwork *network = host->network;
    PsConnection *connection = world_allocate(network->world, sizeof *connection);
    *connection = (PsConnection){host, network, (uint32_t)g_ascii_digit_value(*address), owner};
    connection->client = host->client ? host->client->runtime.schedule.shards[0]->caller.client : 0;
    network_accept(connection);
    return connection;
}

static uint8_t *host_reserve(PsTransport *transport, void *channel)
{
    PsHost *host = (PsHost *)transport;
    host->congested = host->congested || world_chance(host->network->world, host->network->plan->congestion);
    return host->congested ? NULL : wire_outgoing;
}

static void host_send(PsTransport *transport, void *channel, size_t size)
{
    PsHost *host = (PsHost *)transport;
    PsConnection *connection = channel;
    if (!size || host->process->killed)
        return;
    bool has_step = wire_inspect(connection, &(struct iovec){wire_outgoing, size}, "sends to");
    bool struck = --host->frame_fuse == 0 || (has_step && --host->step_fuse == 0);
    if (struck && host->pause) {
        process_stop(host->process, host->pause);
    } else if (struck) {
        host->network->counts.split_steps += has_step && host->n_steps_sent % host->network->plan->n_shards;
        host_kill(host);
        return;
    }
    host->n_steps_sent += has_step;
    wire_transmit(connection, &connection->up, size);
}

static void host_hang_up(PsTransport *transport, void *channel)
{
    PsConnection *connection = channel;
    connection->hung_up = true;
    if (!connection->up.cut)
        wire_post(connection, &connection->up, 0, wire_draw_delay(connection->network));
    connection->up.cut = true;
}

static PsTime host_now(PsTransport *transport)
{
    return ((PsHost *)transport)->network->world->now;
}

static void host_wait(PsTransport *transport, PsTime timeout, bool eager)
{
    PsHost *host = (PsHost *)transport;
    if (host->congested)
        timeout = MIN(timeout, host->network->plan->latency);
    bool dying =
        host->process->killed && host->client && host->client->runtime.schedule.fatal.status == PS_OK;
    bool has_news = host->inbox.length || dying || (host->is_kicked && !host->client);
    process_sleep(host->process, host_now(transport) + (has_news ? 0 : MAX(timeout, 0)));
    host->is_kicked = false;
}

static void host_dispatch(PsTransport *transport)
{
    PsHost *host = (PsHost *)transport;
    host->congested = false;
    for (PsPacket *packet; (packet = g_queue_pop_head(&host->inbox));) {
        PsConnection *connection = packet->connection;
        if (connection->hung_up)
            continue;
        if (packet->bytes.iov_len) {
            if (host->network->world->traced)
                wire_inspect(connection, &packet->bytes, "hears from");
            connection->owner.received(connection->owner.object, reader_of_piece(&packet->bytes));
        } else {
            world_trace(host->network->world, "  %s loses shard %u", host->process->name, connection->shard);
            connection->hung_up = true;
            connection->owner.broken(connection->owner.object, &(PsError){packet->status, "it broke"},
                                     BLAME_ALL);
        }
    }
    if (host->process->killed && host->client)
        schedule_leave(&host->client->runtime.schedule, &(PsError){PS_MISUSE, "killed"});
}

static void host_kick(PsTransport *transport)
{
    PsHost *host = (PsHost *)transport;
    if (!host->is_kicked || host->client)
        process_wake(host->process);
    host->is_kicked = true;
}

static void host_free(PsTransport *transport)
{
    g_queue_clear(&((PsHost *)transport)->inbox);
}

static bool is_killed(const void *process)
{
    return ((const PsProcess *)process)->killed;
}

void host_compute(PsHost *host, PsTime longest)
{
    PsWorld *world = host->network->world;
    LOCK(&host->client->runtime.lock);
    runtime_await(&host->client->runtime, is_killed, host->process,
                  world->now + world_between(world, 0, longest));
}

void host_init(PsHost *host, PsNetwork *network, PsProcess *process)
{
    static const PsTransportOps table = {
        .dial = host_dial,
        .reserve = host_reserve,
        .send = host_send,
        .hang_up = host_hang_up,
        .wait = host_wait,
        .dispatch = host_dispatch,
        .kick = host_kick,
        .now = host_now,
        .free = host_free,
    };
    *host = (PsHost){{&table}, network, process};
}

PsOptions host_options(const PsHost *host, int rank)
{
    const PsPlan *plan = host->network->plan;
    PsOptions options = PS_OPTIONS_INIT;
    options.servers = plan->n_shards ? list_servers(host->network) : NULL;
    options.job = DEFAULT_JOB;
    options.rank = rank;
    options.trainers = (int)plan->rules.n_trainers;
    options.mode = "sync";
    options.observer = 0;
    options.elastic = plan->rules.elastic;
    options.resend = plan->resend;
    options.timeout = time_to_seconds(LONG_TIMEOUT);
    options.lease = time_to_seconds(plan->rules.lease);
    options.join_timeout = time_to_seconds(plan->rules.join_timeout);
    options.faults = "";
    options.transports = "grpc";
    options.lanes = (int)plan->n_lanes;
    return options;
}

void host_kill(PsHost *host)
{
    process_kill(host->process);
    for (size_t i = 0; i < host->network->connections->len; i++) {
        PsConnection *connection = host->network->connections->pdata[i];
        if (connection->host == host)
            host_hang_up(&host->transport, connection);
    }
}
