/* Bounds the frames that psd holds for the connections of one transport: answers that wait to leave, and for
 * tcp also frames that are being read or served. When the budget is full, a connection waits for its turn
 * before it takes its next frame. The service owns the budget, and any thread may use it. A holder belongs to
 * its connection, and one thread at a time uses it. */
#pragma once

#include "common/base/base.h"

typedef struct PsFrameBudget PsFrameBudget;

/* One connection's share of the budget. Set the first three fields, and zero the rest. */
typedef struct {
    PsFrameBudget *budget;
    /* Says that holder_may_take_frame() is worth another call. It runs on any thread with the budget's lock
     * held, and never after holder_clear(). */
    void (*wake)(void *object);
    void *object;

    /* Guarded by the budget's lock. */
    size_t held;
    GList holding_node, waiting_node;
    GQueue *waits_in; /* NULL unless it waits */
    bool has_turn, stalled;
    PsTime progressed_at;
} PsFrameHolder;

PsFrameBudget *frame_budget_new(size_t limit);
/* After all its holders are cleared. */
void frame_budget_free(PsFrameBudget *budget);
/* Finds the holders that have stalled. Call it a few times a second, on a clock that begins at 0. Returns the
 * bytes that all holders hold.
 */
size_t frame_budget_tick(PsFrameBudget *budget, PsTime now);

/* After false, the holder waits for its turn and is woken. A holder is `in_bulk` if its last frame was large.
 */
bool holder_may_take_frame(PsFrameHolder *holder, bool in_bulk);
/* Whether a holder whose last frame has not left may make another. After false it is not woken. */
bool holder_may_work_ahead(PsFrameHolder *holder);
/* Says how many bytes the holder holds now, and passes on its turn if it has one. */
void holder_hold(PsFrameHolder *holder, size_t size);
void holder_clear(PsFrameHolder *holder);
