/* A peer that writes whatever it likes to a served tcp connection, and reads when it likes. The client's
 * reader gets the server's answers, and also bytes of any kind. Each piece begins with a byte that has the
 * action in its low three bits. A Unix socket stands in for the network. */
#include <sys/socket.h>
#include <unistd.h>

#include "common/wire/tcp.h"
#include "server/frontend/tcp/connection.h"
#include "stage.h"

enum {
    ACTION_OPERATION,
    ACTION_RAW_BYTES,
    ACTION_FRAME,
    ACTION_SERVE,
    ACTION_READ,
    ACTION_ZEROS,
    ACTION_GIVE_BACK,
    ACTION_FORGE_ANSWER,
};

typedef struct {
    PsConnection *server;
    PsSocket socket;
    PsTcpWriter writer;
    PsTcpReader reader;
    GPtrArray *places; /* each is as large as its record says, so that ASan sees a write past it */
    bool closed;
} PsScene;

static void write_raw(int socket, const void *bytes, size_t size)
{
    send(socket, bytes, size, MSG_NOSIGNAL); /* what does not fit is lost, which spoils the next frame */
}

static void write_frame(PsScene *scene, PsFrameBuffer *buffer, size_t size)
{
    tcp_writer_take(&scene->writer, buffer, size);
    tcp_writer_flush(&scene->writer, &scene->socket, &(PsError){0});
    tcp_writer_clear(&scene->writer);
}

static void write_if_a_frame(PsScene *scene, PsInput piece)
{
    PsFrameReader frame;
    struct iovec whole = {(void *)piece.data, piece.size};
    if (piece.size <= FRAME_CAPACITY && frame_open(&frame, reader_of_piece(&whole), &(PsError){0}) == PS_OK &&
        frame.records.size && frame.payload.size)
        write_frame(scene, memcpy(frame_buffer_take(), piece.data, piece.size), piece.size);
}

static void serve(PsScene *scene, unsigned n_turns)
{
    for (unsigned i = 0; i < n_turns && !scene->closed; i++) {
        PsStatus status = scene->server->ops->advance(scene->server, &(PsError){0});
        scene->closed = status != PS_OK && status != PS_PENDING;
    }
}

static void *place(void *object, const PsRecord *record)
{
    void *bytes = g_malloc(record->size);
    g_ptr_array_add(((PsScene *)object)->places, bytes);
    return bytes;
}

/* Returns how many of a frame's answers are successes. */
static size_t read_answers(PsScene *scene)
{
    static uint8_t copy[FRAME_MAX_PAYLOAD];
    PsError error;
    PsReader bytes, payload;
    PsTcpOwner owner = {.place = place, .object = scene};
    PsStatus status = tcp_reader_read(&scene->reader, &scene->socket, owner, &bytes, &error);
    scene->closed |= status != PS_OK && status != PS_PENDING;
    if (status != PS_OK)
        return 0;
    PsFrameReader frame;
    PsRecord record;
    size_t n_successes = 0;
    if (frame_open(&frame, bytes, &error) != PS_OK)
        g_error("%s", error.message);
    while (frame_has_more(&frame) && frame_next(&frame, &record, &payload, &error) == PS_OK) {
        reader_read(&payload, copy, record.size);
        n_successes += record.status == PS_OK;
    }
    tcp_reader_consume(&scene->reader, &scene->socket);
    g_ptr_array_set_size(scene->places, 0);
    return n_successes;
}

static void act(PsScene *scene, PsInput piece, uint64_t sequence)
{
    static const uint8_t zeros[32 * 5 * KIB];
    uint8_t command = input_byte(&piece), number = command >> 3, *buffer = NULL;
    switch (command % 8) {
    case ACTION_OPERATION:
        buffer = frame_buffer_take();
        write_frame(scene, buffer, stage_operation(buffer, sequence, piece));
        break;
    case ACTION_RAW_BYTES:
        write_raw(scene->socket.file, piece.data, piece.size);
        break;
    case ACTION_FRAME:
        write_if_a_frame(scene, piece);
        break;
    case ACTION_SERVE:
        serve(scene, number + 1);
        break;
    case ACTION_READ:
        read_answers(scene);
        break;
    case ACTION_ZEROS:
        write_raw(piece.size ? scene->server->socket : scene->socket.file, zeros, 5 * KIB * number);
        break;
    case ACTION_GIVE_BACK:
        tcp_reader_give_back(&scene->reader);
        g_ptr_array_set_size(scene->places, 0);
        break;
    default:
        write_raw(scene->server->socket, piece.data, piece.size);
    }
}

static void enter(PsScene *scene)
{
    PsFrameBuffer *buffer = frame_buffer_take();
    write_frame(scene, buffer, stage_entrance(buffer, 0, 0));
    serve(scene, 4);
    PsTcpGreeting greeting;
    g_assert(recv(scene->socket.file, &greeting, sizeof greeting, 0) == sizeof greeting);
    g_assert(read_answers(scene) == 1); /* the welcome, and then the rest */
    g_assert(read_answers(scene) == 5);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(PsService) service = stage_service((PsShard){0, 1});
    int ends[2];
    g_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    PsScene scene = {.server = tcp_connection_new(service, ends[0]),
                     .places = g_ptr_array_new_with_free_func(g_free)};
    scene.server->wake = wake_nobody;
    socket_init(&scene.socket, ends[1]);
    enter(&scene);

    PsInput input = {data, size};
    for (uint64_t sequence = 2; input.size && !scene.closed; sequence++)
        act(&scene, input_piece(&input), sequence);
    serve(&scene, 8);
    scene.server->ops->free(scene.server);
    tcp_reader_clear(&scene.reader);
    socket_clear(&scene.socket);
    g_ptr_array_unref(scene.places);
    return 0;
}
