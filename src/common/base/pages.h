/* Memory whose size a peer chooses, so that the system may refuse it. Any thread may allocate and free it. */
#pragma once

#include "common/base/error.h"

#define HUGE_PAGE (2 * MIB)

/* Zeroed memory for values, aligned to 64 and on huge pages if it is large. NULL if the system has none. */
void *pages_new(size_t size);
void pages_free(void *pages, size_t size);

/* What malloc() takes for `size` bytes, with its own header and rounding. Small objects are charged by this.
 */
static inline size_t allocation_size(size_t size)
{
    return MAX((size + sizeof(size_t) + 15) / 16 * 16, 32);
}

/* Gives the system back what has been freed, for after a model has been. Each thread allocates from its own
 * heap, so the next model would otherwise lie beside the space of the old one. It may take some tens of
 * milliseconds. */
void pages_trim(void);

static inline PsStatus error_no_memory(PsError *error, size_t size)
{
    return error_set(error, PS_EXHAUSTED, "the system refused %zu bytes of memory", size);
}

/* For a parcel's body, which is written before it is read: the memory is not zeroed. The last large piece
 * that was given back is kept for the next of its size, though the kernel may take its pages meanwhile. */
void *pages_borrow(size_t size);
void pages_give_back(void *pages, size_t size);
