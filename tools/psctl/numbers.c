#include "psctl/numbers.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "common/base/text.h"

#define ID_SEPARATORS " \t,;[]"

static bool parse_integer(const char *word, gint64 *valuep)
{
    return g_ascii_string_to_signed(word, 10, INT64_MIN, INT64_MAX, valuep, NULL) ||
           g_ascii_string_to_unsigned(word, 10, 0, UINT64_MAX, (guint64 *)valuep, NULL);
}

PsStatus numbers_parse_integers(const char *flag, const char *text, GArray **integersp, PsError *error)
{
    g_autoptr(GArray) integers = g_array_new(false, false, sizeof(int64_t));
    g_auto(GStrv) words = g_strsplit(text, ",", -1);
    for (char **word = words; *word; word++) {
        gint64 value = 0;
        if (!parse_integer(g_strstrip(*word), &value))
            return error_set(error, PS_INVALID, "%s takes 64-bit integers between commas, not '%s'", flag,
                             *word);
        g_array_append_val(integers, value);
    }
    *integersp = g_steal_pointer(&integers);
    return PS_OK;
}

/* Each number is read for its dtype. A JSON library would round an int64, or clamp a long float. */
static bool parse_element(const char *word, PsDtype dtype, void *element)
{
    if (dtypes[dtype].integer) {
        gint64 value = g_str_equal(word, "true");
        bool flag = dtype == PS_BOOL && (value || g_str_equal(word, "false"));
        if (!flag && !g_ascii_string_to_signed(word, 10, dtypes[dtype].min, dtypes[dtype].max, &value, NULL))
            return false;
        dtype_store_integer(dtype, element, value);
        return true;
    }
    char *end = NULL;
    double value = g_ascii_strtod(word, &end);
    dtype_store_float(dtype, element, value);
    bool overflowed = isinf(dtype_load_float(dtype, element)) && strpbrk(word, "0123456789");
    return end != word && !*end && !overflowed;
}

/* `expected` finishes the sentence "it must be ...". The text may begin with a byte order mark. */
static PsStatus read_input(FILE *file, const char *name, const char *expected, char **textp, PsError *error)
{
    g_autoptr(GString) bytes = g_string_new(NULL);
    char piece[64 * KIB];
    while (!feof(file) && !ferror(file))
        g_string_append_len(bytes, piece, (gssize)fread(piece, 1, sizeof piece, file));
    if (ferror(file))
        return error_set(error, PS_IO, "cannot read %s: %s", name, g_strerror(errno));

    /* Windows PowerShell saves UTF-16, with a byte order mark. */
    bool wide = g_str_has_prefix(bytes->str, "\xff\xfe") || g_str_has_prefix(bytes->str, "\xfe\xff");
    size_t size = bytes->len;
    *textp = wide ? g_convert(bytes->str, (gssize)size, "UTF-8", "UTF-16", NULL, &size, NULL)
                  : g_string_free(g_steal_pointer(&bytes), false);
    if (!*textp || !g_utf8_validate_len(*textp, size, NULL))
        return error_set(error, PS_INVALID, "%s is not text; it must be %s", name, expected);
    return PS_OK;
}

static char *after_mark(char *text)
{
    return text + (g_str_has_prefix(text, "\ufeff") ? strlen("\ufeff") : 0);
}

/* A field in quotes is one id, so that "1,234" is refused and is not taken for two. */
static PsStatus read_line_of_ids(char *rest, GArray *ids, PsError *error)
{
    while (*(rest += strspn(rest, ID_SEPARATORS))) {
        bool is_quoted = *rest == '"';
        rest += is_quoted;
        size_t length = strcspn(rest, is_quoted ? "\"" : ID_SEPARATORS);
        g_autofree char *word = g_strstrip(g_strndup(rest, length));
        rest += length + (is_quoted && rest[length]);
        gint64 id = 0;
        if (*word && !parse_integer(word, &id))
            return error_set(error, PS_INVALID, "'%.40s' is not a 64-bit integer; %s", word,
                             strstr(word, "E+") ? "a spreadsheet has rounded it, so save the ids as text"
                                                : "the file must have only ids");
        if (*word)
            g_array_append_val(ids, id);
    }
    return PS_OK;
}

/* A second column, such as an index or a reason, would be taken for other people's ids. */
static PsStatus read_lines_of_ids(const char *text, GArray *ids, PsError *error)
{
    size_t first = ids->len, n_filled = 0;
    for (size_t number = 1; *text; number++) {
        size_t length = strcspn(text, "\r\n"), n_before = ids->len;
        g_autofree char *line = g_strndup(text, length);
        text += length + (text[length] != '\0') + (text[length] == '\r' && text[length + 1] == '\n');
        if (read_line_of_ids(line, ids, error) != PS_OK)
            return error_prefix(error, "line %zu", number);
        n_filled += ids->len > n_before;
        if (n_filled > 1 && ids->len - first > n_filled)
            return error_set(
                error, PS_INVALID,
                "by line %zu it has several columns; it must have one id on each line, or all on one",
                number);
    }
    return PS_OK;
}

PsStatus numbers_read_ids(const char *path, GArray *ids, PsError *error)
{
    bool is_piped = g_str_equal(path, "-");
    const char *name = is_piped ? "standard input" : path;
    FILE *file = is_piped ? stdin : fopen(path, "re");
    if (!file)
        return error_set(error, PS_IO, "cannot open %s: %s", path, g_strerror(errno));
    g_autofree char *text = NULL;
    PsStatus status = read_input(file, name, "a list of ids", &text, error);
    if (!is_piped)
        fclose(file);
    TRY(status);
    return read_lines_of_ids(after_mark(text), ids, error) == PS_OK ? PS_OK : error_prefix(error, "%s", name);
}

PsStatus numbers_parse_values(const char *text, PsDtype dtype, GArray **valuesp, PsError *error)
{
    g_autofree char *whole = NULL;
    if (g_str_equal(text, "-"))
        TRY(read_input(stdin, "standard input", "a flat JSON array", &whole, error));
    else
        whole = g_strdup(text);
    char *list = g_strstrip(after_mark(whole));
    if (*list != '[' || !g_str_has_suffix(list, "]") || strchr(list + 1, '['))
        return error_set(error, PS_INVALID, "the values are a flat JSON array, such as [1, 2.5]");
    list[strlen(list) - 1] = '\0';
    list = *g_strstrip(list + 1) ? list + 1 : NULL;

    g_autoptr(GArray) values = g_array_new(false, false, (guint)dtypes[dtype].size);
    for (char *word; (word = strsep(&list, ","));) {
        uint64_t element = 0;
        if (!parse_element(g_strstrip(word), dtype, &element))
            return error_set(error, PS_INVALID, "element %u, '%.40s', is not a valid %s", values->len, word,
                             dtypes[dtype].name);
        g_array_append_vals(values, &element, 1);
    }
    *valuesp = g_steal_pointer(&values);
    return PS_OK;
}

static void print_float(double value, PsDtype dtype)
{
    if (isnan(value))
        fputs("NaN", stdout); /* as Python's json module has them */
    else if (isinf(value))
        fputs(value < 0 ? "-Infinity" : "Infinity", stdout);
    else if (value == 0 && signbit(value))
        fputs("-0.0", stdout);
    else
        fputs((dtype == PS_FLOAT64 ? text_of_double(value) : text_of_float((float)value)).text, stdout);
}

void numbers_print(const void *values, size_t count, PsDtype dtype)
{
    putchar('[');
    for (size_t i = 0; i < count; i++) {
        const void *element = (const uint8_t *)values + i * dtypes[dtype].size;
        fputs(i ? ", " : "", stdout);
        if (dtype == PS_BOOL)
            fputs(dtype_load_integer(dtype, element) ? "true" : "false", stdout);
        else if (dtypes[dtype].integer)
            printf("%" PRId64, dtype_load_integer(dtype, element));
        else
            print_float(dtype_load_float(dtype, element), dtype);
    }
    puts("]");
}
