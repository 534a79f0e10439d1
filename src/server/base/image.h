/* An *image* is a piece of a job's state as bytes, on its way to a standby. One function describes each kind
 * of image, and serves both for writing it and for reading it:
 *
 *     IMAGE_NUMBER(image, trainer->step);
 *     IMAGE_BELOW(image, trainer->rank, MAX_TRAINERS);
 *
 * Fields have no names, and follow each other. Those beyond the end read as 0, and further ones are passed
 * over. So a later release may add fields at the end, and still pair with this one.
 *
 * Reading never fails half way. A field that is malformed or out of range reads as 0, and marks the image as
 * *bad*. */
#pragma once

#include "common/base/error.h"
#include "common/wire/definition.h"
#include "common/wire/rules.h"

/* Bytes in one piece of memory, which g_free() frees. */
typedef struct {
    GList node;
    size_t size, capacity;
    _Alignas(8) uint8_t bytes[];
} PsBlob;

PsBlob *blob_new(size_t capacity);
/* Adds `size` bytes at the end, for the caller to fill. The blob may move. */
uint8_t *blob_extend(PsBlob **blobp, size_t size);

typedef struct {
    PsBlob **blobp; /* to which it is written, from a multiple of 8 on; NULL if it is read */
    const uint8_t *at, *end;
    bool *is_badp;
} PsImage;

static inline PsImage image_to_write(PsBlob **blobp)
{
    return (PsImage){.blobp = blobp};
}

/* The bytes are aligned to 8. */
static inline PsImage image_to_read(const uint8_t *bytes, size_t size, bool *is_badp)
{
    return (PsImage){.at = bytes, .end = bytes + size, .is_badp = is_badp};
}

static inline bool image_is_read(const PsImage *image)
{
    return !image->blobp;
}

/* Writes the value, or reads another. Returns the one that the image has, which is at most `most`. */
uint64_t image_number(PsImage *image, uint64_t value, uint64_t most);

#define IMAGE_UP_TO(image, field, most)                                             \
    do {                                                                            \
        uint64_t imaged = image_number(image, (uint64_t)(field), (uint64_t)(most)); \
        if (image_is_read(image))                                                   \
            (field) = (__typeof__((void)0, (field)))imaged;                         \
    } while (0)
#define IMAGE_NUMBER(image, field) IMAGE_UP_TO(image, field, UINT64_MAX)
#define IMAGE_BELOW(image, field, limit) IMAGE_UP_TO(image, field, (limit)-1)
/* For steps, barriers and whatever else is counted on from there. */
#define IMAGE_STEP(image, field) IMAGE_UP_TO(image, field, 2 * MAX_STEP)

void image_double(PsImage *image, double *valuep);
/* What is read is aligned to 8, and lies in the image. */
void image_bytes(PsImage *image, const void **bytesp, size_t *sizep);
/* UTF-8 in an array of `room` bytes. */
void image_text(PsImage *image, char *text, size_t room);
/* NULL is a value of its own. What is read is a reference. */
void image_gbytes(PsImage *image, GBytes **bytesp);
void image_error(PsImage *image, PsError *error);
void image_rules(PsImage *image, PsRules *rules);
void image_definition(PsImage *image, PsDefinition *definition);
