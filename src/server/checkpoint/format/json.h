/* Typed members of JSON objects that came from a file. A getter that finds another type, or nothing, returns
 * an empty value and notes the first such key, so that a parser checks once at its end. The whole text is
 * held as a tree; manifests go through json_stream.h instead. */
#pragma once

#include <json-glib/json-glib.h>

#include "common/base/error.h"

typedef struct {
    JsonParser *parser;
    JsonObject *root;
    const char *missing;
} PsJson;

/* The text must be an object. Clear the reader also after a failure. */
PsStatus json_read(PsJson *json, const char *text, size_t size, PsError *error);
void json_reader_clear(PsJson *json);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsJson, json_reader_clear)

/* `object` may be NULL in both getters. */
const char *json_text(PsJson *json, JsonObject *object, const char *key);
/* Reads an array of integers that are not negative, and returns its length, which is at most `capacity`. */
size_t json_counts(PsJson *json, JsonObject *object, const char *key, int64_t *counts, size_t capacity);

PsStatus json_check(const PsJson *json, PsError *error);

/* Takes over the object. */
char *json_write(JsonObject *object, bool pretty);
