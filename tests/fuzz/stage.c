#include "stage.h"

#define LEASE_SECONDS 1

PsService *stage_service(PsShard shard)
{
    return service_new(shard, STAGE_BUDGET, 0,
                       (PsPools){.workers = thread_pool_new_manual(2, wake_nobody, NULL),
                                 .background = thread_pool_new_manual(1, wake_nobody, NULL)});
}

static void add_message(PsFrameWriter *writer, PsOp op, uint32_t variable, const void *message)
{
    PsRecord record = {op, .slot = (uint32_t)writer->n_records, .sequence = 1, .variable = variable};
    record.size = (uint32_t)protobuf_c_message_pack(message, frame_payload(writer));
    frame_add(writer, &record);
}

static void add_declarations(PsFrameWriter *writer)
{
    Ps__V1__Definition definitions[] = {PS__V1__DEFINITION__INIT, PS__V1__DEFINITION__INIT,
                                        PS__V1__DEFINITION__INIT, PS__V1__DEFINITION__INIT};
    Ps__V1__Definition *dense = &definitions[0], *table = &definitions[1], *plain = &definitions[2],
                       *simple = &definitions[3];
    dense->name = "w";
    dense->optimizer = "adam";
    dense->shape = plain->shape = (int64_t[]){4};
    dense->n_shape = plain->n_shape = 1;
    table->name = "t";
    table->optimizer = "rowwise_adagrad";
    table->init = "normal";
    table->width = simple->width = 2;
    table->storage = PS__V1__DTYPE__DTYPE_BFLOAT16;
    table->admit_after = 2;
    table->admit_memory = 4096;
    table->expire_steps = 2;
    table->max_rows = 3;
    plain->name = "p";
    plain->dtype = PS__V1__DTYPE__DTYPE_INT16;
    simple->name = "s";
    simple->optimizer = "sgd(momentum=0.9)";
    for (uint32_t i = 0; i < G_N_ELEMENTS(definitions); i++) {
        Ps__V1__Declaration declaration = PS__V1__DECLARATION__INIT;
        declaration.definition = &definitions[i];
        add_message(writer, OP_DECLARE, i, &declaration);
    }
}

size_t stage_entrance(uint8_t *out, unsigned rank, uint8_t variety)
{
    static char *const modes[] = {"sync", "sync", "stale:1", "async"};
    Ps__V1__Hello hello = PS__V1__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.client = rank + 1;
    hello.shards = 1;
    hello.lease = LEASE_SECONDS;
    Ps__V1__Rules rules = PS__V1__RULES__INIT;
    rules.trainers = STAGE_TRAINERS;
    rules.mode = modes[variety % 4];
    rules.quorum = variety % 4 == 1;
    rules.elastic = variety & 4;
    rules.lease = rules.join_timeout = LEASE_SECONDS;
    Ps__V1__Attach attach = PS__V1__ATTACH__INIT;
    attach.identity = 1;
    attach.create = true;
    attach.rules = rank < STAGE_TRAINERS ? &rules : NULL;
    attach.rank = (int32_t)rank;

    PsFrameWriter writer;
    frame_writer_init(&writer, out);
    add_message(&writer, OP_HELLO, 0, &hello);
    add_message(&writer, OP_ATTACH, 0, &attach);
    add_declarations(&writer);
    return frame_finish(&writer);
}

size_t stage_operation(uint8_t *out, uint64_t sequence, PsInput piece)
{
    PsRecord record = {.sequence = sequence};
    record.op = input_byte(&piece);
    record.flags = input_byte(&piece);
    record.slot = input_byte(&piece);
    record.variable = input_byte(&piece);
    record.index = input_byte(&piece);
    input_read(&piece, &record.step, sizeof record.step);
    record.size = (uint32_t)MIN(piece.size, FRAME_MAX_PAYLOAD);
    PsFrameWriter writer;
    frame_writer_init(&writer, out);
    memcpy(frame_payload(&writer), piece.data, record.size);
    frame_add(&writer, &record);
    return frame_finish(&writer);
}

size_t stage_count_failures(const struct iovec *frame)
{
    PsError error;
    PsFrameReader reader;
    size_t n_failures = 0;
    g_assert(frame->iov_len <= FRAME_CAPACITY);
    if (frame_open(&reader, reader_of_piece(frame), &error) != PS_OK)
        g_error("the server wrote a %s", error.message);
    while (frame_has_more(&reader)) {
        PsRecord record;
        PsReader payload;
        if (frame_next(&reader, &record, &payload, &error) != PS_OK)
            g_error("the server wrote a %s", error.message);
        g_assert(record.status != PS_PENDING && (record.status == PS_OK || payload.size));
        n_failures += record.status != PS_OK;
    }
    return n_failures;
}
