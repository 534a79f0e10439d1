#include "server/daemon/followers.h"

#include "common/base/thread.h"
#include "server/cluster/follower.h"
#include "server/frontend/listener.h"

struct PsFollowers {
    size_t count;
    struct {
        PsFollower *follower;
        pthread_t thread;
    } running[];
};

PsStatus followers_add_jobs(const PsSettings *settings, PsService *service, PsError *error)
{
    if (!settings->follow)
        return PS_OK;
    char *const only[] = {DEFAULT_JOB, NULL};
    for (char *const *name = settings->followed_jobs ?: only; *name; name++) {
        PsJob *job = NULL;
        TRY(engine_add_job(service->engine, *name, &job, error));
        if (!job_following(job))
            job_begin_following(job, settings->follow, time_from_seconds(settings->follow_every),
                                settings->follow_storage);
    }
    service->engine->is_follower = true;
    return PS_OK;
}

static void *run(void *follower)
{
    follower_run(follower);
    return NULL;
}

PsStatus followers_start(const PsSettings *settings, PsService *service, const char *address,
                         PsFollowers **followersp, PsError *error)
{
    g_autoptr(GList) jobs = settings->follow ? engine_list_jobs(service->engine) : NULL;
    PsFollowers *followers = *followersp =
        g_malloc0(sizeof *followers + g_list_length(jobs) * sizeof *followers->running);
    g_autofree char *own = listener_public_address(address);
    PsFollowerSettings following = {.address = own, .max_pin = time_from_seconds(settings->max_pin)};
    for (GList *node = jobs; node; node = node->next, followers->count++) {
        PsFollower *follower = NULL;
        if (follower_new(service->checkpoints, node->data, &following, &follower, error) != PS_OK)
            return error_prefix(error, "--follow");
        followers->running[followers->count].follower = follower;
        if (!thread_start(&followers->running[followers->count].thread, "psd-follow", run, follower)) {
            follower_free(follower);
            return error_set(error, PS_EXHAUSTED, "the system refused a thread");
        }
    }
    return PS_OK;
}

void followers_stop(PsFollowers *followers)
{
    for (size_t i = 0; i < followers->count; i++)
        follower_stop(followers->running[i].follower);
    for (size_t i = 0; i < followers->count; i++) {
        pthread_join(followers->running[i].thread, NULL);
        follower_free(followers->running[i].follower);
    }
    g_free(followers);
}
