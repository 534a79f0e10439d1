#include "client/api/followed.h"

/* What the shards so far have listed under one name. */
typedef struct {
    PsDefinition definition; /* the most altered */
    uint32_t n_shards, n_whole;
    bool differs;
} PsListed;

struct PsFollowed {
    GHashTable *known;  /* of PsDefinition, by name */
    GHashTable *wanted; /* name to reason */
    GHashTable *listed; /* of PsListed, by name */
    GQueue notices;
};

PsFollowed *followed_new(void)
{
    PsFollowed *followed = g_new(PsFollowed, 1);
    *followed = (PsFollowed){.known = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
                             .wanted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                             .listed = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free)};
    return followed;
}

void followed_free(PsFollowed *followed)
{
    g_hash_table_unref(followed->known);
    g_hash_table_unref(followed->wanted);
    g_hash_table_unref(followed->listed);
    g_queue_clear_full(&followed->notices, g_free);
    g_free(followed);
}

const PsDefinition *followed_find(const PsFollowed *followed, const char *name)
{
    return g_hash_table_lookup(followed->known, name);
}

void followed_begin_listing(PsFollowed *followed)
{
    g_hash_table_remove_all(followed->listed);
}

/* Whether cuts of the two have the same planes, which mean the same. */
static bool are_alike(const PsDefinition *a, const PsDefinition *b)
{
    return definitions_have_same_shape(a, b) && a->expire_steps == b->expire_steps &&
           a->expire_seconds == b->expire_seconds;
}

PsStatus followed_add_listed(PsFollowed *followed, const Ps__V1__CutVariable *listed, PsError *error)
{
    PsDefinition definition;
    TRY(message_to_definition(listed->definition, &definition, error));
    PsListed *entry = g_hash_table_lookup(followed->listed, definition.name);
    if (!entry) {
        entry = g_new(PsListed, 1);
        *entry = (PsListed){.definition = definition};
        g_hash_table_insert(followed->listed, entry->definition.name, entry);
    }
    entry->n_shards++;
    entry->n_whole += listed->whole;
    entry->differs |= !are_alike(&entry->definition, &definition);
    if (definition.revision > entry->definition.revision)
        entry->definition = definition;
    return PS_OK;
}

static void notify(PsFollowed *followed, PsChangeKind kind, const PsDefinition *definition,
                   const char *reason)
{
    size_t size = strlen(reason) + 1;
    PsNotice *notice = g_malloc(sizeof *notice + size);
    notice->kind = kind;
    notice->definition = *definition;
    memcpy(notice->reason, reason, size);
    g_queue_push_tail(&followed->notices, notice);
}

static gboolean drop_if_unlisted(void *name, void *definition, void *object)
{
    PsFollowed *followed = object;
    if (g_hash_table_contains(followed->listed, name))
        return false;
    notify(followed, PS_CHANGE_DROP, definition, "");
    return true;
}

static void adopt(void *name, void *object, void *owner)
{
    PsFollowed *followed = owner;
    const PsListed *entry = object;
    const PsDefinition *known = followed_find(followed, name);
    if (entry->n_whole)
        notify(followed, PS_CHANGE_START_OVER, &entry->definition,
               g_hash_table_lookup(followed->wanted, name));
    else if (!definitions_are_equal(known, &entry->definition))
        notify(followed, PS_CHANGE_ALTER, &entry->definition, "");
    PsDefinition *copy = g_memdup2(&entry->definition, sizeof *copy);
    g_hash_table_replace(followed->known, copy->name, copy);
}

PsStatus followed_end_listing(PsFollowed *followed, uint32_t n_shards, const char *reason, PsError *error)
{
    PsStatus status = PS_OK;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, followed->listed);
    for (PsListed *entry; g_hash_table_iter_next(&iterator, NULL, (void **)&entry);) {
        const char *name = entry->definition.name;
        const PsDefinition *known = followed_find(followed, name);
        if (entry->n_shards != n_shards) {
            g_hash_table_iter_remove(&iterator);
        } else if (entry->differs) {
            return error_set(
                error, PS_BUSY,
                "the shards differ on variable '%s'; unless it is being altered now, `psctl alter "
                "%s` completes its last alteration",
                name, name);
        } else if (!known || entry->n_whole || !are_alike(known, &entry->definition)) {
            if (!g_hash_table_contains(followed->wanted, name))
                g_hash_table_insert(followed->wanted, g_strdup(name), g_strdup(known ? reason : "it is new"));
            status = entry->n_whole < n_shards ? PS_PENDING : status;
        }
    }
    TRY(status);
    g_hash_table_foreach_remove(followed->known, drop_if_unlisted, followed);
    g_hash_table_foreach(followed->listed, adopt, followed);
    g_hash_table_remove_all(followed->listed);
    return PS_OK;
}

GPtrArray *followed_list_wanted(const PsFollowed *followed)
{
    guint count = 0;
    void **names = g_hash_table_get_keys_as_array(followed->wanted, &count);
    GPtrArray *list = g_ptr_array_sized_new(count);
    for (guint i = 0; i < count; i++)
        g_ptr_array_add(list, names[i]);
    g_free(names);
    return list;
}

void followed_note_complete(PsFollowed *followed)
{
    g_hash_table_remove_all(followed->wanted);
}

PsNotice *followed_take_notice(PsFollowed *followed)
{
    return g_queue_pop_head(&followed->notices);
}
