#include "common/base/pem.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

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

/* By gRPC's rules: any certificate among the roots ends a chain, a wildcard is a whole label, and the common
 * name counts only where there is no alternative name. */
static int verify_peer(X509_STORE_CTX *store, void *unused)
{
    bool has_names = X509_get_ext_by_NID(X509_STORE_CTX_get0_cert(store), NID_subject_alt_name, -1) >= 0;
    X509_VERIFY_PARAM *rules = X509_STORE_CTX_get0_param(store);
    X509_VERIFY_PARAM_set_flags(rules, X509_V_FLAG_PARTIAL_CHAIN);
    X509_VERIFY_PARAM_set_hostflags(rules, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                               (has_names ? X509_CHECK_FLAG_NEVER_CHECK_SUBJECT : 0));
    return X509_verify_cert(store);
}

PsStatus pem_load(const char *chain, const char *key, const char *roots, SSL_CTX **contextp, PsError *error)
{
    SSL_CTX *context = *contextp = SSL_CTX_new(TLS_method());
    if (!context)
        return error_set(error, PS_IO, "OpenSSL cannot start");
    SSL_CTX_set_default_passwd_cb(context, no_password);
    SSL_CTX_set_cert_verify_callback(context, verify_peer, NULL);
    if (chain && SSL_CTX_use_certificate_chain_file(context, chain) != 1)
        return refuse(chain, "a chain of certificates in PEM", error);
    if (key && (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
                SSL_CTX_check_private_key(context) != 1))
        return refuse(key, "that certificate's private key, in PEM and with no password", error);
    if (roots && SSL_CTX_load_verify_locations(context, roots, NULL) != 1)
        return refuse(roots, "a list of certificates in PEM", error);
    if (roots)
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return PS_OK;
}

bool pem_has_expired(const SSL_CTX *context)
{
    const X509 *own = SSL_CTX_get0_certificate(context);
    return own && X509_cmp_current_time(X509_get0_notAfter(own)) < 0;
}
