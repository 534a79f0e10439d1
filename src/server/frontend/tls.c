#include "server/frontend/tls.h"

#include "common/base/textfile.h"

typedef struct {
    PsTls *tls;
    uint64_t generation;
} PsTlsPort;

void tls_init(PsTls *tls)
{
    *tls = (PsTls){PTHREAD_MUTEX_INITIALIZER, .ports = g_ptr_array_new_with_free_func(g_free)};
}

void tls_clear(PsTls *tls)
{
    g_free(tls->chain);
    g_free(tls->key);
    g_free(tls->client_roots);
    SSL_CTX_free(tls->context);
    g_ptr_array_unref(tls->ports);
}

static void replace(char **kept, char **fresh)
{
    g_free(*kept);
    *kept = g_steal_pointer(fresh);
}

PsStatus tls_load(PsTls *tls, const PsTlsFiles *files, PsError *error)
{
    g_autofree char *chain = NULL, *key = NULL, *client_roots = NULL;
    g_autoptr(SSL_CTX) context = NULL;
    if (files->client_ca)
        TRY(textfile_read(files->client_ca, &client_roots, error));
    if (files->cert) {
        TRY(textfile_read(files->cert, &chain, error));
        TRY(textfile_read(files->key, &key, error));
        TRY(pem_load(files->cert, files->key, files->client_ca, &context, error));
        if (pem_has_expired(context))
            g_warning("the certificate in %s has expired, so clients will refuse this server", files->cert);
    }
    LOCK(&tls->lock);
    if (tls->generation && (!chain != !tls->chain || !client_roots != !tls->client_roots))
        return error_set(error, PS_INVALID, "turning TLS or --tls-client-ca on or off needs a restart");
    replace(&tls->chain, &chain);
    replace(&tls->key, &key);
    replace(&tls->client_roots, &client_roots);
    SSL_CTX_free(tls->context);
    tls->context = g_steal_pointer(&context);
    tls->generation++;
    return PS_OK;
}

SSL_CTX *tls_context(PsTls *tls)
{
    LOCK(&tls->lock);
    if (tls->context)
        SSL_CTX_up_ref(tls->context);
    return tls->context;
}

/* gRPC asks before every handshake. */
static grpc_ssl_certificate_config_reload_status fetch(void *object,
                                                       grpc_ssl_server_certificate_config **configp)
{
    PsTlsPort *port = object;
    PsTls *tls = port->tls;
    LOCK(&tls->lock);
    if (port->generation == tls->generation)
        return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    port->generation = tls->generation;
    /* gRPC aborts without roots, also when it asks for no certificate and so has no use for them. */
    *configp = grpc_ssl_server_certificate_config_create(
        tls->client_roots ?: tls->chain, &(grpc_ssl_pem_key_cert_pair){tls->key, tls->chain}, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
}

grpc_server_credentials *tls_credentials(PsTls *tls)
{
    LOCK(&tls->lock);
    if (!tls->chain)
        return grpc_insecure_server_credentials_create();
    PsTlsPort *port = g_new(PsTlsPort, 1);
    *port = (PsTlsPort){tls};
    g_ptr_array_add(tls->ports, port);
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            tls->client_roots ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                              : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
            fetch, port));
}
