/* Where a table has been written lately, so that a cut passes over the rest. It keeps the latest epoch in which
 * any row was written, for each *group* of 8 row numbers and for each *span* of 512. It knows no subscriber, so
 * it has one size however many there are and however far they lag. Start from all zeros.
 *
 * The numbers lie in *sections* that double in size, so that the map grows without moving. Any thread may mark
 * and search the numbers that have been reserved. */
#pragma once

#include "server/base/budget.h"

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

void change_map_mark(PsChangeMap *map, uint32_t number, uint32_t epoch);
/* The first number from `number` on that may have been written in the epoch `since` or later, or else `end`. */
uint32_t change_map_find(const PsChangeMap *map, uint32_t number, uint32_t end, uint32_t since);
