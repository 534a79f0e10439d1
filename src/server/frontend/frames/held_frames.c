#include "server/frontend/frames/held_frames.h"

#include "common/base/copy.h"
#include "common/wire/frame.h"

#define MAX_HELD (8 * MIB)          /* by one connection */
#define MAX_HELD_BY_ALL (256 * MIB) /* beyond this, each may hold one frame */

typedef struct {
    GList node;
    PsItems *items;
    uint64_t cut;
    bool is_stamped;
    size_t size;
    uint8_t bytes[];
} PsHeldFrame;

void held_frames_init(PsHeldFrames *held, PsReplication *replication, PsBudget *budget, PsWaiter waiter)
{
    *held = (PsHeldFrames){
        .replication = replication, .charge = CHARGE(budget, MEMORY_STANDBY), .waiter = waiter};
}

static void drop_first(PsHeldFrames *held)
{
    g_autofree PsHeldFrame *frame = queue_shift(&held->frames);
    charge_refund(&held->charge, frame->size);
    held->replication->n_held -= frame->size;
}

void held_frames_clear(PsHeldFrames *held)
{
    waiter_cancel(&held->waiter);
    while (held->frames.length)
        drop_first(held);
}

static void stamp(const PsHeldFrames *held, uint8_t *frame, size_t size)
{
    uint64_t cut = held->replication->cut;
    memcpy(frame + size - sizeof(PsRecord) + offsetof(PsRecord, step), &cut, sizeof cut);
}

PsStatus held_frames_add(PsHeldFrames *held, PsItems *items, uint8_t *frame, size_t *sizep, bool is_stamped,
                         PsError *error)
{
    uint64_t cut = items_covering_cut(items);
    PsStatus status = held->frames.length
                          ? PS_PENDING
                          : items_await_cut(items, held->replication, cut, &held->waiter, error);
    if (status == PS_OK && is_stamped)
        stamp(held, frame, *sizep);
    if (status == PS_OK)
        return PS_OK;

    size_t size = *sizep;
    *sizep = 0;
    if (status != PS_PENDING)
        return status;
    PsHeldFrame *copy = g_malloc(sizeof *copy + size);
    *copy = (PsHeldFrame){.items = items, .cut = cut, .is_stamped = is_stamped, .size = size};
    copy_values(copy->bytes, frame, size);
    queue_append(&held->frames, &copy->node, copy);
    charge_force(&held->charge, size);
    held->replication->n_held += size;
    return PS_OK;
}

PsStatus held_frames_take(PsHeldFrames *held, uint8_t *out, size_t *sizep, PsError *error)
{
    const PsHeldFrame *frame = queue_first(&held->frames);
    if (!frame)
        return PS_PENDING;
    TRY(items_await_cut(frame->items, held->replication, frame->cut, &held->waiter, error));
    copy_values(out, frame->bytes, *sizep = frame->size);
    if (frame->is_stamped)
        stamp(held, out, frame->size);
    drop_first(held);
    return PS_OK;
}

bool held_frames_are_full(const PsHeldFrames *held)
{
    return held->charge.bytes >= MAX_HELD ||
           (held->frames.length && held->replication->n_held >= MAX_HELD_BY_ALL);
}
