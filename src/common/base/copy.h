/* Copies tensor bytes. For a few KiB and more, glibc's memcpy() uses `rep movsb`, which some processors run
 * at a third of their speed unless both sides are aligned alike. Frames and callers' buffers seldom are. */
#pragma once

#include "common/base/base.h"

void copy_large(void *out, const void *bytes, size_t size);

/* The values of a variable of this size will have left the cache before anybody reads them. */
#define MIN_UNCACHED (2 * MIB)

/* Writes past the cache, which spares reading the old bytes first. */
void copy_uncached(void *out, const void *bytes, size_t size);
/* As vector_copy_finite(), and past the cache. */
bool copy_finite_uncached(float *out, const float *values, size_t count);

static inline void copy_values(void *out, const void *bytes, size_t size)
{
    if (size <= 2 * KIB)
        memcpy(out, bytes, size);
    else
        copy_large(out, bytes, size);
}
