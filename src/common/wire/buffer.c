#include "common/wire/buffer.h"

#include "common/wire/frame.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *spare[64];
static size_t n_spare;

PsBuffer *buffer_take(void)
{
    {
        LOCK(&lock);
        if (n_spare)
            return spare[--n_spare];
    }
    return g_aligned_alloc(1, FRAME_CAPACITY, 64);
}

void buffer_give(void *buffer)
{
    {
        LOCK(&lock);
        if (n_spare < G_N_ELEMENTS(spare)) {
            spare[n_spare++] = buffer;
            return;
        }
    }
    g_aligned_free(buffer);
}
