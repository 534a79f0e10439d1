/* ps_follow(), which gives a subscriber's events the form of psclient.h. */
#include "client/api/subscriber.h"
#include "client/core/public_struct.h"
#include "common/base/vector.h"

struct PsFeed {
    PsSubscriber *subscriber;

    /* The last change, and what it points to. */
    PsChange change;
    PsVersion version;
    PsDescription *description;
    float *widened;
    int64_t *steps_left, *seconds_left;
    size_t n_expired; /* ids that follow the change's own, whose removal is the next change */
};

static PsStatus follow(PsClient *client, const PsFollowOptions *given, PsFeed **feedp, PsError *error)
{
    TRY(client_check(client, error));
    REQUIRE(feedp);
    PsFollowOptions options = PS_FOLLOW_OPTIONS_INIT;
    TRY(public_struct_read(&options, given, "PsFollowOptions", error));
    TRY(subscriber_check_interval(options.every, error));
    if (options.share < 0 || options.share >= options.shares || options.shares > MAX_SHARDS)
        return error_set(error, PS_INVALID, "there is no share %d of %d", options.share, options.shares);
    PsClient *observer = NULL;
    TRY(client_new_observer(client, NULL, &observer, error));
    PsSubscriberSettings settings = {.every = time_from_seconds(options.every),
                                     .share = {(uint32_t)options.share, (uint32_t)options.shares}};
    *feedp = g_new0(PsFeed, 1);
    (*feedp)->subscriber = subscriber_new(observer, &settings);
    return PS_OK;
}

PsStatus ps_follow(PsClient *client, const PsFollowOptions *options, PsFeed **feedp)
{
    PsError error;
    return api_return(follow(client, options, feedp, &error), &error);
}

static void forget_change(PsFeed *feed)
{
    g_clear_pointer(&feed->description, g_free);
    g_clear_pointer(&feed->widened, g_free);
    g_clear_pointer(&feed->steps_left, g_free);
    g_clear_pointer(&feed->seconds_left, g_free);
}

void ps_feed_close(PsFeed *feed)
{
    if (!feed || runtime_check_process(&(PsError){0}) != PS_OK)
        return;
    forget_change(feed);
    subscriber_free(feed->subscriber);
    g_free(feed);
}

/* NULL if the batch has no such plane. */
static int64_t *count_left(const PsBatch *batch, size_t plane, uint32_t now, uint64_t lifetime)
{
    const uint32_t *used = (const uint32_t *)batch->planes[plane];
    int64_t *left = used ? g_new(int64_t, batch->n_keys) : NULL;
    for (size_t i = 0; used && i < batch->n_keys; i++)
        left[i] = (int64_t)lifetime - (int32_t)(now - used[i]);
    return left;
}

static void describe_rows(PsFeed *feed, const PsEvent *event)
{
    const PsDefinition *definition = event->definition;
    const PsBatch *batch = &event->batch;
    PsChange *change = &feed->change;
    change->values = batch->planes[0];
    change->count = batch->n_keys * definition->width;
    if (definition->storage == PS_BFLOAT16) {
        change->values = feed->widened = g_new(float, change->count);
        vector_widen(feed->widened, (const uint16_t *)batch->planes[0], change->count);
    }
    const Ps__V1__Cut *cut = event->cuts[0];
    change->steps_left = feed->steps_left =
        count_left(batch, PLANE_USED_STEPS, (uint32_t)cut->step, definition->expire_steps);
    change->seconds_left = feed->seconds_left =
        count_left(batch, PLANE_USED_SECONDS, cut->uptime, definition->expire_seconds);
}

/* A shard removes expired rows at its leisure, so a cut may still have some. They go behind the others. */
static void set_expired_apart(PsFeed *feed)
{
    PsChange *change = &feed->change;
    int64_t *ids = (int64_t *)change->ids, *lefts[] = {feed->steps_left, feed->seconds_left};
    float *rows = (float *)change->values;
    size_t width = change->variable->width, n_live = 0;
    for (size_t i = 0; i < change->n_ids; i++) {
        if ((lefts[0] && lefts[0][i] < 0) || (lefts[1] && lefts[1][i] < 0))
            continue;
        int64_t id = ids[i];
        ids[i] = ids[n_live];
        ids[n_live] = id;
        memmove(rows + n_live * width, rows + i * width, width * sizeof(float));
        for (size_t k = 0; k < G_N_ELEMENTS(lefts); k++)
            if (lefts[k])
                lefts[k][n_live] = lefts[k][i];
        n_live++;
    }
    feed->n_expired = change->n_ids - n_live;
    change->n_ids = n_live;
    change->count = n_live * width;
}

static void describe_expired(PsFeed *feed)
{
    PsChange rows = feed->change;
    feed->change = (PsChange){.size = sizeof rows,
                              .kind = PS_CHANGE_REMOVALS,
                              .variable = rows.variable,
                              .reason = "",
                              .version = rows.version,
                              .ids = rows.ids + rows.n_ids,
                              .n_ids = feed->n_expired};
    feed->n_expired = 0;
}

static void describe(PsFeed *feed, const PsEvent *event)
{
    PsChange *change = &feed->change;
    *change = (PsChange){.size = sizeof *change, .kind = event->kind, .reason = event->reason ?: ""};
    if (event->n_cuts) {
        PsTime now = runtime_now(&subscriber_client(feed->subscriber)->runtime);
        feed->version = (PsVersion){.size = sizeof(PsVersion), .age = time_to_seconds(now - event->asked_at)};
        event_find_steps(event, &feed->version.step, &feed->version.highest_step);
        for (uint32_t i = 0; i < event->n_cuts; i++)
            feed->version.id = hash_mix(feed->version.id + event->cuts[i]->start + event->cuts[i]->epoch);
        change->version = &feed->version;
    }
    if (!event->definition)
        return;
    feed->description = description_new(event->definition, (PsPartStats){0});
    change->variable = &feed->description->info;
    if (event->kind == PS_CHANGE_ROWS || event->kind == PS_CHANGE_REMOVALS) {
        change->ids = event->batch.keys;
        change->n_ids = event->batch.n_keys;
    }
    if (event->kind == PS_CHANGE_ROWS)
        describe_rows(feed, event);
    if (feed->steps_left || feed->seconds_left)
        set_expired_apart(feed);
    if (event->kind == PS_CHANGE_BLOCK) {
        change->values = event->batch.planes[0];
        change->offset = (size_t)event->batch.keys[0] * BLOCK_ELEMENTS;
        change->count = definition_block_elements(event->definition, (uint32_t)event->batch.keys[0]);
    }
}

static PsStatus next(PsFeed *feed, double seconds, const PsChange **changep, PsError *error)
{
    REQUIRE(feed);
    REQUIRE(changep);
    PsClient *client = subscriber_client(feed->subscriber);
    TRY(client_check(client, error));
    PsTime timeout = 0;
    TRY(client_read_timeout(client, seconds, &timeout, error));
    bool had_expired = feed->n_expired;
    if (!had_expired) {
        forget_change(feed);
        PsEvent event;
        TRY(subscriber_next(feed->subscriber, time_after(runtime_now(&client->runtime), timeout), &event,
                            error));
        describe(feed, &event);
    }
    if (had_expired || (feed->n_expired && !feed->change.n_ids))
        describe_expired(feed);
    *changep = &feed->change;
    return PS_OK;
}

PsStatus ps_feed_next(PsFeed *feed, double timeout, const PsChange **changep)
{
    PsError error;
    return api_return(next(feed, timeout, changep, &error), &error);
}
