#include "simulation/wire.h"

_Alignas(8) uint8_t wire_outgoing[FRAME_CAPACITY];

PsTime wire_draw_delay(PsNetwork *network)
{
    bool stalls = !network->healed && world_chance(network->world, network->plan->stalls);
    return world_between(network->world, 10, stalls ? network->plan->longest_stall : network->plan->latency);
}

PsPacket *wire_post(PsConnection *connection, PsDirection *direction, size_t size, PsTime delay)
{
    PsWorld *world = connection->network->world;
    PsPacket *packet = world_allocate(world, sizeof *packet + size);
    *packet =
        (PsPacket){connection, PS_UNAVAILABLE, {memcpy(packet + 1, wire_outgoing, size), size}, world->now};
    PsTime sent_at =
        MAX(world->now, direction == &connection->up ? connection->host->process->stopped_until : 0);
    sent_at = MAX(sent_at, connection->host->parted_until[connection->shard]);
    direction->busy_until = MAX(direction->busy_until, sent_at + delay);
    world_at(world, direction->busy_until, direction == &connection->up ? network_receive : host_receive,
             packet);
    return packet;
}

static void drop(PsConnection *connection)
{
    PsNetwork *network = connection->network;
    bool silent = network->n_silent_drops && world_chance(network->world, 30);
    world_trace(network->world, "    the frame is dropped%s", silent ? " silently" : "");
    network->counts.drops++;
    network->n_silent_drops -= silent;
    connection->up.cut = connection->down.cut = true;
    wire_post(connection, &connection->up, 0, silent ? 20 * SECOND : wire_draw_delay(network));
    if (!silent)
        wire_post(connection, &connection->down, 0, wire_draw_delay(network));
}

void wire_transmit(PsConnection *connection, PsDirection *direction, size_t size)
{
    PsNetwork *network = connection->network;
    if (direction->cut)
        return;
    if (!network->healed && world_chance(network->world, network->plan->drops)) {
        drop(connection);
        return;
    }
    wire_post(connection, direction, size, wire_draw_delay(network));
    if (!network->healed && world_chance(network->world, network->plan->duplicates)) {
        network->counts.duplicates++;
        wire_post(connection, direction, size, wire_draw_delay(network));
    }
}

bool wire_inspect(const PsConnection *connection, const struct iovec *bytes, const char *way)
{
    PsWorld *world = connection->network->world;
    PsFrameReader frame;
    PsRecord record;
    PsReader payload;
    PsError error;
    bool has_step = false;
    frame_open(&frame, reader_of_piece(bytes), &error);
    while (frame_has_more(&frame) && frame_next(&frame, &record, &payload, &error) == PS_OK) {
        has_step |= record.op == OP_STEP;
        world_trace(world, "  %s %s shard %u: %s #%" PRIu64 ", step %" PRId64 " %s",
                    connection->host->process->name, way, connection->shard, ops[record.op].name,
                    record.sequence, record.step, record.status ? status_name(record.status) : "");
    }
    return has_step;
}
