#include "common/wire/frame_buffer.h"

#include "common/wire/frame.h"

#define MAX_SPARE 64

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static void *spare[MAX_SPARE]; /* a stack, whose top was used last */
static size_t n_spare;

PsFrameBuffer *frame_buffer_take(void)
{
    {
        LOCK(&pool_lock);
        if (n_spare)
            return spare[--n_spare];
    }
    return g_aligned_alloc(1, FRAME_CAPACITY, 64);
}

void frame_buffer_give(void *buffer)
{
    {
        LOCK(&pool_lock);
        if (n_spare < MAX_SPARE) {
            spare[n_spare++] = buffer;
            return;
        }
    }
    g_aligned_free(buffer);
}
