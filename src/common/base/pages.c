#include "common/base/pages.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

/* Smaller pieces come from malloc, since a process may have only some 65,000 mappings. */
#define MIN_MAPPING (2 * MIB)

void *pages_new(size_t size)
{
    if (size < MIN_MAPPING) {
        void *memory = NULL;
        return posix_memalign(&memory, 64, MAX(size, 1)) == 0 ? memset(memory, 0, size) : NULL;
    }
    /* A huge page begins at a multiple of its size, so more is mapped, and the ends are given back. */
    size_t page = (size_t)getpagesize();
    uint8_t *wide = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)wide % HUGE_PAGE;
    munmap(wide, before);
    munmap(wide + before + (size + page - 1) / page * page, HUGE_PAGE - before);
    madvise(wide + before, size, MADV_HUGEPAGE);
    return wide + before;
}

void pages_free(void *pages, size_t size)
{
    if (size < MIN_MAPPING)
        free(pages);
    else if (pages)
        munmap(pages, size);
}

void pages_trim(void)
{
    malloc_trim(0);
}

static struct {
    pthread_mutex_t lock;
    void *pages;
    size_t size;
} spare = {PTHREAD_MUTEX_INITIALIZER};

void *pages_borrow(size_t size)
{
    if (size >= MIN_MAPPING) {
        LOCK(&spare.lock);
        if (spare.pages && spare.size == size)
            return g_steal_pointer(&spare.pages);
    }
    return pages_new(size);
}

void pages_give_back(void *pages, size_t size)
{
    if (size < MIN_MAPPING || !pages) {
        pages_free(pages, size);
        return;
    }
    madvise(pages, size, MADV_FREE);
    LOCK(&spare.lock);
    pages_free(spare.pages, spare.size);
    spare.pages = pages;
    spare.size = size;
}
