#include "common/wire/definition.h"

#include <float.h>
#include <math.h>

#define MAX_ADMIT_AFTER 255
#define MAX_EXPIRY (1u << 30)
#define MAX_CACHE_BYTES (UINT64_C(1) << 48)

#define POLICY(policy, ...)                                                                               \
    {                                                                                                     \
        .name = #policy, .in_definition = offsetof(PsDefinition, policy),                                 \
        .in_spec = offsetof(PsSpec, policy), .in_alteration = offsetof(PsAlteration, policy), __VA_ARGS__ \
    }

const PsPolicy policies[N_POLICIES] = {
    POLICY(admit_after),  POLICY(admit_memory),
    POLICY(expire_steps), POLICY(expire_seconds, .may_be_unknown = true),
    POLICY(max_rows),     POLICY(cache_bytes, .may_be_unknown = true),
};

static PsStatus set_shape(PsDefinition *definition, const int64_t *shape, size_t n_dims, PsError *error)
{
    if (n_dims > PS_MAX_DIMS)
        return error_set(error, PS_INVALID, "a shape has at most %d dimensions, not %zu", PS_MAX_DIMS,
                         n_dims);
    if (n_dims && !shape)
        return error_set(error, PS_INVALID, "the shape is NULL");
    int64_t product = 1;
    bool empty = false;
    for (size_t i = 0; i < n_dims; i++) {
        if (shape[i] < 0)
            return error_set(error, PS_INVALID, "dimension %zu is negative (%" PRId64 ")", i, shape[i]);
        if (__builtin_mul_overflow(product, MAX(shape[i], 1), &product) || product > MAX_ELEMENTS)
            return error_set(error, PS_INVALID, "the shape has more than 2^40 elements");
        empty |= shape[i] == 0;
        definition->shape[i] = shape[i];
    }
    definition->n_dims = n_dims;
    definition->n_elements = empty ? 0 : (size_t)product;
    return PS_OK;
}

static PsStatus set_width(PsDefinition *definition, int64_t width, size_t n_dims, PsError *error)
{
    if (width < 1 || width > (int64_t)MAX_WIDTH)
        return error_set(error, PS_INVALID, "a table's width is 1 to %zu, not %" PRId64, MAX_WIDTH, width);
    if (n_dims)
        return error_set(error, PS_INVALID, "a variable has a shape or a width, not both");
    definition->width = (size_t)width;
    return PS_OK;
}

static PsStatus set_spec(PsDefinition *definition, const PsSpec *spec, PsError *error)
{
    if (g_strlcpy(definition->init, spec->init ?: "", MAX_SPEC + 1) > MAX_SPEC ||
        g_strlcpy(definition->optimizer, spec->optimizer ?: "", MAX_SPEC + 1) > MAX_SPEC)
        return error_set(error, PS_INVALID, "an initializer or optimizer has at most %d bytes", MAX_SPEC);
    if (!g_utf8_validate(definition->init, -1, NULL) || !g_utf8_validate(definition->optimizer, -1, NULL))
        return error_set(error, PS_INVALID, "an initializer or optimizer must be UTF-8");
    if ((unsigned)spec->dtype >= N_DTYPES)
        return error_set(error, PS_INVALID, "unknown dtype %d", (int)spec->dtype);
    if (spec->dtype != PS_FLOAT32 && (definition->width || *definition->optimizer))
        return error_set(error, PS_INVALID, "a table, or a variable with an optimizer, is float32 and not %s",
                         dtypes[spec->dtype].name);
    if ((unsigned)spec->reduce > PS_REDUCE_SUM)
        return error_set(error, PS_INVALID, "unknown reduction %d", (int)spec->reduce);
    if (!(fabs(spec->scale) <= FLT_MAX) || spec->scale == 0)
        return error_set(error, PS_INVALID, "the scale must be finite and not 0");
    definition->dtype = spec->dtype;
    definition->reduce = spec->reduce;
    definition->scale = spec->scale;
    definition->seed = spec->seed;
    definition->on_arrival = spec->on_arrival;
    return PS_OK;
}

static PsStatus set_table_spec(PsDefinition *definition, const PsSpec *spec, PsError *error)
{
    if (!definition->width &&
        (spec->storage || spec->admit_after || spec->admit_memory || spec->expire_steps ||
         spec->expire_seconds || spec->max_rows || spec->cache_bytes))
        return error_set(error, PS_INVALID,
                         "only a table has a storage dtype, admission, expiry, a row limit or a cache");
    if (spec->storage != PS_FLOAT32 && spec->storage != PS_BFLOAT16)
        return error_set(error, PS_INVALID, "a table's rows are stored as float32 or bfloat16");
    if (spec->admit_after > MAX_ADMIT_AFTER)
        return error_set(error, PS_INVALID, "an id is admitted after at most %d gradients, not %" PRIu64,
                         MAX_ADMIT_AFTER, spec->admit_after);
    if (spec->admit_memory > (uint64_t)MAX_ELEMENTS || spec->max_rows > INT64_MAX)
        return error_set(error, PS_INVALID,
                         "the memory for admission, or the row limit, is beyond all reason");
    if (spec->cache_bytes > MAX_CACHE_BYTES)
        return error_set(error, PS_INVALID, "a cache has at most 2^48 bytes, not %" PRIu64,
                         spec->cache_bytes);
    if (spec->expire_steps > MAX_EXPIRY)
        return error_set(error, PS_INVALID, "rows expire after at most 2^30 steps, not %" PRIu64,
                         spec->expire_steps);
    if (spec->expire_seconds > MAX_EXPIRY)
        return error_set(error, PS_INVALID, "rows expire after at most 2^30 seconds, not %" PRIu64,
                         spec->expire_seconds);
    definition->storage = spec->storage;
    definition->admit_after = spec->admit_after;
    definition->admit_memory = spec->admit_after > 1 ? spec->admit_memory ?: 4 * MIB : 0;
    definition->expire_steps = spec->expire_steps;
    definition->expire_seconds = spec->expire_seconds;
    definition->max_rows = spec->max_rows;
    definition->cache_bytes = spec->cache_bytes;
    return PS_OK;
}

PsStatus definition_init(PsDefinition *definition, const char *name, const int64_t *shape, size_t n_dims,
                         int64_t width, const PsSpec *spec, PsError *error)
{
    TRY(text_check_name("variable", name, error));
    *definition = (PsDefinition){0};
    g_strlcpy(definition->name, name, sizeof definition->name);
    PsStatus status =
        width ? set_width(definition, width, n_dims, error) : set_shape(definition, shape, n_dims, error);
    if (status != PS_OK || set_spec(definition, spec, error) != PS_OK ||
        set_table_spec(definition, spec, error) != PS_OK)
        return error_prefix(error, "variable '%s'", name);
    return PS_OK;
}

PsSpec definition_spec(const PsDefinition *definition)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.init = definition->init;
    spec.optimizer = definition->optimizer;
    spec.seed = definition->seed;
    spec.dtype = definition->dtype;
    spec.reduce = definition->reduce;
    spec.scale = definition->scale;
    spec.on_arrival = definition->on_arrival;
    spec.storage = definition->storage;
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        G_STRUCT_MEMBER(uint64_t, &spec, policy->in_spec) = definition_policy(definition, policy);
    return spec;
}

bool definitions_have_same_shape(const PsDefinition *a, const PsDefinition *b)
{
    if (a->width || b->width)
        return a->width == b->width && a->storage == b->storage;
    return a->dtype == b->dtype && a->n_dims == b->n_dims &&
           memcmp(a->shape, b->shape, a->n_dims * sizeof *a->shape) == 0;
}

bool definitions_have_same_policies(const PsDefinition *a, const PsDefinition *b)
{
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        if (definition_policy(a, policy) != definition_policy(b, policy))
            return false;
    return true;
}

bool definitions_are_equal(const PsDefinition *a, const PsDefinition *b)
{
    return definitions_have_same_shape(a, b) && definitions_have_same_policies(a, b) &&
           g_str_equal(a->name, b->name) && g_str_equal(a->init, b->init) && a->seed == b->seed &&
           g_str_equal(a->optimizer, b->optimizer) && a->reduce == b->reduce && a->scale == b->scale &&
           a->on_arrival == b->on_arrival && a->revision == b->revision;
}

char *definition_describe_policies(const PsDefinition *definition, const PsDefinition *other)
{
    GString *text = g_string_new(NULL);
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        if (definition_policy(definition, policy) != definition_policy(other, policy))
            g_string_append_printf(text, "%s%s=%" PRIu64, text->len ? ", " : "", policy->name,
                                   definition_policy(definition, policy));
    return g_string_free(text, false);
}

char *definition_describe(const PsDefinition *definition)
{
    if (definition->width)
        return g_strdup_printf("table of width %zu%s", definition->width,
                               definition->storage == PS_BFLOAT16 ? " in bfloat16" : "");
    GString *text = g_string_new(dtypes[definition->dtype].name);
    g_string_append(text, " [");
    for (size_t i = 0; i < definition->n_dims; i++)
        g_string_append_printf(text, "%s%" PRId64, i ? ", " : "", definition->shape[i]);
    g_string_append_c(text, ']');
    return g_string_free(text, false);
}

char *definition_describe_whole(const PsDefinition *definition)
{
    g_autofree char *shape = definition_describe(definition);
    g_autofree char *rules = definition_describe_policies(definition, &(PsDefinition){0});
    return g_strdup_printf("%s with %s%s%s", shape,
                           *definition->optimizer ? definition->optimizer : "no optimizer",
                           *rules ? ", " : "", rules);
}

GArray *definition_list_blocks(const PsDefinition *definition, PsShard shard)
{
    GArray *numbers = g_array_new(false, false, sizeof(uint32_t));
    uint64_t name_hash = hash_name(definition->name);
    for (uint32_t block = 0; block < definition_n_blocks(definition); block++)
        if (placement_of_block(name_hash, block, shard.count) == shard.index)
            g_array_append_val(numbers, block);
    return numbers;
}

PsStatus definition_check_kind(const PsDefinition *definition, bool rows, PsError *error)
{
    if (rows == (definition->width > 0))
        return PS_OK;
    return error_set(error, PS_INVALID,
                     rows ? "it is a dense variable, so it has no rows to name by id"
                          : "it is a table, so its rows must be named by id");
}
