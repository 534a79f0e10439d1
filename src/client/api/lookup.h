/* Declares or opens variables on all shards, many side by side. Any thread may call these functions, without
 * the client's lock.
 *
 * Shard 0 decides which of several declarers wins. It *holds* a new variable for the winner, under a token,
 * while the winner declares it on the other shards and assigns its initial values. The winner then opens it
 * with the token, which lets the other declarers go on. A hold that is neither opened nor abandoned lapses.
 *
 * A handle keeps its width for ever, since its callers' buffers have that. A table that has got another is
 * opened once more, under a new number, and the shards refuse the calls of the old handle.
 */
#pragma once

#include "client/api/control.h"

#define MAX_LOOKUPS 1024 /* side by side */

typedef enum {
    STAGE_DECLARE_FIRST,
    STAGE_DECLARE_REST,
    STAGE_ASSIGN,
    STAGE_OPEN_FIRST,
    STAGE_OPEN_REST,
    STAGE_DONE,
    STAGE_ABANDON,
} PsLookupStage;

typedef struct {
    /* The caller sets these, and zeroes the rest. */
    PsDefinition definition; /* only its name counts for an open; it becomes shard 0's */
    bool declares;
    bool warns;            /* of what is not as declared */
    const void *values;    /* the initial ones, or NULL */
    PsVariable *refreshed; /* the handle that an open is for; NULL for the name's latest, or a new one */

    /* The outcome. */
    PsVariable *variable;
    PsError error;
    bool is_torn; /* not all shards have its last alteration */
    PsError torn; /* says how they differ; PS_CONFLICT if it is unusable so, and else PS_OK */

    PsLookupStage stage;
    PsPendingAsk ask;
    uint32_t number;
    uint64_t token;
    bool holds;
    size_t handle_width;            /* of the table's handle that has the number already, or 0 */
    uint64_t n_torn, torn_revision; /* how often it was found torn, and shard 0's revision the last time */
    PsPartStats stats;
    PsVariable *filled; /* a handle for the initial values */
} PsLookup;

/* Takes each lookup to its outcome, whatever becomes of the others. No two may be for one handle. It fails
 * only if it cannot begin. */
PsStatus lookups_run(PsClient *client, PsLookup *lookups, size_t n_lookups, PsError *error);
