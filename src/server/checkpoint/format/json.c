#include "server/checkpoint/format/json.h"

#define MAX_DEPTH 32 /* freeing a tree recurses without a limit */

/* Whether the text is one object or array that is not too deep. yajl would take comments, which could hide
 * brackets from the count of the depth, so those are refused. */
static bool is_shallow(const char *text, size_t size)
{
    int depth = 0;
    bool quoted = false, begun = false;
    for (size_t i = 0; i < size && depth <= MAX_DEPTH; i++) {
        bool opens = text[i] == '[' || text[i] == '{';
        if (quoted) {
            quoted = text[i] != '"';
            i += text[i] == '\\';
        } else if (!g_ascii_isspace(text[i])) {
            if (!text[i] || text[i] == '/' || (!depth && (begun || !opens)))
                return false;
            begun = true;
            quoted = text[i] == '"';
            depth += opens - (text[i] == ']' || text[i] == '}');
        }
    }
    return depth <= MAX_DEPTH;
}

PsStatus json_read(PsJson *json, const char *text, size_t size, PsError *error)
{
    char reason[256] = "";
    *json = (PsJson){is_shallow(text, size) ? yajl_tree_parse(text, reason, sizeof reason) : NULL};
    if (!json->root) /* the reason goes on to quote the text */
        return error_set(error, PS_CORRUPT, "it is not JSON%s%.*s", *reason ? ": " : "",
                         (int)strcspn(reason, "\n"), reason);
    return YAJL_IS_OBJECT(json->root) ? PS_OK : error_set(error, PS_CORRUPT, "it is not a JSON object");
}

void json_reader_clear(PsJson *json)
{
    g_clear_pointer(&json->root, yajl_tree_free);
}

GHashTable *json_members(yajl_val object)
{
    GHashTable *members = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; YAJL_IS_OBJECT(object) && i < object->u.object.len; i++)
        g_hash_table_insert(members, (char *)object->u.object.keys[i], object->u.object.values[i]);
    return members;
}

void json_copy_texts(yajl_val object, GHashTable *texts)
{
    for (size_t i = 0; YAJL_IS_OBJECT(object) && i < object->u.object.len; i++)
        if (YAJL_IS_STRING(object->u.object.values[i]))
            g_hash_table_insert(texts, g_strdup(object->u.object.keys[i]),
                                g_strdup(object->u.object.values[i]->u.string));
}

static bool require(PsJson *json, const char *key, bool holds)
{
    if (!holds && !json->missing)
        json->missing = key;
    return holds;
}

static yajl_val member(yajl_val object, const char *key, yajl_type type)
{
    return YAJL_IS_OBJECT(object) ? yajl_tree_get(object, (const char *[]){key, NULL}, type) : NULL;
}

yajl_val json_child(yajl_val object, const char *key)
{
    return member(object, key, yajl_t_object);
}

const char *json_text(PsJson *json, yajl_val object, const char *key)
{
    yajl_val text = member(object, key, yajl_t_string);
    return require(json, key, text) ? text->u.string : "";
}

size_t json_counts(PsJson *json, yajl_val object, const char *key, int64_t *counts, size_t capacity)
{
    yajl_val array = member(object, key, yajl_t_array);
    if (!require(json, key, array && array->u.array.len <= capacity))
        return 0;
    for (size_t i = 0; i < array->u.array.len; i++) {
        yajl_val count = array->u.array.values[i];
        counts[i] =
            require(json, key, YAJL_IS_INTEGER(count) && count->u.number.i >= 0) ? count->u.number.i : 0;
    }
    return array->u.array.len;
}

PsStatus json_check(const PsJson *json, PsError *error)
{
    return json->missing ? error_set(error, PS_CORRUPT, "\"%s\" is missing or wrong", json->missing) : PS_OK;
}
