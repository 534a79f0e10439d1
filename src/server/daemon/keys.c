#include "server/daemon/keys.h"

#include "common/base/text.h"

static bool read_text(const PsKey *key, const char *text, void *field)
{
    g_free(*(char **)field);
    *(char **)field = g_strdup(text);
    return true;
}

static bool read_path(const PsKey *key, const char *text, void *field)
{
    g_autofree char *path = g_canonicalize_filename(text, NULL);
    return *text && read_text(key, path, field);
}

static bool read_flag(const PsKey *key, const char *text, void *field)
{
    static const char *const words[][2] = {{"false", "true"}, {"no", "yes"}, {"off", "on"}, {"0", "1"}};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        *(bool *)field = key_is_word(text, words[i][true]);
        if (*(bool *)field || key_is_word(text, words[i][false]))
            return true;
    }
    return false;
}

static bool read_count(const PsKey *key, const char *text, void *field)
{
    return g_ascii_string_to_unsigned(text, 10, key->min, key->max ?: UINT64_MAX, field, NULL);
}

static bool read_size(const PsKey *key, const char *text, void *field)
{
    uint64_t *size = field;
    return text_to_size(text, size) && *size >= key->min && (!key->max || *size <= key->max);
}

static bool read_number(const PsKey *key, const char *text, void *field)
{
    return text_to_number(text, field);
}

const PsKeyType key_text = {read_text, "ADDR"};
const PsKeyType key_file = {read_path, "FILE", "a file", ""};
const PsKeyType key_directory = {read_path, "DIR", "a directory", ""};
const PsKeyType key_flag = {read_flag, NULL, "true or false"};
const PsKeyType key_count = {read_count, "N"};
const PsKeyType key_size = {read_size, "SIZE"};
const PsKeyType key_number = {read_number, "X", "a number"};

PsStatus key_read(const PsKey *key, const char *text, void *object, PsError *error)
{
    if (key->type->read(key, text, G_STRUCT_MEMBER_P(object, key->offset)))
        return PS_OK;
    if (key->type->expected)
        return error_set(error, PS_INVALID, "takes %s, not '%s'", key->type->expected, text);
    if (key->type == &key_size)
        return error_set(error, PS_INVALID, "takes a size such as 64M, from %s%s%s, not '%s'",
                         text_of_size(key->min).text, key->max ? " to " : "",
                         key->max ? text_of_size(key->max).text : "", text);
    return error_set(error, PS_INVALID, "takes %" PRIu64 " to %" PRIu64 ", not '%s'", key->min,
                     key->max ?: UINT64_MAX, text);
}

/* The Levenshtein distance. */
static size_t distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    g_autofree size_t *row = g_new0(size_t, length + 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        for (size_t j = 1, diagonal = row[0]++; j <= length; j++) {
            size_t changed = diagonal + (g_ascii_tolower(*a) != b[j - 1]),
                   moved = MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = MIN(changed, moved);
        }
    }
    return row[length];
}

const char *keys_nearest(const char *word, const char *const *names)
{
    const char *nearest = *names;
    for (; *names; names++)
        nearest = distance(word, *names) < distance(word, nearest) ? *names : nearest;
    return nearest;
}

static PsStatus refuse_key(const PsKey *keys, const char *name, PsError *error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (; keys->name; keys++)
        g_ptr_array_add(names, (char *)keys->name);
    if (!names->len)
        return error_set(error, PS_INVALID, "unknown key '%s'; this group has none", name);
    g_ptr_array_add(names, NULL);
    return error_set(error, PS_INVALID, "unknown key '%s'; did you mean '%s'?", name,
                     keys_nearest(name, (const char *const *)names->pdata));
}

/* If `*itemp` is `prefix` followed by a path, makes the path absolute. Quotes or a comment in a path are
 * taken for a mistake. */
static PsStatus resolve_path(char **itemp, const char *prefix, const char *directory, PsError *error)
{
    const char *given = g_str_has_prefix(*itemp, prefix) ? *itemp + strlen(prefix) : "";
    if (!*given)
        return PS_OK;
    if (strchr("\"'~", *given) || strstr(given, " #") || strstr(given, "\t#"))
        return error_set(error, PS_INVALID,
                         "takes a path with no quotes, no ~ and no comment after it, not %s", *itemp);
    g_autofree char *path = g_canonicalize_filename(given, directory);
    g_free(*itemp);
    *itemp = g_strconcat(prefix, path, NULL);
    return PS_OK;
}

/* A path is relative to the config file, also in a list of sockets. */
static PsStatus read_in_file(const PsKey *key, const char *text, const char *directory, void *object,
                             PsError *error)
{
    const char *prefix = key->type->path_prefix;
    if (!prefix)
        return key_read(key, text, object, error);
    g_auto(GStrv) items = g_str_equal(prefix, "unix:") ? g_regex_split_simple("([,|] *)", text, 0, 0)
                                                       : g_strdupv((char *[]){(char *)text, NULL});
    for (char **item = items; *item; item++)
        TRY(resolve_path(item, prefix, directory, error));
    g_autofree char *whole = g_strjoinv("", items);
    return key_read(key, whole, object, error);
}

PsStatus keys_read_group(const PsKey *keys, GKeyFile *file, const char *directory, const char *group,
                         void *object, PsError *error)
{
    g_auto(GStrv) names = g_key_file_get_keys(file, group, NULL, NULL);
    for (size_t i = 0; names && names[i]; i++) {
        const PsKey *key = keys;
        while (key->name && !g_str_equal(key->name, names[i]))
            key++;
        if (!key->name)
            return refuse_key(keys, names[i], error);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (g_str_equal(names[earlier], key->name))
                return error_set(error, PS_INVALID, "%s is given twice", key->name);
        g_autofree char *text = g_strstrip(g_key_file_get_value(file, group, key->name, NULL));
        g_auto(GStrv) list = key->type->is_list && *text ? g_strsplit(text, ",", -1) : NULL;
        for (char **value = list ?: (char *[]){text, NULL}; *value; value++)
            if (read_in_file(key, g_strstrip(*value), directory, object, error) != PS_OK)
                return error_set(error, PS_INVALID, "%s %s", key->name, error->message);
    }
    return PS_OK;
}
