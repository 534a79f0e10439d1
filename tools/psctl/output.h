/* What psctl prints: JSON for scripts, and columns for people. */
#pragma once

#include <json-glib/json-glib.h>
#include <stdint.h>

/* These take over their argument. */
void output_object(JsonObject *object);
void output_array(JsonArray *array);

JsonArray *output_ranks(const uint32_t *ranks, size_t n_ranks);

/* Prints lines whose cells are separated by tabs, as aligned columns. */
void output_columns(const char *lines);
