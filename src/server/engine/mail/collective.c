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
};

PsCollective *collective_new(PsBudget *budget)
{
    PsCollective *collective = g_new(PsCollective, 1);
    *collective = (PsCollective){.charge = CHARGE(budget, MEMORY_CLIENTS),
                                 .shares = g_ptr_array_new_with_free_func(g_free),
                                 .unread = g_hash_table_new(NULL, NULL)};
    charge_force(&collective->charge, sizeof *collective);
    return collective;
}

void collective_free(PsCollective *collective)
{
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
    if (collective->shares && collective->failure.status == PS_OK)
        combine(collective, &collective->failure);
    g_clear_pointer(&collective->shares, g_ptr_array_unref);
    if (collective->failure.status != PS_OK)
        return (*error = collective->failure).status;
    *sizep = terms_size(&collective->terms);
    memcpy(values, collective->result, *sizep);
    return PS_OK;
}

void collective_forget(PsCollective *collective, uint32_t rank, bool passed)
{
    g_hash_table_remove(collective->unread, GUINT_TO_POINTER(rank));
    if (!passed && collective->shares && rank < collective->shares->len)
        g_clear_pointer(&collective->shares->pdata[rank], g_free);
}

void collective_add_news(PsCollective *collective)
{
    if (collective->shares && terms_size(&collective->terms) == 1)
        g_ptr_array_add(collective->shares, g_strdup("\1"));
}

bool collective_is_spent(const PsCollective *collective)
{
    return !g_hash_table_size(collective->unread);
}
