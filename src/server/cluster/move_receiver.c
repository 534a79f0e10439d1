#include "server/cluster/move_receiver.h"

#include "common/base/text.h"
#include "common/wire/frame.h"
#include "server/base/entry.h"
#include "server/base/progress.h"
#include "server/engine/jobs/placing.h"

/* One giver's images of one job. */
typedef struct {
    PsJob *job;
    uint32_t giver;
    PsBlob *entries;
} PsStream;

struct PsMoveReceiver {
    PsService *service;

    pthread_rwlock_t move_lock; /* is held, shared, while a message is taken; it comes after the gate */
    uint64_t id;                /* of the move, or 0 */
    uint32_t n_after;
    bool is_new;

    pthread_mutex_t lock; /* guards the rest */
    GArray *streams;
    PsCharge charge;
};

static void clear_stream(void *stream)
{
    g_free(((PsStream *)stream)->entries);
}

PsMoveReceiver *move_receiver_new(PsService *service)
{
    PsMoveReceiver *receiver = g_new(PsMoveReceiver, 1);
    *receiver = (PsMoveReceiver){.service = service,
                                 .move_lock = PTHREAD_RWLOCK_INITIALIZER,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .streams = g_array_new(false, false, sizeof(PsStream)),
                                 .charge = CHARGE(&service->engine->budget, MEMORY_CLIENTS)};
    g_array_set_clear_func(receiver->streams, clear_stream);
    return receiver;
}

void move_receiver_free(PsMoveReceiver *receiver)
{
    g_array_unref(receiver->streams);
    charge_release(&receiver->charge);
    g_free(receiver);
}

void move_receiver_expect(PsMoveReceiver *receiver, const PsMove *move)
{
    pthread_rwlock_wrlock(&receiver->move_lock);
    receiver->id = move ? move->id : 0;
    receiver->n_after = move ? move_n_after(move) : 0;
    receiver->is_new = move && move_adds(move, receiver->service->engine->shard.index);
    pthread_rwlock_unlock(&receiver->move_lock);
    LOCK(&receiver->lock);
    g_array_set_size(receiver->streams, 0);
    charge_release(&receiver->charge);
}

/* ---- Rows and blocks ---- */

/* The job is locked. */
static PsStatus make_part(const PsMoveReceiver *receiver, PsJob *job, const PsDefinition *definition,
                          uint64_t n_rows, PsError *error)
{
    g_autoptr(PsPart) part = NULL;
    TRY(part_new(definition, (PsShard){job_resources(job)->shard->index, receiver->n_after}, job_store(job),
                 &part, error));
    TRY(part_reserve(part, n_rows, error));
    catalog_add(job_catalog(job), part);
    return PS_OK;
}

static PsStatus find_part(const PsMoveReceiver *receiver, PsJob *job, const PsDefinition *definition,
                          const Ps__V1__MoveData *data, PsWaiter *waiter, PsPart **partp, PsError *error)
{
    LOCK(job_mutex(job));
    if (receiver->is_new && !catalog_has_name(job_catalog(job), definition->name))
        TRY(make_part(receiver, job, definition, data->expected_rows, error));
    PsFound found;
    TRY(catalog_open(job_catalog(job), definition->name, 0, waiter, &found, error));
    if (found.part->definition.revision != definition->revision ||
        !definitions_have_same_shape(&found.part->definition, definition))
        return error_set(error, PS_CONFLICT, "it is defined otherwise here");
    *partp = part_ref(found.part);
    return PS_OK;
}

static PsStatus read_batch(const PsMoveReceiver *receiver, const PsPart *part, const Ps__V1__MoveData *data,
                           PsBatch *batch, PsError *error)
{
    if (data->first_plane >= MAX_PLANES || data->n_planes > MAX_PLANES - data->first_plane ||
        data->removes == (data->n_planes > 0) || data->n_updates != (data->removes ? 0 : data->n_keys))
        return error_set(error, PS_PROTOCOL, "a batch is malformed");
    for (size_t i = 0; i < data->n_keys; i++)
        if (definition_place_key(&part->definition, data->keys[i], receiver->n_after) !=
                part_shard(part).index ||
            (!receiver->is_new && part_is_table(part) &&
             placement_of_row(data->keys[i], part_shard(part).count) == part_shard(part).index))
            return error_set(error, PS_PROTOCOL, "%" PRId64 " does not move to this shard", data->keys[i]);
    *batch = (PsBatch){
        .n_keys = data->n_keys, .keys = data->keys, .updates = data->updates, .removes = data->removes};
    for (size_t i = 0; i < data->n_planes; i++) {
        batch->planes[data->first_plane + i] = data->planes[i].data;
        batch->sizes[data->first_plane + i] = data->planes[i].len;
    }
    return PS_OK;
}

/* Each shard counts its own seconds. */
static void shift_seconds(const PsPart *part, const PsBatch *batch, uint32_t their_uptime)
{
    size_t plane = layout_find(&part->tracker.layout, SECOND_PLANE);
    uint32_t shift = (uint32_t)(part->tracker.store->uptime / SECOND) - their_uptime;
    for (size_t i = 0; plane && i < batch->sizes[plane] / sizeof shift; i++)
        ((uint32_t *)batch->planes[plane])[i] += shift;
}

static PsStatus write_batch(const PsMoveReceiver *receiver, PsPart *wanted, const Ps__V1__MoveData *data,
                            PsWaiter *waiter, PsError *error)
{
    g_autoptr(PsEntered) part = part_enter(wanted);
    if (!part) /* rows are being erased from it, or it has just been dropped */
        return clock_await(&receiver->service->engine->clock, 0, waiter);
    PsBatch batch;
    PsSelection selection;
    TRY(read_batch(receiver, part, data, &batch, error));
    TRY(part_locate_batch(part, &batch, &selection, error));
    TRY(part_await(part, &selection, batch_use(&batch), waiter, error));
    if (part_is_table(part) && !receiver->is_new && part->tracker.strays != STRAYS_ARRIVING)
        part_place(part, part_shard(part).count, STRAYS_ARRIVING);
    shift_seconds(part, &batch, data->uptime);
    PsStatus status = part_write(part, &selection, &batch, error);
    part_release(part, &selection);
    return status;
}

static PsStatus take_batch(const PsMoveReceiver *receiver, PsJob *job, const Ps__V1__MoveData *data,
                           PsWaiter *waiter, PsError *error)
{
    PsDefinition definition;
    TRY(message_to_definition(data->definition, &definition, error));
    g_autoptr(PsPart) part = NULL;
    PsStatus status = find_part(receiver, job, &definition, data, waiter, &part, error);
    if (status == PS_OK && data->n_keys)
        status = write_batch(receiver, part, data, waiter, error);
    return status == PS_OK || status == PS_PENDING ? status
                                                   : error_prefix(error, "variable '%s'", definition.name);
}

/* ---- Images ---- */

static PsStream *find_stream(GArray *streams, PsJob *job, uint32_t giver)
{
    for (size_t i = 0; i < streams->len; i++) {
        PsStream *stream = &g_array_index(streams, PsStream, i);
        if (stream->job == job && stream->giver == giver)
            return stream;
    }
    g_array_append_val(streams, ((PsStream){job, giver, blob_new(0)}));
    return &g_array_index(streams, PsStream, streams->len - 1);
}

static PsStatus keep_entries(PsMoveReceiver *receiver, PsJob *job, const Ps__V1__MoveData *data,
                             PsError *error)
{
    LOCK(&receiver->lock);
    TRY(charge_add(&receiver->charge, data->entries.len + sizeof(PsStream), error));
    PsStream *stream = find_stream(receiver->streams, job, data->shard);
    memcpy(blob_extend(&stream->entries, data->entries.len), data->entries.data, data->entries.len);
    return PS_OK;
}

static PsStatus take(PsMoveReceiver *receiver, const Ps__V1__MoveData *data, PsWaiter *waiter, PsError *error)
{
    if (!data->id || data->id != receiver->id)
        return error_set(error, PS_CONFLICT, "it receives nothing more in this move");
    TRY(text_check_name("job", data->job, error));
    PsEngine *engine = receiver->service->engine;
    PsJob *job = engine_find_job(engine, data->job);
    if (!job && !receiver->is_new)
        return error_set(error, PS_NOT_FOUND, "there is no job '%s'", data->job);
    if (!job)
        items_note_change(job_items(job = engine_adopt_job(engine, data->job)));
    progress_note();
    return data->entries.len ? keep_entries(receiver, job, data, error)
                             : take_batch(receiver, job, data, waiter, error);
}

PsStatus move_receiver_take(PsMoveReceiver *receiver, const Ps__V1__MoveData *data, PsWaiter *waiter,
                            PsError *error)
{
    pthread_rwlock_rdlock(&receiver->move_lock);
    PsStatus status = take(receiver, data, waiter, error);
    pthread_rwlock_unlock(&receiver->move_lock);
    return status;
}

static PsStatus read_entries(const PsBlob *entries, PsReplica *replica, PsError *error)
{
    for (size_t at = 0, size = 0; at < entries->size; at += size) {
        const PsEntry *entry = (const PsEntry *)(entries->bytes + at);
        size_t n_left = entries->size - at;
        if (n_left < sizeof *entry || entry->type != ENTRY_IMAGE || entry->size > n_left ||
            (size = sizeof *entry + frame_padded(entry->size)) > n_left)
            return error_set(error, PS_PROTOCOL, "an image is malformed");
        PsBlob *blob = blob_new(size);
        memcpy(blob_extend(&blob, size), entry, size);
        TRY(replica_apply(replica, blob, error));
    }
    return PS_OK;
}

static PsStatus match_parts(PsJob *job, PsReplica *replica, PsError *error)
{
    g_autoptr(GPtrArray) copies = replica_list(replica, ITEM_PART);
    LOCK(job_mutex(job));
    if (job_identity(job) || job_run(job) || replica_only(replica, ITEM_NAME))
        return error_set(error, PS_PROTOCOL, "it has come twice");
    for (size_t i = 0; i < copies->len; i++) {
        PsItemCopy *copy = copies->pdata[i];
        PsDefinition definition;
        part_read_definition(copy_image(copy, 0), &definition);
        PsPart *part = copy->object = catalog_find(job_catalog(job), definition.name);
        if (!part)
            return error_set(error, PS_PROTOCOL, "variable '%s' has not come", definition.name);
        part_load(part, copy);
        item_touch(&part->item, 0);
    }
    return PS_OK;
}

/* Loading marks no item as changed, so they are marked here for this shard's standby. */
static void renew_for_standby(PsJob *job, PsItemKind first, PsItemKind end)
{
    for (PsItemKind kind = first; job_items(job) && kind < end; kind++)
        items_outdate(job_items(job), kind);
}

/* As a standby takes over, but the job keeps the seconds by which its rows have been written here. */
static PsStatus found_job(PsService *service, PsJob *job, PsReplica *replica, PsError *error)
{
    TRY(match_parts(job, replica, error));
    PsTime uptime = job_store(job)->uptime;
    TRY(service_take_over(service, job, replica,
                          &(PsPredecessor){.start = random_identity(), .is_certain = true}, error));
    LOCK(job_mutex(job));
    job_store(job)->uptime = uptime;
    renew_for_standby(job, ITEM_JOB, N_ITEM_KINDS);
    if (job_run(job) && run_failure(job_run(job))->status != PS_OK)
        return error_pass(error, run_failure(job_run(job)));
    bool had_run = replica_only(replica, ITEM_RUN) != NULL;
    return had_run && !job_run(job) ? error_set(error, PS_EXHAUSTED, "its run cannot go on here: %s",
                                                job_history(job)->last_failure.message)
                                    : PS_OK;
}

static PsStatus install(PsMoveReceiver *receiver, const PsStream *stream, PsReplica *replica, PsError *error)
{
    TRY(read_entries(stream->entries, replica, error));
    HOLD_GATE(&receiver->service->engine->replication);
    if (receiver->is_new && stream->giver == 0)
        return found_job(receiver->service, stream->job, replica, error);
    LOCK(job_mutex(stream->job));
    if (job_run(stream->job) && replica_only(replica, ITEM_MAILBOX))
        mailbox_load(run_mailbox(job_run(stream->job)), replica);
    renew_for_standby(stream->job, ITEM_MAILBOX, ITEM_ROUND + 1);
    return replica_is_bad(replica) ? error_set(error, PS_PROTOCOL, "its tensors are malformed") : PS_OK;
}

static int compare_givers(const void *a, const void *b)
{
    return (int)MIN(((const PsStream *)a)->giver, 1) - (int)MIN(((const PsStream *)b)->giver, 1);
}

static GArray *take_streams(PsMoveReceiver *receiver)
{
    LOCK(&receiver->lock);
    GArray *streams = receiver->streams;
    receiver->streams = g_array_new(false, false, sizeof(PsStream));
    g_array_set_clear_func(receiver->streams, clear_stream);
    charge_release(&receiver->charge);
    return streams;
}

PsStatus move_receiver_install(PsMoveReceiver *receiver, PsError *error)
{
    g_autoptr(GArray) streams = take_streams(receiver);
    g_array_sort(streams, compare_givers); /* shard 0 brings the run */
    for (size_t i = 0; i < streams->len; i++) {
        const PsStream *stream = &g_array_index(streams, PsStream, i);
        PsReplica *replica = replica_new(&receiver->service->engine->budget);
        PsStatus status = install(receiver, stream, replica, error);
        replica_free(replica);
        if (status != PS_OK)
            return error_prefix(error, "job '%s'", job_name(stream->job));
    }
    return PS_OK;
}
