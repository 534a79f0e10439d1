#include "stage.h"

#include "server/engine/jobs/versions.h"

#define LEASE_SECONDS 1
#define N_VARIABLES 4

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

static Ps__V1__Definition definition_of(size_t number)
{
    static int64_t shape[] = {4};
    Ps__V1__Definition definitions[N_VARIABLES] = {PS__V1__DEFINITION__INIT, PS__V1__DEFINITION__INIT,
                                                   PS__V1__DEFINITION__INIT, PS__V1__DEFINITION__INIT};
    Ps__V1__Definition *dense = &definitions[0], *table = &definitions[1], *plain = &definitions[2],
                       *simple = &definitions[3];
    dense->name = "w";
    dense->optimizer = "adam";
    dense->shape = plain->shape = shape;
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
    return definitions[number];
}

void stage_begin_following(PsService *service)
{
    PsJob *job = NULL;
    PsError error;
    g_assert(engine_add_job(service->engine, DEFAULT_JOB, &job, &error) == PS_OK);
    job_begin_following(job, "nobody.invalid:1", SECOND, PS_BFLOAT16);
    service->engine->is_follower = true;
    for (size_t i = 0; i < N_VARIABLES; i++) {
        Ps__V1__Definition message = definition_of(i);
        PsDefinition definition;
        PsMirror *mirror = job_following(job)->mirror;
        g_assert((message_to_definition(&message, &definition, &error)
                      ?: mirror_start_over(mirror, &definition, &error)) == PS_OK);
    }
    stage_next_version(service, 1);
}

void stage_next_version(PsService *service, int64_t id)
{
    PsJob *job = engine_find_job(service->engine, DEFAULT_JOB);
    PsMirror *mirror = job_following(job)->mirror;
    float row[] = {1, 2};
    PsBatch batch = {.n_keys = 1, .keys = &id, .planes = {(uint8_t *)row}, .sizes = {sizeof row}};
    LOCK(mirror_writer_lock(mirror));
    versions_settle(job);
    g_assert(mirror_stage(mirror, "s", &batch, &(PsError){0}) == PS_OK);
    versions_switch(job, &(PsNewVersion){.identity = 1, .clocks = &(PsShardClock){0}, .n_clocks = 1});
}

static void add_declarations(PsFrameWriter *writer)
{
    for (uint32_t i = 0; i < N_VARIABLES; i++) {
        Ps__V1__Definition definition = definition_of(i);
        Ps__V1__Declaration declaration = PS__V1__DECLARATION__INIT;
        declaration.definition = &definition;
        add_message(writer, OP_DECLARE, i, &declaration);
    }
}

static void add_hello(PsFrameWriter *writer, unsigned number)
{
    Ps__V1__Hello hello = PS__V1__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.client = number + 1;
    hello.shards = 1;
    hello.lease = LEASE_SECONDS;
    add_message(writer, OP_HELLO, 0, &hello);
}

size_t stage_return(uint8_t *out, unsigned rank)
{
    PsFrameWriter writer;
    frame_writer_init(&writer, out);
    add_hello(&writer, rank);
    return frame_finish(&writer);
}

size_t stage_readers_entrance(uint8_t *out, unsigned number)
{
    PsFrameWriter writer;
    frame_writer_init(&writer, out);
    add_hello(&writer, number);
    add_message(&writer, OP_ATTACH, 0, &(Ps__V1__Attach)PS__V1__ATTACH__INIT);
    for (uint32_t i = 0; i < N_VARIABLES; i++) {
        Ps__V1__Open open = PS__V1__OPEN__INIT;
        open.name = definition_of(i).name;
        add_message(&writer, OP_OPEN, i, &open);
    }
    return frame_finish(&writer);
}

size_t stage_entrance(uint8_t *out, unsigned rank, uint8_t variety)
{
    static char *const modes[] = {"sync", "sync", "stale:1", "async"};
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
    add_hello(&writer, rank);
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
