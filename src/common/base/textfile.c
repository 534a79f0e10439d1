#include "common/base/textfile.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define MAX_TOKEN 4096

PsStatus textfile_read(const char *path, char **textp, PsError *error)
{
    g_autofree char *bytes = NULL;
    gsize size = 0;
    g_autoptr(GError) failure = NULL;
    if (!g_file_get_contents(path, &bytes, &size, &failure))
        return error_set(error, PS_INVALID, "%s", failure->message);
    if (!g_utf8_validate_len(bytes, size, NULL))
        return error_set(error, PS_INVALID, "%s is not text in UTF-8; save it as that", path);
    g_auto(GStrv) lines = g_strsplit(
        bytes + (g_str_has_prefix(bytes, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0), "\r\n", -1);
    *textp = g_strdelimit(g_strjoinv("\n", lines), "\r", '\n');
    return PS_OK;
}

static bool is_token(const char *text)
{
    size_t length = 0;
    while (g_ascii_isgraph(text[length]))
        length++;
    return !text[length] && length <= MAX_TOKEN;
}

PsStatus textfile_read_tokens(const char *path, char ***tokensp, PsError *error)
{
    g_autofree char *text = NULL;
    TRY(textfile_read(path, &text, error));
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (size_t i = 0; lines[i]; i++) {
        if (!*g_strstrip(lines[i]) || *lines[i] == '#')
            continue;
        if (!is_token(lines[i]))
            return error_set(error, PS_INVALID,
                             "%s, line %zu: a token is at most %d ASCII characters without spaces", path,
                             i + 1, MAX_TOKEN);
        g_strv_builder_add(builder, lines[i]);
    }
    *tokensp = g_strv_builder_end(builder);
    return PS_OK;
}
