/* A list of ids that a client sends in several operations, under one ticket, for an erasure. Its session owns
 * it until it is taken. One thread at a time. */
#pragma once

#include "common/base/id_map.h"
#include "server/base/budget.h"

typedef struct PsIdUpload PsIdUpload;

/* `*uploadp` may be NULL. An upload under another ticket is given up. */
PsStatus id_upload_add(PsIdUpload **uploadp, PsBudget *budget, uint64_t ticket, const int64_t *ids,
                       size_t n_ids, PsError *error);
/* Moves the upload from `*fromp` to `*top`. Fails unless it has this ticket, and all `n_ids` have come. */
PsStatus id_upload_take(PsIdUpload **fromp, uint64_t ticket, uint64_t n_ids, PsIdUpload **top,
                        PsError *error);
/* Frees the upload, if there is one with this ticket. */
void id_upload_give_up(PsIdUpload **uploadp, uint64_t ticket);
void id_upload_free(PsIdUpload *upload);

/* Takes long. The upload is charged for the map already. */
PsStatus id_upload_make_map(const PsIdUpload *upload, PsIdMap *map, PsError *error);
