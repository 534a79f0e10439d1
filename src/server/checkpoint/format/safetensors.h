/* The header of a safetensors file: its length in 8 bytes, then JSON that says where each tensor lies in the
 * bytes that follow. The tensors leave no gaps. */
#pragma once

#include "common/wire/dtype.h"
#include "server/checkpoint/format/files.h"

#define MAX_HEADER 100000000 /* bytes of JSON; the safetensors library opens no file with more */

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

/* Prints what follows a tensor's name in a header, in at most MAX_ENTRY_SIZE bytes, and returns the end. */
#define MAX_ENTRY_SIZE (128 + 21 * PS_MAX_DIMS)
char *safetensors_print_entry(char *at, PsDtype dtype, const int64_t *shape, size_t n_dims, uint64_t offset,
                              uint64_t size);
/* The header for placed tensors, or NULL if it would pass MAX_HEADER. `metadata` maps strings to strings, or
 * is NULL. */
GBytes *safetensors_header(const GArray *tensors, GHashTable *metadata);
/* Checks that the tensors fill the rest of the file exactly. `tensors` must be empty, and receives them in
 * the order of their bytes. The file's metadata is added to `metadata`. */
PsStatus safetensors_read_header(const PsFile *file, GArray *tensors, GHashTable *metadata,
                                 uint64_t *header_sizep, PsError *error);
