#include "server/cluster/key_text.h"

#include <json-glib/json-glib.h>

#include "common/base/text.h"

static void write_started(JsonObject *object, const char *member, const PsStarted *started)
{
    if (!started->start) {
        json_object_set_null_member(object, member);
        return;
    }
    JsonObject *inner = json_object_new();
    g_autofree char *start = g_strdup_printf("%016" PRIx64, started->start);
    json_object_set_string_member(inner, "address", started->address);
    json_object_set_string_member(inner, "start", start);
    json_object_set_object_member(object, member, inner);
}

char *key_text_write(const PsPairKey *key)
{
    g_autoptr(JsonObject) object = json_object_new();
    json_object_set_int_member(object, "term", (int64_t)key->term);
    write_started(object, "primary", &key->primary);
    write_started(object, "standby", &key->standby);
    g_autoptr(JsonNode) root = json_node_init_object(json_node_alloc(), object);
    return json_to_string(root, false);
}

/* What is missing, or of another type, reads as nobody. */
static PsStarted read_started(JsonReader *reader, const char *member)
{
    PsStarted started = {0};
    json_reader_read_member(reader, member);
    json_reader_read_member(reader, "address");
    text_copy(started.address, json_reader_get_string_value(reader) ?: "", sizeof started.address);
    json_reader_end_member(reader);
    json_reader_read_member(reader, "start");
    started.start = g_ascii_strtoull(json_reader_get_string_value(reader) ?: "", NULL, 16);
    return started;
}

PsStatus key_text_read(const char *text, size_t size, PsPairKey *key, PsError *error)
{
    g_autofree char *whole = g_strndup(text ?: "", size);
    g_autoptr(JsonNode) root = json_from_string(whole, NULL);
    if (root) {
        g_autoptr(JsonReader) of_term = json_reader_new(root), of_primary = json_reader_new(root),
                              of_standby = json_reader_new(root);
        json_reader_read_member(of_term, "term");
        *key = (PsPairKey){.term = (uint64_t)json_reader_get_int_value(of_term),
                           .primary = read_started(of_primary, "primary"),
                           .standby = read_started(of_standby, "standby")};
    }
    return root && key->primary.start
               ? PS_OK
               : error_set(error, PS_CORRUPT, "it is not psd's; delete it, or choose another --cluster");
}
