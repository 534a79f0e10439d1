/* A client's token and TLS certificates, as its files had them at the last dial. The files are read again for
 * each dial, since they are renewed while a trainer runs. The config owns the credentials, and the client's
 * lock guards them. */
#pragma once

#include "client/core/config.h"
#include "common/base/pem.h"

/* Paths, of which each may be NULL. */
typedef struct {
    char *token, *roots, *chain, *key;
} PsCredentialFiles;

/* Texts in PEM. Without roots there is no TLS, and the other two may be NULL. */
typedef struct {
    char *roots, *chain, *key;
    SSL_CTX *context; /* the same, as OpenSSL has loaded them */
} PsCertificates;

typedef struct {
    /* Its renew() reads all the files again. A file that is missing or bad may be half way through its
     * renewal, so what was read from it before stays in use. */
    PsTokenSource source;
    PsCredentialFiles files; /* absolute, since the program may change its directory */
    PsCertificates certificates;
} PsCredentials;

/* Free the result also after a failure. */
PsStatus credentials_read(const PsCredentialFiles *files, PsCredentials **credentialsp, PsError *error);
/* Reads no file, since one may be a pipe. */
PsCredentials *credentials_copy(const PsCredentials *credentials);
void credentials_free(PsCredentials *credentials);
