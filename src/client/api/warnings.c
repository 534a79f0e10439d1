#include "client/api/warnings.h"

#define MAX_WARNINGS 64 /* a program may never take any */

typedef struct {
    GQueue waiting;
    size_t n_left_out;
    char *taken;
} PsWarnings;

static void free_warnings(void *object)
{
    g_autofree PsWarnings *warnings = object;
    g_queue_clear_full(&warnings->waiting, g_free);
    g_free(warnings->taken);
}

static GPrivate of_thread = G_PRIVATE_INIT(free_warnings);

void api_warn(const char *format, ...)
{
    PsWarnings *warnings = g_private_get(&of_thread);
    if (!warnings)
        g_private_set(&of_thread, warnings = g_new0(PsWarnings, 1));
    if (warnings->waiting.length == MAX_WARNINGS) {
        warnings->n_left_out++;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_queue_push_tail(&warnings->waiting, g_utf8_make_valid(text, -1));
}

const char *ps_take_warning(void)
{
    PsWarnings *warnings = g_private_get(&of_thread);
    if (!warnings)
        return NULL;
    g_free(warnings->taken);
    warnings->taken = g_queue_pop_head(&warnings->waiting);
    if (!warnings->taken && warnings->n_left_out) {
        warnings->taken = g_strdup_printf("%zu more warnings were left out", warnings->n_left_out);
        warnings->n_left_out = 0;
    }
    return warnings->taken;
}
