/* What a client says and hears when it attaches to a job, as ps.v1.Attach and ps.v1.Attachment. Plain values.
 */
#pragma once

#include "server/engine/steps/run.h"

typedef struct {
    uint64_t identity;
    bool create;
    const PsRules *rules; /* NULL for an observer */
    int64_t rank;
    bool follows; /* `run` is shard 0's choice */
    uint64_t run;
    int64_t step;
    const uint32_t *gone;
    size_t n_gone;
    bool recovers;
    bool look;
    PsRunOrigin origin;
    uint64_t generation, ended;
    bool only_reads;  /* it gives no identity to a job that has none */
    const char *name; /* NULL or "" for the default */
    bool opened;
    bool spreads; /* it gives the identity to every shard before it opens a variable */
} PsAttach;

typedef struct {
    uint64_t identity;
    bool trained;
    int64_t step;
    uint64_t run;
    int32_t rank;
    int64_t first_step;
    int64_t barriers;
    bool restarted, opened;
    PsRunOrigin origin;
    uint64_t generation, loaded;
    bool running, was_sync, lacks_step, again;
} PsAttachment;
