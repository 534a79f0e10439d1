#include "server/mirror/row_coding.h"

#include <math.h>

#define MAX_LEVEL 127

static PsRowCoding coding_of(PsDtype storage, size_t width)
{
    size_t size = width * dtypes[storage].size + (storage == PS_INT8 ? sizeof(float) : 0);
    return (PsRowCoding){.storage = storage, .width = width, .size = (size + 3) / 4 * 4};
}

PsRowCoding row_coding_choose(const PsDefinition *definition, PsDtype wanted)
{
    PsRowCoding own = coding_of(definition->storage, definition->width),
                other = coding_of(wanted, definition->width);
    return other.size < own.size ? other : own;
}

/* The scale has 16 significant bits, so its product with any level is exact. */
static float choose_scale(const float *values, size_t width)
{
    int32_t largest = 0; /* magnitudes are ordered as their bits are, with NaN above all */
    for (size_t i = 0; i < width; i++)
        largest = MAX(largest, float_bits(values[i]) & INT32_MAX);
    float scale = 0;
    memcpy(&scale, &largest, sizeof scale);
    int32_t bits = float_bits(scale / MAX_LEVEL) & ~0xff;
    memcpy(&scale, &bits, sizeof scale);
    return float_fault(scale) ? NAN : scale;
}

static void encode_int8(const float *values, size_t width, uint8_t *bytes)
{
    float scale = choose_scale(values, width);
    memcpy(bytes, &scale, sizeof scale);
    int8_t *levels = (int8_t *)(bytes + sizeof scale);
    if (!(scale > 0)) {
        memset(levels, 0, width);
        return;
    }
    for (size_t i = 0; i < width; i++) {
        int32_t level = (int32_t)(values[i] / scale + copysignf(0.5F, values[i]));
        levels[i] = (int8_t)CLAMP(level, -MAX_LEVEL, MAX_LEVEL);
    }
}

void row_encode(const PsRowCoding *coding, const float *values, uint8_t *bytes)
{
    memset(bytes + coding->size - 4, 0, 4); /* the padding, since rows are compared by their bytes */
    if (coding->storage == PS_FLOAT32)
        copy_values(bytes, values, coding->size);
    else if (coding->storage == PS_BFLOAT16)
        vector_narrow((uint16_t *)bytes, values, coding->width);
    else
        encode_int8(values, coding->width, bytes);
}

FOR_EACH_ISA(void, scale_levels,
             (float *restrict values, const int8_t *restrict levels, float scale, size_t width), {
                 for (size_t i = 0; i < width; i += 1)
                     values[i] = (float)levels[i] * scale;
             });

void row_decode_int8(const uint8_t *bytes, size_t width, float *values)
{
    float scale = 0;
    memcpy(&scale, bytes, sizeof scale);
    scale_levels[isa_best()](values, (const int8_t *)(bytes + sizeof scale), scale, width);
}
