/* What psctl prints: JSON for scripts, and columns for people. */
#pragma once

#include <json-glib/json-glib.h>

#include "manage/progress.h"

/* These take over their argument. */
void output_object(JsonObject *object);
void output_array(JsonArray *array);

JsonArray *output_ranks(const uint32_t *ranks, size_t n_ranks);

/* Prints lines whose cells are separated by tabs, as aligned columns. */
void output_columns(const char *lines);

/* For progress_display: draws the bar on standard error, if that is a terminal. */
void output_progress(PsProgressBar *bar, bool is_over);
/* Prints the library's warnings on standard error. */
void output_warnings(void);
