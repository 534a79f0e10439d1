/* OpenSSL reaches the socket through a BIO of our own. Its stock one would raise SIGPIPE in the user's
 * program, and would make a system call for each record of 16 KiB. */
#include "common/base/socket.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <openssl/err.h>
#include <poll.h>
#include <unistd.h>

#include "common/base/reader.h"

#define PROBE_AFTER 20 /* seconds of silence; as many more without an answer end the connection */
#define N_PROBES 4
#define RECORD_SIZE ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)
#define BATCH_SIZE (9 * RECORD_SIZE) /* half of a frame with one block, which stays in cache */
#define READ_AHEAD (64 * KIB)

static void set_option(int file, int level, int name, int value)
{
    setsockopt(file, level, name, &value, sizeof value);
}

void socket_init(PsSocket *socket, int file)
{
    *socket = (PsSocket){.file = file};
    set_option(file, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(file, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(file, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER);
    set_option(file, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_AFTER / N_PROBES);
    /* TCP_USER_TIMEOUT would also end a healthy connection that psd has stopped reading for a while. */
    set_option(file, IPPROTO_TCP, TCP_KEEPCNT, N_PROBES);
}

void socket_clear(PsSocket *socket)
{
    SSL_free(socket->tls);
    g_clear_pointer(&socket->batch, g_byte_array_unref);
    if (socket->file >= 0) {
        shutdown(socket->file, SHUT_RDWR); /* a forked child may still hold the socket open */
        close(socket->file);
    }
    *socket = (PsSocket){.file = -1};
}

PsTime socket_least_round_trip(const PsSocket *socket)
{
    struct tcp_info info = {.tcpi_min_rtt = UINT32_MAX};
    getsockopt(socket->file, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_min_rtt;
}

/* With an errno of 0, the other end has closed the socket. */
static PsStatus system_failure(PsError *error)
{
    return error_set(error, PS_UNAVAILABLE, "%s", errno ? g_strerror(errno) : "the connection was closed");
}

/* ---- TLS ---- */

static int write_for_tls(BIO *bio, const char *bytes, int size)
{
    const PsSocket *socket = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (socket->is_batching) {
        g_byte_array_append(socket->batch, (const uint8_t *)bytes, (guint)size);
        return size;
    }
    errno = EAGAIN; /* nothing may pass a batch */
    int n_sent = socket->batch ? -1 : (int)send(socket->file, bytes, size, MSG_NOSIGNAL);
    if (n_sent < 0 && errno == EAGAIN)
        BIO_set_retry_write(bio);
    return n_sent;
}

static int read_for_tls(BIO *bio, char *bytes, int size)
{
    const PsSocket *socket = BIO_get_data(bio);
    errno = 0;
    int n_read = (int)recv(socket->file, bytes, size, 0);
    BIO_clear_retry_flags(bio);
    if (n_read < 0 && errno == EAGAIN)
        BIO_set_retry_read(bio);
    return n_read;
}

static long control_for_tls(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *bio_method;

static void make_bio_method(void)
{
    bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "psd");
    BIO_meth_set_write(bio_method, write_for_tls);
    BIO_meth_set_read(bio_method, read_for_tls);
    BIO_meth_set_ctrl(bio_method, control_for_tls);
}

PsStatus socket_use_tls(PsSocket *socket, SSL_CTX *context, const char *host, PsError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_bio_method);
    SSL *tls = socket->tls = SSL_new(context);
    BIO *bio = tls && (!host || SSL_set1_host(tls, host) == 1) ? BIO_new(bio_method) : NULL;
    if (!bio)
        return error_set(error, PS_UNAVAILABLE, "OpenSSL cannot start");
    BIO_set_data(bio, socket);
    SSL_set_bio(tls, bio, bio);
    SSL_set_min_proto_version(tls, TLS1_3_VERSION);
    SSL_set_ciphersuites(tls, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_set_num_tickets(tls, 0);
    SSL_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
    SSL_set_read_ahead(tls, 1);
    SSL_set_default_read_buffer_len(tls, READ_AHEAD);
    (host ? SSL_set_connect_state : SSL_set_accept_state)(tls);
    return PS_OK;
}

/* For a call to OpenSSL that has not succeeded: PS_PENDING if it has to wait. */
static PsStatus explain(PsSocket *socket, int result, PsError *error)
{
    int code = SSL_get_error(socket->tls, result);
    if (code == SSL_ERROR_WANT_READ || code == SSL_ERROR_WANT_WRITE) {
        socket->awaited = code == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
        return PS_PENDING;
    }
    if (code != SSL_ERROR_SSL)
        return system_failure(error);
    long verdict = SSL_get_verify_result(socket->tls);
    const char *reason = verdict == X509_V_OK ? ERR_reason_error_string(ERR_peek_error())
                                              : X509_verify_cert_error_string(verdict);
    ERR_clear_error();
    return error_set(error, PS_UNAVAILABLE, "TLS failed: %s", reason ?: "no reason given");
}

PsStatus socket_shake_hands(PsSocket *socket, PsError *error)
{
    if (!socket->tls)
        return PS_OK;
    ERR_clear_error();
    int result = SSL_do_handshake(socket->tls);
    return result == 1 ? PS_OK : explain(socket, result, error);
}

/* Every record but the last is full, however the bytes lie in pieces. */
static PsStatus fill_batch(PsSocket *socket, PsReader bytes, PsError *error)
{
    socket->n_plain = MIN(bytes.size, BATCH_SIZE);
    socket->n_sent = 0;
    socket->batch = g_byte_array_sized_new((guint)(socket->n_plain + socket->n_plain / 64 + 64));
    ERR_clear_error();
    for (size_t done = 0, size = 0; done < socket->n_plain; done += size) {
        uint8_t gathered[RECORD_SIZE];
        size = MIN(socket->n_plain - done, RECORD_SIZE);
        socket->is_batching = true;
        int result = SSL_write(socket->tls, reader_view(&bytes, size, gathered), (int)size);
        socket->is_batching = false;
        if (result <= 0)
            return error_set(error, PS_UNAVAILABLE, "TLS failed to encrypt");
    }
    return PS_OK;
}

static PsStatus write_records(PsSocket *socket, PsReader bytes, size_t *sizep, PsError *error)
{
    while (bytes.size) {
        if (!socket->batch)
            TRY(fill_batch(socket, bytes, error));
        ssize_t n_sent =
            send(socket->file, socket->batch->data + socket->n_sent, socket->batch->len - socket->n_sent,
                 MSG_NOSIGNAL | (bytes.size > socket->n_plain ? MSG_MORE : 0));
        if (n_sent < 0)
            return errno == EAGAIN ? PS_PENDING : system_failure(error);
        socket->n_sent += (size_t)n_sent;
        if (socket->n_sent < socket->batch->len)
            return PS_PENDING;
        g_clear_pointer(&socket->batch, g_byte_array_unref);
        reader_take(&bytes, socket->n_plain);
        *sizep += socket->n_plain;
    }
    return PS_OK;
}

static PsStatus read_records(PsSocket *socket, const struct iovec *pieces, size_t n_pieces, size_t *sizep,
                             PsError *error)
{
    ERR_clear_error();
    for (const struct iovec *piece = pieces; piece < pieces + n_pieces; piece++) {
        for (size_t done = 0; done < piece->iov_len;) {
            int result =
                SSL_read(socket->tls, (uint8_t *)piece->iov_base + done, (int)(piece->iov_len - done));
            if (result <= 0)
                return explain(socket, result, error);
            done += (size_t)result;
            *sizep += (size_t)result;
            if (!socket_has_unread(socket))
                return PS_OK;
        }
    }
    return PS_OK;
}

bool socket_has_unread(const PsSocket *socket)
{
    return socket->tls && SSL_has_pending(socket->tls);
}

/* ---- Writing and reading ---- */

static PsStatus unless_pending(PsStatus status)
{
    return status == PS_PENDING ? PS_OK : status;
}

static PsStatus count_moved(ssize_t n_moved, size_t *sizep, PsError *error)
{
    *sizep = (size_t)MAX(n_moved, 0);
    return n_moved > 0 || errno == EAGAIN ? PS_OK : system_failure(error);
}

PsStatus socket_write(PsSocket *socket, const struct iovec *pieces, size_t n_pieces, size_t *sizep,
                      PsError *error)
{
    *sizep = 0;
    if (socket->tls)
        return unless_pending(write_records(socket, reader_of_pieces(pieces, n_pieces), sizep, error));
    struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = n_pieces};
    return count_moved(sendmsg(socket->file, &message, MSG_NOSIGNAL), sizep, error);
}

PsStatus socket_read(PsSocket *socket, const struct iovec *pieces, size_t n_pieces, size_t *sizep,
                     PsError *error)
{
    *sizep = 0;
    if (socket->tls)
        return unless_pending(read_records(socket, pieces, n_pieces, sizep, error));
    struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = n_pieces};
    errno = 0;
    return count_moved(recvmsg(socket->file, &message, 0), sizep, error);
}
