/* The gradients are first grouped by variable into *merges*, each in rank order, and each merge is cut into
 * *pieces*: a block, or some of a table's ids. No two pieces share an element, so the result has the same
 * bits whoever applies which.
 *
 * A *runner* takes the next piece until none is left. A small update has one runner, on the calling thread. A
 * large one has a runner for each worker, and even its planning is done there. A runner gives its worker back
 * after every few milliseconds, so that jobs take turns. If a piece has to wait for the storage, the runner
 * keeps the piece and leaves the pool, and its waiter submits it again. The last runner to end calls `done`.
 */
#include "server/engine/steps/update.h"

#include "common/base/id_map.h"

#define TURN_COST (8 * MIB) /* a runner works through so much at a time */

typedef struct {
    PsPart *part;
    PsMerge merge;
    atomic_uint n_unapplied; /* pieces */
} PsPartMerge;

typedef struct {
    PsPartMerge *of;
    uint32_t number;
} PsPiece;

typedef struct {
    PsUpdate *update;
    PsPoolTask task;
    PsWaiter waiter;
    const PsPiece *piece; /* that it has taken, and has yet to apply */
    /* 2 before each attempt. The return of a pending attempt and its wake-up each subtract 1, in either
     * order, and whichever reaches 0 goes on with the piece.
     */
    atomic_uint n_holds;
} PsRunner;

struct PsUpdate {
    const GPtrArray *contributions;
    PsThreadPool *workers;
    void (*done)(void *object);
    void *object;

    bool is_planned;
    PsTerm *terms;
    PsPartMerge *merges;
    GArray *pieces;
    atomic_size_t n_taken;
    atomic_uint n_running;

    pthread_mutex_t lock; /* guards the result */
    PsUpdateResult result;
    PsRunner runners[];
};

PsContribution *contribution_new(uint32_t rank, float weight, PsGradientSet *set, GBytes *state)
{
    PsContribution *contribution = g_new(PsContribution, 1);
    *contribution = (PsContribution){
        .rank = rank, .weight = weight, .set = set, .state = state ? g_bytes_ref(state) : NULL};
    gradient_set_close(set);
    return contribution;
}

void contribution_free(PsContribution *contribution)
{
    gradient_set_free(contribution->set);
    g_bytes_unref(contribution->state);
    g_free(contribution);
}

/* ---- Planning ---- */

static PsContribution *contribution_at(const PsUpdate *update, size_t index)
{
    return update->contributions->pdata[index];
}

/* Makes a merge for each part, and counts its terms. `numbers` gets each gradient's merge. */
static GArray *find_merges(const PsUpdate *update, uint32_t *numbers)
{
    GArray *merges = g_array_new(false, false, sizeof(PsPartMerge));
    g_auto(PsIdMap) parts = {0};
    for (size_t i = 0; i < update->contributions->len; i++) {
        const GPtrArray *gradients = contribution_at(update, i)->set->gradients;
        if (!id_map_reserve(&parts, parts.n_ids + gradients->len))
            g_error("the system refused the memory for the plan of a step");
        for (size_t j = 0; j < gradients->len; j++, numbers++) {
            PsPart *part = gradient_part(gradients->pdata[j]);
            if (id_map_add(&parts, (int64_t)(intptr_t)part, numbers))
                g_array_append_val(merges, ((PsPartMerge){.part = part}));
            PsMerge *merge = &g_array_index(merges, PsPartMerge, *numbers).merge;
            merge->n_terms++;
            merge->cost += gradient_cost(gradients->pdata[j]);
        }
    }
    return merges;
}

/* Gives each merge its stretch of the terms, and fills those in rank order. */
static void sort_terms(PsUpdate *update, size_t n_merges, const uint32_t *numbers)
{
    g_autofree size_t *ends = g_new(size_t, n_merges);
    for (size_t i = 0, first = 0; i < n_merges; first += update->merges[i++].merge.n_terms)
        update->merges[i].merge.terms = update->terms + (ends[i] = first);
    for (size_t i = 0; i < update->contributions->len; i++) {
        const PsContribution *contribution = contribution_at(update, i);
        for (size_t j = 0; j < contribution->set->gradients->len; j++)
            update->terms[ends[*numbers++]++] =
                gradient_term(contribution->set->gradients->pdata[j], contribution->weight);
    }
}

static void plan(PsUpdate *update)
{
    size_t n_terms = 0;
    double total_weight = 0;
    for (size_t i = 0; i < update->contributions->len; i++) {
        n_terms += contribution_at(update, i)->set->gradients->len;
        total_weight += contribution_at(update, i)->weight;
    }
    update->is_planned = true;
    if (!n_terms)
        return;
    g_autofree uint32_t *numbers = g_new0(uint32_t, n_terms);
    g_autoptr(GArray) merges = find_merges(update, numbers);
    size_t n_merges = 0;
    update->merges = g_array_steal(merges, &n_merges);
    update->terms = g_new(PsTerm, n_terms);
    sort_terms(update, n_merges, numbers);

    for (PsPartMerge *of = update->merges; of < update->merges + n_merges; of++) {
        update->result.n_void += part_takes_gradients(of->part) ? 0 : of->merge.n_terms;
        merge_plan(&of->merge, of->part, (float)total_weight);
        of->n_unapplied = of->merge.n_pieces;
        for (uint32_t number = 0; number < of->merge.n_pieces; number++)
            g_array_append_val(update->pieces, ((PsPiece){of, number}));
    }
}

/* ---- Running ---- */

typedef enum {
    RUNNER_HAS_MORE,
    RUNNER_WAITS, /* its piece is pending, and a worker may have resumed the runner already */
    RUNNER_ENDED,
} PsRunnerState;

static PsStatus apply_piece(PsRunner *runner)
{
    PsUpdate *update = runner->update;
    PsPartMerge *of = runner->piece->of;
    size_t n_overflows = 0;
    PsError error;
    PsStatus status =
        merge_apply(&of->merge, of->part, runner->piece->number, &runner->waiter, &n_overflows, &error);
    if (status == PS_PENDING)
        return status;
    if (status != PS_OK || n_overflows) {
        LOCK(&update->lock);
        update->result.n_overflows += n_overflows;
        if (status != PS_OK)
            error_format(&update->result.failure, status, "variable '%s': %s", of->part->definition.name,
                         error.message);
    }
    if (!--of->n_unapplied)
        merge_finish(&of->merge, of->part);
    return PS_OK;
}

static PsRunnerState take_turn(PsRunner *runner, size_t max_cost)
{
    PsUpdate *update = runner->update;
    for (size_t cost = 0; cost < max_cost;) {
        if (!runner->piece) {
            size_t next = update->n_taken++;
            if (next >= update->pieces->len)
                return RUNNER_ENDED;
            runner->piece = &g_array_index(update->pieces, PsPiece, next);
        }
        atomic_store_explicit(&runner->n_holds, 2, memory_order_relaxed);
        if (apply_piece(runner) == PS_OK) {
            const PsMerge *merge = &g_steal_pointer(&runner->piece)->of->merge;
            cost += merge->cost / merge->n_pieces;
        } else if (--runner->n_holds) {
            return RUNNER_WAITS;
        }
    }
    return RUNNER_HAS_MORE;
}

static void resume(void *object)
{
    PsRunner *runner = object;
    if (!--runner->n_holds)
        thread_pool_submit(runner->update->workers, &runner->task);
}

static void drop_gradients(PsUpdate *update)
{
    for (size_t i = 0; i < update->contributions->len; i++)
        g_ptr_array_set_size(contribution_at(update, i)->set->gradients, 0);
}

static bool run_on_worker(void *object)
{
    PsRunner *runner = object;
    PsUpdate *update = runner->update;
    if (!update->is_planned) {
        plan(update);
        unsigned n_runners = CLAMP(update->pieces->len, 1, thread_pool_width(update->workers));
        update->n_running = n_runners;
        for (unsigned i = 1; i < n_runners; i++)
            thread_pool_submit(update->workers, &update->runners[i].task);
    }
    PsRunnerState state = take_turn(runner, TURN_COST);
    if (state == RUNNER_ENDED && !--update->n_running) {
        drop_gradients(update);
        update->done(update->object);
    }
    return state == RUNNER_HAS_MORE;
}

PsUpdate *update_new(const GPtrArray *contributions, PsThreadPool *workers, void (*done)(void *object),
                     void *object)
{
    unsigned n_runners = thread_pool_width(workers);
    PsUpdate *update = g_malloc(sizeof *update + n_runners * sizeof(PsRunner));
    *update = (PsUpdate){
        .contributions = contributions,
        .workers = workers,
        .done = done,
        .object = object,
        .pieces = g_array_new(false, false, sizeof(PsPiece)),
        .n_running = 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (PsRunner *runner = update->runners; runner < update->runners + n_runners; runner++)
        *runner = (PsRunner){.update = update,
                             .task = {.run = run_on_worker, .object = runner},
                             .waiter = {.wake = resume, .object = runner}};
    return update;
}

void update_free(PsUpdate *update)
{
    g_array_unref(update->pieces);
    g_free(update->merges);
    g_free(update->terms);
    g_free(update);
}

PsStatus update_apply(PsUpdate *update, size_t max_cost)
{
    size_t cost = 0;
    for (size_t i = 0; i < update->contributions->len; i++)
        cost += contribution_at(update, i)->set->cost;
    if (cost > max_cost) {
        thread_pool_submit(update->workers, &update->runners[0].task);
        return PS_PENDING;
    }
    plan(update);
    return take_turn(&update->runners[0], SIZE_MAX) == RUNNER_ENDED ? PS_OK : PS_PENDING;
}

const PsUpdateResult *update_result(const PsUpdate *update)
{
    return &update->result;
}
