/* Shorthands for tables, whose calls are done when they return. A failure ends the test. */
#pragma once

#include "library/team.h"

/* Declares a table with these fields of PsSpec. */
#define TABLE(client, name, width, ...) \
    table_with(client, name, width, &(PsSpec){sizeof(PsSpec), .scale = 1, __VA_ARGS__})

PsVariable *table_with(PsClient *client, const char *name, size_t width, const PsSpec *spec);
/* As it is now. */
const PsInfo *info_of(PsClient *client, const char *name);

/* These take `count` ids from `first` on, and give every element one value. */
void send_range(PsVariable *table, int64_t first, size_t count, float gradient);
void assign_range(PsVariable *table, int64_t first, size_t count, float value);
void delete_range(PsVariable *table, int64_t first, size_t count);
size_t count_found(PsVariable *table, int64_t first, size_t count);
/* Free these with g_free(). */
float *read_range(PsVariable *table, int64_t first, size_t count);
int64_t *range(int64_t first, size_t count);
