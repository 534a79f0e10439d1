/* Where a table has been written lately, so that a cut passes over the rest. It stamps the latest epoch in
 * which any row was written, for each *group* of 8 row numbers and for each *span* of 512. It knows no
 * subscriber, so it has one size however many there are and however far they lag. Start from all zeros.
 *
 * The numbers lie in *sections* that double in size, so that the map grows without moving. Any thread may
 * mark and search the numbers that have been reserved. */
#pragma once

#include "server/base/budget.h"
#include "server/store/epoch.h"

#define GROUP_ROWS 8u
#define SPAN_ROWS 512u
#define N_MAP_SECTIONS 24

typedef struct {
    _Atomic uint32_t *sections[N_MAP_SECTIONS]; /* each has its groups' epochs, and then its spans' */
} PsChangeMap;

/* Makes room for the numbers from `first` up to `end`, which lie in one section and follow those reserved
 * before. One thread at a time. The owner releases the charge. */
PsStatus change_map_reserve(PsChangeMap *map, uint32_t first, uint32_t end, PsCharge *charge, PsError *error);
void change_map_clear(PsChangeMap *map);

static inline unsigned change_map_section_of(uint32_t number)
{
    return number < SPAN_ROWS ? 0 : g_bit_storage(number / SPAN_ROWS);
}

static inline uint32_t change_map_rows_in(unsigned section)
{
    return section ? SPAN_ROWS << (section - 1) : SPAN_ROWS;
}

/* The epochs of a number's group and span. */
typedef struct {
    _Atomic uint32_t *group, *span;
} PsMarks;

static inline PsMarks change_map_marks_of(const PsChangeMap *map, uint32_t number)
{
    unsigned section = change_map_section_of(number);
    uint32_t n_rows = change_map_rows_in(section), offset = number & (n_rows - 1);
    _Atomic uint32_t *groups = map->sections[section];
    return (PsMarks){groups + offset / GROUP_ROWS, groups + n_rows / GROUP_ROWS + offset / SPAN_ROWS};
}

/* With `owns_group`, all marks of the number's group are made under one lock, in rising epochs. */
void change_map_mark(PsChangeMap *map, uint32_t number, PsEpoch epoch, bool owns_group);
/* Raises the marks of the numbers from `first` up to `end` that are older than the epoch. */
void change_map_age(PsChangeMap *map, uint32_t first, uint32_t end, PsEpoch epoch);
/* The first number from `number` on that may have been written in the epoch `since` or later, or else `end`.
 */
uint32_t change_map_find(const PsChangeMap *map, uint32_t number, uint32_t end, PsEpoch since);
