#include "manage/import_review.h"

#include "client/api/warnings.h"
#include "manage/loader.h"

#define MAX_NAMED 8 /* in one warning */

static bool is_unset(const PsImportPlan *plan, const char *name)
{
    return g_hash_table_contains(plan->existing, name) && !g_hash_table_contains(plan->by_name, name);
}

/* ---- Wrappers ---- */

/* Without what torch.compile() and DistributedDataParallel put before the names of a model. */
static const char *unwrapped(const char *name)
{
    while (g_str_has_prefix(name, "_orig_mod.") || g_str_has_prefix(name, "module."))
        name = strchr(name, '.') + 1;
    return name;
}

static PsStatus check_wrappers(const PsImportPlan *plan, PsError *error)
{
    for (size_t i = 0; i < plan->items->len; i++) {
        const PsImportItem *item = plan->items->pdata[i];
        const char *name = item->definition.name;
        if (item->is_new && is_unset(plan, unwrapped(name)))
            return error_set(error, PS_CONFLICT,
                             "the file has '%s' where the job has '%s'; save the model without its "
                             "torch.compile() or DistributedDataParallel, or keep both names with --as-is",
                             name, unwrapped(name));
    }
    return PS_OK;
}

/* ---- Ties that the file does not record ----
 *
 * transformers and Accelerate drop all but one name of a tied tensor, and leave no note. Nor does a job know
 * its ties, but tied variables are declared alike and get the same writes, so they have the same bits. So
 * have copies of one layer before training, which is why the user is asked. */

static char *kind_of(const PsVariable *variable)
{
    g_autofree char *shape = definition_describe(&variable->description->definition);
    return g_strjoin(" ", shape, variable->description->definition.optimizer, NULL);
}

/* Of the kind and the first block. NULL for a constant, since any two biases may be all zeros. */
static PsStatus fingerprint(PsVariable *variable, char **fingerprintp, PsError *error)
{
    g_autoptr(GBytes) block = NULL;
    TRY(loader_read_block(variable, 0, &block, error));
    size_t size = 0;
    const uint8_t *bytes = g_bytes_get_data(block, &size);
    if (memcmp(bytes, bytes + variable->element_size, size - variable->element_size) == 0)
        return PS_OK;
    g_autofree char *kind = kind_of(variable),
                    *digest = g_compute_checksum_for_bytes(G_CHECKSUM_SHA256, block);
    *fingerprintp = g_strconcat(kind, digest, NULL);
    return PS_OK;
}

/* Gives the dense variables that the file leaves out their fingerprints, and adds their kinds. */
static PsStatus survey_unset(const PsImportPlan *plan, GHashTable *prints, GHashTable *kinds, PsError *error)
{
    for (PsInfo **info = plan->listing; info && *info; info++) {
        if (!(*info)->n_elements || !is_unset(plan, (*info)->name))
            continue;
        PsVariable *variable = NULL;
        char *print = NULL;
        TRY(checked(ps_open(plan->client, (*info)->name, &variable), error));
        TRY(fingerprint(variable, &print, error));
        if (!print)
            continue;
        g_hash_table_insert(prints, *info, print);
        g_hash_table_add(kinds, kind_of(variable));
    }
    return PS_OK;
}

/* Adds the items that set a variable of one of these kinds, by that variable's fingerprint. */
static PsStatus survey_set(const PsImportPlan *plan, GHashTable *kinds, GHashTable *items, PsError *error)
{
    for (size_t i = 0; i < plan->items->len; i++) {
        PsImportItem *item = plan->items->pdata[i];
        g_autofree char *kind = item->is_new ? NULL : kind_of(item->variable);
        char *print = NULL;
        if (kind && g_hash_table_contains(kinds, kind))
            TRY(fingerprint(item->variable, &print, error));
        if (print)
            g_hash_table_insert(items, print, item);
    }
    return PS_OK;
}

static PsStatus check_ties(const PsImportPlan *plan, PsError *error)
{
    g_autoptr(GHashTable) prints = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) kinds = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) items = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    TRY(survey_unset(plan, prints, kinds, error));
    TRY(survey_set(plan, kinds, items, error));
    g_autoptr(GString) ties = g_string_new(NULL);
    for (PsInfo **info = plan->listing; info && *info; info++) {
        const PsImportItem *twin = g_hash_table_lookup(items, g_hash_table_lookup(prints, *info) ?: "");
        if (twin)
            g_string_append_printf(ties, " --tie %s=%s", (*info)->name, twin->values->stored->name);
    }
    if (!ties->len)
        return PS_OK;
    return error_set(error, PS_CONFLICT,
                     "the job has equal variables, as tied weights are, and the file sets only one of them; "
                     "leave the others with --as-is, or set them too with%s",
                     ties->str);
}

PsStatus import_review_names(const PsImportPlan *plan, PsError *error)
{
    TRY(check_wrappers(plan, error));
    return check_ties(plan, error);
}

/* ---- Warnings ---- */

/* Says nothing without names. */
static void warn_of(const char *what, const GPtrArray *names)
{
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < MIN(names->len, MAX_NAMED); i++)
        g_string_append_printf(list, "%s'%s'", i ? ", " : "", (const char *)names->pdata[i]);
    if (names->len > MAX_NAMED)
        g_string_append_printf(list, " and %u more", names->len - MAX_NAMED);
    if (names->len)
        api_warn("%s: %s", what, list->str);
}

static bool is_beside_others(const PsImportPlan *plan, const PsImportItem *item)
{
    return item->is_new && g_hash_table_size(plan->existing);
}

static bool is_new_tie(const PsImportPlan *plan, const PsImportItem *item)
{
    return item->is_new && item->values->stored != item->values;
}

static bool is_wrapped(const PsImportPlan *plan, const PsImportItem *item)
{
    return item->is_new && unwrapped(item->definition.name) != item->definition.name;
}

static bool is_unmarked_table(const PsImportPlan *plan, const PsImportItem *item)
{
    return item->is_new && item->ids && !model_note(plan->model, "init", item->definition.name);
}

static bool may_be_table(const PsImportPlan *plan, const PsImportItem *item)
{
    g_autofree char *table = model_stem(item->definition.name, VALUES_SUFFIX);
    return item->is_new && table && import_plan_has_rows(plan, table) &&
           !model_note(plan->model, "optimizer", item->definition.name);
}

static bool has_other_init(const PsImportPlan *plan, const PsImportItem *item)
{
    const PsInfo *info = g_hash_table_lookup(plan->existing, item->definition.name);
    const char *init = model_note(plan->model, "init", item->definition.name);
    if (!info || !init)
        return false;
    g_autofree char *seed = g_strdup_printf("%" PRIu64, info->seed);
    return !g_str_equal(init, info->init) ||
           g_strcmp0(model_note(plan->model, "seed", info->name), seed) != 0;
}

/* An export that names no policy may be from before exports had them. */
static bool has_other_policies(const PsImportPlan *plan, const PsImportItem *item)
{
    bool names_any = false, differs = false;
    for (const PsPolicy *policy = policies; !item->is_new && policy < policies + N_POLICIES; policy++) {
        const char *noted = model_note(plan->model, policy->name, item->definition.name);
        names_any |= noted != NULL;
        differs |= g_ascii_strtoull(noted ?: "0", NULL, 10) != definition_policy(&item->definition, policy);
    }
    return names_any && differs;
}

static const struct {
    bool (*applies)(const PsImportPlan *plan, const PsImportItem *item);
    const char *text;
} warnings[] = {
    {is_beside_others, "the job did not have these, so they were created beside its variables"},
    {is_new_tie, "created as copies of the tensors that they are tied to"},
    {is_wrapped,
     "named as inside torch.compile() or DistributedDataParallel, so the bare model will not find "
     "them"},
    {is_unmarked_table,
     "created as tables whose other rows start as 'normal' with seed 0; for other settings, "
     "declare them before the import"},
    {may_be_table,
     "created as dense variables, as were their .ids; to fill a table with such a pair, declare "
     "it before the import"},
    {has_other_init, "exported with another initializer or seed, so the ids without a row read differently"},
    {has_other_policies, "exported with other policies, and keep their own unless psctl alter changes those"},
};

static void warn_of_items(const PsImportPlan *plan)
{
    for (size_t w = 0; w < G_N_ELEMENTS(warnings); w++) {
        g_autoptr(GPtrArray) names = g_ptr_array_new();
        for (size_t i = 0; i < plan->items->len; i++)
            if (warnings[w].applies(plan, plan->items->pdata[i]))
                g_ptr_array_add(names, ((PsImportItem *)plan->items->pdata[i])->definition.name);
        warn_of(warnings[w].text, names);
    }
}

static void warn_of_omissions(const PsImportPlan *plan)
{
    g_autoptr(GPtrArray) unset = g_ptr_array_new();
    for (PsInfo **info = plan->listing; info && *info; info++)
        if (is_unset(plan, (*info)->name))
            g_ptr_array_add(unset, (char *)(*info)->name);
    warn_of("not in the file, so they keep their values", unset);
    warn_of("in the files but not in their index, so they were left out", plan->model->unlisted);
    if (g_regex_match_simple("-\\d{5}-of-(?!00001)\\d{5}\\.safetensors$", plan->model->path, G_REGEX_RAW, 0))
        api_warn("%s is one of several files; their .index.json imports them all", plan->model->path);
}

static PsStatus warn_of_rows(const PsImportPlan *plan, PsError *error)
{
    PsInfo **listing = NULL;
    if (plan->items->len && checked(ps_list(plan->client, &listing), error) != PS_OK)
        return error_prefix(error, "the file is imported, but the rows could not be counted");
    for (PsInfo **info = listing; info && *info; info++) {
        const PsImportItem *item = g_hash_table_lookup(plan->by_name, (*info)->name);
        uint64_t n_rows = item && (*info)->width ? (uint64_t)item->values->entry->shape[0] : (*info)->rows;
        if (n_rows != (*info)->rows)
            api_warn("table '%s' has %" PRIu64 " rows, and the file %" PRIu64 ": %s", (*info)->name,
                     (*info)->rows, n_rows,
                     n_rows < (*info)->rows
                         ? "the others keep their values"
                         : "ids are repeated, or the table's row limit or expiry removed rows");
    }
    ps_list_free(listing);
    return PS_OK;
}

PsStatus import_review_outcome(const PsImportPlan *plan, PsError *error)
{
    warn_of_omissions(plan);
    warn_of_items(plan);
    return warn_of_rows(plan, error);
}
