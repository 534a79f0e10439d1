/* The element types of tensors. */
#pragma once

#include "common/base/base.h"

#define N_DTYPES (PS_BOOL + 1)

typedef struct {
    const char *name;
    const char *tag; /* in a safetensors header */
    size_t size;
    bool integer;
    int64_t min, max; /* of an integer type */
} PsDtypeInfo;

extern const PsDtypeInfo dtypes[N_DTYPES];

/* Returns N_DTYPES if no dtype has that name. */
PsDtype dtype_named(const char *name);

/* One element, at any alignment. Floats round to nearest even; an integer must be within its range. */
double dtype_load_float(PsDtype dtype, const void *element);
void dtype_store_float(PsDtype dtype, void *element, double value);
int64_t dtype_load_integer(PsDtype dtype, const void *element);
void dtype_store_integer(PsDtype dtype, void *element, int64_t value);
