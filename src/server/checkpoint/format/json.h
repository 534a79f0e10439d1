/* Typed members of JSON objects that came from a file. A getter that finds another type, or nothing, returns
 * an empty value and notes the first such key, so that a parser checks once at its end. The whole text is
 * held as a tree; manifests go through json_stream.h instead. */
#pragma once

#include <yajl/yajl_tree.h>

#include "common/base/error.h"

typedef struct {
    yajl_val root;
    const char *missing;
} PsJson;

/* The text must be an object, and have a zero behind it. Clear the reader also after a failure. */
PsStatus json_read(PsJson *json, const char *text, size_t size, PsError *error);
void json_reader_clear(PsJson *json);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsJson, json_reader_clear)

/* The members of an object, from key to yajl_val; none if `object` is NULL or anything else. Of a repeated
 * key the last counts. */
GHashTable *json_members(yajl_val object);

/* Puts copies of the members that are strings, with their keys, into `texts`. */
void json_copy_texts(yajl_val object, GHashTable *texts);

/* `object` may be anything in these getters. They search it, so they are for small ones. */
yajl_val json_child(yajl_val object, const char *key);
const char *json_text(PsJson *json, yajl_val object, const char *key);
/* Reads an array of integers that are not negative, and returns its length, which is at most `capacity`. */
size_t json_counts(PsJson *json, yajl_val object, const char *key, int64_t *counts, size_t capacity);

PsStatus json_check(const PsJson *json, PsError *error);
