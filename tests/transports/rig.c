#include "transports/rig.h"

#include "common/wire/message.h"
#include "common/wire/mpi_module.h"

/* ---- Events ---- */

static void note_event(PsLine *line)
{
    if (!line->rig->dispatching)
        line->rig->breach = "an event came from outside dispatch()";
    if (!line->channel)
        line->rig->breach = "an event followed hang_up()";
    if (line->broken.status != PS_OK)
        line->rig->breach = "an event followed `broken`";
    line->n_events++;
}

static PsStatus keep_answers(PsLine *line, PsReader bytes, PsError *error)
{
    PsFrameReader frame;
    TRY(frame_open(&frame, bytes, error));
    if (!frame_has_more(&frame))
        return PS_PROTOCOL;
    while (frame_has_more(&frame)) {
        PsRecord record;
        PsReader payload;
        TRY(frame_next(&frame, &record, &payload, error));
        PsAnswer *answer = g_malloc0(sizeof *answer + record.size + 1);
        answer->record = record;
        reader_read(&payload, answer->payload, record.size);
        g_queue_push_tail(&line->answers, answer);
    }
    return PS_OK;
}

static void on_received(void *object, PsReader frame)
{
    PsLine *line = object;
    note_event(line);
    if (line->on_event) /* first, since the frame is valid whatever the owner does meanwhile */
        line->on_event(line);
    if (keep_answers(line, frame, &(PsError){0}) != PS_OK)
        line->rig->breach = "a frame was not whole";
}

static void on_broken(void *object, const PsError *why, uint64_t blamed)
{
    PsLine *line = object;
    note_event(line);
    if (line->on_event)
        line->on_event(line);
    line->broken = *why;
}

void rig_poll(PsRig *rig, PsTime timeout)
{
    static bool eager;
    eager = !eager;
    rig->transport->ops->wait(rig->transport, timeout, eager);
    rig->dispatching = true;
    rig->transport->ops->dispatch(rig->transport);
    rig->dispatching = false;
    if (rig->breach)
        FAIL("%s", rig->breach);
}

void rig_idle(PsRig *rig, PsTime duration)
{
    for (PsTime end = g_get_monotonic_time() + duration; g_get_monotonic_time() < end;)
        rig_poll(rig, end - g_get_monotonic_time());
}

void rig_poll_before(PsRig *rig, PsTime deadline, const char *awaited)
{
    rig_poll(rig, PATIENCE);
    if (g_get_monotonic_time() >= deadline)
        FAIL("wait() did not end for %s", awaited);
}

/* ---- Frames ---- */

uint8_t *line_try_reserve(PsLine *line)
{
    return line->rig->transport->ops->reserve(line->rig->transport, line->channel);
}

void line_send(PsLine *line, size_t size)
{
    line->rig->transport->ops->send(line->rig->transport, line->channel, size);
}

static void check_unbroken(const PsLine *line)
{
    if (line->broken.status != PS_OK)
        FAIL("the channel broke: %s", line->broken.message);
}

void line_begin_frame(PsLine *line, PsFrameWriter *frame)
{
    uint8_t *buffer = NULL;
    POLL_UNTIL(line->rig, line->broken.status != PS_OK || (buffer = line_try_reserve(line)));
    check_unbroken(line);
    frame_writer_init(frame, buffer);
}

uint64_t line_add(PsLine *line, PsFrameWriter *frame, PsRecord record, const void *payload)
{
    if (payload)
        memcpy(frame_payload(frame), payload, record.size);
    record.sequence = ++line->sequence;
    frame_add(frame, &record);
    return record.sequence;
}

uint64_t line_post(PsLine *line, PsRecord record, const void *payload)
{
    PsFrameWriter frame;
    line_begin_frame(line, &frame);
    line_add(line, &frame, record, payload);
    line_send(line, frame_finish(&frame));
    return line->sequence;
}

PsAnswer *line_take(PsLine *line, uint64_t sequence)
{
    POLL_UNTIL(line->rig, line->answers.length || line->broken.status != PS_OK);
    check_unbroken(line);
    PsAnswer *answer = g_queue_pop_head(&line->answers);
    if (answer->record.status != PS_OK)
        FAIL("%s failed: %s", ops[answer->record.op].name, (const char *)answer->payload);
    CHECK_INT((int64_t)answer->record.sequence, (int64_t)sequence);
    return answer;
}

void line_ping(PsLine *line)
{
    g_free(line_take(line, line_post(line, (PsRecord){OP_PING}, NULL)));
}

static void ask(PsLine *line, PsRecord record, const void *message)
{
    g_autoptr(GBytes) payload = message_pack(message);
    record.size = (uint32_t)g_bytes_get_size(payload);
    g_free(line_take(line, line_post(line, record, g_bytes_get_data(payload, NULL))));
}

void line_declare(PsLine *line, uint32_t number, int64_t length)
{
    g_autofree char *name = g_strdup_printf("%" PRIx64 "/%u", line->client, number);
    Ps__V1__Definition definition = PS__V1__DEFINITION__INIT;
    definition.name = name;
    definition.n_shape = 1;
    definition.shape = &length;
    definition.optimizer = "add";
    Ps__V1__Declaration declaration = PS__V1__DECLARATION__INIT;
    declaration.definition = &definition;
    ask(line, (PsRecord){OP_DECLARE, .variable = number}, &declaration);
}

void line_add_hello(PsLine *line, PsFrameWriter *frame, PsTransportKind wanted)
{
    Ps__V1__Hello hello = PS__V1__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.client = line->client;
    hello.shards = 1;
    hello.job = line->rig->job;
    hello.lease = 600;
    hello.transports = (char **)&transport_names[wanted];
    hello.n_transports = wanted != TRANSPORT_GRPC;
    size_t size = ps__v1__hello__pack(&hello, frame_payload(frame));
    line_add(line, frame, (PsRecord){OP_HELLO, .size = (uint32_t)size}, NULL);
}

static PsAnswer *shake_hands(PsLine *line, PsTransportKind wanted)
{
    PsFrameWriter frame;
    line_begin_frame(line, &frame);
    line_add_hello(line, &frame, wanted);
    line_send(line, frame_finish(&frame));
    return line_take(line, line->sequence);
}

/* ---- Lines ---- */

void line_dial(PsLine *line, const char *address)
{
    PsTransport *transport = line->rig->transport;
    line->channel = transport->ops->dial(transport, address, (PsChannelOwner){on_received, on_broken, line});
    CHECK(line->channel);
}

void line_hang_up(PsLine *line)
{
    if (line->channel)
        line->rig->transport->ops->hang_up(line->rig->transport, g_steal_pointer(&line->channel));
}

static void free_line(void *object)
{
    g_autofree PsLine *line = object;
    line_hang_up(line);
    g_queue_clear_full(&line->answers, g_free);
}

/* It shakes hands over a transport of its own, which the one under test knows nothing of. */
static char *fetch_offer(const PsLine *owner, PsTransportKind kind, const PsCluster *server)
{
    PsRig rig = {.transport = transport_grpc_new(NULL)};
    g_strlcpy(rig.job, owner->rig->job, sizeof rig.job);
    PsLine line = {&rig, .client = owner->client};
    line_dial(&line, server->servers);
    g_autofree PsAnswer *answer = shake_hands(&line, kind);
    line_hang_up(&line);
    rig.transport->ops->free(rig.transport);
    UNPACKED(Ps__V1__Welcome)
    welcome =
        message_unpack(&ps__v1__welcome__descriptor, answer->payload, answer->record.size, &(PsError){0});
    CHECK(welcome && welcome->n_offers == 1);
    if (kind == TRANSPORT_SHM)
        return g_strdup(welcome->offers[0]);
    return g_strdup_printf(TCP_PREFIX "%s/%" PRIx64 "/127.0.0.1/127.0.0.1",
                           welcome->offers[0] + strlen(TCP_OFFER_PREFIX), welcome->start);
}

PsLine *line_new(PsRig *rig, PsTransportKind kind, const PsCluster *server, char **addressp)
{
    PsLine *line = g_new(PsLine, 1);
    *line = (PsLine){rig, .client = random_identity()};
    g_ptr_array_add(rig->lines, line);
    *addressp = kind == TRANSPORT_SHM || kind == TRANSPORT_TCP
                    ? fetch_offer(line, kind, server)
                    : g_strdup(kind == TRANSPORT_MPI ? MPI_PREFIX "0" : server->servers);
    return line;
}

static PsLine *open_to(PsRig *rig, PsTransportKind kind, const PsCluster *server)
{
    g_autofree char *address = NULL;
    PsLine *line = line_new(rig, kind, server, &address);
    line_dial(line, address);
    g_free(shake_hands(line, TRANSPORT_GRPC));
    Ps__V1__Attach attach = PS__V1__ATTACH__INIT;
    attach.create = true;
    ask(line, (PsRecord){OP_ATTACH}, &attach);
    return line;
}

PsLine *line_open(PsRig *rig, PsTransportKind kind)
{
    return open_to(rig, kind, rig->server);
}

/* ---- Beginning and end ---- */

static void join_mpi(void)
{
    const PsMpiModule *module = NULL;
    PsError error;
    if (mpi_module_load(&module, &error) != PS_OK || module->join(false, &(PsMpiPlace){0}, &error) != PS_OK)
        FAIL("%s", error.message);
}

PsRig *rig_start(const PsWay *way)
{
    PsRig *rig = g_new(PsRig, 1);
    *rig = (PsRig){way, way->make(), .lines = g_ptr_array_new_with_free_func(free_line)};
    CHECK(rig->transport);
    g_snprintf(rig->job, sizeof rig->job, "%" PRIx64, random_identity());
    if (way->kind == TRANSPORT_MPI)
        join_mpi();
    else
        rig->server = cluster_start(1, NULL);
    if (way->beside != way->kind) {
        rig->other_server = cluster_start(1, NULL);
        rig->bystander = open_to(rig, way->beside, rig->other_server);
    }
    return rig;
}

void rig_stop(PsRig *rig)
{
    if (rig->bystander)
        line_ping(rig->bystander);
    for (size_t i = 0; i < rig->lines->len; i++)
        line_hang_up(rig->lines->pdata[i]);
    rig->transport->ops->free(rig->transport);
    const char *breach = rig->breach;
    g_ptr_array_unref(rig->lines);
    g_clear_pointer(&rig->server, cluster_stop);
    g_clear_pointer(&rig->other_server, cluster_stop);
    g_free(rig);
    if (breach)
        FAIL("%s", breach);
}
