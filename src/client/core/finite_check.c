#include "client/core/finite_check.h"

#include "client/core/leg.h"
#include "common/base/vector.h"
#include "common/wire/frame_buffer.h"

#define MAX_CHECKED (4 * MIB) /* of the caller's values; a larger call is not worth a second pass */

/* No sum of products of values below this overflows, nor does their rounding to bfloat16. */
#define HARMLESS 0x1p48f

static size_t count_values(const PsCall *call)
{
    if (!call->plan)
        return call->variable->n_elements;
    return (call->bags ? call->bags->n_bags : call->plan->n_ids) * call->plan->width;
}

/* Looks at the operation as its shard would get it, after repeated ids are summed and values are rounded. */
static bool has_fault(const PsLeg *leg, uint32_t first, uint32_t count)
{
    g_autoptr(PsFrameBuffer) frame = frame_buffer_take(), wide = frame_buffer_take();
    PsFrameWriter out;
    frame_writer_init(&out, frame);
    const uint8_t *payload = frame_payload(&out);
    PsRecord record = {0};
    leg_encode(leg, first, count, false, &record, &out);
    size_t ids_size = leg->call->plan ? count * sizeof(int64_t) : 0;
    bool narrow = record.flags & RECORD_BFLOAT16;
    size_t n_values = (record.size - ids_size) / (narrow ? sizeof(uint16_t) : sizeof(float));
    if (narrow)
        vector_widen((float *)wide, (const uint16_t *)(payload + ids_size), n_values);
    return vector_find_fault((const float *)(narrow ? wide : payload + ids_size), n_values) < n_values;
}

void finite_check_apply(PsCall *call)
{
    if (call->op == OP_DELETE_ROWS || !call_can_apply_in_part(call) || !call->variable->trainable ||
        count_values(call) > MAX_CHECKED / sizeof(float))
        return;
    if (vector_is_within(call->values, count_values(call), HARMLESS) &&
        (!call->bags || vector_is_within(call->bags->terms.factors, call->bags->n_ids, HARMLESS)))
        return;
    for (const PsLeg *leg = call->legs; leg < call->legs + call->n_legs; leg++) {
        for (uint32_t first = leg->first, count = 0; first < leg->end; first += count) {
            count = MIN(call_units_per_operation(call), leg->end - first);
            if (!has_fault(leg, first, count))
                continue;
            call->legs[0] =
                (PsLeg){.call = call, .link = leg->link, .first = first, .next = first, .end = first + count};
            call->n_legs = 1;
            call->flags |= RECORD_FINITE;
            return;
        }
    }
}
