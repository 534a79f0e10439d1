#include "server/store/budget.h"

#include <sys/mman.h>
#include <unistd.h>

#include "common/text.h"

static PsStatus check(const PsBudget *budget, size_t used, size_t bytes, PsError *error)
{
    if (bytes <= budget->limit - MIN(used, budget->limit))
        return PS_OK;
    return error_set(error, PS_EXHAUSTED,
                     "%s more do not fit in the memory budget, of whose %s %s are used; raise psd's --memory "
                     "or add shards",
                     text_of_size(bytes).text, text_of_size(budget->limit).text, text_of_size(used).text);
}

PsStatus budget_check(const PsBudget *budget, size_t bytes, PsError *error)
{
    return bytes ? check(budget, budget->used, bytes, error) : PS_OK;
}

PsStatus charge_add(PsCharge *charge, size_t bytes, PsError *error)
{
    size_t used = charge->budget->used;
    do
        TRY(check(charge->budget, used, bytes, error));
    while (!atomic_compare_exchange_weak(&charge->budget->used, &used, used + bytes));
    charge->bytes += bytes;
    return PS_OK;
}

void charge_force(PsCharge *charge, size_t bytes)
{
    charge->budget->used += bytes;
    charge->bytes += bytes;
}

void charge_refund(PsCharge *charge, size_t bytes)
{
    charge->bytes -= bytes;
    charge->budget->used -= bytes;
}

void charge_release(PsCharge *charge)
{
    charge_refund(charge, charge->bytes);
}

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
