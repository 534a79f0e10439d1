/* The images of one job's items (items.h), as a standby keeps them. At a takeover each module finds its own
 * here, and makes its objects. One thread at a time uses it. */
#pragma once

#include "server/base/items.h"

typedef struct PsReplica PsReplica;

/* One item's images. */
typedef struct {
    PsReplica *replica;
    uint64_t id;
    PsItemKind kind;
    GPtrArray *images; /* by index: a PsBlob with the entry, or NULL */
    void *object;      /* what has been made of it, for the items that name it */
} PsItemCopy;

PsReplica *replica_new(PsBudget *budget);
void replica_free(PsReplica *replica);

/* Applies an ENTRY_IMAGE or an ENTRY_CLEAR, and takes over its blob. */
PsStatus replica_apply(PsReplica *replica, PsBlob *entry, PsError *error);

/* Of PsItemCopy, the oldest item first. */
GPtrArray *replica_list(PsReplica *replica, PsItemKind kind);
/* For a kind of which a job has one at most. NULL if there is none. */
PsItemCopy *replica_only(PsReplica *replica, PsItemKind kind);
/* These two are NULL unless there is such an item. */
PsItemCopy *replica_find(PsReplica *replica, PsItemKind kind, uint64_t id);
void *replica_object(PsReplica *replica, PsItemKind kind, uint64_t id);

/* An image that the item lacks is empty, and so reads as zeros. */
PsImage copy_image(const PsItemCopy *copy, uint32_t index);

/* For images that contradict each other. */
void replica_spoil(PsReplica *replica);
/* Whether that has happened, or some image that was read is bad. */
bool replica_is_bad(const PsReplica *replica);
