#include "server/settings.h"

#include <unistd.h>

#include "common/text.h"

static bool read_listen(PsSettings *settings, const char *text)
{
    settings->listen = g_strdup(text);
    return true;
}

static bool read_shard(PsSettings *settings, const char *text)
{
    g_auto(GStrv) halves = g_strsplit(text, "/", 2);
    guint64 index = 0, count = 0;
    if (g_strv_length(halves) != 2 ||
        !g_ascii_string_to_unsigned(halves[1], 10, 1, MAX_SHARDS, &count, NULL) ||
        !g_ascii_string_to_unsigned(halves[0], 10, 0, count - 1, &index, NULL))
        return false;
    settings->shard = (PsShard){(uint32_t)index, (uint32_t)count};
    return true;
}

static bool read_data_directory(PsSettings *settings, const char *text)
{
    settings->data_directory = g_canonicalize_filename(text, NULL);
    return *text;
}

static bool read_count(unsigned *countp, const char *text, unsigned max)
{
    guint64 count = 0;
    bool valid = g_ascii_string_to_unsigned(text, 10, 1, max, &count, NULL);
    *countp = (unsigned)count;
    return valid;
}

static bool read_keep(PsSettings *settings, const char *text)
{
    return read_count(&settings->n_kept, text, 1000);
}

static bool read_full_every(PsSettings *settings, const char *text)
{
    return read_count(&settings->full_every, text, 100);
}

static bool read_memory(PsSettings *settings, const char *text)
{
    if (!g_str_has_suffix(text, "%"))
        return text_to_size(text, &settings->memory) && settings->memory >= MIB;
    g_autofree char *number = g_strndup(text, strlen(text) - 1);
    double percent = 0;
    if (!text_to_number(number, &percent) || percent < 1 || percent > 100)
        return false;
    settings->memory =
        (uint64_t)((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) * percent / 100);
    return true;
}

static bool read_transport_memory(PsSettings *settings, const char *text)
{
    return text_to_size(text, &settings->transport_memory) && settings->transport_memory >= 16 * MIB;
}

static bool read_transports(PsSettings *settings, const char *text)
{
    return transports_parse(&settings->transports, text, &(PsError){0}) == PS_OK;
}

static bool read_threads(PsSettings *settings, const char *text)
{
    settings->n_threads =
        MAX(g_get_num_processors(), 2); /* one goes on serving while another applies a step */
    return g_str_equal(text, "cores") || read_count(&settings->n_threads, text, 1024);
}

static bool read_log_level(PsSettings *settings, const char *text)
{
    settings->log_level = g_str_equal(text, "info") ? G_LOG_LEVEL_INFO : G_LOG_LEVEL_WARNING;
    return g_str_equal(text, "info") || g_str_equal(text, "warning");
}

static const struct {
    const char *key, *placeholder, *fallback, *help, *expected;
    bool (*read)(PsSettings *settings, const char *text);
} table[] = {
    {"listen", "ADDR", "127.0.0.1:7164",
     "Listen on HOST:PORT, INTERFACE:PORT or unix:PATH; port 0 picks a free one", "", read_listen},
    {"shard", "I/N", "0/1", "Be shard I of N", "I/N, with I from 0 to N-1 and N up to 4096", read_shard},
    {"data-dir", "DIR", NULL, "Keep checkpoints there, and start from the newest", "a directory",
     read_data_directory},
    {"keep", "K", "3", "Keep the last K checkpoints, beside the named ones", "1 to 1000", read_keep},
    {"full-every", "N", "8", "Make every Nth checkpoint a full one, and the rest incremental", "1 to 100",
     read_full_every},
    {"memory", "SIZE", "80%", "The memory budget, such as 8G, or a share of the machine's",
     "a size from 1M, such as 8G, or a share such as 50%", read_memory},
    {"transport-memory", "SIZE", "256M", "What gRPC may hold for all connections, beside the budget",
     "a size from 16M", read_transport_memory},
    {"transports", "LIST", DEFAULT_TRANSPORTS, "Also serve these, of shm and mpi, beside grpc",
     "a list of grpc, shm and mpi", read_transports},
    {"threads", "N", "cores", "Serve with so many threads", "1 to 1024, or cores", read_threads},
    {"log-level", "LEVEL", "info", "Log info, or only warning", "info or warning", read_log_level},
};

enum {
    N_SETTINGS = G_N_ELEMENTS(table)
};

static PsStatus read_flags(char **argv, char **values, bool *versionp, PsError *error)
{
    g_autoptr(GPtrArray) helps = g_ptr_array_new_with_free_func(g_free);
    gboolean version = false;
    GOptionEntry entries[N_SETTINGS + 2] = {
        [N_SETTINGS] = {"version", 0, 0, G_OPTION_ARG_NONE, &version, "Print the version and exit"}};
    for (size_t i = 0; i < N_SETTINGS; i++) {
        char *help = table[i].fallback ? g_strdup_printf("%s (%s)", table[i].help, table[i].fallback)
                                       : g_strdup(table[i].help);
        g_ptr_array_add(helps, help);
        entries[i] =
            (GOptionEntry){table[i].key, 0, 0, G_OPTION_ARG_FILENAME, &values[i], help, table[i].placeholder};
    }
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(context, "One shard of a parameter server. Defaults are in parentheses.");
    g_option_context_add_main_entries(context, entries, NULL);

    g_auto(GStrv) arguments = g_strdupv(argv);
    g_autoptr(GError) failure = NULL;
    if (!g_option_context_parse_strv(context, &arguments, &failure))
        return error_set(error, PS_INVALID, "%s; see psd --help", failure->message);
    if (arguments[1])
        return error_set(error, PS_INVALID, "unexpected argument '%s'; see psd --help", arguments[1]);
    *versionp = version;
    return PS_OK;
}

/* Shards that are started with the trainers' PS_TRANSPORTS follow it into the MPI job. */
static bool wants_mpi(void)
{
    PsTransports list;
    return transports_parse(&list, g_getenv("PS_TRANSPORTS") ?: "", &(PsError){0}) == PS_OK &&
           list.places[TRANSPORT_MPI] &&
           (!list.places[TRANSPORT_GRPC] || g_getenv("OMPI_COMM_WORLD_SIZE") || g_getenv("PMI_SIZE")) &&
           transports_prefer(&list, TRANSPORT_MPI, TRANSPORT_GRPC);
}

PsStatus settings_parse(PsSettings *settings, char **argv, PsError *error)
{
    *settings = (PsSettings){0};
    char *values[N_SETTINGS] = {0};
    PsStatus status = read_flags(argv, values, &settings->version, error);
    for (size_t i = 0; i < N_SETTINGS; i++) {
        settings->names_listen |= values[i] && table[i].read == read_listen;
        settings->names_shard |= values[i] && table[i].read == read_shard;
        const char *text = values[i]
                               ?: table[i].read == read_transports && wants_mpi() ? "mpi," DEFAULT_TRANSPORTS
                                                                                  : table[i].fallback;
        if (status == PS_OK && text && !table[i].read(settings, text))
            status = error_set(error, PS_INVALID, "--%s takes %s, not '%s'", table[i].key, table[i].expected,
                               text);
        g_free(values[i]);
    }
    return status;
}

void settings_clear(PsSettings *settings)
{
    g_free(settings->listen);
    g_free(settings->data_directory);
}
