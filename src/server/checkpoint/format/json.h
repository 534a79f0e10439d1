/* Typed members of JSON objects that came from a file. A getter that finds another type, or nothing, returns
 * an empty value and notes the first such key, so that a parser checks once at its end. */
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

/* `object` may be NULL in all of these. Counts are not negative. */
int64_t json_count(PsJson *json, JsonObject *object, const char *key);
/* In a string, since json-glib writes 1e20 as 1e+20.0, which is not JSON. */
double json_number(PsJson *json, JsonObject *object, const char *key);
bool json_flag(PsJson *json, JsonObject *object, const char *key);
const char *json_text(PsJson *json, JsonObject *object, const char *key);
/* 64 bits as 16 hexadecimal digits, since many readers round large numbers. */
uint64_t json_bits(PsJson *json, JsonObject *object, const char *key);
/* Returns how many counts the array has, at most `capacity`. */
size_t json_counts(PsJson *json, JsonObject *object, const char *key, int64_t *counts, size_t capacity);
/* The objects in an array. Free the list with g_list_free(). */
GList *json_objects(PsJson *json, JsonObject *object, const char *key);

PsStatus json_check(const PsJson *json, PsError *error);

void json_put_number(JsonObject *object, const char *key, double number);
void json_put_bits(JsonObject *object, const char *key, uint64_t bits);
void json_put_counts(JsonObject *object, const char *key, const int64_t *counts, size_t n_counts);
/* Takes over the object. */
char *json_write(JsonObject *object, bool pretty);
