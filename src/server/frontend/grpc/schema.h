/* The descriptors of psd's services, which the build embeds, and the names in them. A schema is cheap to
 * make, and belongs to the thread that made it. */
#pragma once

#include "common/wire/message.h"
#include "server/frontend/service.h"

typedef struct PsSchema PsSchema;

PsSchema *schema_new(const PsService *service);
void schema_free(PsSchema *schema);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsSchema, schema_free)

/* The full names of the services that are served. The schema owns the array. */
GPtrArray *schema_services(const PsSchema *schema);

/* These return an array of ProtobufCBinaryData that borrows from the schema: a file's descriptor, and then
 * those of all that it imports. NULL if there is no such file. A symbol is found by its outermost message,
 * enum or service. */
GArray *schema_find_file(const PsSchema *schema, const char *name);
GArray *schema_find_symbol(const PsSchema *schema, const char *symbol);
