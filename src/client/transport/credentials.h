/* What a client shows to its shards, and whom it trusts, as its files had it at the last dial. Certificates
 * and tokens are renewed while a trainer runs. The config owns this, and the client's lock guards it. */
#pragma once

#include "client/core/transport.h"

/* Each may be NULL. */
typedef struct {
    char *token, *roots, *chain, *key;
} PsCredentialFiles;

typedef struct {
    PsCredentialFiles files; /* absolute, since the program may change its directory */
    char *token;             /* or NULL */
    PsCertificates certificates;
    PsError trouble; /* why the last renewal kept older ones; its status is PS_OK if it did not */
} PsCredentials;

/* Free the result also after a failure. */
PsStatus credentials_read(const PsCredentialFiles *files, PsCredentials **credentialsp, PsError *error);
/* Reads the files again. One that is missing or bad may be half way through its renewal, so what was read
 * before then stays in use. */
void credentials_renew(PsCredentials *credentials);
void credentials_free(PsCredentials *credentials);
