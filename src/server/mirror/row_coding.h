/* How a follower keeps a row's values: in float32, in bfloat16, or in int8 with a float32 scale. A plain
 * value. Coding what has been decoded gives the same bytes again. */
#pragma once

#include "common/base/vector.h"
#include "common/wire/batch.h"

typedef struct {
    PsDtype storage;
    size_t width;
    size_t size; /* a multiple of 4 */
} PsRowCoding;

/* `wanted` is taken only if it makes the table's rows smaller. */
PsRowCoding row_coding_choose(const PsDefinition *definition, PsDtype wanted);

/* A row with a NaN or an infinity is all NaN in int8. */
void row_encode(const PsRowCoding *coding, const float *values, uint8_t *bytes);
void row_decode_int8(const uint8_t *bytes, size_t width, float *values);

static inline void row_decode(const PsRowCoding *coding, const uint8_t *bytes, float *values)
{
    if (coding->storage == PS_FLOAT32)
        copy_values(values, bytes, coding->size);
    else if (coding->storage == PS_BFLOAT16)
        vector_widen(values, (const uint16_t *)bytes, coding->width);
    else
        row_decode_int8(bytes, coding->width, values);
}
