#include "server/store/dense/dense_gradient.h"

#include "common/wire/frame_buffer.h"
#include "server/store/dense/dense.h"

/* So many values lie in the buffer itself, which saves a cache miss for each trainer and small variable. */
#define MAX_INLINE 1024

typedef struct {
    const PsDense *dense;
    float *values; /* the block in place p begins at p * BLOCK_ELEMENTS */
    bool sent[];   /* by place; inline values follow */
} PsDenseGradient;

static size_t head_size(const PsDense *dense)
{
    return sizeof(PsDenseGradient) + ((size_t)dense->n_blocks + 15) / 16 * 16;
}

static size_t size_of_buffer(const void *storage)
{
    const PsDense *dense = storage;
    return head_size(dense) + (dense->n_elements <= MAX_INLINE ? dense->n_elements * sizeof(float) : 0);
}

static PsStatus init(void *buffer, void *storage, PsCharge *charge, PsError *error)
{
    PsDenseGradient *gradient = buffer;
    const PsDense *dense = gradient->dense = storage;
    if (dense->n_elements <= MAX_INLINE) {
        gradient->values = (float *)((uint8_t *)buffer + head_size(dense));
        return PS_OK;
    }
    size_t size = dense->n_elements * sizeof(float);
    TRY(charge_add(charge, size, error));
    gradient->values = pages_new(size);
    return gradient->values ? PS_OK : error_no_memory(error, size);
}

static void clear(void *buffer)
{
    PsDenseGradient *gradient = buffer;
    if (gradient->values && gradient->dense->n_elements > MAX_INLINE)
        pages_free(gradient->values, gradient->dense->n_elements * sizeof(float));
}

static void empty(void *buffer)
{
    PsDenseGradient *gradient = buffer;
    memset(gradient->sent, 0, gradient->dense->n_blocks);
}

static float *claim(void *buffer, const PsSelection *selection)
{
    PsDenseGradient *gradient = buffer;
    if (gradient->sent[selection->place])
        return NULL;
    gradient->sent[selection->place] = true;
    return gradient->values + selection->place * BLOCK_ELEMENTS;
}

/* For a block that was sent before in this step; claim() takes the first send. */
static PsStatus add(void *buffer, void *dense, const PsSelection *selection, const float *values,
                    PsError *error)
{
    PsDenseGradient *gradient = buffer;
    vector_add(gradient->values + selection->place * BLOCK_ELEMENTS, values, 1, selection->n_elements);
    return PS_OK;
}

static void list(const void *buffer, PsGradientViewer view, void *object)
{
    const PsDenseGradient *gradient = buffer;
    const PsDense *dense = gradient->dense;
    for (uint32_t place = 0; place < dense->n_blocks; place++) {
        PsSelection selection = {.block = dense->blocks[place].number,
                                 .n_elements = dense_block_elements(dense, place)};
        if (gradient->sent[place])
            view(object, &selection, gradient->values + place * BLOCK_ELEMENTS);
    }
}

static void plan(void *storage, PsMerge *merge)
{
    merge->n_pieces = ((PsDense *)storage)->n_blocks;
}

static PsStatus apply(void *storage, const PsMerge *merge, uint32_t place, PsUpdater *updater,
                      PsWaiter *waiter, PsError *error)
{
    PsDense *dense = storage;
    TRY(dense_await_write(dense, place, waiter));
    size_t count = dense_block_elements(dense, place);
    /* A large sum is made apart, where it stays in cache and need not be written back. */
    g_autoptr(PsFrameBuffer) apart = count > MAX_INLINE && merge->n_terms > 1 ? frame_buffer_take() : NULL;
    float *sum = NULL, weight = 1; /* the sum so far is `sum` times `weight` */
    for (const PsTerm *term = merge->terms; term < merge->terms + merge->n_terms; term++) {
        const PsDenseGradient *gradient = term->buffer;
        float *values = gradient->values + place * BLOCK_ELEMENTS;
        if (!gradient->sent[place])
            continue;
        if (!sum) {
            sum = values;
            weight = term->weight;
            continue;
        }
        if (apart && sum != (float *)apart) {
            vector_add_pair((float *)apart, sum, weight, values, term->weight, count);
            sum = (float *)apart;
        } else {
            vector_scale(sum, weight, 1, count);
            vector_add(sum, values, term->weight, count);
        }
        weight = 1;
    }
    if (!sum)
        return PS_OK;
    vector_scale(sum, weight, 1, count);
    vector_scale(sum, merge->scale, merge->divisor, count);
    dense_update(dense, place, sum, updater);
    return PS_OK;
}

const PsGradientOps dense_gradients = {
    .size = size_of_buffer,
    .init = init,
    .clear = clear,
    .empty = empty,
    .claim = claim,
    .add = add,
    .list = list,
    .plan = plan,
    .apply = apply,
};
