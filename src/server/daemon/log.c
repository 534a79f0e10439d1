#include "server/daemon/log.h"

#include <stdio.h>
#include <unistd.h>

#include "server/checkpoint/format/json.h"

#define BURST 100              /* the most entries from one line of code in an INTERVAL */
#define INTERVAL (10 * SECOND) /* over which a BURST is counted */

typedef struct {
    PsTime began;
    uint64_t n_written, n_suppressed;
} PsAllowance;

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

static void write_json(bool warns, const char *job, const char *message)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format_iso8601(now);
    JsonObject *object = json_object_new();
    json_object_set_string_member(object, "time", time);
    json_object_set_string_member(object, "level", warns ? "warning" : "info");
    if (job)
        json_object_set_string_member(object, "job", job);
    json_object_set_string_member(object, "message", message);
    g_autofree char *line = json_write(object, false);
    fprintf(stderr, "%s\n", line);
}

static void write_journal(GLogLevelFlags level, const GLogField *fields, size_t n_fields, const char *message)
{
    g_autofree GLogField *copy = g_new(GLogField, n_fields + 1);
    for (size_t i = 0; i < n_fields; i++)
        copy[i] = g_str_equal(fields[i].key, "MESSAGE") ? (GLogField){"MESSAGE", message, -1} : fields[i];
    copy[n_fields] = (GLogField){"SYSLOG_IDENTIFIER", "psd", -1};
    g_log_writer_journald(level, copy, n_fields + 1, NULL);
}

static GLogWriterOutput write_entry(GLogLevelFlags level, const GLogField *fields, gsize n_fields,
                                    void *unused)
{
    level &= G_LOG_LEVEL_MASK;
    g_autofree char *suffix = level > threshold ? NULL
                                                : ration(field_of(fields, n_fields, "CODE_FILE"),
                                                         field_of(fields, n_fields, "CODE_LINE"));
    if (!suffix)
        return G_LOG_WRITER_HANDLED;
    g_autofree char *message = escape(field_of(fields, n_fields, "MESSAGE") ?: "", suffix);
    bool warns = level < G_LOG_LEVEL_MESSAGE;
    if (to_journal)
        write_journal(level, fields, n_fields, message);
    else if (chosen_format == LOG_JSON)
        write_json(warns, field_of(fields, n_fields, "PSD_JOB"), message);
    else
        fprintf(stderr, "psd: %s%s\n", warns ? "warning: " : "", message);
    return G_LOG_WRITER_HANDLED;
}

void log_start(GLogLevelFlags level, PsLogFormat format)
{
    threshold = level;
    chosen_format = format;
    to_journal = g_log_writer_is_journald(STDERR_FILENO);
    allowances = g_hash_table_new(g_str_hash, g_str_equal);
    g_log_set_writer_func(write_entry, NULL, NULL);
}

void log_set_level(GLogLevelFlags level)
{
    threshold = level;
}
