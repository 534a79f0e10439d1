/* The unit in which a variable is saved and loaded: one block or some rows, with all that belongs to them. A
 * *key* is a block's number or a row's id. Plane 0 has the values, and each further plane one kind of state.
 */
#pragma once

#include "common/base/copy.h"
#include "common/wire/definition.h"

#define MAX_PLANES 6

typedef struct {
    const char *name;
    PsDtype dtype;
    uint32_t columns; /* elements for each row; 0 for a dense variable */
} PsPlane;

typedef struct {
    size_t n_planes;
    PsPlane planes[MAX_PLANES];
} PsLayout;

/* The name must outlive the layout. */
void layout_add(PsLayout *layout, const char *name, PsDtype dtype, size_t columns);

/* The plane's bytes for one row, or for a block of `n_elements`. */
static inline size_t plane_size(const PsPlane *plane, size_t n_elements)
{
    return (plane->columns ?: n_elements) * dtypes[plane->dtype].size;
}

typedef struct {
    size_t n_keys;
    int64_t *keys;
    uint32_t *updates;           /* how often each was updated; NULL if that is not given */
    uint8_t *planes[MAX_PLANES]; /* NULL where one is not given */
    size_t sizes[MAX_PLANES];    /* the bytes in each */
    bool removes;                /* the batch removes its keys' rows, and has no planes */
    size_t capacity;             /* in keys */
    size_t allocated;            /* bytes */
} PsBatch;

/* An empty batch, in one piece of memory: free it with g_free(). Without a layout it has only the values, in
 * the dtype in which callers see them. */
PsBatch *batch_new(const PsDefinition *definition, const PsLayout *layout);
/* Likewise, but with room for no more than `n_keys`, and for one at least. */
PsBatch *batch_new_sized(const PsDefinition *definition, const PsLayout *layout, size_t n_keys);

static inline void batch_empty(PsBatch *batch)
{
    batch->n_keys = 0;
    memset(batch->sizes, 0, sizeof batch->sizes);
}
