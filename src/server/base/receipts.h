/* Exactly-once: the outcomes of operations that are done, so that a repeat is answered and not run again.
 *
 * A caller finds its receipt in one of two ways. libpsclient puts each operation in a numbered *slot*, with a
 * rising sequence number, and uses the slot again only when it has the answer. So one receipt for each slot
 * is enough. Other callers cannot acknowledge answers. They give a *name*, such as a request id or a
 * checkpoint's ticket, and the owner has those receipts forgotten by age or by number.
 *
 * Receipts count against the memory budget. The owner locks them. */
#pragma once

#include "server/base/items.h"

/* What must have happened before an operation that is done may be answered. All zeros is nothing. */
typedef struct {
    uint64_t n_updates; /* the job has applied so many sync steps since the server started */
} PsMilestone;

static inline bool milestone_is_set(PsMilestone milestone)
{
    return milestone.n_updates > 0;
}

typedef struct {
    PsStatus status;
    int64_t step;
    PsMilestone answerable;
    const void *payload; /* of a failure, its message */
    size_t size;
} PsOutcome;

typedef struct {
    uint64_t sequence;
    bool is_done;
    PsOutcome outcome; /* once it is done; the payload is the receipt's own copy */
    void *parked;      /* for the owner: the operation, while it waits */
} PsReceipt;

typedef struct PsReceipts PsReceipts;

PsReceipts *receipts_new(PsBudget *budget);
void receipts_free(PsReceipts *receipts);

/* Marks a receipt as done. */
void receipts_keep(PsReceipts *receipts, PsReceipt *receipt, const PsOutcome *outcome);

/* What is read lies in the image. */
void image_outcome(PsImage *image, PsOutcome *outcome);

/* ---- By slot. A receipt stays where it is until the next receipts_claim_slot(). ---- */

/* A higher sequence number than the slot's last acknowledges that one. `*receiptp` is NULL for a late copy of
 * an acknowledged operation. */
PsStatus receipts_claim_slot(PsReceipts *receipts, uint32_t slot, uint64_t sequence, PsReceipt **receiptp,
                             PsError *error);
/* NULL beyond the last slot that was claimed. */
PsReceipt *receipts_slot(const PsReceipts *receipts, uint32_t slot);

/* ---- By name ---- */

/* NULL if there is none. */
const PsOutcome *receipts_find(const PsReceipts *receipts, const char *name);
/* Fails unless the budget has room for a receipt of this name. Ask before running the operation. */
PsStatus receipts_check_room(const PsReceipts *receipts, const char *name, PsError *error);
/* There must be none of this name. Unless `items` is NULL, it is one of that job's, as an ITEM_REQUEST_ID. */
void receipts_add(PsReceipts *receipts, const char *name, PsTime now, const PsOutcome *outcome,
                  PsItems *items);
/* Reads such an item's image. Free the name, which is returned. */
char *receipt_read_named(PsImage *image, PsOutcome *outcome);
/* Changes the outcome of the one with this name, if there is one. */
void receipts_amend(PsReceipts *receipts, const char *name, const PsOutcome *outcome);
/* Forgets those that were added before that time, except the newest `n_kept`. */
void receipts_forget(PsReceipts *receipts, PsTime before, size_t n_kept);

/* The outcome of an operation that has no payload but its failure's message, which it points to. */
PsOutcome outcome_of(PsStatus status, const PsError *error);
/* Returns the status, and sets `error` if that is a failure. */
PsStatus outcome_report(const PsOutcome *outcome, PsError *error);
