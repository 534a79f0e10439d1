/* Each access goes the same way. It finds its binding and enters the part; waits for the trainer's last step,
 * if it must follow that; checks what was sent; awaits the storage; and only then changes anything. So it can
 * be pending at any point before, and be tried again from the start.
 *
 * Reads and gradients do not take the job's lock, apart from the first after each step. Assignments and
 * tuning do, since they must not fall into the middle of a sync step.
 *
 * A client's lanes take turns at its session under one lock, which the front end holds during an attempt. For
 * a large block that would let a client use only one core. So while the values are copied or updated, the
 * access *lends* the session: it lets go of that lock. Another lane may then open another variable under the
 * same number, or add bindings and so move them. The access therefore keeps a reference of its own to the
 * part, uses nothing of the session until it has reclaimed it, and looks the binding up again afterwards. */
#include "server/engine/sessions/access.h"

#include "server/engine/sessions/steps.h"
#include "server/engine/sessions/variables.h"

#define MIN_LENT (16 * KIB) /* for less, taking the lock again costs more than the other lanes gain */

/* An access that has been checked against its variable. */
typedef struct {
    PsBinding *binding;
    PsEntered *part;
    PsSelection selection;
    size_t size;
} PsTarget;

static void target_clear(PsTarget *target)
{
    g_clear_pointer(&target->part, part_leave);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsTarget, target_clear)

static PsStatus locate(const PsAccess *access, PsTarget *target, PsError *error)
{
    target->selection = (PsSelection){
        .rows = access->rows, .block = access->block, .ids = access->ids, .n_ids = access->n_ids};
    TRY(part_locate(target->part, &target->selection, error));
    target->size = target->selection.n_elements * dtypes[target->part->definition.dtype].size;
    return PS_OK;
}

static PsStatus resolve(PsSession *session, const PsAccess *access, PsTarget *target, PsError *error)
{
    TRY(session_enter(session, access->variable, &target->binding, &target->part, error));
    return locate(access, target, error);
}

static PsStatus await_storage(PsSession *session, const PsTarget *target, bool writes)
{
    PsAttempt *attempt = session_attempt(session);
    return attempt_awaits_server(attempt,
                                 part_await(target->part, &target->selection, writes, attempt->waiter));
}

static PsLoan lend(PsSession *session, PsTarget *target)
{
    if (target->size < MIN_LENT)
        return (PsLoan){0};
    part_ref(target->part);
    target->binding = NULL;
    return session_lend(session);
}

/* Leaves the part before it takes the session's lock again. Otherwise part_discard(), which waits until all
 * have left, would wait for that lock too. */
static void reclaim(PsSession *session, PsTarget *target, const PsLoan *loan)
{
    if (target->binding)
        return;
    g_autoptr(PsPart) part = g_steal_pointer(&target->part);
    part_leave(part);
    session_reclaim(session, loan);
}

/* ---- Reading ---- */

PsStatus session_read(PsSession *session, const PsAccess *access, void *values, size_t *sizep, PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(resolve(session, access, &target, error));
    if (target.size > *sizep)
        return error_set(error, PS_INVALID, "the %zu bytes asked for are more than one answer holds",
                         target.size);
    if (access->float32 && target.part->definition.dtype != PS_FLOAT32)
        return error_set(error, PS_INVALID, "only float32 can travel as bfloat16");
    const PsTrainer *trainer = session_trainer(session);
    if (trainer && !(target.part->definition.on_arrival && trainer_mode(trainer) == MODE_SYNC))
        TRY(session_await_step(session, access->step, error));
    TRY(await_storage(session, &target, false));
    PsLoan loan = lend(session, &target);
    part_read(target.part, &target.selection,
              (PsReadTarget){.values = values, .found = access->found, .zeros = access->zeros});
    reclaim(session, &target, &loan);
    *sizep = target.size;
    return PS_OK;
}

PsStatus session_scan(PsSession *session, uint32_t variable, uint32_t *positionp, size_t limit,
                      PsBatch **batchp, PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(session_enter(session, variable, &target.binding, &target.part, error));
    PsBatch *batch = *batchp = batch_new(&target.part->definition, NULL);
    batch->capacity = MIN(batch->capacity, limit);
    return part_scan(target.part, positionp, batch, error);
}

/* ---- What all writes check ---- */

/* Whether a write has to follow the trainer's last step, and precede its next. */
static bool is_in_step(const PsSession *session, const PsBinding *binding)
{
    return session_is_sync(session) && !binding->is_filling && !binding->part->definition.on_arrival;
}

static void note_outcome(PsSession *session, const PsAccess *access, PsStatus status)
{
    PsBinding *binding = bindings_at(session_bindings(session), access->variable);
    if (binding)
        binding->refused = (binding->refused & ~(1u << access->lane)) | (uint32_t)(status != PS_OK)
                                                                            << access->lane;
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
    TRY(check_finite(target->part, access, values, target->selection.n_elements, error));
    return part_check_room(target->part, &target->selection, error);
}

/* ---- Gradients ---- */

static bool waits_for_step(const PsSession *session, const PsBinding *binding)
{
    return binding->gradient && is_in_step(session, binding);
}

/* Passes once nothing can keep the gradient from being taken. */
static PsStatus admit_gradient(PsSession *session, const PsAccess *access, const PsTarget *target,
                               const float *gradient, size_t size, PsError *error)
{
    if (!target->part->optimizer.kind)
        return error_set(error, PS_INVALID,
                         "it has no optimizer, so it takes no gradients; assign to it instead");
    bool is_kept = waits_for_step(session, target->binding);
    if (is_kept)
        TRY(session_await_step(session, access->step, error));
    TRY(check_write(access, target, gradient, size, error));
    return is_kept ? PS_OK : await_storage(session, target, true);
}

static PsStatus keep_for_step(PsSession *session, const PsAccess *access, const PsTarget *target,
                              const float *gradient, PsError *error)
{
    PsBinding *binding = target->binding;
    if (!trainer_enlist(session_trainer(session), access->step, binding->gradient, &binding->batch))
        return PS_OK;
    return gradient_add(binding->gradient, &target->selection, gradient, error);
}

static PsStatus report_overflows(PsSession *session, size_t n_overflows, PsError *error)
{
    if (!n_overflows)
        return PS_OK;
    stepper_count_overflows(job_stepper(session_job(session)), n_overflows);
    return error_set(error, PS_NOT_FINITE,
                     "the update of %zu elements overflowed, so they were left unchanged", n_overflows);
}

static PsStatus apply_now(PsSession *session, PsTarget *target, float *gradient, PsError *error)
{
    size_t n_overflows = 0;
    PsLoan loan = lend(session, target);
    PsStatus status = part_update(target->part, &target->selection, gradient, &n_overflows, error);
    reclaim(session, target, &loan);
    return status ?: report_overflows(session, n_overflows, error);
}

static PsStatus send(PsSession *session, const PsAccess *access, float *gradient, size_t size, PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(resolve(session, access, &target, error));
    TRY(admit_gradient(session, access, &target, gradient, size, error));
    if (waits_for_step(session, target.binding))
        return keep_for_step(session, access, &target, gradient, error);
    return apply_now(session, &target, gradient, error);
}

/* The part stays entered throughout, so that no alteration comes between two blocks. */
static PsStatus send_blocks(PsSession *session, PsAccess access, const GArray *blocks, float *gradient,
                            PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(session_enter(session, access.variable, &target.binding, &target.part, error));
    for (size_t i = 0, at = 0; i < blocks->len; i++, at += target.selection.n_elements) {
        access.block = g_array_index(blocks, uint32_t, i);
        TRY(locate(&access, &target, error));
        TRY(admit_gradient(session, &access, &target, gradient + at, target.size, error));
    }
    size_t n_overflows = 0;
    for (size_t i = 0, at = 0; i < blocks->len; i++, at += target.selection.n_elements) {
        access.block = g_array_index(blocks, uint32_t, i);
        TRY(locate(&access, &target, error));
        size_t n_more = 0;
        TRY(waits_for_step(session, target.binding)
                ? keep_for_step(session, &access, &target, gradient + at, error)
                : part_update(target.part, &target.selection, gradient + at, &n_more, error));
        n_overflows += n_more;
    }
    return report_overflows(session, n_overflows, error);
}

void session_refuse(PsSession *session, const PsAccess *access)
{
    PsBinding *binding = NULL;
    bool on_arrival = session_binding(session, access->variable, &binding, &(PsError){0}) == PS_OK &&
                      binding->part->definition.on_arrival;
    if (session_trainer(session) && !on_arrival)
        trainer_spoil_step(session_trainer(session), access->step);
    if (session_job(session))
        stepper_counts(job_stepper(session_job(session)))->n_refused++;
}

static PsStatus conclude_send(PsSession *session, const PsAccess *access, PsStatus status)
{
    if (status == PS_PENDING)
        return status;
    note_outcome(session, access, status);
    if (status != PS_OK && status != PS_CANCELLED)
        session_refuse(session, access);
    return status;
}

PsStatus session_send(PsSession *session, const PsAccess *access, float *gradient, size_t size,
                      PsError *error)
{
    return conclude_send(session, access, send(session, access, gradient, size, error));
}

PsStatus session_send_blocks(PsSession *session, const PsAccess *access, const GArray *blocks,
                             float *gradient, PsError *error)
{
    return conclude_send(session, access, send_blocks(session, *access, blocks, gradient, error));
}

/* ---- Edits: writes that overwrite, and so happen between steps ---- */

/* The job is locked. */
static PsStatus await_between_steps(PsSession *session)
{
    PsStepper *stepper = job_stepper(session_job(session));
    if (!stepper_is_applying(stepper))
        return PS_OK;
    return attempt_awaits_server(session_attempt(session),
                                 stepper_await_update(stepper, session_waiter(session)));
}

/* A sync trainer's edit contends with those of the other trainers, in `*scopep`. The job is locked. */
static PsStatus begin_edit(PsSession *session, const PsBinding *binding, const void *address, size_t n_units,
                           PsClaimScope **scopep, PsError *error)
{
    PsJob *job = session_job(session);
    TRY(session_check_lease(session, error));
    TRY(await_between_steps(session));
    *scopep = NULL;
    if (is_in_step(session, binding) && run_n_members(job_run(job)) > 1)
        return claims_open(stepper_claims(job_stepper(job)), address, n_units, scopep, error);
    return PS_OK;
}

static bool wins(const PsSession *session, PsClaimScope *scope, int64_t unit)
{
    return !scope || claims_win(scope, unit, trainer_rank(session_trainer(session)));
}

/* Writes each stretch of rows that no lower rank has claimed. */
static PsStatus assign_rows(const PsSession *session, const PsAccess *access, PsEntered *part,
                            PsClaimScope *scope, const float *rows, PsError *error)
{
    size_t width = part->definition.width;
    for (size_t first = 0, end = 0; first < access->n_ids; first = ++end) {
        while (end < access->n_ids && wins(session, scope, access->ids[end]))
            end++;
        PsSelection won = {.rows = true,
                           .ids = access->ids + first,
                           .n_ids = end - first,
                           .n_elements = (end - first) * width};
        TRY(part_assign(part, &won, access->removes ? NULL : rows + first * width, error));
    }
    part_evict(part, access->n_ids);
    return PS_OK;
}

static PsStatus assign(PsSession *session, const PsAccess *access, const PsTarget *target, const void *values,
                       size_t size, PsError *error)
{
    if (is_in_step(session, target->binding))
        TRY(session_await_step(session, access->step, error));
    TRY(check_write(access, target, values, size, error));
    TRY(await_storage(session, target, true));

    LOCK(job_mutex(session_job(session)));
    PsClaimScope *scope = NULL;
    TRY(begin_edit(session, target->binding, target->part, MAX(access->n_ids, 1), &scope, error));
    if (target->binding->is_filling)
        job_note_filled(session_job(session));
    if (access->rows)
        return assign_rows(session, access, target->part, scope, values, error);
    return wins(session, scope, access->block) ? part_assign(target->part, &target->selection, values, error)
                                               : PS_OK;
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
    TRY(session_enter(session, variable, &target.binding, &target.part, error));
    TRY(part_check_finite(target.part, batch, error));
    TRY(part_locate_batch(target.part, batch, &target.selection, error));
    TRY(await_storage(session, &target, true));
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    TRY(await_between_steps(session));
    TRY(part_write(target.part, batch, error));
    if (maintenance_contents(job_maintenance(job)) == CONTENTS_WHOLE)
        part_evict(target.part, batch->n_keys);
    else
        job_note_filled(job); /* nothing is evicted, since a restore has yet to say when rows were used */
    return PS_OK;
}

PsStatus session_tune(PsSession *session, uint32_t variable, int64_t step, const char *settings,
                      PsError *error)
{
    g_auto(PsTarget) target = {0};
    TRY(session_enter(session, variable, &target.binding, &target.part, error));
    PsPart *part = target.part;
    if (!part->optimizer.kind)
        return error_set(error, PS_INVALID, "it has no optimizer to tune");
    if (is_in_step(session, target.binding))
        TRY(session_await_step(session, step, error));

    LOCK(job_mutex(session_job(session)));
    PsClaimScope *scope = NULL;
    TRY(begin_edit(session, target.binding, &part->optimizer, MAX_SETTINGS, &scope, error));
    PsOptimizer old = part_optimizer(part), tuned = old;
    unsigned named = 0;
    TRY(spec_amend(&tuned.kind->form, settings, tuned.settings, &named, error));
    TRY(optimizer_check(&tuned, error));
    for (unsigned i = 0; i < MAX_SETTINGS; i++)
        if (named & 1u << i && !wins(session, scope, i))
            tuned.settings[i] = old.settings[i];
    TRY(optimizer_check(&tuned, error));
    part_set_optimizer(part, &tuned);
    return PS_OK;
}
