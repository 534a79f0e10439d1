/* A peer that writes whatever it likes into the shared memory of a served connection, also into frames that
 * the server is in the middle of. It has passed the file of a region, which a map operation can take. Each
 * piece begins with a byte that has the action in its low three bits. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server/frontend/rings/connection.h"
#include "stage.h"

#define HEADER_BYTES 1024 /* both ends' counters lie within these */

enum {
    ACTION_OPERATION,
    ACTION_RAW_FRAME,
    ACTION_SPOIL_HEADER,
    ACTION_SPOIL_SLOT,
    ACTION_SERVE,
    ACTION_READ,
    ACTION_REST,
    ACTION_DOZE
};

typedef struct {
    PsRingConnection *server;
    PsRing client;
    uint8_t *slots[RING_SLOTS]; /* the client's, once it has used them */
    bool closed;
} PsScene;

/* NULL if there is no room. */
static uint8_t *reserve(PsScene *scene)
{
    uint8_t *slot = ring_reserve(&scene->client);
    return slot ? scene->slots[scene->client.n_sent % RING_SLOTS] = slot : NULL;
}

static void serve(PsScene *scene, unsigned n_turns)
{
    PsConnection *connection = &scene->server->base;
    for (unsigned i = 0; i < n_turns && !scene->closed; i++) {
        PsStatus status = connection->ops->advance(connection, &(PsError){0});
        scene->closed = status != PS_OK && status != PS_PENDING;
        g_assert(status != PS_PENDING || !connection->ops->is_ready(connection)); /* or a thread would spin */
    }
}

/* The counters may be spoiled, so this is also the client's end facing a bad server. */
static void read_answer(PsScene *scene)
{
    static uint8_t copy[FRAME_MAX_PAYLOAD];
    PsError error;
    struct iovec frame;
    if (ring_peek(&scene->client, &frame, &error) != PS_OK)
        return;
    PsFrameReader reader;
    PsRecord record;
    PsReader payload;
    if (frame_open(&reader, reader_of_piece(&frame), &error) == PS_OK)
        while (frame_has_more(&reader) && frame_next(&reader, &record, &payload, &error) == PS_OK)
            reader_read(&payload, copy, record.size);
    ring_consume(&scene->client);
}

static void spoil(uint8_t *memory, size_t size, PsInput piece)
{
    uint16_t offset = 0;
    input_read(&piece, &offset, sizeof offset);
    if (memory)
        memcpy(memory + offset % size, piece.data, MIN(piece.size, size - offset % size));
}

static void act(PsScene *scene, PsInput piece, uint64_t sequence)
{
    uint8_t command = input_byte(&piece), number = command >> 3, *slot = NULL;
    switch (command % 8) {
    case ACTION_OPERATION:
        if ((slot = reserve(scene)))
            ring_send(&scene->client, stage_operation(slot, sequence, piece));
        break;
    case ACTION_RAW_FRAME:
        if (piece.size <= FRAME_CAPACITY && (slot = reserve(scene))) {
            memcpy(slot, piece.data, piece.size);
            ring_send(&scene->client, piece.size);
        }
        break;
    case ACTION_SPOIL_HEADER:
        spoil((uint8_t *)scene->client.header, HEADER_BYTES, piece);
        break;
    case ACTION_SPOIL_SLOT:
        spoil(scene->slots[number % RING_SLOTS], FRAME_CAPACITY, piece);
        break;
    case ACTION_SERVE:
        serve(scene, number + 1);
        break;
    case ACTION_READ:
        read_answer(scene);
        break;
    case ACTION_REST:
        ring_rest(&scene->server->ring);
        break;
    default:
        ring_doze(&scene->server->ring, number & 1);
        ring_doze(&scene->client, number & 2);
        g_assert(ring_answer_bell(&scene->server->ring));
    }
}

/* Its first page has all kinds of floats. */
static void pass_region(PsRing *ring)
{
    uint32_t bits[1024];
    for (uint32_t i = 0; i < G_N_ELEMENTS(bits); i++)
        bits[i] = i < 16 ? 0x3f800000 : i << 22;
    int file = memfd_create("region", MFD_ALLOW_SEALING);
    if (write(file, bits, sizeof bits) < 0 || ftruncate(file, 2 * sizeof bits) ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) || !ring_pass_file(ring, file))
        g_error("cannot pass a region");
    close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(PsService) service = stage_service((PsShard){0, 1});
    PsScene scene = {0};
    PsRing ring;
    PsError error;
    if (ring_pair(&ring, &scene.client, &error) != PS_OK)
        g_error("%s", error.message);
    scene.server = ring_connection_new(service, &ring);
    scene.server->base.wake = wake_nobody;
    ring_send(&scene.client, stage_entrance(reserve(&scene), 0, 0));
    serve(&scene, 3);
    for (struct iovec frame; ring_peek(&scene.client, &frame, &error) == PS_OK; ring_consume(&scene.client))
        g_assert(!stage_count_failures(&frame));
    g_assert(scene.client.n_taken == 2); /* the welcome, and then the rest */
    service->buffer_budget.limit = MIB;
    pass_region(&scene.client);

    PsInput input = {data, size};
    for (uint64_t sequence = 2; input.size && !scene.closed; sequence++)
        act(&scene, input_piece(&input), sequence);
    serve(&scene, 2 * RING_SLOTS);
    scene.server->base.ops->free(&scene.server->base);
    ring_clear(&scene.client);
    return 0;
}
