#include "server/store/table/change_map.h"

static size_t size_of(unsigned section)
{
    return (change_map_rows_in(section) / GROUP_ROWS + change_map_rows_in(section) / SPAN_ROWS) *
           sizeof(uint32_t);
}

PsStatus change_map_reserve(PsChangeMap *map, uint32_t first, uint32_t end, PsCharge *charge, PsError *error)
{
    unsigned section = change_map_section_of(first);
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
static void raise_to(_Atomic uint32_t *mark, PsEpoch epoch)
{
    uint32_t old = atomic_load_explicit(mark, memory_order_relaxed);
    while (stamp_is_before(old, epoch) && !atomic_compare_exchange_weak(mark, &old, epoch_stamp(epoch)))
        continue;
}

void change_map_mark(PsChangeMap *map, uint32_t number, PsEpoch epoch, bool owns_group)
{
    PsMarks marks = change_map_marks_of(map, number);
    if (owns_group) /* the group is seldom in the cache, and a plain store does not wait for it */
        atomic_store_explicit(marks.group, epoch_stamp(epoch), memory_order_relaxed);
    else
        raise_to(marks.group, epoch);
    raise_to(marks.span, epoch);
}

void change_map_age(PsChangeMap *map, uint32_t first, uint32_t end, PsEpoch epoch)
{
    for (uint32_t number = first; number < end; number = (number | (GROUP_ROWS - 1)) + 1)
        change_map_mark(map, number, epoch, false);
}

uint32_t change_map_find(const PsChangeMap *map, uint32_t number, uint32_t end, PsEpoch since)
{
    if (!since)
        return MIN(number, end);
    while (number < end) {
        PsMarks marks = change_map_marks_of(map, number);
        uint32_t span_end = (number | (SPAN_ROWS - 1)) + 1;
        if (!stamp_is_before(*marks.span, since))
            for (; number < span_end; number = (number | (GROUP_ROWS - 1)) + 1)
                if (!stamp_is_before(*marks.group++, since))
                    return MIN(number, end);
        number = span_end;
    }
    return end;
}
