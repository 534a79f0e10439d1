/* The server's certificates. New connections get the ones that were loaded last. Any thread. */
#pragma once

#include "common/base/pem.h"
#include "common/wire/grpc_glue.h"

typedef struct {
    char *cert, *key, *client_ca; /* paths, or NULL */
} PsTlsFiles;

typedef struct {
    pthread_mutex_t lock;
    char *chain, *key, *client_roots; /* in PEM; all NULL without TLS */
    SSL_CTX *context;                 /* the same, as OpenSSL has loaded them */
    uint64_t generation;
    GPtrArray *ports; /* what gRPC has fetched for each */
} PsTls;

void tls_init(PsTls *tls);
/* After a failure the certificates are as they were. A reload cannot turn TLS, or mutual TLS, on or off. */
PsStatus tls_load(PsTls *tls, const PsTlsFiles *files, PsError *error);
/* After the server. */
void tls_clear(PsTls *tls);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsTls, tls_clear)

/* For one tcp connection; NULL if there is no certificate. Free it. */
SSL_CTX *tls_context(PsTls *tls);
/* For one of gRPC's ports; insecure ones if there is no certificate. Release them. */
grpc_server_credentials *tls_credentials(PsTls *tls);
