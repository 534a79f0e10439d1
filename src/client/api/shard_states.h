/* What a client sees of its job on all shards before it attaches, and how a trainer's next run is to begin.
 *
 * Steps can be compared only between runs. So a trainer looks at shard 0 first, and ends on the others any
 * run that shard 0 has ended. Shard 0 refuses the trainer if a run has begun or ended since that look. */
#pragma once

#include "client/api/client.h"

/* Asks the shards from `first` up to `end`. The answers are ps.v1.Attachment, by shard. */
PsStatus survey_ask(PsClient *client, uint32_t first, uint32_t end, const Ps__V1__Attach *request,
                    GPtrArray **answersp, PsError *error);

/* Only asks every shard how the job stands. */
PsStatus survey_look(PsClient *client, GPtrArray **looksp, PsError *error);

/* Looks at every shard, and adds what it finds to the request for shard 0. `recovery` is the choice of
 * ps_recover(), or PS_UNDECIDED. `*trainedp` is a later shard that has trained the job, or 0. */
PsStatus survey_take(PsClient *client, PsRecovery recovery, Ps__V1__Attach *request, uint32_t *trainedp,
                     PsError *error);

/* Fails if the job has no run, and a shard lacks steps that another has. */
PsStatus survey_check_in_step(PsClient *client, PsError *error);

/* The failure of a job that one shard has trained, and another has nothing of. */
PsStatus survey_report_empty(const PsClient *client, uint32_t empty, uint32_t trained, PsError *error);
