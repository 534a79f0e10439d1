/* Prints JSON straight into a buffer, for the files that name every variable of a job. A checkpoint of
 * 100,000 variables has some seven million tokens, and a call into a JSON library for each would cost more
 * than all the rest of the save.
 *
 * As with stpcpy(), each function writes at `at` and returns the end of its text. The caller provides the
 * room. No terminating zero is written. */
#pragma once

#include "common/base/base.h"

#define MAX_ESCAPE_SIZE ((size_t)6) /* what one byte of a string may become: \u001f */

static inline char *print_raw(char *at, const char *text)
{
    return mempcpy(at, text, strlen(text));
}

/* Whether any of these 16 bytes has to be escaped. The compiler makes a few vector instructions of it. */
static inline bool needs_escape(const char *text)
{
    uint8_t found = 0;
    for (size_t i = 0; i < 16; i++)
        found |= ((uint8_t)text[i] < ' ') | (text[i] == '"') | (text[i] == '\\');
    return found;
}

/* The inside of a JSON string, without the quotes. */
static inline char *print_escaped(char *at, const char *text)
{
    for (size_t left = strlen(text); left >= 16 && !needs_escape(text); left -= 16, text += 16)
        at = mempcpy(at, text, 16);
    for (unsigned char byte; (byte = (unsigned char)*text); text++) {
        if (G_UNLIKELY(byte < ' ')) {
            at = print_raw(at, byte < 16 ? "\\u000" : "\\u001");
            byte = (unsigned char)"0123456789abcdef"[byte % 16];
        } else if (G_UNLIKELY(byte == '"' || byte == '\\')) {
            *at++ = '\\';
        }
        *at++ = (char)byte;
    }
    return at;
}

/* Each of the following prints `before` as it is, and then a value. */

static inline char *print_string(char *at, const char *before, const char *text)
{
    return print_raw(print_escaped(print_raw(print_raw(at, before), "\""), text), "\"");
}

static inline char *print_flag(char *at, const char *before, bool flag)
{
    at = print_raw(at, before);
    return flag ? print_raw(at, "true") : print_raw(at, "false");
}

static inline char *print_count(char *at, const char *before, uint64_t count)
{
    char *end = print_raw(at, before) + 1;
    for (uint64_t rest = count; rest >= 10; rest /= 10)
        end++;
    at = end;
    do
        *--at = (char)('0' + count % 10);
    while (count /= 10);
    return end;
}

static inline char *print_counts(char *at, const char *before, const int64_t *counts, size_t n_counts)
{
    at = print_raw(print_raw(at, before), "[");
    for (size_t i = 0; i < n_counts; i++)
        at = print_count(i ? print_raw(at, ",") : at, "", (uint64_t)counts[i]);
    return print_raw(at, "]");
}

/* 64 bits as a string of 16 hexadecimal digits, since many readers round large numbers. */
static inline char *print_bits(char *at, const char *before, uint64_t bits)
{
    at = print_raw(print_raw(at, before), "\"");
    for (int i = 15; i >= 0; i--, bits >>= 4)
        at[i] = "0123456789abcdef"[bits % 16];
    return print_raw(at + 16, "\"");
}
