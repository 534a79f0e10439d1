/* Parses a JSON object of any size in constant memory, with YAJL. The caller describes each kind of object in
 * a *schema*: which members go where in a C struct, the object's *record*. Unknown members are skipped.
 *
 * Text that is not JSON fails at once. A member that is missing or of the wrong type, or a record that its
 * schema refuses, does not: the first such problem is noted, and parsing goes on. So the caller can put a
 * newer format or a wrong checksum before the problems that follow from those. One thread at a time. */
#pragma once

#include "common/base/error.h"

typedef enum {
    FIELD_COUNT,   /* uint64_t, at most INT64_MAX */
    FIELD_FLAG,    /* bool */
    FIELD_TEXT,    /* char[] */
    FIELD_BITS,    /* uint64_t, from a string of hexadecimal digits */
    FIELD_NUMBER,  /* double, from a string */
    FIELD_COUNTS,  /* PsJsonCounts */
    FIELD_OBJECTS, /* an array, whose objects go to the schema `items` */
} PsJsonKind;

typedef struct {
    size_t length;
    int64_t counts[PS_MAX_DIMS];
} PsJsonCounts;

typedef struct {
    const char *key;
    PsJsonKind kind;
    size_t offset, size; /* in the record */
    bool optional;
    const struct PsJsonSchema *items;
} PsJsonField;

/* The first four members of a PsJsonField, for a struct whose member is named as the key. */
#define JSON_FIELD(type, member, of_kind) \
    .key = #member, .kind = (of_kind), .offset = offsetof(type, member), .size = sizeof((type *)0)->member

typedef struct PsJsonSchema {
    const PsJsonField *fields;
    size_t n_fields; /* at most 32 */
    /* Returns the record for an object that begins, with the defaults of its optional members. */
    void *(*begin)(void *owner);
    /* Optional: checks and takes a complete record. It is not called once a problem has been noted. */
    PsStatus (*end)(void *owner, PsError *error);
} PsJsonSchema;

typedef struct PsJsonStream PsJsonStream;

PsJsonStream *json_stream_new(const PsJsonSchema *root, void *owner);
void json_stream_free(PsJsonStream *stream);

/* These two fail with PS_CORRUPT if the text is not one JSON object. */
PsStatus json_stream_feed(PsJsonStream *stream, const char *text, size_t size, PsError *error);
PsStatus json_stream_end(PsJsonStream *stream, PsError *error);

/* Fails with the first problem that was noted, as PS_CORRUPT. */
PsStatus json_stream_check(const PsJsonStream *stream, PsError *error);
