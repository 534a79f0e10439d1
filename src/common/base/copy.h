/* Copies tensor bytes. For a few KiB and more, glibc's memcpy() uses `rep movsb`, which some processors run
 * at a third of their speed unless both sides are aligned alike. Frames and callers' buffers seldom are. */
#pragma once

#include "common/base/base.h"

void copy_large(void *out, const void *bytes, size_t size);

static inline void copy_values(void *out, const void *bytes, size_t size)
{
    if (size <= 2 * KIB)
        memcpy(out, bytes, size);
    else
        copy_large(out, bytes, size);
}
