#include "server/engine/mail/collective.h"

#include <math.h>

struct PsCollective {
    PsCharge charge;
    PsTerms terms;
    uint32_t first_rank;
    GPtrArray *shares;  /* by rank, the values or NULL; NULL itself once they are combined */
    GHashTable *unread; /* the ranks */
    uint8_t *result;
    PsError failure;
    uint64_t key;
    PsItem item; /* each rank's image is the one after that number */
};

/* ---- For a standby ---- */

/* Values of the collective's size, or NULL. They are read into memory of their own. */
static void image_values(PsImage *image, const PsCollective *collective, uint8_t **valuesp)
{
    if (!image_number(image, *valuesp != NULL, true))
        return;
    const void *values = *valuesp;
    size_t size = terms_size(&collective->terms);
    image_bytes(image, &values, &size);
    if (image_is_read(image))
        *valuesp = memcpy(g_malloc0(terms_size(&collective->terms) + 1), values,
                          MIN(size, terms_size(&collective->terms)));
}

static void image_collective(PsImage *image, PsCollective *collective, bool *is_combinedp)
{
    PsTerms *terms = &collective->terms;
    IMAGE_NUMBER(image, collective->key);
    IMAGE_NUMBER(image, terms->kind);
    IMAGE_UP_TO(image, terms->dtype, UINT8_MAX);
    IMAGE_NUMBER(image, terms->count);
    IMAGE_NUMBER(image, terms->root);
    if (image_is_read(image) && terms_check(terms, &(PsError){0}) != PS_OK) {
        *terms = (PsTerms){0};
        *image->is_badp = true;
    }
    IMAGE_NUMBER(image, collective->first_rank);
    image_error(image, &collective->failure);
    IMAGE_NUMBER(image, *is_combinedp);
    image_values(image, collective, &collective->result);
}

static void save(void *object, uint32_t index, PsImage *image)
{
    PsCollective *collective = object;
    if (!index) {
        image_collective(image, collective, &(bool){!collective->shares});
        return;
    }
    uint32_t rank = index - 1;
    uint8_t *share =
        collective->shares && rank < collective->shares->len ? collective->shares->pdata[rank] : NULL;
    image_number(image, g_hash_table_contains(collective->unread, GUINT_TO_POINTER(rank)), true);
    image_values(image, collective, &share);
}

static void touch_rank(void *rank, void *same, void *collective)
{
    item_touch(&((PsCollective *)collective)->item, GPOINTER_TO_UINT(rank) + 1);
}

static void renew(void *object)
{
    PsCollective *collective = object;
    g_hash_table_foreach(collective->unread, touch_rank, collective);
    for (uint32_t rank = 0; collective->shares && rank < collective->shares->len; rank++)
        item_touch(&collective->item, rank + 1);
}

PsCollective *collective_load(PsBudget *budget, PsItems *items, const PsItemCopy *copy, uint64_t *keyp)
{
    PsCollective *collective = collective_new(budget, items, 0);
    bool is_combined = false;
    PsImage image = copy_image(copy, 0);
    image_collective(&image, collective, &is_combined);
    for (uint32_t index = 1; index < copy->images->len; index++) {
        image = copy_image(copy, index);
        if (image_number(&image, 0, true))
            g_hash_table_add(collective->unread, GUINT_TO_POINTER(index - 1));
        uint8_t *share = NULL;
        image_values(&image, collective, &share);
        g_ptr_array_add(collective->shares, share);
        charge_force(&collective->charge, share ? terms_size(&collective->terms) : 0);
    }
    if (is_combined && (collective->result || collective->failure.status != PS_OK))
        g_clear_pointer(&collective->shares, g_ptr_array_unref);
    *keyp = collective->key;
    return collective;
}

/* ---- The round ---- */

PsCollective *collective_new(PsBudget *budget, PsItems *items, uint64_t key)
{
    static const PsItemOps item_ops = {.kind = ITEM_ROUND, .save = save, .renew = renew};
    PsCollective *collective = g_new(PsCollective, 1);
    *collective = (PsCollective){.charge = CHARGE(budget, MEMORY_CLIENTS),
                                 .shares = g_ptr_array_new_with_free_func(g_free),
                                 .unread = g_hash_table_new(NULL, NULL),
                                 .key = key};
    item_add(&collective->item, items, &item_ops, collective);
    charge_force(&collective->charge, sizeof *collective);
    return collective;
}

void collective_free(PsCollective *collective)
{
    item_remove(&collective->item);
    g_clear_pointer(&collective->shares, g_ptr_array_unref);
    g_hash_table_unref(collective->unread);
    g_free(collective->result);
    charge_release(&collective->charge);
    g_free(collective);
}

static bool terms_agree(const PsTerms *a, const PsTerms *b)
{
    return a->kind == b->kind && a->dtype == b->dtype && a->count == b->count &&
           (a->kind != COLLECT_BROADCAST || a->root == b->root);
}

static PsStatus keep_share(PsCollective *collective, uint32_t rank, const PsTerms *terms, const void *values,
                           PsError *error)
{
    if (!terms_agree(&collective->terms, terms)) {
        g_autofree char *first = terms_describe(&collective->terms), *this = terms_describe(terms);
        return error_set(error, PS_CONFLICT, "rank %u came for %s, but rank %u for %s",
                         collective->first_rank, first, rank, this);
    }
    if (!values)
        return PS_OK;
    TRY(charge_add(&collective->charge, terms_size(terms), error));
    if (rank >= collective->shares->len)
        g_ptr_array_set_size(collective->shares, (int)rank + 1);
    collective->shares->pdata[rank] = memcpy(g_malloc(terms_size(terms) + 1), values, terms_size(terms));
    return PS_OK;
}

void collective_add(PsCollective *collective, uint32_t rank, const PsTerms *terms, const void *values)
{
    if (!g_hash_table_size(collective->unread)) {
        collective->terms = *terms;
        collective->first_rank = rank;
    }
    g_hash_table_add(collective->unread, GUINT_TO_POINTER(rank));
    item_touch(&collective->item, 0);
    item_touch(&collective->item, rank + 1);
    if (collective->failure.status == PS_OK)
        keep_share(collective, rank, terms, values, &collective->failure);
}

/* In float64 and in rank order. A NaN wins, so that it is noticed. */
static void combine_floats(const PsTerms *terms, const GPtrArray *shares, size_t offset, uint8_t *result)
{
    double total = dtype_load_float(terms->dtype, (uint8_t *)shares->pdata[0] + offset);
    for (size_t i = 1; i < shares->len; i++) {
        double value = dtype_load_float(terms->dtype, (uint8_t *)shares->pdata[i] + offset);
        if (terms->kind == PS_COMBINE_SUM || terms->kind == PS_COMBINE_MEAN)
            total += value;
        else if (isnan(value) || (terms->kind == PS_COMBINE_MIN ? value < total : value > total))
            total = value;
    }
    dtype_store_float(terms->dtype, result + offset,
                      terms->kind == PS_COMBINE_MEAN ? total / shares->len : total);
}

static PsStatus combine_integers(const PsTerms *terms, const GPtrArray *shares, size_t offset,
                                 uint8_t *result, PsError *error)
{
    const PsDtypeInfo *dtype = &dtypes[terms->dtype];
    __int128 total = dtype_load_integer(terms->dtype, (uint8_t *)shares->pdata[0] + offset);
    for (size_t i = 1; i < shares->len; i++) {
        int64_t value = dtype_load_integer(terms->dtype, (uint8_t *)shares->pdata[i] + offset);
        if (terms->kind == PS_COMBINE_SUM)
            total += value;
        else if (terms->kind == PS_COMBINE_MIN ? value < total : value > total)
            total = value;
    }
    if (total < dtype->min || total > dtype->max)
        return error_set(error, PS_INVALID, "the result for element %zu does not fit in %s",
                         offset / dtype->size, dtype->name);
    dtype_store_integer(terms->dtype, result + offset, (int64_t)total);
    return PS_OK;
}

static PsStatus combine(PsCollective *collective, PsError *error)
{
    const PsTerms *terms = &collective->terms;
    g_autoptr(GPtrArray) shares = g_ptr_array_new();
    for (size_t rank = 0; rank < collective->shares->len; rank++)
        if (collective->shares->pdata[rank])
            g_ptr_array_add(shares, collective->shares->pdata[rank]);
    if (!shares->len)
        return error_set(error, PS_PEER_GONE, "its root, rank %u, is not in the run", terms->root);

    collective->result = g_memdup2(shares->pdata[0], terms_size(terms) + 1);
    for (size_t at = 0; shares->len > 1 && at < terms_size(terms); at += dtypes[terms->dtype].size) {
        if (dtypes[terms->dtype].integer)
            TRY(combine_integers(terms, shares, at, collective->result, error));
        else
            combine_floats(terms, shares, at, collective->result);
    }
    return PS_OK;
}

PsStatus collective_read(PsCollective *collective, uint32_t rank, void *values, size_t *sizep, PsError *error)
{
    g_hash_table_remove(collective->unread, GUINT_TO_POINTER(rank));
    item_touch(&collective->item, rank + 1);
    if (collective->shares)
        item_touch(&collective->item, 0);
    if (collective->shares && collective->failure.status == PS_OK)
        combine(collective, &collective->failure);
    g_clear_pointer(&collective->shares, g_ptr_array_unref);
    if (collective->failure.status != PS_OK)
        return error_pass(error, &collective->failure);
    *sizep = terms_size(&collective->terms);
    memcpy(values, collective->result, *sizep);
    return PS_OK;
}

void collective_forget(PsCollective *collective, uint32_t rank, bool passed)
{
    g_hash_table_remove(collective->unread, GUINT_TO_POINTER(rank));
    item_touch(&collective->item, rank + 1);
    if (!passed && collective->shares && rank < collective->shares->len)
        g_clear_pointer(&collective->shares->pdata[rank], g_free);
}

void collective_add_news(PsCollective *collective)
{
    if (!collective->shares || terms_size(&collective->terms) != 1)
        return;
    g_ptr_array_add(collective->shares, g_strdup("\1"));
    item_touch(&collective->item, collective->shares->len);
}

bool collective_is_spent(const PsCollective *collective)
{
    return !g_hash_table_size(collective->unread);
}
