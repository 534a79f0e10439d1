/* The unit that every transport carries: many operations, or their answers (docs/protocol.md).
 *
 * A frame is the protobuf message ps.v1.Frame, read and written here by hand so that tensor bytes are copied
 * once. Every operation is a record, also a control operation, whose payload is then a message of
 * control.proto or mail.proto. So all operations share one order and one way of being resent. */
#pragma once

#include "common/base/error.h"
#include "common/base/reader.h"

#define PROTOCOL_VERSION 1
#define FEATURE_PAUSE 1 /* a bit of ps.v1.Hello.features */

#define FRAME_TARGET (256 * KIB) /* a frame takes operations until it has this size */
#define ROWS_TARGET \
    (FRAME_TARGET / 2) /* less for rows, which take longer to gather while the other side waits */
#define FRAME_MAX_PAYLOAD (516 * KIB) /* of one operation: a block of 8-byte elements, in a message */
#define FRAME_CAPACITY (FRAME_TARGET + FRAME_MAX_PAYLOAD + 4 * KIB)
#define FRAME_MAX_RECORDS 1024
#define MAX_SLOTS 65536

typedef enum {
    /* About the connection: these take no slot and are never resent. */
    OP_HELLO = 1,
    OP_PING = 2,
    OP_CANCEL = 3,
    /* Data */
    OP_GET = 4,
    OP_SEND = 5,
    OP_ASSIGN = 6,
    OP_PREFETCH = 7,
    OP_SEND_ROWS = 8,
    OP_ASSIGN_ROWS = 9,
    /* Control */
    OP_TUNE = 10,
    OP_STEP = 11,
    OP_BARRIER = 12,
    OP_COMPLETE = 13,
    OP_ATTACH = 14,
    OP_LEAVE = 15,
    OP_DECLARE = 16,
    OP_OPEN = 17,
    OP_LIST = 18,
    OP_PROGRESS = 19,
    OP_STATUS = 20,
    OP_CHECKPOINT = 21,
    OP_DROP = 22,
    OP_FETCH = 23,
    OP_LOAD = 24,
    OP_SCAN = 25,
    OP_REPLACE = 26,
    /* Data */
    OP_DELETE_ROWS = 27,
    /* Control */
    OP_SHUTDOWN = 28,
    /* Mail */
    OP_MEMBERS = 29,
    OP_POST = 30,
    OP_POST_BLOCK = 31,
    OP_TAKE = 32,
    OP_TAKE_BLOCK = 33,
    OP_RELEASE = 34,
    OP_ABORT_STEP = 35,
    OP_COLLECT = 36,
    OP_FLUSH = 37,
    /* Control */
    OP_PAUSE = 38,
    OP_ALTER = 39,
    N_OPS,
} PsOp;

typedef struct {
    const char *name;
    bool data;        /* its payloads are ids and tensor bytes */
    bool rows;        /* of a table */
    bool on_variable; /* it takes its turn among the operations on the record's variable */
    bool reads;       /* it is idempotent, so a resend simply runs it again */
    bool gradient;
    bool mail;    /* its record's step is a number of its own, such as a mail id */
    bool lengthy; /* it may wait for work that grows with the model */
} PsOpInfo;

extern const PsOpInfo ops[N_OPS];

enum {
    RECORD_CONTINUES = 1 << 0, /* a write of the same call as the previous one to this variable */
    RECORD_SKIP = 1 << 1,      /* a step whose gradients are to be dropped */
    RECORD_BFLOAT16 = 1 << 2,  /* float32 values travel rounded, in the operation or in its answer */
    RECORD_FOUND = 1 << 3,     /* a prefetch whose answer ends with a byte for each id: 1 if it has a row */
    RECORD_ZEROS = 1 << 4,     /* a prefetch that reads zeros where there is no row */
    RECORD_QUIET = 1 << 5,     /* its answer, if that is an empty success, waits to share a frame */
    RECORD_FINITE = 1 << 6,    /* a write that is refused for a NaN or an infinity, also by plain storage */
};

/* An answer repeats its operation's record, with its own status, step and size. */
typedef struct {
    uint8_t op;
    uint8_t flags;
    uint16_t status; /* if not PS_OK, the payload is the message */
    uint32_t slot;
    uint64_t sequence;
    int64_t step; /* the trainer's steps so far; a barrier's number; in an answer, the job's step */
    uint32_t variable;
    uint32_t index; /* a block, a number of ids, or a rank */
    uint32_t size;  /* of the payload */
    uint32_t reserved;
} PsRecord;

G_STATIC_ASSERT(sizeof(PsRecord) == 40);
G_STATIC_ASSERT(N_OPS <= 64); /* a set of operations fits into a uint64_t */

typedef struct {
    uint8_t *buffer; /* FRAME_CAPACITY bytes, aligned to 8 */
    size_t n_payload;
    size_t n_records;
    bool ended; /* a large batch of rows has made the frame full */
    PsRecord records[FRAME_MAX_RECORDS + 1];
} PsFrameWriter;

void frame_writer_init(PsFrameWriter *writer, uint8_t *buffer);

/* Until a frame is full any one operation fits, and after that one more without a payload. */
static inline bool frame_is_full(const PsFrameWriter *writer)
{
    return writer->ended || writer->n_payload + writer->n_records * sizeof(PsRecord) >= FRAME_TARGET ||
           writer->n_records >= FRAME_MAX_RECORDS;
}

/* Where the next record's payload is to be written, before frame_add(). It is aligned to 8. */
uint8_t *frame_payload(const PsFrameWriter *writer);
void frame_add(PsFrameWriter *writer, const PsRecord *record);
/* Returns the frame's size, or 0 if it has no record. */
size_t frame_finish(PsFrameWriter *writer);

typedef struct {
    PsReader records, payload;
    size_t record_size;
} PsFrameReader;

PsStatus frame_open(PsFrameReader *frame, PsReader bytes, PsError *error);

static inline bool frame_has_more(const PsFrameReader *frame)
{
    return frame->records.size > 0;
}

/* The payload's size is checked; `record->op` may be one that this version does not know. */
PsStatus frame_next(PsFrameReader *frame, PsRecord *record, PsReader *payload, PsError *error);
