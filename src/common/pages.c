#include "common/pages.h"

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
