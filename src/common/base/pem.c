#include "common/base/pem.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)

static int no_password(char *buffer, int size, int writing, void *unused)
{
    return 0;
}

static PsStatus refuse(const char *path, const char *what, PsError *error)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return error_set(error, PS_INVALID, "%s is not %s (%s)", path, what, reason ?: "no reason given");
}

PsStatus pem_check(const char *chain, const char *key, const char *roots, bool *expiredp, PsError *error)
{
    g_autoptr(SSL_CTX) context = SSL_CTX_new(TLS_method());
    if (!context)
        return error_set(error, PS_IO, "OpenSSL cannot start");
    SSL_CTX_set_default_passwd_cb(context, no_password);
    if (chain && SSL_CTX_use_certificate_chain_file(context, chain) != 1)
        return refuse(chain, "a chain of certificates in PEM", error);
    if (key && (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
                SSL_CTX_check_private_key(context) != 1))
        return refuse(key, "that certificate's private key, in PEM and with no password", error);
    if (roots && SSL_CTX_load_verify_locations(context, roots, NULL) != 1)
        return refuse(roots, "a list of certificates in PEM", error);
    *expiredp = chain && X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0;
    return PS_OK;
}
