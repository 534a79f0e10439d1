/* The rows of one stripe that have been written since the standby's last cut. A standby's cuts are many and
 * small, and the change map would lead each to eight rows for one. The list is a shortcut: where it is not
 * complete, a cut goes by the map. Start from all zeros; the stripe locks it. */
#pragma once

#include "server/base/budget.h"
#include "server/store/epoch.h"

/* A row's first write in an epoch. */
typedef struct {
    uint32_t number, stamp;
} PsWrite;

typedef struct {
    PsWrite *writes; /* in the order of their epochs */
    uint32_t count, capacity;
    PsEpoch since; /* it has all the writes from this epoch on; 0 while it is not kept */
} PsWriteList;

/* Gives up what the list has, if it would grow beyond `most`. The table's charge pays for it. */
void write_list_add(PsWriteList *list, uint32_t number, PsEpoch now, uint32_t most, PsCharge *charge);
/* Moves the writes up to the epoch `last` into `taken`, an array of PsWrite. Returns whether those were all
 * from the epoch `first` on. From here on the list is kept. */
bool write_list_take(PsWriteList *list, PsEpoch first, PsEpoch last, PsEpoch now, GArray *taken);
/* It is no longer kept. */
void write_list_clear(PsWriteList *list, PsCharge *charge);
