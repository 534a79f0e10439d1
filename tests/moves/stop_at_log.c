/* Preloaded into psd, it stops the process where that logs the words in $STOP_AT. Of all the processes in one
 * directory only the first does so, and once. */
#include <dlfcn.h>
#include <glib.h>
#include <signal.h>
#include <sys/stat.h>

static GLogWriterFunc psds_writer;

static GLogWriterOutput write_and_stop(GLogLevelFlags level, const GLogField *fields, gsize n_fields,
                                       void *object)
{
    GLogWriterOutput output = psds_writer(level, fields, n_fields, object);
    const char *words = g_getenv("STOP_AT");
    for (size_t i = 0; words && i < n_fields; i++)
        if (g_str_equal(fields[i].key, "MESSAGE") && strstr(fields[i].value, words) &&
            !mkdir("has-stopped", 0700))
            raise(SIGSTOP);
    return output;
}

void g_log_set_writer_func(GLogWriterFunc func, void *user_data, GDestroyNotify user_data_free)
{
    typeof(g_log_set_writer_func) *set_writer = dlsym(RTLD_NEXT, "g_log_set_writer_func");
    psds_writer = func;
    set_writer(write_and_stop, user_data, user_data_free);
}
