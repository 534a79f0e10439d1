/* Bounds the frames that wait to leave over gRPC, which are psd's own memory and outside gRPC's quota. When
 * the budget is full, a stream waits for its turn before it makes its next frame. The gRPC server owns the
 * budget, and any thread may use it. A sender belongs to its stream, and one thread at a time uses it. */
#pragma once

#include "common/base/base.h"

typedef struct PsSendBudget PsSendBudget;

/* One stream's share of the budget. Set the first three fields, and zero the rest. */
typedef struct {
    PsSendBudget *budget;
    /* Says that sender_may_make_frame() is worth another call. It runs on any thread with the budget's lock
     * held, and never after sender_clear(). */
    void (*wake)(void *object);
    void *object;

    /* Guarded by the budget's lock. */
    size_t held;
    GList holding_node, waiting_node;
    GQueue *waits_in; /* NULL unless it waits */
    bool has_turn, stalled;
    PsTime progressed_at;
} PsSender;

PsSendBudget *send_budget_new(size_t limit);
/* After all its senders are cleared. */
void send_budget_free(PsSendBudget *budget);
/* Finds the senders that have stalled. Call it a few times a second, on a clock that begins at 0. Returns the
 * bytes that all senders hold.
 */
size_t send_budget_tick(PsSendBudget *budget, PsTime now);

/* After false, the sender waits for its turn and is woken. A sender is `in_bulk` if its last frame was large.
 */
bool sender_may_make_frame(PsSender *sender, bool in_bulk);
/* Whether a sender whose last frame has not left may make another. After false it is not woken. */
bool sender_may_work_ahead(PsSender *sender);
/* Says how many bytes the sender holds now, and passes on its turn if it has one. */
void sender_hold(PsSender *sender, size_t size);
void sender_clear(PsSender *sender);
