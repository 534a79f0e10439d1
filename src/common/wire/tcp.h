/* Frames on a socket, for the tcp transport (docs/protocol.md). A frame's records go ahead of its payload, so
 * that the reader knows where each payload belongs before it comes. Each end of a connection has a writer and
 * a reader, which start as zeros. One thread at a time may use either. */
#pragma once

#include "common/base/socket.h"
#include "common/wire/frame.h"
#include "common/wire/frame_buffer.h"

#define TCP_SMALL_FRAME (16 * KIB) /* a frame up to this size needs no buffer from the pool */

/* What the server says first, so that a client can tell whom it has reached before it says anything. */
typedef struct {
    char protocol[8];
    uint64_t start; /* as in ps.v1.Welcome */
} PsTcpGreeting;

static inline PsTcpGreeting tcp_greeting(uint64_t start)
{
    return (PsTcpGreeting){"psd-tcp", start};
}

typedef struct {
    uint8_t record_size;
    uint8_t acknowledges; /* 1 if the server has read one more frame that is not small */
    uint16_t n_records;
    uint32_t payload_size;
} PsTcpHead;

bool tcp_frame_is_small(const PsTcpHead *head);

typedef struct {
    PsFrameBuffer *buffer; /* with a frame that has not left whole; or NULL */
    PsHoles holes;
    PsTcpHead head;
    uint8_t *records, *payload; /* in the buffer */
    size_t n_sent;
} PsTcpWriter;

/* Takes over a buffer with a frame of `size` bytes, whose holes are in `holes`. The writer has no other. A
 * size of 0 makes a frame without records. */
void tcp_writer_take(PsTcpWriter *writer, PsFrameBuffer *buffer, size_t size);
/* Sends as much of the frame as there is room for. PS_PENDING if some is left. */
PsStatus tcp_writer_flush(PsTcpWriter *writer, PsSocket *socket, PsError *error);
/* Copies what it has yet to send of the holes, whose memory it never touches again. */
void tcp_writer_give_back(PsTcpWriter *writer);
void tcp_writer_clear(PsTcpWriter *writer);

/* The owner's say in how a frame is read. Each function may be NULL. */
typedef struct {
    /* Asked before a frame that is not small gets its buffer. PS_PENDING leaves it unread for now. */
    PsStatus (*admit)(void *object, PsError *error);
    /* Where the record's payload belongs, or NULL. */
    void *(*place)(void *object, const PsRecord *record);
    void *object;
} PsTcpOwner;

typedef struct {
    PsFrameBuffer *large; /* has the frame at hand, unless that is small */
    size_t n_large;       /* the bytes of that frame that have come */
    bool is_placed;       /* its records have come, and `holes` are known */
    bool has_more;        /* a read may find a frame, though a poll of the socket shows nothing */
    PsHoles holes;
    PsFrameView view;
    size_t n_ahead;
    _Alignas(8) uint8_t ahead[TCP_SMALL_FRAME]; /* the bytes after those, from the head of a frame on */
} PsTcpReader;

/* Reads on, and returns PS_PENDING until a frame is whole. The frame stays until it is consumed. */
PsStatus tcp_reader_read(PsTcpReader *reader, PsSocket *socket, PsTcpOwner owner, PsReader *framep,
                         PsError *error);
/* Of the frame that has been read. */
PsTcpHead tcp_reader_head(PsTcpReader *reader);
void tcp_reader_consume(PsTcpReader *reader, const PsSocket *socket);
/* Takes a copy of what it has placed of a frame that is not whole yet, and places no more of that frame. */
void tcp_reader_give_back(PsTcpReader *reader);
void tcp_reader_clear(PsTcpReader *reader);
