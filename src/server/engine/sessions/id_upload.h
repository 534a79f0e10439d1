/* A list of ids that a client sends in several operations, under one ticket, for an erasure. Its session owns
 * it until it is taken. Until then, the session's lock guards it. */
#pragma once

#include "common/base/id_map.h"
#include "server/base/budget.h"

typedef struct PsIdUpload PsIdUpload;

/* A session's uploads. Each of the client's threads may have one under way. All zeros is none. */
typedef struct {
    GHashTable *by_ticket;
    uint32_t n_shards; /* when they were sent */
} PsIdUploads;

/* `n_shards` is the present number. A client cannot give up its uploads from before that changed, so this
 * does. */
PsStatus id_uploads_add(PsIdUploads *uploads, PsBudget *budget, uint32_t n_shards, uint64_t ticket,
                        const int64_t *ids, size_t n_ids, PsError *error);
/* Hands the upload with this ticket to the caller. Fails unless all its `n_ids` have come. */
PsStatus id_uploads_take(PsIdUploads *uploads, uint64_t ticket, uint64_t n_ids, PsIdUpload **uploadp,
                         PsError *error);
/* Frees the upload with this ticket, if there is one. */
void id_uploads_give_up(PsIdUploads *uploads, uint64_t ticket);
void id_uploads_clear(PsIdUploads *uploads);

void id_upload_free(PsIdUpload *upload);
/* Takes long. The upload is charged for the map already. */
PsStatus id_upload_make_map(const PsIdUpload *upload, PsIdMap *map, PsError *error);
