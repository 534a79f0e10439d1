/* Checks of certificates and keys, about which gRPC would only write to its log. */
#pragma once

#include "common/base/error.h"

/* Each path may be NULL, and the first two go together. `*expiredp` is about the first of the chain. */
PsStatus pem_check(const char *chain, const char *key, const char *roots, bool *expiredp, PsError *error);
