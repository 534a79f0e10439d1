#include "server/engine/steps/gradient_set.h"

#include "common/base/copy.h"

/* What one operation has added. */
typedef struct {
    uint64_t serial;
    PsSelection selection;
    const float *values;
} PsAddition;

PsGradientSet *gradient_set_new(size_t size, uint64_t session)
{
    PsGradientSet *set = g_new(PsGradientSet, 1);
    *set = (PsGradientSet){.gradients = g_ptr_array_new_full((guint)size, (GDestroyNotify)gradient_unref),
                           .session = session};
    return set;
}

void gradient_set_free(PsGradientSet *set)
{
    item_remove(&set->item);
    g_ptr_array_unref(set->gradients);
    g_free(set);
}

static void image_addition(PsImage *image, PsAddition *addition)
{
    PsSelection *selection = &addition->selection;
    size_t ids_size = selection->n_ids * sizeof(int64_t), size = selection->n_elements * sizeof(float);
    IMAGE_NUMBER(image, addition->serial);
    IMAGE_NUMBER(image, selection->rows);
    IMAGE_NUMBER(image, selection->block);
    image_bytes(image, (const void **)&selection->ids, &ids_size);
    image_bytes(image, (const void **)&addition->values, &size);
    selection->n_ids = ids_size / sizeof(int64_t);
    selection->n_elements = size / sizeof(float);
}

static void save_addition(const void *object, PsImage *image)
{
    PsAddition addition = *(const PsAddition *)object;
    image_addition(image, &addition);
}

static size_t size_of(const PsSelection *selection)
{
    return sizeof(PsBlob) + selection->n_ids * sizeof(int64_t) + selection->n_elements * sizeof(float);
}

void gradient_set_note(PsGradientSet *set, uint64_t serial, const PsSelection *selection, const float *values)
{
    set->n_noted += size_of(selection);
    item_append(&set->item, size_of(selection), save_addition,
                &(PsAddition){.serial = serial, .selection = *selection, .values = values});
}

static void save(void *object, uint32_t index, PsImage *image)
{
    IMAGE_NUMBER(image, ((PsGradientSet *)object)->session);
}

typedef struct {
    PsGradientSet *set;
    uint64_t serial;
} PsListing;

static void note_listed(void *object, const PsSelection *selection, const float *values)
{
    const PsListing *listing = object;
    gradient_set_note(listing->set, listing->serial, selection, values);
}

static void renew(void *object)
{
    PsGradientSet *set = object;
    set->n_noted = 0;
    for (size_t i = 0; i < set->gradients->len; i++) {
        const PsGradient *gradient = set->gradients->pdata[i];
        gradient_list(gradient, note_listed, &(PsListing){set, gradient_part(gradient)->serial});
    }
}

static void count_listed(void *sizep, const PsSelection *selection, const float *values)
{
    *(size_t *)sizep += size_of(selection);
}

static bool is_bloated(const void *object)
{
    const PsGradientSet *set = object;
    size_t size = MIB / 2;
    for (size_t i = 0; i < set->gradients->len && set->n_noted > 2 * size; i++)
        gradient_list(set->gradients->pdata[i], count_listed, &size);
    return set->n_noted > 2 * size;
}

void gradient_set_add(PsGradientSet *set, PsItems *items, PsGradient *gradient)
{
    static const PsItemOps item_ops = {
        .kind = ITEM_GRADIENTS, .save = save, .renew = renew, .is_bloated = is_bloated};
    if (!set->item.items)
        item_add(&set->item, items, &item_ops, set);
    gradient_empty(gradient);
    g_ptr_array_add(set->gradients, gradient_ref(gradient));
}

void gradient_set_close(PsGradientSet *set)
{
    set->cost = 0;
    for (size_t i = 0; i < set->gradients->len; i++)
        set->cost += gradient_cost(set->gradients->pdata[i]);
}

/* ---- At a takeover ---- */

PsGradientSet *gradient_set_expect(PsReplica *replica, uint64_t id, uint64_t session)
{
    PsGradientSet *set = gradient_set_new(0, session);
    PsItemCopy *copy = replica_find(replica, ITEM_GRADIENTS, id);
    if (copy)
        copy->object = set;
    else if (id)
        replica_spoil(replica);
    return set;
}

uint64_t gradient_set_session_of(const PsItemCopy *copy)
{
    PsImage image = copy_image(copy, 0);
    return image_number(&image, 0, UINT64_MAX);
}

/* An alteration may have given the table another width since the rows were sent. New columns get no gradient.
 */
static PsStatus add_rows(PsGradient *gradient, PsPart *table, const PsAddition *addition, PsError *error)
{
    PsSelection selection = addition->selection;
    size_t sent_width = selection.n_elements / selection.n_ids, width = table->definition.width;
    if (sent_width == width)
        return gradient_add(gradient, table, &selection, addition->values, error);
    g_autofree float *row = g_new0(float, width);
    for (size_t i = 0; i < addition->selection.n_ids; i++) {
        selection =
            (PsSelection){.rows = true, .ids = addition->selection.ids + i, .n_ids = 1, .n_elements = width};
        memcpy(row, addition->values + i * sent_width, MIN(sent_width, width) * sizeof(float));
        TRY(gradient_add(gradient, table, &selection, row, error));
    }
    return PS_OK;
}

static PsStatus add_again(PsGradient *gradient, PsPart *part, const PsAddition *addition, PsError *error)
{
    PsSelection selection = addition->selection;
    TRY(part_locate(part, &selection, error));
    if (selection.rows)
        return selection.n_ids ? add_rows(gradient, part, addition, error) : PS_OK;
    size_t size = selection.n_elements * sizeof(float);
    TRY(check_value_size(addition->selection.n_elements * sizeof(float), size, error));
    float *place = gradient_claim(gradient, &selection);
    if (!place)
        return gradient_add(gradient, part, &selection, addition->values, error);
    copy_values(place, addition->values, size);
    return PS_OK;
}

/* `added` maps parts to the gradients that the set has. */
static PsStatus find_gradient(PsGradientSet *set, PsItems *items, PsPart *part, GHashTable *buffers,
                              GHashTable *added, PsGradient **gradientp, PsError *error)
{
    if ((*gradientp = g_hash_table_lookup(added, part)))
        return PS_OK;
    PsGradient *buffer = g_hash_table_lookup(buffers, part);
    if (buffer)
        *gradientp = gradient_ref(buffer);
    else
        TRY(gradient_new(part, gradientp, error));
    gradient_set_add(set, items, *gradientp);
    g_hash_table_insert(added, part, *gradientp);
    gradient_unref(*gradientp);
    return PS_OK;
}

PsStatus gradient_set_load(const PsItemCopy *copy, PsItems *items, GHashTable *buffers, PsError *error)
{
    PsGradientSet *set = copy->object;
    g_autoptr(GHashTable) added = g_hash_table_new(NULL, NULL);
    for (uint32_t index = 1; index < copy->images->len; index++) {
        PsAddition addition = {0};
        PsImage image = copy_image(copy, index);
        image_addition(&image, &addition);
        PsPart *part = replica_object(copy->replica, ITEM_PART, addition.serial);
        if (!part || !part_takes_gradients(part)) /* it has been dropped since, or has lost its optimizer */
            continue;
        PsGradient *gradient = NULL;
        TRY(find_gradient(set, items, part, buffers, added, &gradient, error));
        TRY(add_again(gradient, part, &addition, error));
    }
    gradient_set_close(set);
    return PS_OK;
}
