/* Loads certificates and keys into OpenSSL, for the tcp transport. That also checks them for gRPC, which
 * would only write to its log. */
#pragma once

#include <openssl/ssl.h>

#include "common/base/error.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)

/* Each path may be NULL, but `chain` and `key` go together. With `roots`, the other end must show a
 * certificate that leads to one of them. Free the context also after a failure. */
PsStatus pem_load(const char *chain, const char *key, const char *roots, SSL_CTX **contextp, PsError *error);
/* Whether the first certificate of the context's own chain has expired. */
bool pem_has_expired(const SSL_CTX *context);
