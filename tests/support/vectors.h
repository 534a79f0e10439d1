/* The expected values in tests/vectors/, which the scripts there make. A failure ends the test. */
#pragma once

#include "support/harness.h"

GKeyFile *vectors_load(const char *name);
/* A list of numbers that is there and not empty. Free it with g_free(). */
double *vectors_numbers(GKeyFile *file, const char *group, const char *key, size_t *countp);
