#include "server/frontend/grpc/schema.h"

#include "standard/outline.pb-c.h"

extern const unsigned char descriptor_set[];
extern const size_t descriptor_set_size;

struct PsSchema {
    Outline__Set *set;
    GPtrArray *files; /* of Outline__File, as in the set */
    GPtrArray *services;
};

static void *unpack_own(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size)
{
    PsError error;
    void *message = message_unpack(type, bytes, size, &error);
    if (!message)
        g_error("the embedded descriptors: %s", error.message);
    return message;
}

PsSchema *schema_new(const PsService *service)
{
    PsSchema *schema = g_new(PsSchema, 1);
    *schema =
        (PsSchema){unpack_own(&outline__set__descriptor, descriptor_set, descriptor_set_size),
                   g_ptr_array_new_with_free_func(message_free), g_ptr_array_new_with_free_func(g_free)};
    for (size_t f = 0; f < schema->set->n_files; f++) {
        const ProtobufCBinaryData *bytes = &schema->set->files[f];
        Outline__File *file = unpack_own(&outline__file__descriptor, bytes->data, bytes->len);
        g_ptr_array_add(schema->files, file);
        bool served = service->paddle || !g_str_equal(file->package, "sendrecv");
        for (size_t i = 0; served && i < file->n_services; i++)
            g_ptr_array_add(schema->services, g_strjoin(".", file->package, file->services[i]->name, NULL));
    }
    return schema;
}

void schema_free(PsSchema *schema)
{
    g_ptr_array_unref(schema->services);
    g_ptr_array_unref(schema->files);
    message_free(schema->set);
    g_free(schema);
}

GPtrArray *schema_services(const PsSchema *schema)
{
    return schema->services;
}

GArray *schema_find_file(const PsSchema *schema, const char *name)
{
    GArray *found = NULL;
    g_autoptr(GHashTable) wanted = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_add(wanted, (char *)name);
    for (size_t f = schema->files->len; f-- > 0;) { /* in a set, a file follows those that it imports */
        const Outline__File *file = schema->files->pdata[f];
        if (!g_hash_table_contains(wanted, file->name))
            continue;
        found = found ?: g_array_new(false, false, sizeof(ProtobufCBinaryData));
        g_array_append_val(found, schema->set->files[f]);
        for (size_t i = 0; i < file->n_imports; i++)
            g_hash_table_add(wanted, file->imports[i]);
    }
    return found;
}

/* What follows "SCOPE." in the symbol, "" if it is the scope itself, and NULL if it lies outside. */
static const char *within(const char *symbol, const char *scope)
{
    if (!g_str_has_prefix(symbol, scope))
        return NULL;
    const char *rest = symbol + strlen(scope);
    return *rest == '.' ? rest + 1 : *rest ? NULL : rest;
}

static bool is_within_any(const char *symbol, Outline__Named *const *scopes, size_t n_scopes)
{
    for (size_t i = 0; i < n_scopes; i++)
        if (within(symbol, scopes[i]->name))
            return true;
    return false;
}

GArray *schema_find_symbol(const PsSchema *schema, const char *symbol)
{
    for (size_t f = 0; f < schema->files->len; f++) {
        const Outline__File *file = schema->files->pdata[f];
        const char *rest = within(symbol, file->package);
        if (rest && (is_within_any(rest, file->messages, file->n_messages) ||
                     is_within_any(rest, file->enums, file->n_enums) ||
                     is_within_any(rest, file->services, file->n_services)))
            return schema_find_file(schema, file->name);
    }
    return NULL;
}
