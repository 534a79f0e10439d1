/* Frames through a socket that takes a few KiB at a time, with holes on both ends. */
#include <sys/socket.h>

#include "common/wire/tcp.h"
#include "support/harness.h"

#define MAX_PAYLOADS 12

typedef struct {
    GRand *dice;
    PsSocket sockets[2];
    PsTcpWriter writer;
    PsTcpReader reader;

    size_t n_payloads, sizes[MAX_PAYLOADS];
    uint8_t *sources[MAX_PAYLOADS], *places[MAX_PAYLOADS];
    unsigned n_lent, n_placed, n_reclaimed; /* over all frames */
} PsWire;

static uint8_t byte_at(size_t payload, size_t position)
{
    return (uint8_t)(position % 251 + payload);
}

static void write_frame(PsWire *wire)
{
    const int limits[] = {1, 100, 2 * MIN_HOLE, 200 * KIB};
    PsFrameWriter frame;
    frame_writer_init(&frame, frame_buffer_take());
    frame.holes = &wire->writer.holes;
    size_t wanted = (size_t)g_rand_int_range(wire->dice, 1, MAX_PAYLOADS + 1), i = 0;
    for (; i < wanted && !frame_is_full(&frame); i++) {
        size_t size = wire->sizes[i] =
            (size_t)g_rand_int_range(wire->dice, 0, limits[g_rand_int(wire->dice) % 4]);
        wire->sources[i] = g_malloc(size + 1);
        for (size_t position = 0; position < size; position++)
            wire->sources[i][position] = byte_at(i, position);
        frame_put(&frame, 0, wire->sources[i], size);
        frame_add(&frame, &(PsRecord){OP_GET, .slot = (uint32_t)i, .size = (uint32_t)size});
    }
    wire->n_payloads = i;
    wire->n_lent += frame.holes->n_holes;
    tcp_writer_take(&wire->writer, frame.buffer, frame_finish(&frame));
}

static void *place(void *object, const PsRecord *record)
{
    PsWire *wire = object;
    if (g_rand_int_range(wire->dice, 0, 4) == 0)
        return NULL;
    wire->n_placed++;
    return wire->places[record->slot] = g_malloc(record->size);
}

/* As callers do whose calls have timed out. */
static void spoil_and_free(uint8_t **buffers, const size_t *sizes)
{
    for (size_t i = 0; i < MAX_PAYLOADS; i++) {
        if (buffers[i])
            explicit_bzero(buffers[i], sizes[i]);
        g_clear_pointer(&buffers[i], g_free);
    }
}

static PsReader carry_frame(PsWire *wire)
{
    PsError error;
    PsReader frame;
    for (PsStatus status = PS_PENDING; status != PS_OK;) {
        if (g_rand_int_range(wire->dice, 0, 60) == 0) {
            wire->n_reclaimed += wire->writer.holes.n_holes && wire->reader.holes.n_holes;
            tcp_writer_give_back(&wire->writer);
            tcp_reader_give_back(&wire->reader);
            spoil_and_free(wire->sources, wire->sizes);
            spoil_and_free(wire->places, wire->sizes);
        }
        CHECK(tcp_writer_flush(&wire->writer, &wire->sockets[0], &error) <= PS_PENDING);
        status = tcp_reader_read(&wire->reader, &wire->sockets[1],
                                 (PsTcpOwner){.place = place, .object = wire}, &frame, &error);
        CHECK(status <= PS_PENDING);
    }
    return frame;
}

static void check_frame(PsWire *wire, PsReader bytes)
{
    PsError error;
    PsFrameReader frame;
    CHECK_INT(frame_open(&frame, bytes, &error), PS_OK);
    for (size_t i = 0; i < wire->n_payloads; i++) {
        PsRecord record;
        PsReader payload;
        CHECK(frame_has_more(&frame) && frame_next(&frame, &record, &payload, &error) == PS_OK);
        CHECK(record.slot == i && record.size == wire->sizes[i]);
        g_autofree uint8_t *copy = g_malloc(record.size + 1);
        const uint8_t *seen = reader_view(&payload, record.size, copy);
        CHECK(!wire->places[i] || seen == wire->places[i]);
        for (size_t position = 0; position < record.size; position++)
            if (seen[position] != byte_at(i, position))
                FAIL("byte %zu of payload %zu is wrong", position, i);
    }
    CHECK(!frame_has_more(&frame));
}

TEST(payloads_arrive_whole_whenever_their_owners_take_their_buffers_back)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    g_autofree PsWire *wire = g_new0(PsWire, 1);
    wire->dice = dice;
    int ends[2];
    CHECK_INT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    for (int i = 0; i < 2; i++)
        socket_init(&wire->sockets[i], ends[i]);
    for (int round = 0; round < 400; round++) {
        setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){g_rand_int_range(dice, 1, 20000)}, sizeof(int));
        write_frame(wire);
        check_frame(wire, carry_frame(wire));
        tcp_reader_consume(&wire->reader, &wire->sockets[1]);
        spoil_and_free(wire->sources, wire->sizes);
        spoil_and_free(wire->places, wire->sizes);
    }
    CHECK(wire->n_lent > 400 && wire->n_placed > 300 && wire->n_reclaimed > 30);
    for (int i = 0; i < 2; i++)
        socket_clear(&wire->sockets[i]);
}
