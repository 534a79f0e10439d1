/* psctl restore */
#include "manage/restore.h"

#include <stdio.h>

#include "psctl/checkpoints.h"

static gboolean from;
static char *chosen, *from_job;

static const GOptionEntry flags[] = {
    {"from", 0, 0, G_OPTION_ARG_NONE, &from,
     "Read DIR...: a backup, or data directories, of any number of shards"},
    {"name", 0, 0, G_OPTION_ARG_FILENAME, &chosen, "With --from: the checkpoint's name or id (the newest)",
     "NAME"},
    {"from-job", 0, 0, G_OPTION_ARG_FILENAME, &from_job,
     "With --from: take this job's checkpoint, as a warm start at step 0", "NAME"},
    {NULL},
};

static PsStatus report(PsInvocation *invocation, const PsRestored *restored, PsError *error)
{
    if (*restored->warm_from && !invocation->json)
        printf("a warm start from step %" PRId64 " of job '%s'\n", restored->step, restored->warm_from);
    if (restored->id)
        return checkpoints_report(invocation, from ? "restored, and saved as" : "restored", restored->id,
                                  error);
    int64_t step = *restored->warm_from ? 0 : restored->step;
    printf(invocation->json ? "{\"step\": %" PRId64 "}\n" : "restored step %" PRId64 "\n", step);
    return PS_OK;
}

static PsStatus restore(PsInvocation *invocation, PsError *error)
{
    if (from ? !invocation->n_arguments : invocation->n_arguments + (chosen != NULL) > 1)
        return usage_error(invocation, error, "restore takes one NAME at most, or --from and directories");
    if (from_job && !from)
        return usage_error(invocation, error, "--from-job needs --from and directories");
    PsCheckpointSource origin = PS_CHECKPOINT_SOURCE_INIT;
    origin.checkpoint = from ? chosen : invocation->arguments[0] ?: chosen;
    origin.directories = from ? (const char *const *)invocation->arguments : NULL;
    origin.job = from_job;
    PsRestored restored;
    TRY(invocation_reach(invocation, error));
    TRY(restore_run(invocation->client, &origin, &restored, error));
    return report(invocation, &restored, error);
}

const PsCommand command_restore = {"restore",
                                   "[NAME] | --from DIR...",
                                   "Replace the job with a checkpoint, by default the newest",
                                   0,
                                   SIZE_MAX,
                                   flags,
                                   restore};
