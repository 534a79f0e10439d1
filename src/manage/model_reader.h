/* The tensors of a model that is to be imported: one safetensors file, or all the files that an index such as
 * model.safetensors.index.json names. They stay open until the reader is cleared. One thread. */
#pragma once

#include "manage/model_file.h"

typedef struct PsModelTensor {
    char *name;
    const PsTensorEntry *entry;
    const PsFile *file;
    uint64_t start;                     /* of its bytes in that file */
    const struct PsModelTensor *stored; /* itself, or the tensor that it is tied to */
} PsModelTensor;

typedef struct {
    const char *path;
    GPtrArray *parts;   /* the open files */
    GPtrArray *tensors; /* of PsModelTensor; the tied ones come last */
    GHashTable *by_name;
    GHashTable *metadata; /* of all the files, and of the index */
    GPtrArray *unlisted;  /* names of tensors that are in the files, but not in their index */
} PsModelReader;

/* Checks every header. `path` must outlive the reader. Clear the reader also after a failure. */
PsStatus model_open(PsModelReader *model, const char *path, PsError *error);
void model_clear(PsModelReader *model);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsModelReader, model_clear)

/* Adds the tensor `name`, with the bytes of the tensor `source`. */
PsStatus model_tie(PsModelReader *model, const char *name, const char *source, PsError *error);
/* The format has no shared tensors. The savers of safetensors and huggingface_hub keep one name of a tied
 * tensor, and note each other as "DROPPED": "KEPT" in the metadata. This ties those that are still missing.
 */
void model_tie_as_noted(PsModelReader *model);

/* The tensor called `name` followed by `suffix`, or NULL. */
const PsModelTensor *model_find(const PsModelReader *model, const char *name, const char *suffix);
/* What an export noted about a variable under this key, or NULL. */
const char *model_note(const PsModelReader *model, const char *key, const char *variable);

/* `count` elements from element `first` on, in the tensor's own dtype. */
PsStatus model_read(const PsModelTensor *tensor, uint64_t first, size_t count, void *elements,
                    PsError *error);
