#include "server/checkpoint/format/json.h"

#define MAX_DEPTH 32 /* the parser recurses without a limit */

/* Whether the text is one object or array that is not too deep. json-glib would also take several values,
 * and lose all but the last. It would take comments and single quotes too, which could hide brackets from the
 * count of the depth, so those are refused. */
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
            if (strchr("'/#", text[i]) || (!depth && (begun || !opens)))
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
    *json = (PsJson){json_parser_new()};
    g_autoptr(GError) failure = NULL;
    if (!size || !is_shallow(text, size) ||
        !json_parser_load_from_data(json->parser, text, (gssize)size, &failure))
        return error_set(error, PS_CORRUPT, "it is not JSON%s%s", failure ? ": " : "",
                         failure ? failure->message : "");
    JsonNode *root = json_parser_get_root(json->parser);
    if (!root || !JSON_NODE_HOLDS_OBJECT(root))
        return error_set(error, PS_CORRUPT, "it is not a JSON object");
    json->root = json_node_get_object(root);
    return PS_OK;
}

void json_reader_clear(PsJson *json)
{
    g_clear_object(&json->parser);
}

static bool require(PsJson *json, const char *key, bool holds)
{
    if (!holds && !json->missing)
        json->missing = key;
    return holds;
}

static bool has_type(JsonNode *node, GType type)
{
    return node && json_node_get_value_type(node) == type;
}

static JsonNode *member(PsJson *json, JsonObject *object, const char *key, GType type)
{
    JsonNode *node = object ? json_object_get_member(object, key) : NULL;
    return require(json, key, has_type(node, type)) ? node : NULL;
}

static int64_t count_of(PsJson *json, const char *key, JsonNode *node)
{
    return require(json, key, has_type(node, G_TYPE_INT64) && json_node_get_int(node) >= 0)
               ? json_node_get_int(node)
               : 0;
}

const char *json_text(PsJson *json, JsonObject *object, const char *key)
{
    JsonNode *node = member(json, object, key, G_TYPE_STRING);
    return node ? json_node_get_string(node) : "";
}

size_t json_counts(PsJson *json, JsonObject *object, const char *key, int64_t *counts, size_t capacity)
{
    JsonNode *node = member(json, object, key, JSON_TYPE_ARRAY);
    size_t length = node ? json_array_get_length(json_node_get_array(node)) : 0;
    if (!require(json, key, length <= capacity))
        return 0;
    for (guint i = 0; i < length; i++)
        counts[i] = count_of(json, key, json_array_get_element(json_node_get_array(node), i));
    return length;
}

PsStatus json_check(const PsJson *json, PsError *error)
{
    return json->missing ? error_set(error, PS_CORRUPT, "\"%s\" is missing or wrong", json->missing) : PS_OK;
}

char *json_write(JsonObject *object, bool pretty)
{
    g_autoptr(JsonNode) node = json_node_init_object(json_node_alloc(), object);
    json_object_unref(object);
    return json_to_string(node, pretty);
}
