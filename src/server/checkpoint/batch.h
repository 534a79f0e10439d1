/* The unit in which a variable is saved and loaded: one block or some rows, with their optimizer state. A
 * *key* is a block's number or a row's id. Plane 0 has the values, and each further plane one state. */
#pragma once

#include "common/copy.h"
#include "common/definition.h"

#define MAX_PLANES 4

typedef struct {
    size_t n_keys;
    int64_t *keys;
    uint32_t *updates;           /* how often each was updated; NULL if that is not given */
    uint8_t *planes[MAX_PLANES]; /* NULL where one is not given */
    size_t plane_size;           /* the bytes in each */
    size_t capacity;             /* in keys */
    size_t allocated;            /* bytes */
} PsBatch;

/* An empty one, in one piece of memory: free it with g_free(). */
PsBatch *batch_new(const PsDefinition *definition, size_t n_planes);

/* Appends one block or row, whose planes of `size` bytes lie `stride` bytes apart. There must be room. */
static inline void batch_add(PsBatch *batch, int64_t key, uint32_t n_updates, const void *planes,
                             size_t stride, size_t size)
{
    batch->keys[batch->n_keys] = key;
    batch->updates[batch->n_keys++] = n_updates;
    for (size_t i = 0; i < MAX_PLANES && batch->planes[i]; i++)
        copy_values(batch->planes[i] + batch->plane_size, (const uint8_t *)planes + i * stride, size);
    batch->plane_size += size;
}

static inline void batch_empty(PsBatch *batch)
{
    batch->n_keys = batch->plane_size = 0;
}
