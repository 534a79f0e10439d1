/* Settings as keys with text values, read into the fields of a struct by a table. */
#pragma once

#include "common/base/error.h"

typedef struct PsKey PsKey;

typedef struct {
    bool (*read)(const PsKey *key, const char *text, void *field);
    const char *placeholder; /* for --help; NULL for a flag that takes no value */
    const char *expected;    /* what an error message asks for; NULL for the key's range */
    const char *path_prefix; /* a value with this prefix continues with a path; NULL if no value does */
    bool is_list; /* it appends to a GStrv. Its flag may be repeated, and in a file commas separate its values
                   */
} PsKeyType;

struct PsKey {
    const char *name; /* NULL ends a table */
    const PsKeyType *type;
    size_t offset;
    const char *fallback, *help;
    uint64_t min, max; /* of a count or a size */
};

/* These fill a char *, which the field's owner frees. */
extern const PsKeyType key_text, key_file, key_directory;
extern const PsKeyType key_flag;            /* fills a bool */
extern const PsKeyType key_count, key_size; /* fill a uint64_t */
extern const PsKeyType key_number;          /* fills a double */

/* A value that is a word may be written in either case. */
static inline bool key_is_word(const char *text, const char *word)
{
    return g_ascii_strcasecmp(text, word) == 0;
}

/* The error message does not name the key. */
PsStatus key_read(const PsKey *key, const char *text, void *object, PsError *error);

/* Reads one group of a file, in which every key must be in the table. */
PsStatus keys_read_group(const PsKey *keys, GKeyFile *file, const char *directory, const char *group,
                         void *object, PsError *error);

/* Which of the names, ended by NULL, is most like `word`. */
const char *keys_nearest(const char *word, const char *const *names);
