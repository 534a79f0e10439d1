#include "manage/import_plan.h"

#define EMBEDDING_INIT "normal" /* the default of psclient.torch's embeddings */

/* ---- Tables ---- */

static bool is_job_table(const PsImportPlan *plan, const char *name)
{
    const PsInfo *info = g_hash_table_lookup(plan->existing, name);
    return info && info->width;
}

bool import_plan_has_rows(const PsImportPlan *plan, const char *name)
{
    const PsModelTensor *ids = model_find(plan->model, name, IDS_SUFFIX),
                        *values = model_find(plan->model, name, VALUES_SUFFIX);
    return ids && values && ids->entry->dtype == PS_INT64 && ids->entry->n_dims == 1 &&
           !dtypes[values->entry->dtype].integer && values->entry->n_dims == 2 &&
           values->entry->shape[0] == ids->entry->shape[0] && values->entry->shape[1];
}

static bool is_known_dense(const PsImportPlan *plan, const char *name, const char *suffix)
{
    g_autofree char *full = g_strconcat(name, suffix, NULL);
    return g_hash_table_contains(plan->existing, full) || model_note(plan->model, "optimizer", full);
}

/* The table whose ids or values the tensor has, or NULL. A state_dict() does not mark its tables, but each is
 * the `weight` of a module. Under another name, the two may well be a module's buffers. */
static char *table_of(const PsImportPlan *plan, const PsModelTensor *tensor)
{
    g_autofree char *name = model_stem(tensor->name, IDS_SUFFIX) ?: model_stem(tensor->name, VALUES_SUFFIX);
    if (!name || model_note(plan->model, "init", name))
        return g_steal_pointer(&name);
    if (is_job_table(plan, name) && import_plan_has_rows(plan, name))
        return g_steal_pointer(&name);
    if (is_known_dense(plan, name, IDS_SUFFIX) || is_known_dense(plan, name, VALUES_SUFFIX))
        return NULL;
    bool is_weight = g_str_equal(name, "weight") || g_str_has_suffix(name, ".weight");
    return is_job_table(plan, name) || (is_weight && import_plan_has_rows(plan, name))
               ? g_steal_pointer(&name)
               : NULL;
}

/* ---- New variables ---- */

static PsStatus bad_note(const PsModelReader *model, const char *key, const char *name, PsError *error)
{
    g_autofree char *full = model_key(key, name);
    return error_set(error, PS_CORRUPT, "%s: the metadata '%s' cannot be '%s'", model->path, full,
                     model_note(model, key, name));
}

static PsStatus read_notes(const PsModelReader *model, const char *name, PsSpec *spec, PsError *error)
{
    const char *seed = model_note(model, "seed", name), *scale = model_note(model, "scale", name),
               *reduce = model_note(model, "reduce", name),
               *on_arrival = model_note(model, "on_arrival", name);
    if (seed && !g_ascii_string_to_unsigned(seed, 10, 0, UINT64_MAX, &spec->seed, NULL))
        return bad_note(model, "seed", name, error);
    if (scale && !text_to_number(scale, &spec->scale))
        return bad_note(model, "scale", name, error);
    if (reduce && !g_str_equal(reduce, "sum"))
        return bad_note(model, "reduce", name, error);
    if (on_arrival && !g_str_equal(on_arrival, "true"))
        return bad_note(model, "on_arrival", name, error);
    spec->reduce = reduce ? PS_REDUCE_SUM : PS_REDUCE_MEAN;
    spec->on_arrival = on_arrival != NULL;
    return PS_OK;
}

static PsStatus read_table_notes(const PsModelReader *model, const char *name, PsSpec *spec, PsError *error)
{
    const char *storage = model_note(model, "storage", name);
    if (storage && (spec->storage = dtype_named(storage)) == N_DTYPES)
        return bad_note(model, "storage", name, error);
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++) {
        const char *text = model_note(model, policy->name, name);
        if (text && !g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX,
                                                G_STRUCT_MEMBER_P(spec, policy->in_spec), NULL))
            return bad_note(model, policy->name, name, error);
    }
    return PS_OK;
}

static PsStatus define_new(const PsImportPlan *plan, const char *name, PsImportItem *item, PsError *error)
{
    const PsTensorEntry *tensor = item->values->entry;
    const char *noted = item->ids ? name : item->values->stored->name;
    const char *exported = model_note(plan->model, "optimizer", noted);
    bool is_float = !dtypes[tensor->dtype].integer;
    PsSpec spec = PS_SPEC_INIT;
    TRY(read_notes(plan->model, noted, &spec, error));
    if (item->ids)
        TRY(read_table_notes(plan->model, noted, &spec, error));
    spec.optimizer = is_float ? plan->optimizer ?: exported : NULL;
    spec.init = item->ids ? model_note(plan->model, "init", noted) ?: EMBEDDING_INIT : NULL;
    bool widens = (spec.optimizer && *spec.optimizer) || item->ids ||
                  (is_float && !exported && tensor->dtype != PS_FLOAT64);
    spec.dtype = widens ? PS_FLOAT32 : tensor->dtype;
    return definition_init(&item->definition, name, tensor->shape, item->ids ? 0 : tensor->n_dims,
                           item->ids ? tensor->shape[1] : 0, &spec, error);
}

/* ---- The plan ---- */

static PsStatus check_fits(const PsImportItem *item, PsError *error)
{
    const PsDefinition *definition = &item->definition;
    const PsTensorEntry *tensor = item->values->entry;
    bool fits = definition->width
                    ? tensor->n_dims == 2 && (size_t)tensor->shape[1] == definition->width
                    : !item->ids && tensor->n_dims == definition->n_dims &&
                          memcmp(tensor->shape, definition->shape, tensor->n_dims * sizeof(int64_t)) == 0;
    if (fits && (tensor->dtype == definition->dtype ||
                 (!dtypes[tensor->dtype].integer && !dtypes[definition->dtype].integer)))
        return PS_OK;
    PsDefinition in_file = {
        .width = item->ids ? (size_t)tensor->shape[1] : 0, .dtype = tensor->dtype, .n_dims = tensor->n_dims};
    memcpy(in_file.shape, tensor->shape, sizeof in_file.shape);
    g_autofree char *here = definition_describe(definition), *there = definition_describe(&in_file);
    if (item->values->stored != item->values)
        return error_set(error, PS_CONFLICT,
                         "variable '%s' is %s, but is tied to '%s', which is %s; --as-is leaves out the ties "
                         "in the metadata",
                         definition->name, here, item->values->stored->name, there);
    return error_set(error, PS_CONFLICT, "variable '%s' is %s, but the file has %s", definition->name, here,
                     there);
}

static PsStatus add_item(PsImportPlan *plan, const char *name, const PsModelTensor *ids,
                         const PsModelTensor *values, PsError *error)
{
    const PsImportItem *earlier = g_hash_table_lookup(plan->by_name, name);
    if (earlier)
        return error_set(error, PS_CONFLICT, "the tensors '%s' and '%s' would both set variable '%s'",
                         earlier->values->name, values->name, name);
    PsImportItem *item = g_new(PsImportItem, 1);
    *item =
        (PsImportItem){.values = values, .ids = ids, .is_new = !g_hash_table_contains(plan->existing, name)};
    g_ptr_array_add(plan->items, item);
    if (item->is_new) {
        TRY(define_new(plan, name, item, error));
    } else {
        TRY(checked(ps_open(plan->client, name, &item->variable), error));
        item->definition = item->variable->description->definition;
    }
    g_hash_table_insert(plan->by_name, item->definition.name, item);
    return check_fits(item, error);
}

/* `in_tables` has the stored tensors that fill a table of the job under one of their names. Embeddings that
 * are tied share one table, so their other names need no variable. */
static PsStatus place(PsImportPlan *plan, const PsModelTensor *tensor, GHashTable *in_tables, PsError *error)
{
    g_autofree char *table = table_of(plan, tensor);
    if (table && !import_plan_has_rows(plan, table))
        return error_set(error, PS_CORRUPT,
                         "table '%s' needs an int64 id for each of its rows, in '%s" IDS_SUFFIX
                         "', and the rows as floats in '%s" VALUES_SUFFIX "'",
                         table, table, table);
    if (table && g_str_has_suffix(tensor->name, IDS_SUFFIX))
        return PS_OK;
    if (table)
        return add_item(plan, table, model_find(plan->model, table, IDS_SUFFIX), tensor, error);
    if (g_hash_table_contains(in_tables, tensor->stored) &&
        !g_hash_table_contains(plan->existing, tensor->name))
        return PS_OK;
    return add_item(plan, tensor->name, NULL, tensor, error);
}

PsStatus import_plan_make(PsImportPlan *plan, PsError *error)
{
    plan->existing = g_hash_table_new(g_str_hash, g_str_equal);
    plan->items = g_ptr_array_new_with_free_func(g_free);
    plan->by_name = g_hash_table_new(g_str_hash, g_str_equal);
    PsStatus status = checked(ps_list(plan->client, &plan->listing), error);
    if (status != PS_OK && status != PS_NOT_FOUND)
        return status;
    for (PsInfo **info = plan->listing; info && *info; info++)
        g_hash_table_insert(plan->existing, (char *)(*info)->name, *info);

    const GPtrArray *tensors = plan->model->tensors;
    g_autoptr(GHashTable) in_tables = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < tensors->len; i++) {
        const PsModelTensor *tensor = tensors->pdata[i];
        if (is_job_table(plan, tensor->name))
            g_hash_table_add(in_tables, (void *)tensor->stored);
    }
    for (size_t i = 0; i < tensors->len; i++)
        TRY(place(plan, tensors->pdata[i], in_tables, error));
    return PS_OK;
}

void import_plan_clear(PsImportPlan *plan)
{
    g_clear_pointer(&plan->by_name, g_hash_table_unref);
    g_clear_pointer(&plan->items, g_ptr_array_unref);
    g_clear_pointer(&plan->existing, g_hash_table_unref);
    g_clear_pointer(&plan->listing, ps_list_free);
}
