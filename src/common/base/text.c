#include "common/base/text.h"

#include <math.h>

PsStatus text_check_name(const char *what, const char *name, PsError *error)
{
    if (!name || !*name)
        return error_set(error, PS_INVALID, "a %s needs a name", what);
    if (strlen(name) > MAX_NAME)
        return error_set(error, PS_INVALID, "a %s's name has at most %d bytes, not %zu", what, MAX_NAME,
                         strlen(name));
    if (!g_utf8_validate(name, -1, NULL))
        return error_set(error, PS_INVALID, "a %s's name must be UTF-8", what);
    for (const char *at = name; *at; at = g_utf8_next_char(at))
        if (g_unichar_iscntrl(g_utf8_get_char(at)))
            return error_set(error, PS_INVALID, "a %s's name must not have control characters", what);
    return PS_OK;
}

void text_copy(char *to, const char *text, size_t room)
{
    const char *end = NULL;
    g_strlcpy(to, text, room);
    g_utf8_validate(to, -1, &end);
    to[end - to] = '\0';
}

bool text_is_secret(const char *guess, const char *secret)
{
    size_t length = strlen(secret);
    if (strlen(guess) != length)
        return false;
    volatile unsigned char difference = 0;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(guess[i] ^ secret[i]);
    return !difference;
}

bool text_to_number(const char *text, double *numberp)
{
    char *end = NULL;
    double number = g_ascii_strtod(text, &end);
    if (end == text || *end || !isfinite(number))
        return false;
    *numberp = number;
    return true;
}

bool text_to_size(const char *text, uint64_t *sizep)
{
    static const char units[] = "KMGT";
    char *end = NULL;
    double size = g_ascii_strtod(text, &end);
    if (end == text)
        return false;
    const char *unit = *end ? strchr(units, g_ascii_toupper(*end)) : NULL;
    if (unit) {
        size = ldexp(size, 10 * (int)(unit - units + 1));
        end += strcmp(end + 1, "iB") == 0 ? 3 : 1;
    }
    if (*end || !(size >= 0 && size < 0x1p62))
        return false;
    *sizep = (uint64_t)size;
    return true;
}

static PsShortText shortest(double number, int digits, bool single)
{
    PsShortText result;
    for (;; digits++) {
        char format[16];
        g_snprintf(format, sizeof format, "%%.%dg", digits);
        double back = g_ascii_strtod(g_ascii_formatd(result.text, sizeof result.text, format, number), NULL);
        if (digits == 17 || (single ? (float)back : back) == number)
            return result;
    }
}

PsShortText text_of_double(double number)
{
    return shortest(number, 15, false);
}

PsShortText text_of_float(float number)
{
    return shortest(number, 6, true);
}

PsShortText text_of_size(uint64_t bytes)
{
    PsShortText result;
    g_autofree char *text = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
    g_autofree char *plain = g_utf8_normalize(text, -1, G_NORMALIZE_ALL); /* makes its space an ASCII one */
    g_strlcpy(result.text, plain, sizeof result.text);
    return result;
}

void text_append_ranks(GString *text, const uint32_t *ranks, size_t n_ranks)
{
    size_t n_shown = MIN(n_ranks, 16);
    g_string_append(text, n_ranks == 1 ? "rank " : "ranks ");
    for (size_t i = 0; i < n_shown; i++)
        g_string_append_printf(text, "%s%u", i == 0 ? "" : i + 1 == n_ranks ? " and " : ", ", ranks[i]);
    if (n_shown < n_ranks)
        g_string_append_printf(text, " and %zu more", n_ranks - n_shown);
}
