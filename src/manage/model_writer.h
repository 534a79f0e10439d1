/* Writes a whole model's values to one safetensors file, as model_file.h lays it out. All variables are added
 * first, since the header needs their sizes. The file gets its name only once it is whole. One thread. */
#pragma once

#include "common/wire/definition.h"

typedef struct PsModelWriter PsModelWriter;

PsModelWriter *model_writer_new(const char *path);
/* Removes the file, unless it is finished. */
void model_writer_free(PsModelWriter *writer);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsModelWriter, model_writer_free)

/* The variables are numbered from 0 as they are added. `n_rows` is 0 for a dense one. */
void model_writer_add(PsModelWriter *writer, const PsDefinition *definition, uint64_t n_rows);
/* Notes that all values are of this step. */
void model_writer_set_step(PsModelWriter *writer, int64_t step);
PsStatus model_writer_begin(PsModelWriter *writer, PsError *error);

PsStatus model_writer_put_block(PsModelWriter *writer, size_t variable, uint32_t block, const void *values,
                                size_t size, PsError *error);
/* Appends rows to a table's. */
PsStatus model_writer_put_rows(PsModelWriter *writer, size_t variable, const int64_t *ids, const float *rows,
                               size_t n_rows, PsError *error);

typedef struct {
    uint64_t n_variables, bytes;
} PsExported;

/* Fails unless all values have come. */
PsStatus model_writer_finish(PsModelWriter *writer, PsExported *exported, PsError *error);
