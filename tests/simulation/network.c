#include "simulation/network.h"

#include "simulation/wire.h"

static void close_exchange(PsConnection *connection, PsStatus status)
{
    if (!connection->exchange)
        return;
    exchange_free(g_steal_pointer(&connection->exchange));
    if (!connection->down.cut)
        wire_post(connection, &connection->down, 0, wire_draw_delay(connection->network))->status = status;
}

/* Returns whether the server is stopped, and then does the action again when it goes on. */
static bool is_put_off(const PsNetwork *network, uint32_t server, PsAction action, void *object)
{
    const PsProcess *process = network->processes[server];
    if (!process || process->stopped_until <= network->world->now)
        return false;
    if (action)
        world_at(network->world, process->stopped_until, action, object);
    return true;
}

static bool is_ready_to_read(const PsConnection *connection)
{
    return !connection->exchange || exchange_wants_frame(connection->exchange);
}

static void read_packets(void *object);

static void serve(void *object)
{
    PsConnection *connection = object;
    if (is_put_off(connection->network, connection->shard, serve, connection))
        return;
    while (connection->exchange && exchange_has_work(connection->exchange)) {
        PsError error;
        size_t size = 0;
        if (exchange_run(connection->exchange, wire_outgoing, &size, &error) != PS_OK) {
            if (error.status != PS_UNAVAILABLE)
                world_fail(connection->network->world, "shard %u closed a connection of %s: %s",
                           connection->shard, connection->host->process->name, error.message);
            close_exchange(connection, error.status);
        } else if (size) {
            wire_transmit(connection, &connection->down, size);
        }
    }
    if (connection->unread.length && is_ready_to_read(connection))
        world_at(connection->network->world, 0, read_packets, connection);
}

static void wake_exchange(void *object)
{
    PsNetwork *network = ((PsConnection *)object)->network;
    PsWorld *world = network->world;
    network->counts.wake_ups++;
    world_at(world, world->now + world_between(world, 0, MILLISECOND), serve, object);
}

void network_accept(PsConnection *connection)
{
    PsNetwork *network = connection->network;
    const PsService *server = network->shards[connection->shard];
    if (server)
        connection->exchange =
            exchange_new(server->clients, (PsOrigin){TRANSPORT_GRPC}, wake_exchange, connection);
    else
        wire_post(connection, &connection->down, 0, wire_draw_delay(network));
    g_ptr_array_add(network->connections, connection);
}

static bool is_superseded(const PsConnection *connection)
{
    const GPtrArray *all = connection->network->connections;
    for (size_t i = all->len; all->pdata[--i] != connection;) {
        const PsConnection *later = all->pdata[i];
        if (later->host == connection->host && later->owner.object == connection->owner.object &&
            later->down.busy_until)
            return true;
    }
    return false;
}

/* Whether another lane has delivered a frame that was sent later. */
static bool is_overtaken(const PsPacket *packet)
{
    PsConnection *connection = packet->connection;
    PsTime *newest = &connection->host->newest_delivered[connection->shard];
    *newest = MAX(*newest, packet->sent_at);
    return packet->sent_at < *newest && !connection->hung_up;
}

static void read_packet(PsPacket *packet)
{
    PsConnection *connection = packet->connection;
    if (!connection->exchange || !packet->bytes.iov_len) {
        close_exchange(connection, PS_UNAVAILABLE);
        return;
    }
    if (connection->network->world->traced)
        wire_inspect(connection, &packet->bytes, "reaches");
    connection->network->counts.overtaken_frames += is_overtaken(packet);
    connection->heard_at = connection->network->world->now;
    connection->network->counts.late_frames += connection->hung_up && is_superseded(connection);
    PsError error;
    if (exchange_take_frame(connection->exchange, reader_of_piece(&packet->bytes), &error) != PS_OK)
        world_fail(connection->network->world, "shard %u refused a frame: %s", connection->shard,
                   error.message);
    serve(connection);
}

static void read_packets(void *object)
{
    PsConnection *connection = object;
    while (connection->unread.length && is_ready_to_read(connection) &&
           !is_put_off(connection->network, connection->shard, read_packets, connection))
        read_packet(g_queue_pop_head(&connection->unread));
}

void network_receive(void *object)
{
    PsPacket *packet = object;
    g_queue_push_tail(&packet->connection->unread, packet);
    read_packets(packet->connection);
}

static void tick(void *object)
{
    PsNetwork *network = object;
    for (uint32_t shard = 0; shard < MAX_SIMULATED_SERVERS; shard++)
        if (network->shards[shard] && !is_put_off(network, shard, NULL, NULL))
            service_tick(network->shards[shard], TICK);
    world_at(network->world, network->world->now + TICK, tick, network);
}

static void start_shard(PsNetwork *network, uint32_t shard)
{
    const PsPlan *plan = network->plan;
    PsNetworkCounts *counts = &network->counts;
    network->workers[shard] = threads_new(network->world, plan->applying, &counts->worker_tasks);
    network->background[shard] = threads_new(network->world, network->disks ? network->disks->slowest : TICK,
                                             &counts->background_tasks);
    PsPools pools = {.workers = network->workers[shard]->pool,
                     .background = network->background[shard]->pool};
    PsService *service = network->shards[shard] =
        service_new((PsShard){shard, plan->n_shards}, plan->memory, 0, pools);
    if (plan->applying)
        service->engine->max_small_step = 0;
    network->n_starts[shard]++;
    if (network->disks)
        disks_open(network->disks, service);
}

void network_set_server(PsNetwork *network, uint32_t number, PsService *service)
{
    for (size_t i = 0; i < network->connections->len; i++) {
        PsConnection *connection = network->connections->pdata[i];
        if (connection->shard == number)
            close_exchange(connection, PS_UNAVAILABLE);
    }
    network->shards[number] = service;
}

static void stop_shard(PsNetwork *network, uint32_t shard)
{
    PsService *service = network->shards[shard];
    network_set_server(network, shard, NULL);
    if (network->disks && world_chance(network->world, 50))
        disks_cut_off(network->disks, service);
    service_free(service);
    network->workers[shard]->pool = network->background[shard]->pool = NULL;
}

void network_init(PsNetwork *network, PsWorld *world, const PsPlan *plan, PsDisks *disks)
{
    *network = (PsNetwork){world, plan, disks, .connections = g_ptr_array_new(),
                           .n_silent_drops = plan->n_silent_drops};
    for (uint32_t shard = 0; shard < plan->n_shards; shard++)
        start_shard(network, shard);
    world_at(world, TICK, tick, network);
}

void network_clear(PsNetwork *network)
{
    for (uint32_t shard = 0; shard < network->plan->n_shards; shard++)
        stop_shard(network, shard);
    for (size_t i = 0; i < network->connections->len; i++)
        g_queue_clear(&((PsConnection *)network->connections->pdata[i])->unread);
    g_ptr_array_unref(network->connections);
}

void network_restart(PsNetwork *network, uint32_t shard)
{
    world_trace(network->world, "shard %u restarts", shard);
    stop_shard(network, shard);
    start_shard(network, shard);
}

PsJob *network_job(const PsNetwork *network, uint32_t shard)
{
    return engine_find_job(network->shards[shard]->engine, DEFAULT_JOB);
}

PsRun *network_run(const PsNetwork *network, uint32_t shard)
{
    const PsJob *job = network_job(network, shard);
    return job ? job_run(job) : NULL;
}

bool network_has_run(const PsNetwork *network)
{
    for (uint32_t shard = 0; shard < network->plan->n_shards; shard++)
        if (network_run(network, shard))
            return true;
    return false;
}

bool network_peek(const PsNetwork *network, uint32_t shard, const char *variable, int64_t id, float *values)
{
    const PsJob *job = network_job(network, shard);
    PsPart *part = job ? catalog_find(job_catalog(job), variable) : NULL;
    if (!part)
        return false;
    PsSelection selection = {.rows = part_is_table(part), .ids = &id, .n_ids = part_is_table(part)};
    g_assert(part_locate(part, &selection, &(PsError){0}) == PS_OK);
    part_read(part, &selection, (PsReadTarget){.values = values});
    return true;
}

bool network_has_heard(const PsNetwork *network, uint32_t shard, uint64_t client, PsTime since)
{
    for (size_t i = network->connections->len; i-- > 0;) {
        const PsConnection *connection = network->connections->pdata[i];
        if (connection->shard == shard && connection->client == client && connection->heard_at >= since)
            return true;
    }
    return false;
}
