#include "server/store/spec.h"

#include <math.h>

static const struct {
    const char *words;
    double min, max;
} ranges[] = {
    [RANGE_ANY] = {"a number that fits float32", -FLT_MAX, FLT_MAX},
    [RANGE_NOT_NEGATIVE] = {"a number that is 0 or more", 0, FLT_MAX},
    [RANGE_POSITIVE] = {"a number above 0", FLT_MIN, FLT_MAX},
    [RANGE_BELOW_ONE] = {"a number from 0 up to, but not including, 1", 0, 1 - DBL_EPSILON},
    [RANGE_FLAG] = {"true or false", 0, 1},
};

static bool read_value(PsRange range, const char *text, double *valuep)
{
    if (range != RANGE_FLAG)
        return text_to_number(text, valuep) && *valuep >= ranges[range].min && *valuep <= ranges[range].max;
    *valuep = g_ascii_strcasecmp(text, "true") == 0 || g_str_equal(text, "1");
    return *valuep == 1 || g_ascii_strcasecmp(text, "false") == 0 || g_str_equal(text, "0");
}

static PsStatus unknown_setting(const PsForm *form, const char *key, PsError *error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (const PsSetting *setting = form->settings; setting->key; setting++)
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", setting->key);
    g_autofree char *shown = g_strescape(key, NULL);
    return error_set(error, PS_INVALID, "%s has no setting '%s'; it has %s", form->name, shown,
                     known->len ? known->str : "none");
}

static PsStatus read_setting(const PsForm *form, char *item, double *values, unsigned *namedp, PsError *error)
{
    char *equals = strchr(item, '=');
    if (!equals)
        return error_set(error, PS_INVALID, "%s: a setting is written key=value, not '%s'", form->name, item);
    *equals = '\0';
    const char *key = g_strstrip(item), *value = g_strstrip(equals + 1);
    for (unsigned i = 0; form->settings[i].key; i++) {
        if (!g_str_equal(form->settings[i].key, key))
            continue;
        if (*namedp & 1u << i)
            return error_set(error, PS_INVALID, "%s: %s is given twice", form->name, key);
        if (!read_value(form->settings[i].range, value, &values[i]))
            return error_set(error, PS_INVALID, "%s: %s must be %s, not '%s'", form->name, key,
                             ranges[form->settings[i].range].words, value);
        *namedp |= 1u << i;
        return PS_OK;
    }
    return unknown_setting(form, key, error);
}

static PsStatus read_settings(const PsForm *form, const char *list, double *values, unsigned *namedp,
                              PsError *error)
{
    g_auto(GStrv) items = g_strsplit(list, ",", 2 * MAX_SETTINGS);
    *namedp = 0;
    for (char **item = items; *item; item++)
        if (*g_strstrip(*item))
            TRY(read_setting(form, *item, values, namedp, error));
    return PS_OK;
}

/* Cuts "name(list)" in two: `text` keeps the name. The list is NULL if there are no parentheses. */
static PsStatus split(char *text, char **listp, PsError *error)
{
    size_t length = strlen(g_strstrip(text));
    *listp = strchr(text, '(');
    if (!*listp)
        return PS_OK;
    if (text[length - 1] != ')')
        return error_set(error, PS_INVALID, "'%s' must end with ')'", text);
    text[length - 1] = '\0';
    *(*listp)++ = '\0';
    g_strchomp(text);
    return PS_OK;
}

PsStatus spec_parse(const char *what, const PsForm *const *forms, const char *text, const PsForm **formp,
                    double *values, PsError *error)
{
    g_autofree char *name = g_strdup(text);
    char *list = NULL;
    TRY(split(name, &list, error));
    g_autoptr(GString) known = g_string_new(NULL);
    for (; *forms; forms++) {
        const PsForm *form = *formp = *forms;
        if (g_str_equal(form->name, name)) {
            unsigned named = 0;
            for (size_t i = 0; form->settings[i].key; i++)
                values[i] = form->settings[i].fallback;
            return read_settings(form, list ?: "", values, &named, error);
        }
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", form->name);
    }
    return error_set(error, PS_INVALID, "unknown %s '%s'; there are %s", what, name, known->str);
}

PsStatus spec_amend(const PsForm *form, const char *text, double *values, unsigned *namedp, PsError *error)
{
    g_autofree char *name = g_strdup(text);
    char *list = NULL;
    TRY(split(name, &list, error));
    if (list && !g_str_equal(name, form->name))
        return error_set(error, PS_CONFLICT, "its optimizer is %s, and cannot become %s by tuning; " TO_ALTER,
                         form->name, name);
    return read_settings(form, list ?: name, values, namedp, error);
}

void spec_format(const PsForm *form, const double *values, char text[MAX_SPEC + 1])
{
    g_autoptr(GString) spelled = g_string_new(form->name);
    for (size_t i = 0; form->settings[i].key; i++) {
        g_string_append_printf(spelled, "%s%s=", i ? ", " : "(", form->settings[i].key);
        if (form->settings[i].range == RANGE_FLAG)
            g_string_append(spelled, values[i] != 0 ? "true" : "false");
        else
            g_string_append(spelled, text_of_double(values[i]).text);
    }
    if (form->settings[0].key)
        g_string_append_c(spelled, ')');
    g_assert(spelled->len <= MAX_SPEC);
    g_strlcpy(text, spelled->str, MAX_SPEC + 1);
}
