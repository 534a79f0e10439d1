/* How a whole model lies in one safetensors file. A dense variable is the tensor of its name, and a table is
 * two. The metadata has "psd.KEY:NAME" for what a variable's tensors do not say. */
#pragma once

#include "server/checkpoint/safetensors.h"

#define IDS_SUFFIX ".ids"
#define VALUES_SUFFIX ".values"

static inline char *model_key(const char *key, const char *variable)
{
    return g_strdup_printf("psd.%s:%s", key, variable);
}
