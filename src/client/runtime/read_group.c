#include "client/runtime/read_group.h"

struct PsReadGroup {
    PsRuntime *runtime;
    PsFuture *future;
    void (*release)(PsRuntime *runtime, PsCall *call, bool has_succeeded);
    GList node; /* among those to be read again */
    bool is_pinned;
    size_t n_open; /* the calls that have no outcome, and 1 while the group is going through them */
    PsError failure;
    size_t n_calls;
    PsCall *calls[];
};

#define EACH_LEG(leg, group)                          \
    for (size_t i = 0; i < (group)->n_calls; i++)     \
        for (PsLeg * (leg) = (group)->calls[i]->legs; \
             (leg) < (group)->calls[i]->legs + (group)->calls[i]->n_legs; (leg)++)

static void end(PsReadGroup *group)
{
    bool has_succeeded = group->failure.status == PS_OK;
    for (size_t i = 0; i < group->n_calls; i++)
        group->release(group->runtime, group->calls[i], has_succeeded);
    future_end(group->future, has_succeeded ? NULL : &group->failure);
    g_free(group);
}

/* Returns whether every follower's answers were of one version. Each leg then names its follower's last. */
static bool agree_on_versions(PsReadGroup *group)
{
    const PsSchedule *schedule = &group->runtime->schedule;
    g_autofree int64_t *tags = g_new0(int64_t, schedule->n_shards);
    bool agrees = true;
    EACH_LEG(leg, group)
    {
        int64_t *tag = &tags[leg->link % schedule->n_shards];
        agrees &= !leg->is_mixed && (!*tag || *tag == leg->version_read);
        *tag = leg->version_read;
    }
    EACH_LEG(leg, group)
    leg->version = tags[leg->link % schedule->n_shards];
    return agrees;
}

static bool must_read_again(PsReadGroup *group)
{
    if (group->is_pinned)
        return false;
    if (group->failure.status == PS_OK)
        return !agree_on_versions(group);
    if (group->failure.status != PS_UNPINNED)
        return false;
    group->failure.status = PS_OK;
    EACH_LEG(leg, group)
    leg->version = 0;
    return true;
}

void read_group_take_outcome(PsReadGroup *group, const PsError *error)
{
    if (error && (group->failure.status == PS_OK || group->failure.status == PS_UNPINNED))
        group->failure = *error;
    if (--group->n_open)
        return;
    if (must_read_again(group))
        queue_append(&group->runtime->rereads, &group->node, group);
    else
        end(group);
}

static void submit_all(PsReadGroup *group)
{
    group->n_open = group->n_calls + 1;
    for (size_t i = 0; i < group->n_calls; i++)
        schedule_submit(&group->runtime->schedule, group->calls[i]);
    read_group_take_outcome(group, NULL);
}

static void cancel(void *object)
{
    PsReadGroup *group = object;
    PsError error;
    error_format(&error, PS_CANCELLED, "the read was cancelled");
    if (!group->n_open++)
        queue_unlink(&group->runtime->rereads, &group->node);
    for (size_t i = group->n_calls; i-- > 0;)
        if (!group->calls[i]->reported)
            schedule_abort(&group->runtime->schedule, group->calls[i], &error);
    read_group_take_outcome(group, &error);
}

void read_group_begin(PsRuntime *runtime, PsCall *const *calls, size_t n_calls, const PsCallOptions *options,
                      void (*release)(PsRuntime *runtime, PsCall *call, bool has_succeeded))
{
    PsReadGroup *group = g_malloc(sizeof *group + n_calls * sizeof(PsCall *));
    group->runtime = runtime;
    group->future = future_begin(runtime, options);
    group->future->cancel = cancel;
    group->future->object = group;
    group->release = release;
    group->is_pinned = false;
    group->failure.status = PS_OK;
    group->n_calls = n_calls;
    for (size_t i = 0; i < n_calls; i++) {
        group->calls[i] = calls[i];
        group->is_pinned |= calls[i]->n_legs && calls[i]->legs[0].version;
        calls[i]->group = group;
    }
    submit_all(group);
}

bool read_groups_advance(PsRuntime *runtime)
{
    bool has_any = runtime->rereads.length;
    for (PsReadGroup *group; (group = queue_shift(&runtime->rereads));) {
        if (runtime->schedule.fatal.status != PS_OK) {
            group->failure = runtime->schedule.fatal;
            end(group);
            continue;
        }
        for (size_t i = 0; i < group->n_calls; i++)
            call_rewind(group->calls[i]);
        submit_all(group);
    }
    return has_any;
}
