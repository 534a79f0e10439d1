/* The operations of one link that have no answer yet, each in a numbered *slot*. The server keeps one receipt
 * for each slot, which makes resends safe (docs/protocol.md). A slot whose call has ended before the answer
 * came is an *orphan*. The link owns its slots. */
#pragma once

#include "client/core/call.h"

typedef struct {
    PsLeg *leg;        /* NULL for an orphan, and while the slot is free */
    uint64_t sequence; /* of the operation; 0 while the slot is free */
    uint32_t number;
    uint32_t first, count; /* the leg's units that the operation carries */
    uint32_t credit;       /* the bytes that it counts against the server's credit */
    bool in_region;        /* it was last sent with RECORD_IN_REGION */
    bool is_decoded;       /* its answer has been copied to the call's values */
    GList node;            /* in its leg's list, or among the free slots */
} PsSlot;

typedef struct {
    GPtrArray *all; /* by number */
    GQueue free;
    uint64_t last_sequence;
    size_t credit_used; /* by the payloads of writes */
    size_t n_orphans;
} PsSlots;

void slots_init(PsSlots *slots);
void slots_clear(PsSlots *slots);

static inline size_t slots_n_busy(const PsSlots *slots)
{
    return slots->all->len - slots->free.length;
}

/* Takes a slot for the leg's next units. */
PsSlot *slots_open(PsSlots *slots, PsLeg *leg);
/* Returns NULL unless the operation with this sequence number is still unanswered. */
PsSlot *slots_find(const PsSlots *slots, uint32_t number, uint64_t sequence);
/* Parts the slot from its leg. The slot stays busy until slots_close(). */
void slots_orphan(PsSlots *slots, PsSlot *slot);
void slots_close(PsSlots *slots, PsSlot *slot);

/* For a new channel: frees the orphans, and returns a record with the slot and sequence number of each
 * operation to resend, the latest first. */
GArray *slots_rewind(PsSlots *slots);
