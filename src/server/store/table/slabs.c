/* A slab is a mapping of up to 64 MiB, of which only the pages that have been touched are resident. The
 * budget is charged by the row, so a table must touch little more than its rows, whatever its size. Two
 * things could waste memory:
 *
 * The unfilled ends of the 32 open runs. Runs are handed out in order, without gaps, and their length grows
 * with the table: one row up to 8,192 rows, and after that at most a 4,096th of the table.
 *
 * The unfilled end of a huge page. A table therefore grows by small pages, and each 2 MiB that it has filled
 * are then collapsed into a huge page. That is slower than taking huge pages at once, so two kinds of table
 * do take them: the first few in the process, which hold an *allowance*, and those so large that 2 MiB are
 * little. A large table also fetches pages ahead of its rows, and is charged for those. */
#include "server/store/table/slabs.h"

#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* a kernel before 6.1 refuses it, and collapses the pages later by itself */
#endif

#define MAX_SLAB (64 * MIB)
#define MAX_RUN (8 * KIB)
#define LARGE_TABLE (64 * HUGE_PAGE)
#define N_ALLOWANCES 4 /* tables below that size which may leave most of a huge page unused */

static atomic_int n_allowances = N_ALLOWANCES;

void slabs_init(PsSlabs *slabs, size_t row_size, PsCharge *charge)
{
    *slabs = (PsSlabs){
        .row_size = row_size,
        .shift = g_bit_storage(MAX_SLAB / row_size) - 1,
        .max_run_shift = g_bit_storage(MAX_RUN / row_size) - 1,
        .max_rows = (uint32_t)MIN(2 * (charge->budget->limit / row_size) + MIB, UINT32_MAX - MIB),
        .slabs = &slabs->first,
        .charge = charge,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

static size_t slab_size(const PsSlabs *slabs)
{
    return slabs->row_size << slabs->shift;
}

static size_t max_slabs(const PsSlabs *slabs)
{
    return (slabs->max_rows >> slabs->shift) + 1;
}

void slabs_clear(PsSlabs *slabs)
{
    if (slabs->slabs != &slabs->first) {
        for (size_t i = 1; i < max_slabs(slabs); i++)
            pages_free(slabs->slabs[i], slab_size(slabs));
        g_free(slabs->slabs);
        slabs->slabs = &slabs->first;
    }
    pages_free(g_steal_pointer(&slabs->first), slab_size(slabs));
    g_clear_pointer(&slabs->owners, g_free);
    change_map_clear(&slabs->changes);
    n_allowances += slabs->has_allowance;
    slabs->has_allowance = false;
}

/* Readers take no lock, so the list is made once, for as many rows as could ever fit. */
static void make_list(PsSlabs *slabs)
{
    uint8_t **list = g_new0(uint8_t *, max_slabs(slabs));
    charge_force(slabs->charge, max_slabs(slabs) * sizeof *list);
    list[0] = slabs->first;
    slabs->slabs = list;
}

/* Makes sure that the slab of this row exists. */
static PsStatus map_slab(PsSlabs *slabs, uint32_t number, PsError *error)
{
    size_t index = number >> slabs->shift;
    if (index && slabs->slabs == &slabs->first)
        make_list(slabs);
    if (slabs->slabs[index])
        return PS_OK;
    uint8_t *slab = pages_new(slab_size(slabs));
    if (!slab)
        return error_no_memory(error, slab_size(slabs));
    if (!slabs->grows_by_huge_pages)
        madvise(slab, slab_size(slabs), MADV_NOHUGEPAGE);
    if (!index) /* for the unfilled end of the last page, and for the kernel's page table */
        charge_force(slabs->charge, 2 * (size_t)getpagesize());
    slabs->slabs[index] = slab;
    return PS_OK;
}

static bool take_allowance(void)
{
    int n_left = n_allowances;
    while (n_left > 0 && !atomic_compare_exchange_weak(&n_allowances, &n_left, n_left - 1))
        continue;
    return n_left > 0;
}

static void choose_pages(PsSlabs *slabs, uint32_t number)
{
    size_t size = slabs_run_end(slabs, number) * slabs->row_size;
    if (slabs->grows_by_huge_pages || size <= HUGE_PAGE)
        return;
    slabs->has_allowance = size < LARGE_TABLE && take_allowance();
    slabs->grows_by_huge_pages = size >= LARGE_TABLE || slabs->has_allowance;
    if (slabs->grows_by_huge_pages)
        madvise(slabs->slabs[number >> slabs->shift], slab_size(slabs), MADV_HUGEPAGE);
}

/* How many bytes a table of this size may fetch ahead of its rows. */
static size_t max_ahead(size_t size)
{
    return size < LARGE_TABLE ? 0 : MIN(size / 64, 8 * HUGE_PAGE);
}

static void charge_ahead(PsSlabs *slabs)
{
    size_t ahead = max_ahead(slabs->end * slabs->row_size);
    if (ahead > slabs->charged_ahead)
        charge_force(slabs->charge, ahead - slabs->charged_ahead);
    slabs->charged_ahead = ahead;
}

static void add_owner(PsSlabs *slabs, unsigned stripe)
{
    if (slabs->n_runs == slabs->owners_size) {
        size_t more = slabs->owners_size / 4 + 128;
        slabs->owners = g_realloc(slabs->owners, slabs->owners_size += more);
        charge_force(slabs->charge, more);
    }
    slabs->owners[slabs->n_runs++] = (uint8_t)stripe;
}

static PsStatus begin_run(PsSlabs *slabs, unsigned stripe, uint32_t *numberp, PsError *error)
{
    LOCK(&slabs->lock);
    uint32_t number = MAX(slabs->end, 1);
    if (number >= slabs->max_rows)
        return error_set(error, PS_EXHAUSTED, "a shard holds at most %u rows of one table", slabs->max_rows);
    TRY(map_slab(slabs, number, error));
    TRY(change_map_reserve(&slabs->changes, number, slabs_run_end(slabs, number), slabs->charge, error));
    choose_pages(slabs, number);
    if (!slabs->end)
        add_owner(slabs, 0); /* of number 0, which stays without a row */
    add_owner(slabs, stripe);
    slabs->end = slabs_run_end(slabs, number);
    charge_ahead(slabs);
    *numberp = number;
    return PS_OK;
}

PsStatus slabs_add(PsSlabs *slabs, unsigned stripe, uint32_t *nextp, uint32_t *numberp, PsError *error)
{
    if (!*nextp || *nextp == slabs_run_end(slabs, *nextp - 1))
        TRY(begin_run(slabs, stripe, nextp, error));
    *numberp = (*nextp)++;
    return PS_OK;
}

void slabs_release_from(PsSlabs *slabs, uint32_t first)
{
    size_t page = (size_t)getpagesize(), offset = (first & ((1u << slabs->shift) - 1)) * slabs->row_size;
    offset = (offset + page - 1) / page * page;
    for (size_t index = first >> slabs->shift; index << slabs->shift < slabs->end; index++, offset = 0)
        if (offset < slab_size(slabs))
            madvise(slabs->slabs[index] + offset, slab_size(slabs) - offset, MADV_DONTNEED);
}

unsigned slabs_stripe_of(PsSlabs *slabs, uint32_t number)
{
    unsigned shift = slabs_run_shift(slabs, number);
    LOCK(&slabs->lock);
    return slabs->owners[(number >> shift) + ((size_t)shift << DOUBLING_SHIFT)];
}

/* A byte of the next huge page that is worth fetching ahead of the rows, or NULL. */
static uint8_t *claim_page_ahead(PsSlabs *slabs)
{
    uint32_t end = slabs->end, next = MAX(slabs->n_populated, end);
    if ((next - end) * slabs->row_size + HUGE_PAGE > slabs->charged_ahead || next >= slabs->max_rows ||
        map_slab(slabs, next, &(PsError){0}) != PS_OK)
        return NULL;
    slabs->n_populated = next + (uint32_t)(HUGE_PAGE / slabs->row_size);
    return slabs_row(slabs, next);
}

/* The next 2 MiB of small pages that rows have filled, or NULL. */
static uint8_t *claim_filled_pages(PsSlabs *slabs)
{
    if (slabs->collapsed_offset + HUGE_PAGE > slab_size(slabs)) {
        slabs->collapsing_slab++;
        slabs->collapsed_offset = 0;
    }
    size_t offset = slabs->collapsed_offset;
    if (slabs->collapsing_slab * slab_size(slabs) + offset + HUGE_PAGE > slabs->end * slabs->row_size)
        return NULL;
    slabs->collapsed_offset += HUGE_PAGE;
    return slabs->slabs[slabs->collapsing_slab] + offset;
}

void slabs_prepare_pages(PsSlabs *slabs)
{
    if (slabs->end * slabs->row_size < HUGE_PAGE)
        return;
    pthread_mutex_lock(&slabs->lock);
    uint8_t *ahead = slabs->grows_by_huge_pages ? claim_page_ahead(slabs) : NULL;
    uint8_t *filled = slabs->grows_by_huge_pages ? NULL : claim_filled_pages(slabs);
    pthread_mutex_unlock(&slabs->lock);
    if (ahead)
        madvise(ahead - (uintptr_t)ahead % (uintptr_t)getpagesize(), 1, MADV_POPULATE_WRITE);
    if (filled && madvise(filled, HUGE_PAGE, MADV_HUGEPAGE) == 0)
        madvise(filled, HUGE_PAGE, MADV_COLLAPSE);
}
