/* A TCP socket that never blocks, with or without TLS. It raises no SIGPIPE. One thread at a time may use it,
 * and it must not move in memory once it has TLS. After a failure, only clear it. */
#pragma once

#include <openssl/ssl.h>
#include <sys/uio.h>

#include "common/base/error.h"

typedef struct {
    int file;
    SSL *tls;      /* or NULL */
    short awaited; /* the poll event that socket_shake_hands() last waited for */

    /* TLS records that leave together. What they hold counts as written once they all have. */
    GByteArray *batch;      /* or NULL */
    size_t n_plain, n_sent; /* the caller's bytes in the batch, and the batch's own that have left */
    bool is_batching;       /* OpenSSL is adding to it */
} PsSocket;

/* Takes over a non-blocking socket. It then sends without delay, and notices a peer that has vanished. */
void socket_init(PsSocket *socket, int file);
void socket_clear(PsSocket *socket);

/* The shortest round trip that the kernel has lately seen on this connection. */
PsTime socket_least_round_trip(const PsSocket *socket);

/* A client gives the `host` that the server's certificate must name, and a server gives NULL. */
PsStatus socket_use_tls(PsSocket *socket, SSL_CTX *context, const char *host, PsError *error);
/* PS_PENDING until TLS is set up. Without TLS, it succeeds at once. */
PsStatus socket_shake_hands(PsSocket *socket, PsError *error);

/* These move as many bytes as they can, which may be none. After a short write, the next one must begin with
 * the bytes that were left, though those may have moved. */
PsStatus socket_write(PsSocket *socket, const struct iovec *pieces, size_t n_pieces, size_t *sizep,
                      PsError *error);
PsStatus socket_read(PsSocket *socket, const struct iovec *pieces, size_t n_pieces, size_t *sizep,
                     PsError *error);
/* Whether TLS has taken bytes from the system that have not been read yet. A poll does not show those. */
bool socket_has_unread(const PsSocket *socket);
