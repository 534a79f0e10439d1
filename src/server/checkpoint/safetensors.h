/* The header of a safetensors file: its length in 8 bytes, then JSON that says where each tensor lies in the
 * bytes that follow. Those have no holes. */
#pragma once

#include "common/dtype.h"
#include "server/checkpoint/files.h"

typedef struct {
    char *name;
    PsDtype dtype;
    size_t n_dims;
    int64_t shape[PS_MAX_DIMS];
    uint64_t offset; /* from the end of the header */
    uint64_t size;
} PsTensorEntry;

/* An empty array of PsTensorEntry, which owns their names. */
GArray *tensors_new(void);
/* Takes over the name. */
void tensors_add(GArray *tensors, char *name, PsDtype dtype, const int64_t *shape, size_t n_dims);
/* Sets the offsets, the widest elements first so that all are aligned. Returns the size of all. */
uint64_t tensors_place(GArray *tensors);

/* The header for placed tensors. `metadata` maps strings to strings, or is NULL. */
GBytes *safetensors_header(const GArray *tensors, GHashTable *metadata);
/* Checks every tensor against the file's size. `metadata` receives the file's. */
PsStatus safetensors_read_header(const PsFile *file, GArray *tensors, GHashTable *metadata,
                                 uint64_t *header_sizep, PsError *error);
