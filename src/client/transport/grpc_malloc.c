/* The malloc() and free() of the gRPC that is linked into the library (the linker's --wrap), and of nothing
 * else in the program. gRPC allocates a large buffer for every read. malloc would give each back to the
 * system and fault the next in again, which costs a fifth of a large transfer, so the last few are kept. The
 * kept buffers are ordinary blocks, which any free() may take. */
#include <malloc.h>

#include "common/wire/grpc_glue.h"

#define MIN_KEPT (64 * KIB)
#define MAX_KEPT (16 * MIB) /* in all */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t size);
void __real_free(void *block);
void *__wrap_malloc(size_t size);
void __wrap_free(void *block);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *kept[MAX_KEPT / MIN_KEPT]; /* the most recently freed block is last */
static size_t n_kept, kept_size;

/* The gRPC that is linked in serves only this library, and the library never prints. */
__attribute__((constructor)) static void keep_quiet(void)
{
    glue_divert_log(NULL);
}

static void *take(size_t index)
{
    void *block = kept[index];
    memmove(&kept[index], &kept[index + 1], (--n_kept - index) * sizeof *kept);
    kept_size -= malloc_usable_size(block);
    return block;
}

void *__wrap_malloc(size_t size)
{
    if (size < MIN_KEPT || size > MAX_KEPT / 2)
        return __real_malloc(size);
    size = (size_t)1 << g_bit_storage(size - 1); /* few sizes, so that kept blocks fit again */
    {
        LOCK(&lock);
        for (size_t i = n_kept; i-- > 0;)
            if (malloc_usable_size(kept[i]) / size == 1)
                return take(i);
    }
    return __real_malloc(size);
}

void __wrap_free(void *block)
{
    size_t size = malloc_usable_size(block);
    if (size < MIN_KEPT || size > MAX_KEPT) {
        __real_free(block);
        return;
    }
    LOCK(&lock);
    while (kept_size + size > MAX_KEPT)
        __real_free(take(0));
    kept[n_kept++] = block;
    kept_size += size;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
