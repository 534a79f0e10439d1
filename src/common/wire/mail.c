#include "common/wire/mail.h"

#include "common/wire/placement.h"
#include "common/wire/rules.h"

uint32_t placement_of_key(const char *key, uint32_t n_shards)
{
    return placement_of_block(hash_name(key), 0, n_shards);
}

PsStatus peer_check_name(const char *name, PsError *error)
{
    TRY(text_check_name("trainer", name, error));
    if (strlen(name) > PS_MAX_PEER_NAME)
        return error_set(error, PS_INVALID, "a trainer's name has at most %d bytes", PS_MAX_PEER_NAME);
    return PS_OK;
}

char *peer_name(uint32_t rank, const char *given)
{
    return *given ? g_strdup(given) : g_strdup_printf("trainer-%u", rank);
}

char *peer_describe(uint32_t rank, const char *name)
{
    g_autofree char *usual = peer_name(rank, "");
    if (!name || !*name || g_str_equal(name, usual))
        return g_strdup_printf("rank %u", rank);
    return g_strdup_printf("rank %u ('%s')", rank, name);
}

PsStatus terms_check(const PsTerms *terms, PsError *error)
{
    if (terms->kind > COLLECT_BROADCAST)
        return error_set(error, PS_INVALID, "%u is no way to combine values", terms->kind);
    if ((unsigned)terms->dtype >= N_DTYPES)
        return error_set(error, PS_INVALID, "%u is no dtype", terms->dtype);
    if (terms->count > PS_MAX_COLLECTIVE / dtypes[terms->dtype].size)
        return error_set(error, PS_INVALID, "it takes at most %s; larger tensors belong in a variable",
                         text_of_size(PS_MAX_COLLECTIVE).text);
    if (terms->kind == PS_COMBINE_MEAN && dtypes[terms->dtype].integer)
        return error_set(error, PS_INVALID, "the mean is for floats, and not for %s",
                         dtypes[terms->dtype].name);
    if (terms->root >= MAX_TRAINERS)
        return error_set(error, PS_INVALID, "the root is a rank, and %d is none", (int)terms->root);
    return PS_OK;
}

char *terms_describe(const PsTerms *terms)
{
    static const char *const words[] = {"sum", "mean", "minimum", "maximum"};
    const char *dtype = dtypes[terms->dtype].name;
    if (terms->kind == COLLECT_BROADCAST)
        return g_strdup_printf("rank %u's broadcast of %" PRIu64 " %s", terms->root, terms->count, dtype);
    return g_strdup_printf("the %s of %" PRIu64 " %s", words[terms->kind], terms->count, dtype);
}
