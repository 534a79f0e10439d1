#include "server/daemon/log.h"

#include <json-glib/json-glib.h>
#include <unistd.h>

#include "server/daemon/log_queue.h"

#define BURST 100              /* the most entries from one line of code in an INTERVAL */
#define INTERVAL (10 * SECOND) /* over which a BURST is counted */

typedef struct {
    PsTime began;
    uint64_t n_written, n_suppressed;
} PsAllowance;

typedef struct {
    GLogLevelFlags level;
    GDateTime *time;
    char *message;
    GStrv fields; /* keys and values in turn, without the message */
} PsLogEntry;

static _Atomic GLogLevelFlags threshold;
static PsLogFormat chosen_format;
static bool to_journal;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *allowances; /* by file and line */

static const char *field_of(const GLogField *fields, size_t n_fields, const char *key)
{
    for (size_t i = 0; i < n_fields; i++)
        if (g_str_equal(fields[i].key, key) && fields[i].length < 0)
            return fields[i].value;
    return NULL;
}

/* Returns NULL if this entry is to be dropped. Otherwise it returns a suffix that counts the entries dropped
 * before it, or "". */
static char *ration(const char *file, const char *line)
{
    g_autofree char *place = g_strjoin(":", file ?: "", line, NULL);
    LOCK(&lock);
    PsAllowance *allowance = g_hash_table_lookup(allowances, place);
    if (!allowance)
        g_hash_table_insert(allowances, g_steal_pointer(&place), allowance = g_new0(PsAllowance, 1));
    PsTime now = g_get_monotonic_time();
    uint64_t n_suppressed = 0;
    if (!allowance->n_written || now - allowance->began >= INTERVAL) {
        n_suppressed = allowance->n_suppressed;
        *allowance = (PsAllowance){now};
    }
    if (allowance->n_written == BURST) {
        allowance->n_suppressed++;
        return NULL;
    }
    if (++allowance->n_written == BURST)
        return g_strdup(" (further entries like this are suppressed for a while)");
    return n_suppressed ? g_strdup_printf(" (and %" PRIu64 " like this were suppressed)", n_suppressed)
                        : g_strdup("");
}

/* Spells out whatever could end the line, steer a terminal or turn the text round. */
static char *escape(const char *text, const char *suffix)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *line = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        GUnicodeType type = g_unichar_type(character);
        if (type == G_UNICODE_CONTROL || type == G_UNICODE_FORMAT || type == G_UNICODE_LINE_SEPARATOR ||
            type == G_UNICODE_PARAGRAPH_SEPARATOR)
            g_string_append_printf(line, character < 0x100 ? "\\x%02x" : "\\u%04x", character);
        else
            g_string_append_unichar(line, character);
    }
    return g_string_free(g_string_append(line, suffix), false);
}

static PsLogEntry *entry_new(GLogLevelFlags level, const GLogField *fields, size_t n_fields, char *message)
{
    g_autoptr(GStrvBuilder) texts = g_strv_builder_new();
    for (size_t i = 0; i < n_fields; i++)
        if (fields[i].length < 0 && !g_str_equal(fields[i].key, "MESSAGE"))
            g_strv_builder_add_many(texts, fields[i].key, (const char *)fields[i].value ?: "", NULL);
    PsLogEntry *entry = g_new(PsLogEntry, 1);
    *entry = (PsLogEntry){level, g_date_time_new_now_utc(), message, g_strv_builder_end(texts)};
    return entry;
}

static void entry_free(PsLogEntry *entry)
{
    g_date_time_unref(entry->time);
    g_free(entry->message);
    g_strfreev(entry->fields);
    g_free(entry);
}

static bool is_warning(const PsLogEntry *entry)
{
    return entry->level < G_LOG_LEVEL_MESSAGE;
}

/* Not through stdio, since exit() would wait for a stream that is stuck. */
static void write_line(const char *prefix, const char *text)
{
    g_autofree char *line = g_strconcat(prefix, text, "\n", NULL);
    G_GNUC_UNUSED ssize_t n_written = write(STDERR_FILENO, line, strlen(line));
}

static void write_json(const PsLogEntry *entry, const char *message)
{
    g_autofree char *time = g_date_time_format_iso8601(entry->time);
    g_autoptr(JsonObject) object = json_object_new();
    json_object_set_string_member(object, "time", time);
    json_object_set_string_member(object, "level", is_warning(entry) ? "warning" : "info");
    for (char **field = entry->fields; *field; field += 2)
        if (g_str_equal(field[0], "PSD_JOB"))
            json_object_set_string_member(object, "job", field[1]);
    json_object_set_string_member(object, "message", message);
    g_autoptr(JsonNode) node = json_node_init_object(json_node_alloc(), object);
    g_autofree char *line = json_to_string(node, false);
    write_line("", line);
}

static void write_journal(const PsLogEntry *entry, const char *message)
{
    size_t n_fields = g_strv_length(entry->fields) / 2;
    g_autofree GLogField *fields = g_new(GLogField, n_fields + 2);
    for (size_t i = 0; i < n_fields; i++)
        fields[i] = (GLogField){entry->fields[2 * i], entry->fields[2 * i + 1], -1};
    fields[n_fields++] = (GLogField){"MESSAGE", message, -1};
    fields[n_fields++] = (GLogField){"SYSLOG_IDENTIFIER", "psd", -1};
    g_log_writer_journald(entry->level, fields, n_fields, NULL);
}

static void write_entry(void *object, uint64_t n_dropped)
{
    PsLogEntry *entry = object;
    g_autofree char *message = n_dropped ? g_strdup_printf("%s (the log was not being read, and %" PRIu64
                                                           " earlier entries are lost)",
                                                           entry->message, n_dropped)
                                         : g_strdup(entry->message);
    if (to_journal)
        write_journal(entry, message);
    else if (chosen_format == LOG_JSON)
        write_json(entry, message);
    else
        write_line(is_warning(entry) ? "psd: warning: " : "psd: ", message);
    entry_free(entry);
}

static GLogWriterOutput take_entry(GLogLevelFlags flags, const GLogField *fields, gsize n_fields,
                                   void *unused)
{
    GLogLevelFlags level = flags & G_LOG_LEVEL_MASK;
    g_autofree char *suffix = level > threshold ? NULL
                                                : ration(field_of(fields, n_fields, "CODE_FILE"),
                                                         field_of(fields, n_fields, "CODE_LINE"));
    if (!suffix)
        return G_LOG_WRITER_HANDLED;
    PsLogEntry *entry =
        entry_new(level, fields, n_fields, escape(field_of(fields, n_fields, "MESSAGE") ?: "", suffix));
    if (level == G_LOG_LEVEL_ERROR) /* GLib aborts next */
        write_entry(entry, 0);
    else if (!log_queue_add(write_entry, entry))
        entry_free(entry);
    return G_LOG_WRITER_HANDLED;
}

void log_start(GLogLevelFlags level, PsLogFormat format)
{
    threshold = level;
    chosen_format = format;
    to_journal = g_log_writer_is_journald(STDERR_FILENO);
    allowances = g_hash_table_new(g_str_hash, g_str_equal);
    g_log_set_writer_func(take_entry, NULL, NULL);
}

void log_set_level(GLogLevelFlags level)
{
    threshold = level;
}
