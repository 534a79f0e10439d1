#include "server/engine/jobs/catalog.h"

static int compare_names(const void *a, const void *b, void *unused)
{
    return strcmp(a, b);
}

static void free_entry(void *data)
{
    PsEntry *entry = data;
    g_clear_pointer(&entry->part, part_unref);
    g_free(entry);
}

void catalog_init(PsCatalog *catalog, PsShard shard, PsStore *store)
{
    *catalog =
        (PsCatalog){shard, store, g_tree_new_full(compare_names, NULL, NULL, free_entry), g_ptr_array_new()};
}

void catalog_clear(PsCatalog *catalog)
{
    g_tree_unref(catalog->entries);
    g_ptr_array_unref(catalog->held);
}

static void forget_holder(PsCatalog *catalog, PsEntry *entry)
{
    entry->holder = NULL;
    g_ptr_array_remove_fast(catalog->held, entry);
}

static PsEntry *add_entry(PsCatalog *catalog, const char *name)
{
    size_t name_size = strlen(name) + 1;
    PsEntry *entry = g_malloc0(sizeof *entry + name_size);
    memcpy(entry->name, name, name_size);
    g_tree_replace(catalog->entries, entry->name, entry);
    return entry;
}

void catalog_add(PsCatalog *catalog, PsPart *part)
{
    PsEntry *entry = add_entry(catalog, part->definition.name);
    entry->part = part_ref(part);
    entry->token = 1;
    catalog->n_visible++;
}

bool catalog_has(const PsCatalog *catalog, const PsPart *part)
{
    const PsEntry *entry = g_tree_lookup(catalog->entries, part->definition.name);
    return entry && !entry->held && entry->part == part;
}

void catalog_replace(PsCatalog *catalog, PsPart *part)
{
    PsEntry *entry = g_tree_lookup(catalog->entries, part->definition.name);
    part_unref(entry->part);
    entry->part = part_ref(part);
}

GPtrArray *catalog_remove(PsCatalog *catalog, const char *name)
{
    GPtrArray *parts = g_ptr_array_new_with_free_func((GDestroyNotify)part_unref);
    for (GTreeNode *node;
         (node = name ? g_tree_lookup_node(catalog->entries, name) : g_tree_node_first(catalog->entries));) {
        PsEntry *entry = g_tree_node_value(node);
        if (entry->part)
            g_ptr_array_add(parts, g_steal_pointer(&entry->part));
        catalog->n_visible -= !entry->held;
        forget_holder(catalog, entry);
        g_tree_remove(catalog->entries, entry->name);
    }
    return parts;
}

static PsStatus create(PsCatalog *catalog, const PsDefinition *definition, PsEntry **entryp, PsError *error)
{
    PsEntry *entry = *entryp;
    if (entry) {
        forget_holder(catalog, entry);
        g_clear_pointer(&entry->part, part_unref);
    }
    PsPart *part = NULL;
    TRY(part_new(definition, catalog->shard, catalog->store, &part, error));
    *entryp = entry ?: add_entry(catalog, definition->name);
    (*entryp)->part = part;
    return PS_OK;
}

PsStatus catalog_declare(PsCatalog *catalog, const PsDefinition *definition, uint64_t token,
                         const PsPresence *holder, PsEntry **entryp, bool *createdp, PsError *error)
{
    PsEntry *entry = *entryp = g_tree_lookup(catalog->entries, definition->name);
    *createdp = false;
    if (entry && token && token < entry->token)
        return error_set(error, PS_TIMEOUT, "this declarer was too slow, and another has taken over");
    if (entry && !entry->held && token)
        return error_set(error, PS_CONFLICT, "it exists on this shard but not on shard 0");
    if (entry && !entry->held)
        return part_check_same(entry->part, definition, error);
    if (entry && entry->holder && !token)
        return PS_PENDING;

    TRY(create(catalog, definition, &entry, error));
    entry->token = token ?: entry->token + 1;
    entry->held = holder != NULL;
    entry->holder = holder;
    if (holder)
        g_ptr_array_add(catalog->held, entry);
    else
        catalog->n_visible++;
    *entryp = entry;
    *createdp = true;
    return PS_OK;
}

PsStatus catalog_open(PsCatalog *catalog, const char *name, uint64_t token, PsEntry **entryp, PsError *error)
{
    PsEntry *entry = *entryp = g_tree_lookup(catalog->entries, name);
    if (entry && entry->held && entry->part && entry->token == token) {
        forget_holder(catalog, entry);
        entry->held = false;
        catalog->n_visible++;
    }
    if (entry && !entry->held)
        return PS_OK;
    if (entry && entry->holder && !token)
        return PS_PENDING;
    return error_set(error, PS_NOT_FOUND,
                     entry ? "its declarer stopped half way; declare it again"
                           : "no such variable has been declared");
}

void catalog_abandon(PsCatalog *catalog, const PsPresence *holder, const char *name)
{
    for (size_t i = catalog->held->len; i-- > 0;) {
        PsEntry *entry = catalog->held->pdata[i];
        if (entry->holder != holder || (name && !g_str_equal(entry->name, name)))
            continue;
        forget_holder(catalog, entry);
        if (catalog->shard.index == 0) /* elsewhere it may be complete, and wait only to be released */
            g_clear_pointer(&entry->part, part_unref);
    }
}

bool catalog_tick(PsCatalog *catalog, PsTime now)
{
    size_t n_before = catalog->held->len;
    for (size_t i = n_before; i-- > 0;) {
        PsEntry *entry = catalog->held->pdata[i];
        if (entry->holder->ejected || presence_has_lapsed(entry->holder, now))
            forget_holder(catalog, entry);
    }
    return catalog->held->len < n_before;
}

GPtrArray *catalog_list(const PsCatalog *catalog, const char *after, size_t limit)
{
    GPtrArray *parts = g_ptr_array_new_with_free_func((GDestroyNotify)part_unref);
    for (GTreeNode *node = g_tree_upper_bound(catalog->entries, after); node && parts->len < limit;
         node = g_tree_node_next(node)) {
        PsEntry *entry = g_tree_node_value(node);
        if (!entry->held)
            g_ptr_array_add(parts, part_ref(entry->part));
    }
    return parts;
}
