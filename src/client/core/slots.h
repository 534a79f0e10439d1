/* The operations of one link that have no answer yet, each in a numbered *slot*. The server keeps one receipt
 * for each slot, which makes resends safe (see docs/protocol.md). Its link owns it. */
#pragma once

#include "client/core/call.h"

typedef struct {
    PsLeg *leg;        /* NULL once its call has ended: the slot then only waits for the answer */
    uint64_t sequence; /* 0 while it is free */
    uint32_t number;
    uint32_t first, count; /* the leg's units */
    uint32_t credit;
    GList node; /* in its leg's list, or among the free */
} PsSlot;

typedef struct {
    GPtrArray *slots;
    GQueue free;
    uint64_t last_sequence;
    size_t credit_used; /* by the payloads of writes */
    size_t n_orphans;   /* slots whose call has ended */
} PsWindow;

void window_init(PsWindow *window);
void window_clear(PsWindow *window);

static inline size_t window_n_busy(const PsWindow *window)
{
    return window->slots->len - window->free.length;
}

/* Takes a slot for the leg's next units. */
PsSlot *window_open(PsWindow *window, PsLeg *leg);
/* NULL unless that very operation is unanswered. */
PsSlot *window_find(const PsWindow *window, uint32_t number, uint64_t sequence);
void window_orphan(PsWindow *window, PsSlot *slot);
void window_close(PsWindow *window, PsSlot *slot);

/* After a break: frees the orphans, and returns a record with the slot and sequence number of each other
 * operation, the latest first. */
GArray *window_rewind(PsWindow *window);
