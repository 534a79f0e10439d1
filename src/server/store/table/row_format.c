#include "server/store/table/row_format.h"

PsLayout layout_of_variable(const PsDefinition *definition, const PsOptimizer *optimizer)
{
    PsLayout layout = {0};
    size_t width = definition->width;
    layout_add(&layout, "values", width ? definition->storage : definition->dtype, width);
    for (unsigned i = 0; i < MAX_STATES; i++)
        if (optimizer->layout & 1u << i)
            layout_add(&layout, optimizer->kind->states[i], PS_FLOAT32,
                       optimizer->kind->row_wise ? 1 : width);
    if (definition->expire_steps)
        layout_add(&layout, STEP_PLANE, PS_INT32, 1);
    if (definition->expire_seconds)
        layout_add(&layout, SECOND_PLANE, PS_INT32, 1);
    if (definition->max_rows)
        layout_add(&layout, TICK_PLANE, PS_INT32, 1);
    return layout;
}

PsRowFormat row_format_of(const PsDefinition *definition, const PsLayout *layout,
                          const PsInitializer *initializer)
{
    PsRowFormat format = {
        .initializer = initializer,
        .width = definition->width,
        .narrow = definition->storage == PS_BFLOAT16,
        .n_planes = layout->n_planes,
        .expires = definition_expires(definition),
    };
    size_t end = 0;
    for (size_t i = 0; i < layout->n_planes; i++) {
        format.offsets[i] = end;
        format.sizes[i] = plane_size(&layout->planes[i], 0);
        if (g_str_equal(layout->planes[i].name, STEP_PLANE))
            format.step_at = end;
        else if (g_str_equal(layout->planes[i].name, SECOND_PLANE))
            format.second_at = end;
        else if (g_str_equal(layout->planes[i].name, TICK_PLANE))
            format.tick_at = end;
        else if (i > 0)
            format.state_size += format.sizes[i];
        end += (format.sizes[i] + 3) / 4 * 4;
    }
    format.size = sizeof(PsRow) + end;
    return format;
}

/* Adds `noise`, below 2^16, and cuts the low bits off. What would become infinite is only cut. */
static uint16_t round_up_by(float value, uint32_t noise)
{
    uint32_t bits = (uint32_t)float_bits(value), raised = bits + noise;
    return (uint16_t)(((raised & 0x7f800000) == 0x7f800000 || float_fault(value) ? bits : raised) >> 16);
}

static uint16_t round_to_nearest(float value)
{
    bool nan = (float_bits(value) & 0x7fffffff) > 0x7f800000; /* plain storage takes any value */
    return round_up_by(value, 0x7fff + ((uint32_t)float_bits(value) >> 16 & 1)) | (nan ? 0x40 : 0);
}

void row_set(const PsRowFormat *format, PsRow *row, const float *values)
{
    if (!format->narrow)
        copy_values(row->planes, values, format->sizes[0]);
    for (size_t i = 0; format->narrow && i < format->width; i++)
        ((uint16_t *)row->planes)[i] = round_to_nearest(values[i]);
}

void row_get_initial(const PsRowFormat *format, int64_t id, float *values)
{
    initializer_fill(format->initializer, id, values, format->width);
    for (size_t i = 0; format->narrow && i < format->width; i++) {
        uint32_t bits = (uint32_t)round_to_nearest(values[i]) << 16;
        memcpy(&values[i], &bits, sizeof bits);
    }
}

void row_set_initial(const PsRowFormat *format, PsRow *row, float *scratch)
{
    initializer_fill(format->initializer, row->id, format->narrow ? (void *)scratch : row->planes,
                     format->width);
    if (format->narrow)
        row_set(format, row, scratch);
}

/* Rounds stochastically, so that an update too small for bfloat16 still counts on average. The noise is a
 * pure function (docs/tables.md). */
void row_update_narrow(const PsRowFormat *format, PsRow *row, const float *gradient, PsUpdater *updater,
                       float *scratch)
{
    size_t width = format->width;
    row_get(format, row, scratch);
    copy_values(scratch + width, row->planes + format->offsets[1], format->state_size);
    updater_apply(updater, &row->n_updates, scratch, width, gradient, width);
    copy_values(row->planes + format->offsets[1], scratch + width, format->state_size);

    uint64_t stream = hash_mix(initializer_stream(format->initializer, row->id) ^ row->n_updates), noise = 0;
    for (size_t i = 0; i < width; i++, noise >>= 16) {
        if (i % 4 == 0)
            noise = hash_mix(stream += GOLDEN_GAMMA);
        ((uint16_t *)row->planes)[i] = round_up_by(scratch[i], noise & 0xffff);
    }
}
