/* How a whole model lies in one safetensors file. A dense variable is the tensor of its name, and a table is
 * two. The metadata has "psd.KEY:NAME" for what a variable's tensors do not say. */
#pragma once

#include "server/checkpoint/format/safetensors.h"

#define IDS_SUFFIX ".ids"
#define VALUES_SUFFIX ".values"
#define MODEL_KEY_PREFIX "psd."

static inline char *model_key(const char *key, const char *variable)
{
    return g_strdup_printf(MODEL_KEY_PREFIX "%s:%s", key, variable);
}

/* A tensor's name without the suffix, or NULL if it ends otherwise. */
static inline char *model_stem(const char *name, const char *suffix)
{
    return g_str_has_suffix(name, suffix) ? g_strndup(name, strlen(name) - strlen(suffix)) : NULL;
}
