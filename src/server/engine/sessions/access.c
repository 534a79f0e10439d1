/* A session's reads and writes: the data path, with every check on what a client sends. */
#include "server/engine/sessions/session_private.h"

/* An access that has been checked against its variable. */
typedef struct {
    PsBinding *binding;
    PsPart *part;
    uint32_t place;
    size_t n_elements, size;
} PsTarget;

static void target_clear(PsTarget *target)
{
    g_clear_pointer(&target->part, part_leave);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsTarget, target_clear)

static PsStatus enter(PsSession *session, uint32_t variable, PsTarget *target, PsError *error)
{
    TRY(session_binding(session, variable, &target->binding, error));
    if (part_enter(target->binding->part, error) != PS_OK)
        return session_miss_part(session, target->binding->part, error);
    target->part = target->binding->part;
    return PS_OK;
}

static PsStatus resolve(PsSession *session, const PsAccess *access, PsTarget *target, PsError *error)
{
    TRY(enter(session, access->variable, target, error));
    PsPart *part = target->part;
    TRY(definition_check_kind(&part->definition, access->rows, error));
    if (part->dense)
        TRY(dense_find(part->dense, access->block, &target->place, error));
    target->n_elements = part->dense ? dense_block_elements(part->dense, target->place)
                                     : access->n_ids * part->definition.width;
    target->size = target->n_elements * dtypes[part->definition.dtype].size;
    return PS_OK;
}

#define MIN_ASIDE (16 * KIB)

/* Lets the client's other lanes have the session, if that is worth it, until step_back(). They may change its
 * bindings meanwhile. */
static pthread_mutex_t *step_aside(PsSession *session, PsTarget *target)
{
    pthread_mutex_t *lock = target->size >= MIN_ASIDE ? session->lock : NULL;
    if (lock) {
        part_ref(target->part);
        pthread_mutex_unlock(lock);
    }
    return lock;
}

/* It leaves the part first, since the lane that has the session may be waiting to drop it. */
static void step_back(PsTarget *target, pthread_mutex_t *lock)
{
    if (!lock)
        return;
    g_autoptr(PsPart) part = g_steal_pointer(&target->part);
    part_leave(part);
    target->binding = NULL;
    pthread_mutex_lock(lock);
}

PsStatus session_read(PsSession *session, const PsAccess *access, void *values, size_t *sizep, PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(resolve(session, access, &target, error));
    if (target.size > *sizep)
        return error_set(error, PS_INVALID, "the %zu bytes asked for are more than one answer holds",
                         target.size);
    if (access->float32 && target.part->definition.dtype != PS_FLOAT32)
        return error_set(error, PS_INVALID, "only float32 can travel as bfloat16");
    if (!(session->mode == MODE_SYNC && target.part->definition.on_arrival))
        TRY(session_await_step(session, access->step, error));
    pthread_mutex_t *lock = step_aside(session, &target);
    if (target.part->dense)
        dense_read(target.part->dense, target.place, values);
    else
        table_read(target.part->table, access->ids, access->n_ids, values, access->found, access->zeros);
    step_back(&target, lock);
    *sizep = target.size;
    return PS_OK;
}

/* Whether a write has to follow the trainer's last step, and precede its next. */
static bool is_in_step(const PsSession *session, const PsBinding *binding)
{
    return session_is_sync(session) && !binding->filling && !binding->part->definition.on_arrival;
}

static void note_outcome(PsSession *session, const PsAccess *access, PsStatus status)
{
    if (access->variable >= session->bindings->len)
        return;
    uint32_t *refused = &g_array_index(session->bindings, PsBinding, access->variable).refused;
    *refused = (*refused & ~(1u << access->lane)) | (uint32_t)(status != PS_OK) << access->lane;
}

static PsStatus check_finite(const PsPart *part, const PsAccess *access, const float *values, size_t count,
                             PsError *error)
{
    bool must = part->optimizer.kind || (access->finite && part->definition.dtype == PS_FLOAT32);
    size_t at = must ? vector_find_fault(values, count) : count, width = part->definition.width;
    if (at == count)
        return PS_OK;
    if (width && access->ids)
        return error_set(error, PS_NOT_FINITE, "column %zu of id %" PRId64 " is NaN or infinite", at % width,
                         access->ids[at / width]);
    return error_set(error, PS_NOT_FINITE, "element %zu is NaN or infinite",
                     access->block * BLOCK_ELEMENTS + at);
}

PsStatus session_check_block(const PsPart *part, uint32_t block, const float *values, PsError *error)
{
    return check_finite(part, &(PsAccess){.block = block}, values,
                        definition_block_elements(&part->definition, block), error);
}

static PsStatus check_write(const PsAccess *access, const PsTarget *target, const void *values, size_t size,
                            PsError *error)
{
    if (access->continues && target->binding->refused >> access->lane & 1)
        return error_set(error, PS_CANCELLED, "an earlier part of this call was refused");
    TRY(check_value_size(size, access->removes ? 0 : target->size, error));
    if (access->removes)
        return PS_OK;
    TRY(check_finite(target->part, access, values, target->n_elements, error));
    return target->part->table ? table_check_room(target->part->table, access->ids, access->n_ids, error)
                               : PS_OK;
}

static PsStatus apply_now(PsJob *job, const PsAccess *access, const PsTarget *target, float *gradient,
                          PsError *error)
{
    PsPart *part = target->part;
    PsOptimizer optimizer = part_optimizer(part);
    PsUpdater updater;
    updater_init(&updater, &optimizer);
    vector_scale(gradient, (float)part->definition.scale, 1, target->n_elements);
    if (part->dense)
        dense_update(part->dense, target->place, gradient, &updater);
    else
        TRY(table_update(part->table, access->ids, access->n_ids, gradient, &updater, error));
    job_count_overflows(job, updater.n_overflows);
    if (updater.n_overflows)
        return error_set(error, PS_NOT_FINITE,
                         "the update of %zu elements overflowed, so they were left unchanged",
                         updater.n_overflows);
    return PS_OK;
}

static PsStatus keep_for_step(PsSession *session, const PsAccess *access, const PsTarget *target,
                              const float *gradient, PsError *error)
{
    PsBinding *binding = target->binding;
    if (access->step < session->step) { /* its step is closed */
        session->job->n_dropped++;
        return PS_OK;
    }
    if (binding->batch != session->batch) {
        binding->batch = session->batch;
        gradient_empty(binding->gradient);
        g_ptr_array_add(session->sent, gradient_ref(binding->gradient));
    }
    if (target->part->table)
        return gradient_add_rows(binding->gradient, access->ids, access->n_ids, gradient, error);
    gradient_add_block(binding->gradient, target->place, gradient);
    return PS_OK;
}

static PsStatus send(PsSession *session, const PsAccess *access, PsTarget *target, float *gradient,
                     size_t size, PsError *error)
{
    if (!target->part->optimizer.kind)
        return error_set(error, PS_INVALID,
                         "it has no optimizer, so it takes no gradients; assign to it instead");
    bool in_step = is_in_step(session, target->binding) && target->binding->gradient;
    if (in_step)
        TRY(session_await_step(session, access->step, error));
    TRY(check_write(access, target, gradient, size, error));
    if (in_step)
        return keep_for_step(session, access, target, gradient, error);
    PsJob *job = session->job;
    pthread_mutex_t *lock = step_aside(session, target);
    PsStatus status = apply_now(job, access, target, gradient, error);
    step_back(target, lock);
    return status;
}

void session_refuse(PsSession *session, const PsAccess *access)
{
    PsBinding *binding = NULL;
    bool on_arrival = session_binding(session, access->variable, &binding, &(PsError){0}) == PS_OK &&
                      binding->part->definition.on_arrival;
    session->spoiled |= !on_arrival && access->step == session->step;
    if (session->job)
        session->job->n_refused++;
}

PsStatus session_send(PsSession *session, const PsAccess *access, float *gradient, size_t size,
                      PsError *error)
{
    g_auto(PsTarget) target = {0};
    PsStatus status = resolve(session, access, &target, error);
    if (status == PS_OK)
        status = send(session, access, &target, gradient, size, error);
    if (status == PS_PENDING)
        return status;
    note_outcome(session, access, status);
    if (status != PS_OK && status != PS_CANCELLED)
        session_refuse(session, access);
    return status;
}

/* Lets an edit happen between steps. A trainer's edit contends with its peers' in `*scopep`. The job is
 * locked. */
static PsStatus begin_edit(PsSession *session, const PsBinding *binding, const void *address, size_t n_units,
                           PsClaimScope **scopep, PsError *error)
{
    PsJob *job = session->job;
    TRY(presence_check(&session->presence, error));
    if (job->applying)
        return session_pend(session);
    *scopep = NULL;
    if (is_in_step(session, binding) && job->run->n_members > 1)
        return claims_open(&job->claims, address, n_units, scopep, error);
    return PS_OK;
}

static PsStatus assign_rows(const PsSession *session, const PsAccess *access, PsPart *part,
                            PsClaimScope *scope, const float *rows, PsError *error)
{
    for (size_t first = 0, end = 0; first < access->n_ids; first = ++end) {
        while (end < access->n_ids && claims_win(scope, access->ids[end], session->rank))
            end++;
        size_t row_size = access->removes ? 0 : part->definition.width * sizeof(float);
        PsBatch batch = {end - first,
                         (int64_t *)access->ids + first,
                         NULL,
                         {row_size ? (uint8_t *)rows + first * row_size : NULL},
                         {(end - first) * row_size},
                         access->removes};
        TRY(table_write(part->table, &batch, error));
    }
    table_evict(part->table, access->n_ids);
    return PS_OK;
}

static PsStatus assign(PsSession *session, const PsAccess *access, const PsTarget *target, const void *values,
                       size_t size, PsError *error)
{
    if (is_in_step(session, target->binding))
        TRY(session_await_step(session, access->step, error));
    TRY(check_write(access, target, values, size, error));

    LOCK(&session->job->lock);
    PsClaimScope *scope = NULL;
    TRY(begin_edit(session, target->binding, target->part, MAX(access->n_ids, 1), &scope, error));
    session->job->n_filled += target->binding->filling;
    if (target->part->table)
        return assign_rows(session, access, target->part, scope, values, error);
    if (claims_win(scope, access->block, session->rank))
        dense_write(target->part->dense, target->place,
                    &(PsBatch){.planes = {(uint8_t *)values}, .sizes = {size}});
    return PS_OK;
}

PsStatus session_assign(PsSession *session, const PsAccess *access, const void *values, size_t size,
                        PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(resolve(session, access, &target, error));
    PsStatus status = assign(session, access, &target, values, size, error);
    if (status != PS_PENDING)
        note_outcome(session, access, status);
    return status;
}

PsStatus session_load(PsSession *session, uint32_t variable, const PsBatch *batch, PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(enter(session, variable, &target, error));
    TRY(part_check_finite(target.part, batch, error));
    LOCK(&session->job->lock);
    if (session->job->applying)
        return session_pend(session);
    TRY(part_write(target.part, batch, error));
    session->job->n_filled += session->job->keeping.incomplete;
    if (target.part->table && !session->job->keeping.incomplete) /* a restore has yet to bring the ticks */
        table_evict(target.part->table, batch->n_keys);
    return PS_OK;
}

PsStatus session_scan(PsSession *session, uint32_t variable, uint32_t *positionp, size_t limit,
                      PsBatch **batchp, PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(enter(session, variable, &target, error));
    PsPart *part = target.part;
    uint32_t position = *positionp;
    if (part->dense)
        TRY(dense_find(part->dense, position, &target.place, error));
    PsBatch *batch = *batchp = batch_new(&part->definition, NULL);
    if (part->table) {
        batch->capacity = MIN(batch->capacity, limit);
        *positionp = table_scan(part->table, position, batch);
        return PS_OK;
    }
    dense_read(part->dense, target.place, batch->planes[0]);
    batch->keys[batch->n_keys++] = position;
    batch->sizes[0] = definition_block_size(&part->definition, position);
    return PS_OK;
}

PsStatus session_tune(PsSession *session, uint32_t variable, int64_t step, const char *settings,
                      PsError *error)
{
    PsBinding *binding = NULL;
    TRY(session_binding(session, variable, &binding, error));
    PsPart *part = binding->part;
    if (part->discarded)
        return session_miss_part(session, part, error);
    if (!part->optimizer.kind)
        return error_set(error, PS_INVALID, "it has no optimizer to tune");
    if (is_in_step(session, binding))
        TRY(session_await_step(session, step, error));

    LOCK(&session->job->lock);
    PsClaimScope *scope = NULL;
    TRY(begin_edit(session, binding, &part->optimizer, MAX_SETTINGS, &scope, error));
    PsOptimizer old = part_optimizer(part), tuned = old;
    unsigned named = 0;
    TRY(spec_amend(&tuned.kind->form, settings, tuned.settings, &named, error));
    TRY(optimizer_check(&tuned, error));
    for (unsigned i = 0; i < MAX_SETTINGS; i++)
        if (named & 1u << i && !claims_win(scope, i, session->rank))
            tuned.settings[i] = old.settings[i];
    TRY(optimizer_check(&tuned, error));
    part_set_optimizer(part, &tuned);
    return PS_OK;
}
