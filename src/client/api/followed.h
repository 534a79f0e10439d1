/* The variables that a subscriber has been told of. It compares each new listing of the shards' cuts with
 * them, and makes notices of the difference. Its subscriber owns it.
 *
 * A variable counts only if every shard's cut has it. It *starts over* if it is new, or whole in some shard's
 * cut. It must then be whole in all, so it may be *wanted* whole in the next cuts. */
#pragma once

#include "common/wire/message.h"

typedef struct PsFollowed PsFollowed;

PsFollowed *followed_new(void);
void followed_free(PsFollowed *followed);

/* NULL if the subscriber has not been told of it. */
const PsDefinition *followed_find(const PsFollowed *followed, const char *name);

void followed_begin_listing(PsFollowed *followed);
PsStatus followed_add_listed(PsFollowed *followed, const Ps__V1__CutVariable *listed, PsError *error);
/* Makes the notices. It changes nothing, and fails with PS_BUSY, if the shards' definitions differ; or with
 * PS_PENDING, if more variables are wanted whole. `reason` says why a known one starts over. */
PsStatus followed_end_listing(PsFollowed *followed, uint32_t n_shards, const char *reason, PsError *error);

/* Their names, which are borrowed. */
GPtrArray *followed_list_wanted(const PsFollowed *followed);
/* The cuts have been read to their ends, so no variable is wanted whole any more. */
void followed_note_complete(PsFollowed *followed);

typedef struct {
    PsChangeKind kind;
    PsDefinition definition;
    char reason[];
} PsNotice;

/* The oldest, or NULL. Free it with g_free(). */
PsNotice *followed_take_notice(PsFollowed *followed);
