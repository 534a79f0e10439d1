#include "server/store/gradient.h"

PsStatus gradient_new(PsPart *part, PsGradient **gradientp, PsError *error)
{
    size_t size = part->dense ? part->dense->n_elements * sizeof(float) : 0;
    PsGradient *gradient = g_new(PsGradient, 1);
    *gradient = (PsGradient){.n_refs = 1, .part = part_ref(part), .charge = {part->charge.budget}};
    PsStatus status = charge_add(&gradient->charge, sizeof *gradient + size, error);
    if (status == PS_OK && part->dense) {
        gradient->sent = g_new0(bool, part->dense->n_blocks + 1);
        gradient->values = pages_new(size);
        status = gradient->values ? PS_OK : error_no_memory(error, size);
    }
    if (status != PS_OK) {
        gradient_unref(gradient);
        return error_prefix(error, "no room for this trainer's gradient");
    }
    *gradientp = gradient;
    return PS_OK;
}

PsGradient *gradient_ref(PsGradient *gradient)
{
    gradient->n_refs++;
    return gradient;
}

void gradient_unref(PsGradient *gradient)
{
    if (--gradient->n_refs)
        return;
    if (gradient->part->dense)
        pages_free(gradient->values, gradient->part->dense->n_elements * sizeof(float));
    else
        g_free(gradient->values);
    g_free(gradient->sent);
    id_map_clear(&gradient->ids);
    charge_release(&gradient->charge);
    part_unref(gradient->part);
    g_free(gradient);
}

void gradient_empty(PsGradient *gradient)
{
    if (gradient->part->dense)
        memset(gradient->sent, 0, gradient->part->dense->n_blocks);
    id_map_empty(&gradient->ids);
    gradient->n_checked = 0;
}

static void accumulate(float *sum, bool first, const float *values, size_t count)
{
    if (first)
        copy_values(sum, values, count * sizeof(float));
    else
        vector_add(sum, values, 1, count);
}

void gradient_add_block(PsGradient *gradient, uint32_t place, const float *values)
{
    accumulate(gradient->values + place * BLOCK_ELEMENTS, !gradient->sent[place], values,
               dense_block_elements(gradient->part->dense, place));
    gradient->sent[place] = true;
}

/* With `promised`, the budget is not asked. */
static PsStatus reserve_rows(PsGradient *gradient, size_t n_more, bool promised, PsError *error)
{
    size_t n_ids = gradient->ids.n_ids + n_more, row_size = gradient->part->definition.width * sizeof(float);
    if (n_ids <= gradient->ids.capacity)
        return PS_OK;
    size_t capacity = id_map_capacity_for(n_ids);
    size_t cost = (capacity - gradient->ids.capacity) * (row_size + ID_MAP_BYTES_PER_ID);
    if (!promised && budget_check(gradient->charge.budget, cost, error) != PS_OK)
        return error_prefix(error, "no room for this step's row gradients");
    float *values = g_try_realloc_n(gradient->values, capacity, row_size);
    gradient->values = values ?: gradient->values;
    if (!values || !id_map_reserve(&gradient->ids, n_ids))
        return error_no_memory(error, cost);
    charge_force(&gradient->charge, cost);
    return PS_OK;
}

static void add_rows(PsGradient *gradient, const int64_t *ids, size_t n_ids, const float *rows)
{
    size_t width = gradient->part->definition.width;
    for (size_t i = 0; i < n_ids; i++) {
        uint32_t number = 0;
        bool first = id_map_add(&gradient->ids, ids[i], &number);
        accumulate(gradient->values + number * width, first, rows + i * width, width);
    }
}

PsStatus gradient_add_rows(PsGradient *gradient, const int64_t *ids, size_t n_ids, const float *rows,
                           PsError *error)
{
    TRY(reserve_rows(gradient, n_ids, false, error));
    add_rows(gradient, ids, n_ids, rows);
    /* Batches that fit one by one may not fit together. In a nearly full table the check looks every id up,
     * so it is repeated only when they have grown by an eighth. */
    if (gradient->ids.n_ids <= gradient->n_checked + gradient->n_checked / 8)
        return PS_OK;
    TRY(table_check_room(gradient->part->table, gradient->ids.ids, gradient->ids.n_ids, error));
    gradient->n_checked = gradient->ids.n_ids;
    return PS_OK;
}

/* What a step makes of its terms: each times its weight, summed, times `scale`, over `divisor`. */
typedef struct {
    const PsTerm *terms;
    size_t n_terms;
    bool weighted;
    float scale, divisor;
    PsUpdater updater;
} PsMerge;

static float weight_of(const PsMerge *merge, size_t term)
{
    return merge->weighted ? merge->terms[term].weight : 1;
}

static void apply_block(PsMerge *merge, PsDense *dense, uint32_t place)
{
    size_t count = dense_block_elements(dense, place);
    float *sum = NULL;
    for (size_t i = 0; i < merge->n_terms; i++) {
        PsGradient *gradient = merge->terms[i].gradient;
        float *values = gradient->values + place * BLOCK_ELEMENTS;
        if (gradient->sent[place] && sum)
            vector_add(sum, values, weight_of(merge, i), count);
        else if (gradient->sent[place])
            vector_scale(sum = values, weight_of(merge, i), 1, count);
    }
    if (!sum)
        return;
    vector_scale(sum, merge->scale, merge->divisor, count);
    dense_update(dense, place, sum, &merge->updater);
}

static PsStatus apply_rows(PsMerge *merge, PsTable *table, size_t width, PsError *error)
{
    PsGradient *sum = merge->terms[0].gradient;
    for (size_t i = 0; i < merge->n_terms; i++) {
        PsGradient *gradient = merge->terms[i].gradient;
        vector_scale(gradient->values, weight_of(merge, i), 1, gradient->ids.n_ids * width);
        if (gradient == sum)
            continue;
        TRY(reserve_rows(sum, gradient->ids.n_ids, true, error));
        add_rows(sum, gradient->ids.ids, gradient->ids.n_ids, gradient->values);
    }
    vector_scale(sum->values, merge->scale, merge->divisor, sum->ids.n_ids * width);
    return table_update(table, sum->ids.ids, sum->ids.n_ids, sum->values, &merge->updater, error);
}

PsStatus gradient_apply(const PsTerm *terms, size_t n_terms, float total_weight, size_t *n_overflowsp,
                        PsError *error)
{
    PsPart *part = terms[0].gradient->part;
    bool mean = part->definition.reduce == PS_REDUCE_MEAN;
    if ((mean && total_weight == 0) || part_enter(part, error) != PS_OK)
        return PS_OK;
    G_GNUC_UNUSED g_autoptr(PsEntered) entered = part;
    PsMerge merge = {terms, n_terms, mean, (float)part->definition.scale, mean ? total_weight : 1};
    PsOptimizer optimizer = part_optimizer(part);
    updater_init(&merge.updater, &optimizer);
    if (part->table)
        TRY(apply_rows(&merge, part->table, part->definition.width, error));
    for (uint32_t place = 0; part->dense && place < part->dense->n_blocks; place++)
        apply_block(&merge, part->dense, place);
    *n_overflowsp += merge.updater.n_overflows;
    return PS_OK;
}
