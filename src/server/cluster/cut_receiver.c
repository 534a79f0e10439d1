#include "server/cluster/cut_receiver.h"

#include "common/base/copy.h"
#include "common/base/pages.h"
#include "common/base/text.h"
#include "server/cluster/move_outcome.h"
#include "server/cluster/standby_job.h"
#include "server/frontend/maps.h"

#define MAX_SMALL_CUT (64 * KIB) /* handing one to another thread would cost more than applying it */
#define MAX_BACKLOG (4 * MIB)    /* of cuts that are confirmed while an earlier one is being applied */

/* Entries that have yet to be applied. Each ENTRY_WHOLE among them stands for the next of the parts. */
typedef struct {
    GQueue entries; /* of PsBlob */
    GQueue parts;
} PsStaged;

typedef struct {
    PsStandbyJob *standby;
    PsStaged uncommitted;   /* of cuts that count only with the next */
    atomic_bool has_caches; /* so applying a cut may wait for the disk */
} PsReceivedJob;

typedef struct {
    PsReceivedJob *job; /* NULL for the map's record, which is taken up as it comes */
    bool seeds, commits;
    uint64_t number;
    size_t size;
    PsStaged staged;
} PsReceivedCut;

struct PsCutReceiver {
    PsService *service;
    PsCharge charge;
    void (*failed)(void *object, const PsError *error);
    void *object;
    PsPoolTask task;

    pthread_mutex_t input_lock; /* guards the following, and is taken first */
    bool is_closed;
    uint64_t n_bytes;
    size_t n_taken; /* how much of the present record an earlier, pending attempt has consumed */
    PsEntry head;
    size_t n_head;      /* the bytes of it that have come */
    PsBlob *entry;      /* that is coming, once its head has */
    PsReceivedCut *cut; /* likewise */
    GHashTable *whole;  /* that cut's whole parts, by id */
    GHashTable *jobs;   /* of PsReceivedJob, by PsJob */
    PsLineage lineage;

    pthread_mutex_t lock;           /* guards the rest */
    GQueue cuts;                    /* that have come whole, and wait to be applied */
    size_t backlog;                 /* their size */
    bool is_applying;               /* one thread is at that, and alone uses the jobs */
    uint64_t n_received, n_applied; /* the numbers of the last cuts */
    PsError failure;
    PsWaitQueue waiters;
};

static void clear_staged(PsCutReceiver *receiver, PsStaged *staged)
{
    for (PsBlob *blob; (blob = queue_shift(&staged->entries)); g_free(blob))
        charge_refund(&receiver->charge, blob->capacity);
    g_queue_clear_full(&staged->parts, (GDestroyNotify)part_unref);
}

static void free_cut(PsCutReceiver *receiver, PsReceivedCut *cut)
{
    if (cut)
        clear_staged(receiver, &cut->staged);
    g_free(cut);
}

static void fail(PsCutReceiver *receiver, PsError *error)
{
    error_prefix(error, "the standby cannot keep what the primary sends");
    receiver->failed(receiver->object, error);
}

/* ---- Applying ---- */

static PsStatus apply_staged(PsCutReceiver *receiver, PsStandbyJob *standby, PsStaged *staged, PsError *error)
{
    for (PsBlob *blob; (blob = queue_shift(&staged->entries));) {
        charge_refund(&receiver->charge, blob->capacity);
        const PsEntry *entry = (const PsEntry *)blob->bytes;
        if (entry->type != ENTRY_WHOLE) {
            TRY(standby_job_apply(standby, blob, error));
            continue;
        }
        standby_job_put_part(standby, entry->id, g_queue_pop_head(&staged->parts));
        g_free(blob);
    }
    return PS_OK;
}

static PsStatus apply_cut(PsCutReceiver *receiver, PsReceivedCut *cut, PsError *error)
{
    if (!cut->job)
        return PS_OK;
    PsStaged *all = &cut->job->uncommitted;
    for (PsBlob *blob; (blob = queue_shift(&cut->staged.entries));)
        queue_append(&all->entries, &blob->node, blob);
    while (cut->staged.parts.length)
        g_queue_push_tail(&all->parts, g_queue_pop_head(&cut->staged.parts));
    if (!cut->commits)
        return PS_OK;
    TRY(apply_staged(receiver, cut->job->standby, all, error));
    return cut->job->has_caches && !cut->seeds ? standby_job_update_caches(cut->job->standby, error) : PS_OK;
}

/* Returns the next cut. If there is none, the caller is no longer the one that applies. */
static PsReceivedCut *end_applying(PsCutReceiver *receiver, uint64_t applied, const PsError *failure)
{
    LOCK(&receiver->lock);
    receiver->n_applied = MAX(receiver->n_applied, applied);
    if (failure)
        receiver->failure = *failure;
    PsReceivedCut *next = receiver->failure.status == PS_OK ? g_queue_pop_head(&receiver->cuts) : NULL;
    receiver->backlog -= next ? next->size : 0;
    receiver->is_applying = next != NULL;
    wait_queue_wake(&receiver->waiters);
    return next;
}

static bool apply_cuts(void *object)
{
    PsCutReceiver *receiver = object;
    for (PsReceivedCut *cut = end_applying(receiver, 0, NULL); cut;) {
        PsError error;
        PsStatus status = apply_cut(receiver, cut, &error);
        uint64_t number = cut->number;
        free_cut(receiver, cut);
        if (status != PS_OK)
            fail(receiver, &error);
        cut = end_applying(receiver, number, status == PS_OK ? NULL : &error);
    }
    return false;
}

/* A worker that is woken often takes the core of the thread that woke it. That thread has yet to send the
 * confirmation, for which the primary's answers wait. */
static bool apply_cuts_on_worker(void *object)
{
    sched_yield();
    return apply_cuts(object);
}

/* Returns whether the caller is to see to it that it is applied. */
static bool queue_cut(PsCutReceiver *receiver, PsReceivedCut *cut)
{
    LOCK(&receiver->lock);
    receiver->n_received = cut->number;
    g_queue_push_tail(&receiver->cuts, cut);
    receiver->backlog += cut->size += sizeof *cut;
    bool was_idle = !receiver->is_applying;
    receiver->is_applying = true;
    return was_idle;
}

static bool is_applying(PsCutReceiver *receiver, PsWaiter *waiter)
{
    LOCK(&receiver->lock);
    return receiver->is_applying && wait_queue_add(&receiver->waiters, waiter, 0) == PS_PENDING;
}

static void await_applied(PsCutReceiver *receiver)
{
    g_auto(PsSleeper) sleeper;
    sleeper_init(&sleeper);
    while (is_applying(receiver, &sleeper.waiter))
        if (!thread_pool_run_one(
                receiver->service->engine->pools.workers)) /* in a simulation nobody else would */
            sleeper_sleep(&sleeper);
}

/* ---- Entries, with the input locked ---- */

static PsStatus take_lineage(PsCutReceiver *receiver, const PsEntry *entry, PsError *error)
{
    bool is_bad = false;
    PsImage image = image_to_read((const uint8_t *)(entry + 1), entry->size, &is_bad);
    image_lineage(&image, &receiver->lineage);
    return is_bad ? error_set(error, PS_PROTOCOL, "the lineage is malformed") : PS_OK;
}

static PsStatus begin_cut(PsCutReceiver *receiver, const PsEntry *entry, PsError *error)
{
    g_autofree char *name = g_strndup((const char *)(entry + 1), entry->size);
    TRY(text_check_name("job", name, error));
    if (entry->index && is_applying(receiver, NULL))
        return error_set(error, PS_PROTOCOL, "a cut that seeds follows an exact one");
    PsJob *job = engine_adopt_job(receiver->service->engine, name);
    PsReceivedJob *received = g_hash_table_lookup(receiver->jobs, job);
    if (!received) {
        g_hash_table_insert(receiver->jobs, job, received = g_new0(PsReceivedJob, 1));
        received->standby = standby_job_new(job);
    }
    receiver->cut =
        g_memdup2(&(PsReceivedCut){.job = received, .seeds = entry->index}, sizeof(PsReceivedCut));
    return PS_OK;
}

static void end_cut(PsCutReceiver *receiver, const PsEntry *entry)
{
    PsReceivedCut *cut = g_steal_pointer(&receiver->cut);
    cut->number = entry->id;
    cut->commits = entry->index;
    g_hash_table_remove_all(receiver->whole);
    receiver->service->engine->replication.n_cuts++;
    bool is_small = cut->seeds || (cut->size <= MAX_SMALL_CUT && !cut->job->has_caches);
    if (!queue_cut(receiver, cut))
        return;
    if (is_small)
        apply_cuts(receiver);
    else
        thread_pool_submit(receiver->service->engine->pools.workers, &receiver->task);
}

static PsStatus take_map(PsCutReceiver *receiver, const PsEntry *entry, PsError *error)
{
    PsEngine *engine = receiver->service->engine;
    UNPACKED(PsMapRecord)
    record = message_unpack(&ps__v1__map_record__descriptor, entry + 1, entry->size, error);
    TRY(record ? map_record_check(record, error) : error->status);
    maps_set_record(engine, record);
    maps_publish(engine);
    if (queue_cut(receiver, g_memdup2(&(PsReceivedCut){.number = entry->id}, sizeof(PsReceivedCut))))
        apply_cuts(receiver);
    return PS_OK;
}

/* Takes over the blob, also after a failure. */
static PsStatus stage(PsCutReceiver *receiver, PsBlob *blob, PsError *error)
{
    PsReceivedCut *cut = receiver->cut;
    const PsEntry *entry = (const PsEntry *)blob->bytes;
    charge_force(&receiver->charge, blob->capacity);
    queue_append(&cut->staged.entries, &blob->node, blob);
    /* Freeing a part may take long. */
    cut->size += entry->kind == ITEM_PART && entry->type == ENTRY_CLEAR ? MAX_SMALL_CUT : blob->size;
    if (entry->type == ENTRY_WHOLE) {
        PsPart *part = NULL;
        TRY(standby_make_part(standby_job_job(cut->job->standby), entry, &part, error));
        g_queue_push_tail(&cut->staged.parts, part);
        cut->job->has_caches |= part_has_cache(part);
        g_hash_table_insert(receiver->whole, GSIZE_TO_POINTER(entry->id), part_ref(part));
        cut->size += MAX_SMALL_CUT;
    }
    if (!cut->seeds)
        return PS_OK;
    cut->size = 0;
    return apply_staged(receiver, cut->job->standby, &cut->staged, error);
}

/* The part that a batch is written to as it comes; or NULL if the entry is to be staged. */
static PsPart *find_unstaged(const PsCutReceiver *receiver, const PsEntry *entry)
{
    if (entry->type != ENTRY_BATCH)
        return NULL;
    return receiver->cut->seeds ? standby_job_find_part(receiver->cut->job->standby, entry->id)
                                : g_hash_table_lookup(receiver->whole, GSIZE_TO_POINTER(entry->id));
}

static PsStatus take_entry(PsCutReceiver *receiver, PsWaiter *waiter, PsError *error)
{
    g_autofree PsBlob *blob = g_steal_pointer(&receiver->entry);
    const PsEntry *entry = (const PsEntry *)blob->bytes;
    bool is_outside = entry->type == ENTRY_LINEAGE || entry->type == ENTRY_BEGIN || entry->type == ENTRY_MAP;
    if (is_outside == (receiver->cut != NULL) || !entry->type || entry->type > ENTRY_MAP)
        return error_set(error, PS_PROTOCOL, "an entry of type %u is out of place", entry->type);
    if (entry->type == ENTRY_MAP)
        return take_map(receiver, entry, error);
    if (is_outside)
        return entry->type == ENTRY_BEGIN ? begin_cut(receiver, entry, error)
                                          : take_lineage(receiver, entry, error);
    if (entry->type == ENTRY_END) {
        end_cut(receiver, entry);
        return PS_OK;
    }
    PsPart *part = find_unstaged(receiver, entry);
    if (!part)
        return stage(receiver, g_steal_pointer(&blob), error);
    PsStatus status = standby_write_batch(part, entry, waiter, error);
    if (status == PS_PENDING)
        receiver->entry = g_steal_pointer(&blob);
    return status;
}

/* Cuts lie beside the memory budget, and may take as much again. */
static PsStatus begin_entry(PsCutReceiver *receiver, PsError *error)
{
    const PsBudget *budget = receiver->charge.budget;
    uint64_t size = receiver->head.size;
    if (size >= budget->limit - MIN(budget->by_class[MEMORY_STANDBY], budget->limit))
        return error_set(error, PS_EXHAUSTED,
                         "the cuts and gradients that it would hold are more than its --memory of %s",
                         text_of_size(budget->limit).text);
    size_t capacity = sizeof(PsEntry) + frame_padded(size);
    if (!(receiver->entry = g_try_malloc(sizeof(PsBlob) + capacity)))
        return error_no_memory(error, capacity);
    *receiver->entry = (PsBlob){.size = sizeof(PsEntry), .capacity = capacity};
    memcpy(receiver->entry->bytes, &receiver->head, sizeof(PsEntry));
    receiver->n_head = 0;
    return PS_OK;
}

static bool has_whole_entry(const PsCutReceiver *receiver)
{
    return receiver->entry && receiver->entry->size == receiver->entry->capacity;
}

static PsStatus take_bytes(PsCutReceiver *receiver, const uint8_t *all, size_t n_all, PsWaiter *waiter,
                           PsError *error)
{
    if (has_whole_entry(receiver))
        TRY(take_entry(receiver, waiter, error));
    while (receiver->n_taken < n_all) {
        const uint8_t *bytes = all + receiver->n_taken;
        size_t n_bytes = n_all - receiver->n_taken;
        PsBlob *blob = receiver->entry;
        size_t *sizep = blob ? &blob->size : &receiver->n_head;
        size_t size = MIN(n_bytes, (blob ? blob->capacity : sizeof(PsEntry)) - *sizep);
        uint8_t *place = (blob ? blob->bytes : (uint8_t *)&receiver->head) + *sizep;
        if (blob && receiver->cut && receiver->cut->size > MIN_UNCACHED)
            copy_uncached(place, bytes, size);
        else
            copy_values(place, bytes, size);
        receiver->n_taken += size;
        *sizep += size;
        if (receiver->n_head == sizeof(PsEntry))
            TRY(begin_entry(receiver, error));
        if (has_whole_entry(receiver))
            TRY(take_entry(receiver, waiter, error));
    }
    return PS_OK;
}

/* ---- For its owner ---- */

PsCutReceiver *cut_receiver_new(PsService *service, void (*failed)(void *object, const PsError *error),
                                void *object)
{
    PsCutReceiver *receiver = g_new(PsCutReceiver, 1);
    *receiver = (PsCutReceiver){
        .service = service,
        .charge = CHARGE(&service->engine->budget, MEMORY_STANDBY),
        .failed = failed,
        .object = object,
        .task = {.run = apply_cuts_on_worker, .object = receiver},
        .input_lock = PTHREAD_MUTEX_INITIALIZER,
        .whole = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)part_unref),
        .jobs = g_hash_table_new(NULL, NULL),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return receiver;
}

/* Drops what has not come whole. Afterwards the caller alone has the jobs. */
static void close_input(PsCutReceiver *receiver)
{
    LOCK(&receiver->input_lock);
    receiver->is_closed = true;
    g_clear_pointer(&receiver->entry, g_free);
    free_cut(receiver, g_steal_pointer(&receiver->cut));
    g_hash_table_remove_all(receiver->whole);
    await_applied(receiver);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, receiver->jobs);
    for (PsReceivedJob *job; g_hash_table_iter_next(&iterator, NULL, (void **)&job);)
        clear_staged(receiver, &job->uncommitted);
}

static gboolean free_job(void *key, void *job, void *unused)
{
    standby_job_free(((PsReceivedJob *)job)->standby);
    g_free(job);
    return true;
}

void cut_receiver_free(PsCutReceiver *receiver)
{
    close_input(receiver);
    while (receiver->cuts.length)
        free_cut(receiver, g_queue_pop_head(&receiver->cuts));
    g_hash_table_foreach_remove(receiver->jobs, free_job, NULL);
    g_hash_table_unref(receiver->jobs);
    g_hash_table_unref(receiver->whole);
    wait_queue_wake(&receiver->waiters);
    g_free(receiver);
}

PsStatus cut_receiver_take(PsCutReceiver *receiver, uint64_t offset, const uint8_t *bytes, size_t size,
                           PsWaiter *waiter, PsError *error)
{
    LOCK(&receiver->input_lock);
    if (receiver->is_closed || offset != receiver->n_bytes)
        return error_set(error, PS_CONFLICT, "it takes no more of these cuts");
    PsStatus status = take_bytes(receiver, bytes, size, waiter, error);
    if (status == PS_PENDING)
        return status;
    receiver->n_taken = 0;
    receiver->n_bytes += size;
    receiver->service->engine->replication.n_bytes += size;
    receiver->is_closed = status != PS_OK;
    if (status != PS_OK)
        fail(receiver, error);
    return status;
}

PsStatus cut_receiver_confirm(PsCutReceiver *receiver, uint64_t number, PsWaiter *waiter, PsError *error)
{
    LOCK(&receiver->lock);
    if (receiver->failure.status != PS_OK)
        return error_pass(error, &receiver->failure);
    if (number > receiver->n_received)
        return error_set(error, PS_CONFLICT, "it does not have cut %" PRIu64, number);
    bool has_room = number <= receiver->n_applied + 1 || receiver->backlog <= MAX_BACKLOG;
    return has_room ? PS_OK : wait_queue_add(&receiver->waiters, waiter, 0);
}

PsStatus cut_receiver_take_over(PsCutReceiver *receiver, PsPredecessor *predecessor, PsError *error)
{
    close_input(receiver);
    if (receiver->failure.status != PS_OK)
        return error_pass(error, &receiver->failure);
    PsEngine *engine = receiver->service->engine;
    predecessor->last_cut = receiver->n_received;
    engine->lineage = receiver->lineage;
    lineage_add(&engine->lineage, *predecessor);

    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, receiver->jobs);
    for (PsReceivedJob *job; g_hash_table_iter_next(&iterator, NULL, (void **)&job);)
        TRY(standby_job_take_over(job->standby, receiver->service, predecessor, error));
    g_hash_table_foreach_remove(receiver->jobs, free_job, NULL);
    return move_outcome_take_over(receiver->service, error);
}
