/* A frame's size is known only from its head, and a system call for each head would double the cost of a
 * small frame. So the reader reads ahead into a small buffer, where a small frame is then served in place.
 * For a large frame it moves those bytes on, and reads the rest straight to where they belong, along with the
 * beginning of the next frame. */
#include "common/wire/tcp.h"

#define AHEAD_OF_LARGE KIB /* what follows a large frame is mostly large too, and would have to be moved */

static size_t records_size(const PsTcpHead *head)
{
    return (size_t)head->record_size * head->n_records;
}

static size_t front_size(const PsTcpHead *head)
{
    return sizeof *head + records_size(head);
}

static size_t frame_size(const PsTcpHead *head)
{
    return front_size(head) + head->payload_size;
}

bool tcp_frame_is_small(const PsTcpHead *head)
{
    return frame_size(head) <= TCP_SMALL_FRAME;
}

/* ---- Writing ---- */

static uint8_t *address_of(PsReader bytes)
{
    return (uint8_t *)bytes.piece->iov_base + bytes.offset;
}

void tcp_writer_take(PsTcpWriter *writer, PsFrameBuffer *buffer, size_t size)
{
    writer->buffer = writer->records = writer->payload = buffer;
    writer->head = (PsTcpHead){.record_size = sizeof(PsRecord)};
    writer->n_sent = 0;
    if (!size)
        return;
    PsFrameReader frame;
    PsError error;
    struct iovec whole = {buffer, size};
    if (frame_open(&frame, reader_of_piece(&whole), &error) != PS_OK)
        g_error("%s", error.message);
    writer->head.n_records = (uint16_t)(frame.records.size / sizeof(PsRecord));
    writer->head.payload_size = (uint32_t)frame.payload.size;
    writer->records = address_of(frame.records);
    writer->payload = address_of(frame.payload);
}

static uint8_t *unsent_payload(const PsTcpWriter *writer)
{
    return writer->payload + (writer->n_sent - MIN(writer->n_sent, front_size(&writer->head)));
}

PsStatus tcp_writer_flush(PsTcpWriter *writer, PsSocket *socket, PsError *error)
{
    if (!writer->buffer)
        return PS_OK;
    PsTcpHead *head = &writer->head;
    struct iovec pieces[2 + MAX_PIECES];
    size_t n_pieces = 0, n_skipped = MAX(writer->n_sent, sizeof *head) - sizeof *head, n_sent = 0;
    if (writer->n_sent < sizeof *head)
        pieces[n_pieces++] = (struct iovec){(uint8_t *)head + writer->n_sent, sizeof *head - writer->n_sent};
    if (n_skipped < records_size(head))
        pieces[n_pieces++] = (struct iovec){writer->records + n_skipped, records_size(head) - n_skipped};
    n_pieces += holes_list_pieces(&writer->holes, unsent_payload(writer),
                                  writer->payload + head->payload_size, pieces + n_pieces);
    TRY(socket_write(socket, pieces, n_pieces, &n_sent, error));
    writer->n_sent += n_sent;
    if (writer->n_sent < frame_size(head))
        return PS_PENDING;
    tcp_writer_clear(writer);
    return PS_OK;
}

void tcp_writer_give_back(PsTcpWriter *writer)
{
    if (writer->holes.n_holes)
        holes_fill(&writer->holes, unsent_payload(writer), writer->payload + writer->head.payload_size);
}

void tcp_writer_clear(PsTcpWriter *writer)
{
    g_clear_pointer(&writer->buffer, frame_buffer_give);
    writer->holes.n_holes = 0;
}

/* ---- Reading ---- */

static uint8_t *frame_at_hand(PsTcpReader *reader)
{
    return reader->large ?: reader->ahead;
}

PsTcpHead tcp_reader_head(PsTcpReader *reader)
{
    PsTcpHead head;
    memcpy(&head, frame_at_hand(reader), sizeof head);
    return head;
}

static PsStatus check_head(PsTcpHead head, PsError *error)
{
    if (head.record_size >= sizeof(PsRecord) && head.record_size <= MAX_RECORD_SIZE &&
        head.acknowledges <= 1 && !(head.record_size % 8) && !(head.payload_size % 8) &&
        frame_size(&head) <= FRAME_CAPACITY)
        return PS_OK;
    if (memcmp(&head, "PRI * HT", sizeof head) == 0)
        return error_set(error, PS_PROTOCOL, "it speaks gRPC to the port of tcp, and needs that of --listen");
    return error_set(error, PS_PROTOCOL,
                     "malformed frame: %u records of %u bytes, a payload of %u, and %u acknowledged",
                     head.n_records, head.record_size, head.payload_size, head.acknowledges);
}

/* Whether `ahead` has a small frame whole, or the head of a large one. */
static bool has_read_enough(PsTcpReader *reader)
{
    if (reader->n_ahead < sizeof(PsTcpHead))
        return false;
    PsTcpHead head = tcp_reader_head(reader);
    return reader->n_ahead >= frame_size(&head) || !tcp_frame_is_small(&head);
}

/* PS_PENDING if nothing has come. */
static PsStatus read_some(PsSocket *socket, const struct iovec *pieces, size_t n_pieces, size_t *sizep,
                          PsError *error)
{
    TRY(socket_read(socket, pieces, n_pieces, sizep, error));
    return *sizep ? PS_OK : PS_PENDING;
}

static PsStatus begin_frame(PsTcpReader *reader, PsSocket *socket, PsTcpOwner owner, PsError *error)
{
    for (size_t n_read = 0; !has_read_enough(reader); reader->n_ahead += n_read) {
        struct iovec room = {reader->ahead + reader->n_ahead, sizeof reader->ahead - reader->n_ahead};
        TRY(read_some(socket, &room, 1, &n_read, error));
    }
    PsTcpHead head = tcp_reader_head(reader);
    TRY(check_head(head, error));
    if (tcp_frame_is_small(&head))
        return PS_OK;
    PsStatus status = owner.admit ? owner.admit(owner.object, error) : PS_OK;
    reader->has_more = status == PS_PENDING; /* the rest may lie in TLS's buffer, which a poll does not see */
    TRY(status);
    reader->large = memcpy(frame_buffer_take(), reader->ahead, reader->n_ahead);
    reader->n_large = reader->n_ahead;
    reader->n_ahead = 0;
    reader->is_placed = !owner.place;
    return PS_OK;
}

/* Asks where each large payload belongs, and moves there what has come of it. A record that claims more than
 * there is will be refused by whoever reads the frame. */
static void place_payloads(PsTcpReader *reader, PsTcpHead head, PsTcpOwner owner)
{
    size_t at = front_size(&head);
    for (size_t i = 0; i < head.n_records; i++) {
        PsRecord record;
        memcpy(&record, reader->large + sizeof head + i * head.record_size, sizeof record);
        if (record.size > frame_size(&head) - at)
            break;
        void *place = record.size >= MIN_HOLE ? owner.place(owner.object, &record) : NULL;
        if (place && holes_add(&reader->holes, reader->large + at, place, record.size) &&
            at < reader->n_large)
            memcpy(place, reader->large + at, MIN(record.size, reader->n_large - at));
        at += frame_padded(record.size);
    }
    reader->is_placed = true;
}

static PsStatus read_large(PsTcpReader *reader, PsSocket *socket, PsTcpOwner owner, PsError *error)
{
    PsTcpHead head = tcp_reader_head(reader);
    while (reader->n_large < frame_size(&head)) {
        if (!reader->is_placed && reader->n_large >= front_size(&head))
            place_payloads(reader, head, owner);
        size_t end = reader->is_placed ? frame_size(&head) : front_size(&head), n_read = 0;
        struct iovec pieces[MAX_PIECES + 1];
        size_t n_pieces =
            holes_list_pieces(&reader->holes, reader->large + reader->n_large, reader->large + end, pieces);
        if (end == frame_size(&head))
            pieces[n_pieces++] = (struct iovec){reader->ahead, AHEAD_OF_LARGE};
        TRY(read_some(socket, pieces, n_pieces, &n_read, error));
        reader->n_ahead = n_read - MIN(n_read, end - reader->n_large);
        reader->n_large += n_read - reader->n_ahead;
    }
    return PS_OK;
}

PsStatus tcp_reader_read(PsTcpReader *reader, PsSocket *socket, PsTcpOwner owner, PsReader *framep,
                         PsError *error)
{
    reader->has_more = false;
    if (!reader->large)
        TRY(begin_frame(reader, socket, owner, error));
    if (reader->large)
        TRY(read_large(reader, socket, owner, error));
    PsTcpHead head = tcp_reader_head(reader);
    uint8_t *frame = frame_at_hand(reader);
    *framep =
        frame_view(&reader->view, head.record_size, (struct iovec){frame + sizeof head, records_size(&head)},
                   (struct iovec){frame + front_size(&head), head.payload_size}, &reader->holes);
    reader->holes.n_holes = 0;
    return PS_OK;
}

void tcp_reader_consume(PsTcpReader *reader, const PsSocket *socket)
{
    if (!reader->large) {
        PsTcpHead head = tcp_reader_head(reader);
        reader->n_ahead -= frame_size(&head);
        memmove(reader->ahead, reader->ahead + frame_size(&head), reader->n_ahead);
    }
    tcp_reader_clear(reader);
    reader->has_more = reader->n_ahead || socket_has_unread(socket);
}

void tcp_reader_give_back(PsTcpReader *reader)
{
    if (reader->holes.n_holes)
        holes_fill(&reader->holes, reader->large, reader->large + reader->n_large);
}

void tcp_reader_clear(PsTcpReader *reader)
{
    g_clear_pointer(&reader->large, frame_buffer_give);
    reader->holes.n_holes = 0;
}
