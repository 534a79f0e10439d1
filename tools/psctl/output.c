#include "psctl/output.h"

#include <stdio.h>
#include <unistd.h>

#include "common/base/text.h"

static void print_node(JsonNode *node)
{
    g_autofree char *text = json_to_string(node, TRUE);
    /* json-glib 1.6 writes 1e+20 as 1e+20.0. A number stands last on its line, so no string matches. */
    g_autoptr(GRegex) broken = g_regex_new("(e[-+]\\d+)\\.0(,?)$", G_REGEX_MULTILINE, 0, NULL);
    g_autofree char *mended = g_regex_replace(broken, text, -1, 0, "\\1\\2", 0, NULL);
    puts(mended);
    json_node_unref(node);
}

void output_object(JsonObject *object)
{
    print_node(json_node_init_object(json_node_alloc(), object));
    json_object_unref(object);
}

void output_array(JsonArray *array)
{
    print_node(json_node_init_array(json_node_alloc(), array));
    json_array_unref(array);
}

JsonArray *output_ranks(const uint32_t *ranks, size_t n_ranks)
{
    JsonArray *array = json_array_new();
    for (size_t i = 0; i < n_ranks; i++)
        json_array_add_int_element(array, ranks[i]);
    return array;
}

static long display_width(const char *text)
{
    long width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        width += g_unichar_iszerowidth(character) ? 0 : g_unichar_iswide(character) ? 2 : 1;
    }
    return width;
}

void output_columns(const char *lines)
{
    enum {
        MAX_COLUMNS = 16
    };
    long widths[MAX_COLUMNS] = {0};
    g_auto(GStrv) rows = g_strsplit(lines, "\n", -1);
    for (int printing = 0; printing < 2; printing++) {
        for (char **row = rows; *row && **row; row++) {
            g_auto(GStrv) cells = g_strsplit(g_strchomp(*row), "\t", MAX_COLUMNS);
            for (size_t i = 0; cells[i]; i++) {
                long width = display_width(cells[i]);
                widths[i] = MAX(widths[i], width);
                if (printing && cells[i + 1])
                    printf("%s%*s", cells[i], (int)(widths[i] - width + 2), "");
                else if (printing)
                    puts(cells[i]);
            }
        }
    }
}

void output_progress(PsProgressBar *bar, bool is_over)
{
    PsTime now = g_get_monotonic_time();
    if (is_over ? !bar->shown_at : now - bar->shown_at < 100 * MILLISECOND || !isatty(STDERR_FILENO))
        return;
    bar->shown_at = is_over ? 0 : now;
    static const char full[] = "##############################";
    int width = (int)strlen(full),
        percent = bar->done >= bar->total ? 100 : (int)(100.0 * (double)bar->done / (double)bar->total);
    fprintf(stderr, "\r%s [%-*.*s] %3d%% of %s%s", bar->what, width, width * percent / 100, full, percent,
            text_of_size(bar->total).text, is_over ? "\n" : "");
}

void output_warnings(void)
{
    for (const char *warning; (warning = ps_take_warning());)
        fprintf(stderr, "psctl: warning: %s\n", warning);
}
