/* Jobs, with their trainers and variables. The label is psd_job, since Prometheus has a `job` of its own. */
#include "server/metrics/collect.h"

#define LISTED_AT_ONCE 256 /* variables, with the job locked */

typedef struct {
    uint32_t rank;
    PsMember member;
    PsTime silent;
} PsTrainerCopy;

typedef struct {
    int64_t step, leading_step;
    bool failed;
    uint32_t n_variables, n_trainers[MEMBER_VACANT + 1];
    uint64_t n_failures, n_skipped;
    PsCheckpointInfo checkpoint; /* its id is 0 if there is none */
} PsJobCopy;

typedef struct {
    const PsJob *job;
    char *name;
    bool is_table;
    PsPartStats stats;
} PsVariableCopy;

/* The largest variables so far. */
typedef struct {
    GArray *variables;
    int64_t floor; /* the bytes that a further one must exceed */
} PsLargest;

static void copy_trainers(const PsJob *job, PsJobCopy *copy, GArray *trainers, size_t room)
{
    copy->leading_step = run_leading_step(job->run);
    for (uint32_t rank = 0; rank < job->run->n_members; rank++) {
        const PsMember *member = &job->run->members[rank];
        copy->n_trainers[member->state]++;
        if ((member->state != MEMBER_ACTIVE && member->state != MEMBER_EXPECTED) || trainers->len >= room)
            continue;
        PsTime heard_at = member->presence ? member->presence->heard_at : job->run->began;
        g_array_append_val(trainers, ((PsTrainerCopy){rank, *member, MAX(*job->now - heard_at, 0)}));
    }
}

/* Returns whether the job exists. */
static bool copy_job(PsJob *job, PsJobCopy *copy, GArray *trainers, size_t room)
{
    LOCK(&job->lock);
    *copy = (PsJobCopy){
        .step = job->step,
        .failed = !job->run && job->last_failure.status != PS_OK,
        .n_variables = job->catalog.n_visible,
        .n_failures = job->keeping.n_failures,
        .n_skipped = job->n_skipped,
    };
    for (size_t i = 0; i < job->keeping.listing->len && !copy->checkpoint.id; i++) {
        const PsCheckpointInfo *info = &g_array_index(job->keeping.listing, PsCheckpointInfo, i);
        if (info->readable && !info->abandoned &&
            (info->state == CHECKPOINT_COMMITTED || info->state == CHECKPOINT_FINAL))
            copy->checkpoint = *info;
    }
    job_time_waits(job);
    if (job->run)
        copy_trainers(job, copy, trainers, room);
    return job->identity;
}

static void put_job(PsPage *page, const char *labels, const PsJob *job, const PsJobCopy *copy)
{
    static const char *const states[] = {[MEMBER_EXPECTED] = "expected",
                                         [MEMBER_ACTIVE] = "active",
                                         [MEMBER_COMPLETED] = "completed",
                                         [MEMBER_LOST] = "lost"};
    for (size_t state = 0; state < G_N_ELEMENTS(states); state++) {
        g_autofree char *in_state = labels_with(labels, "state", states[state]);
        page_put(page, METRIC_TRAINERS, in_state, copy->n_trainers[state]);
    }
    page_put(page, METRIC_STEP, labels, (double)copy->step);
    page_put(page, METRIC_VARIABLES, labels, copy->n_variables);
    page_put(page, METRIC_RUN_FAILED, labels, copy->failed);
    page_put(page, METRIC_REFUSED, labels, (double)job->n_refused);
    page_put(page, METRIC_DROPPED, labels, (double)job->n_dropped);
    page_put(page, METRIC_OVERFLOWS, labels, (double)job->n_overflows);
    page_put(page, METRIC_SKIPPED, labels, (double)copy->n_skipped);
    page_put(page, METRIC_CHECKPOINT_FAILURES, labels, (double)copy->n_failures);
    if (!copy->checkpoint.id)
        return;
    page_put(page, METRIC_CHECKPOINT_STEP, labels, (double)copy->checkpoint.step);
    page_put(page, METRIC_CHECKPOINT_TIME, labels, (double)copy->checkpoint.time);
}

static void put_trainer(PsPage *page, const char *job_labels, const PsTrainerCopy *trainer,
                        int64_t leading_step)
{
    g_autofree char *labels = g_strdup_printf("%s,rank=\"%u\"", job_labels, trainer->rank);
    page_put(page, METRIC_TRAINER_STEP, labels, (double)trainer->member.step);
    page_put(page, METRIC_TRAINER_LAG, labels, (double)(leading_step - trainer->member.step));
    page_put(page, METRIC_TRAINER_WAITED, labels, time_to_seconds(trainer->member.waited));
    page_put(page, METRIC_TRAINER_WAITED_FOR, labels, time_to_seconds(trainer->member.waited_for));
    page_put(page, METRIC_TRAINER_SILENT, labels, time_to_seconds(trainer->silent));
}

static void put_variable(PsPage *page, const PsVariableCopy *variable)
{
    g_autofree char *job_labels = labels_with("", "psd_job", variable->job->name);
    g_autofree char *labels = labels_with(job_labels, "variable", variable->name);
    page_put(page, METRIC_VARIABLE_BYTES, labels, (double)variable->stats.bytes);
    if (!variable->is_table)
        return;
    page_put(page, METRIC_ROWS, labels, (double)variable->stats.rows);
    page_put(page, METRIC_UNADMITTED, labels, (double)variable->stats.unadmitted);
    page_put(page, METRIC_EXPIRED, labels, (double)variable->stats.expired);
    page_put(page, METRIC_EVICTED, labels, (double)variable->stats.evicted);
}

static void clear_variable(void *variable)
{
    g_free(((PsVariableCopy *)variable)->name);
}

static int largest_first(const void *a, const void *b)
{
    uint64_t first = ((const PsVariableCopy *)a)->stats.bytes,
             second = ((const PsVariableCopy *)b)->stats.bytes;
    return (first < second) - (first > second);
}

/* The sort is stable, so among equals every scrape keeps the same: the first by job and name. */
static void largest_trim(PsLargest *largest)
{
    if (largest->variables->len <= MAX_SHOWN_VARIABLES)
        return;
    g_array_sort(largest->variables, largest_first);
    g_array_set_size(largest->variables, MAX_SHOWN_VARIABLES);
    largest->floor =
        (int64_t)g_array_index(largest->variables, PsVariableCopy, MAX_SHOWN_VARIABLES - 1).stats.bytes;
}

static GPtrArray *list_parts(PsJob *job, const char *after)
{
    LOCK(&job->lock);
    return catalog_list(&job->catalog, after, LISTED_AT_ONCE);
}

static void tally_variables(PsPage *page, const char *labels, PsJob *job, PsLargest *largest)
{
    PsPartStats all = {0};
    char after[MAX_NAME + 1] = "";
    for (bool more = true; more;) {
        g_autoptr(GPtrArray) parts = list_parts(job, after);
        for (size_t i = 0; i < parts->len; i++) {
            const PsPart *part = parts->pdata[i];
            PsPartStats stats = part_stats(part);
            all.bytes += stats.bytes;
            all.rows += stats.rows;
            if ((int64_t)stats.bytes > largest->floor)
                g_array_append_val(largest->variables, ((PsVariableCopy){job, g_strdup(part->definition.name),
                                                                         part->table != NULL, stats}));
        }
        largest_trim(largest);
        more = parts->len == LISTED_AT_ONCE;
        if (more)
            g_strlcpy(after, ((PsPart *)parts->pdata[parts->len - 1])->definition.name, sizeof after);
    }
    page_put(page, METRIC_JOB_BYTES, labels, (double)all.bytes);
    page_put(page, METRIC_JOB_ROWS, labels, (double)all.rows);
}

void collect_jobs(PsPage *page, PsEngine *engine)
{
    g_autoptr(GArray) variables = g_array_new(false, false, sizeof(PsVariableCopy));
    g_array_set_clear_func(variables, clear_variable);
    PsLargest largest = {variables, -1};
    size_t room = MAX_SHOWN_TRAINERS;
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        PsJob *job = node->data;
        PsJobCopy copy;
        g_autoptr(GArray) trainers = g_array_new(false, false, sizeof(PsTrainerCopy));
        if (!copy_job(job, &copy, trainers, room))
            continue;
        room -= trainers->len;
        g_autofree char *labels = labels_with("", "psd_job", job->name);
        put_job(page, labels, job, &copy);
        for (size_t i = 0; i < trainers->len; i++)
            put_trainer(page, labels, &g_array_index(trainers, PsTrainerCopy, i), copy.leading_step);
        tally_variables(page, labels, job, &largest);
    }
    for (size_t i = 0; i < variables->len; i++)
        put_variable(page, &g_array_index(variables, PsVariableCopy, i));
}
