#include "server/checkpoint/format/json.h"

#include "common/base/text.h"

#define MAX_DEPTH 32 /* the parser recurses without a limit */

/* Whether the text is one object or array that is not too deep. The parser would also take several values,
 * and lose all but the last; and comments and single quotes, in which brackets could hide from this count. */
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

int64_t json_count(PsJson *json, JsonObject *object, const char *key)
{
    return count_of(json, key, member(json, object, key, G_TYPE_INT64));
}

double json_number(PsJson *json, JsonObject *object, const char *key)
{
    double number = 0;
    require(json, key, text_to_number(json_text(json, object, key), &number));
    return number;
}

bool json_flag(PsJson *json, JsonObject *object, const char *key)
{
    JsonNode *node = member(json, object, key, G_TYPE_BOOLEAN);
    return node && json_node_get_boolean(node);
}

const char *json_text(PsJson *json, JsonObject *object, const char *key)
{
    JsonNode *node = member(json, object, key, G_TYPE_STRING);
    return node ? json_node_get_string(node) : "";
}

uint64_t json_bits(PsJson *json, JsonObject *object, const char *key)
{
    guint64 bits = 0;
    require(json, key,
            g_ascii_string_to_unsigned(json_text(json, object, key), 16, 0, UINT64_MAX, &bits, NULL));
    return bits;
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

GList *json_objects(PsJson *json, JsonObject *object, const char *key)
{
    JsonNode *node = member(json, object, key, JSON_TYPE_ARRAY);
    GList *elements = node ? json_array_get_elements(json_node_get_array(node)) : NULL;
    for (GList *element = elements; element; element = element->next)
        element->data = require(json, key, has_type(element->data, JSON_TYPE_OBJECT))
                            ? json_node_get_object(element->data)
                            : NULL;
    return elements;
}

PsStatus json_check(const PsJson *json, PsError *error)
{
    return json->missing ? error_set(error, PS_CORRUPT, "\"%s\" is missing or wrong", json->missing) : PS_OK;
}

void json_put_number(JsonObject *object, const char *key, double number)
{
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    json_object_set_string_member(object, key, g_ascii_dtostr(digits, sizeof digits, number));
}

void json_put_bits(JsonObject *object, const char *key, uint64_t bits)
{
    char digits[17];
    g_snprintf(digits, sizeof digits, "%016" PRIx64, bits);
    json_object_set_string_member(object, key, digits);
}

void json_put_counts(JsonObject *object, const char *key, const int64_t *counts, size_t n_counts)
{
    JsonArray *array = json_array_new();
    for (size_t i = 0; i < n_counts; i++)
        json_array_add_int_element(array, counts[i]);
    json_object_set_array_member(object, key, array);
}

char *json_write(JsonObject *object, bool pretty)
{
    g_autoptr(JsonNode) node = json_node_init_object(json_node_alloc(), object);
    json_object_unref(object);
    return json_to_string(node, pretty);
}
