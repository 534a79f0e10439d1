/* Checks of certificates and keys, about which gRPC would only write to its log. */
#pragma once

#include "common/base/error.h"

/* Each path may be NULL, but `chain` and `key` go together. `*expiredp` says whether the chain's first
 * certificate has expired. */
PsStatus pem_check(const char *chain, const char *key, const char *roots, bool *expiredp, PsError *error);
