#include "server/store/table/change_map.h"

static unsigned section_of(uint32_t number)
{
    return number < SPAN_ROWS ? 0 : g_bit_storage(number / SPAN_ROWS);
}

static uint32_t rows_in(unsigned section)
{
    return section ? SPAN_ROWS << (section - 1) : SPAN_ROWS;
}

static size_t size_of(unsigned section)
{
    return (rows_in(section) / GROUP_ROWS + rows_in(section) / SPAN_ROWS) * sizeof(uint32_t);
}

/* The epochs of a number's group and span. */
typedef struct {
    _Atomic uint32_t *group, *span;
} PsMarks;

static PsMarks marks_of(const PsChangeMap *map, uint32_t number)
{
    unsigned section = section_of(number);
    uint32_t n_rows = rows_in(section), offset = number & (n_rows - 1);
    _Atomic uint32_t *groups = map->sections[section];
    return (PsMarks){groups + offset / GROUP_ROWS, groups + n_rows / GROUP_ROWS + offset / SPAN_ROWS};
}

PsStatus change_map_reserve(PsChangeMap *map, uint32_t first, uint32_t end, PsCharge *charge, PsError *error)
{
    unsigned section = section_of(first);
    if (!map->sections[section] && !(map->sections[section] = pages_new(size_of(section))))
        return error_no_memory(error, size_of(section));
    size_t n_spans = (end - 1) / SPAN_ROWS + 1 - (first > 1 ? (first - 1) / SPAN_ROWS + 1 : 0);
    if (n_spans)
        charge_force(charge, n_spans * size_of(0));
    return PS_OK;
}

void change_map_clear(PsChangeMap *map)
{
    for (unsigned section = 0; section < N_MAP_SECTIONS; section++)
        pages_free(g_steal_pointer(&map->sections[section]), size_of(section));
}

/* Stripes share groups and spans, and one's writer may be an epoch ahead of another's. */
static void raise_to(_Atomic uint32_t *mark, uint32_t epoch)
{
    uint32_t old = atomic_load_explicit(mark, memory_order_relaxed);
    while (old < epoch && !atomic_compare_exchange_weak(mark, &old, epoch))
        continue;
}

void change_map_mark(PsChangeMap *map, uint32_t number, uint32_t epoch)
{
    PsMarks marks = marks_of(map, number);
    raise_to(marks.group, epoch);
    raise_to(marks.span, epoch);
}

uint32_t change_map_find(const PsChangeMap *map, uint32_t number, uint32_t end, uint32_t since)
{
    while (number < end) {
        PsMarks marks = marks_of(map, number);
        uint32_t span_end = (number | (SPAN_ROWS - 1)) + 1;
        if (*marks.span >= since)
            for (; number < span_end; number = (number | (GROUP_ROWS - 1)) + 1)
                if (*marks.group++ >= since)
                    return MIN(number, end);
        number = span_end;
    }
    return end;
}
