#include "client/transport/credentials.h"

#include <sys/stat.h>

#include "common/base/textfile.h"

static void certificates_clear(PsCertificates *certificates)
{
    g_free(certificates->roots);
    g_free(certificates->chain);
    g_free(certificates->key);
    SSL_CTX_free(certificates->context);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsCertificates, certificates_clear)

static PsStatus read_pem(const char *path, const char *name, char **textp, PsError *error)
{
    return path && textfile_read(path, textp, error) != PS_OK ? error_prefix(error, "%s", name) : PS_OK;
}

static PsStatus read_certificates(PsCredentials *credentials, PsError *error)
{
    const PsCredentialFiles *files = &credentials->files;
    if (!files->roots)
        return PS_OK;
    g_auto(PsCertificates) fresh = {0};
    TRY(read_pem(files->roots, "PS_TLS_CA", &fresh.roots, error));
    TRY(read_pem(files->chain, "PS_TLS_CERT", &fresh.chain, error));
    TRY(read_pem(files->key, "PS_TLS_KEY", &fresh.key, error));
    TRY(pem_load(files->chain, files->key, files->roots, &fresh.context, error));
    if (pem_has_expired(fresh.context)) /* a server would hang up without saying why */
        return error_set(error, PS_UNAUTHENTICATED, "PS_TLS_CERT: the certificate in %s has expired",
                         files->chain);
    certificates_clear(&credentials->certificates);
    credentials->certificates = fresh;
    fresh = (PsCertificates){0};
    return PS_OK;
}

static PsStatus read_token(PsCredentials *credentials, PsError *error)
{
    const char *path = credentials->files.token;
    if (!path)
        return PS_OK;
    g_auto(GStrv) tokens = NULL;
    if (textfile_read_tokens(path, &tokens, error) != PS_OK)
        return error_prefix(error, "PS_TOKEN_FILE");
    if (!*tokens)
        return error_set(error, PS_INVALID, "PS_TOKEN_FILE: %s has no token", path);
    g_free(credentials->source.token);
    credentials->source.token = g_strdup(tokens[0]);
    return PS_OK;
}

/* Whether the file is a pipe, a terminal or the like, where a second read could wait for ever. */
static bool is_stream(const char *path)
{
    struct stat found;
    return path && stat(path, &found) == 0 && !S_ISREG(found.st_mode);
}

static void renew(PsTokenSource *source)
{
    PsCredentials *credentials = (PsCredentials *)source;
    const PsCredentialFiles *files = &credentials->files;
    source->renew_error.status = PS_OK;
    if (!is_stream(files->token))
        read_token(credentials, &source->renew_error);
    if (!is_stream(files->roots) && !is_stream(files->chain) && !is_stream(files->key))
        read_certificates(credentials, &source->renew_error);
}

/* Symbolic links are left as they are, since a renewal may point them elsewhere. */
static char *absolute(const char *path)
{
    if (!path || g_path_is_absolute(path))
        return g_strdup(path);
    g_autofree char *directory = g_get_current_dir();
    return g_build_filename(directory, path, NULL);
}

PsStatus credentials_read(const PsCredentialFiles *files, PsCredentials **credentialsp, PsError *error)
{
    PsCredentials *credentials = *credentialsp = g_new0(PsCredentials, 1);
    credentials->source.renew = renew;
    credentials->files = (PsCredentialFiles){
        .token = absolute(files->token),
        .roots = absolute(files->roots),
        .chain = absolute(files->chain),
        .key = absolute(files->key),
    };
    if (!files->chain != !files->key || (files->chain && !files->roots))
        return error_set(error, PS_INVALID, "mutual TLS needs all of PS_TLS_CA, PS_TLS_CERT and PS_TLS_KEY");
    TRY(read_certificates(credentials, error));
    return read_token(credentials, error);
}

PsCredentials *credentials_copy(const PsCredentials *credentials)
{
    const PsCredentialFiles *files = &credentials->files;
    const PsCertificates *certificates = &credentials->certificates;
    PsCredentials *copy = g_new(PsCredentials, 1);
    *copy = (PsCredentials){
        .source = {.renew = renew, .token = g_strdup(credentials->source.token)},
        .files = {.token = g_strdup(files->token),
                  .roots = g_strdup(files->roots),
                  .chain = g_strdup(files->chain),
                  .key = g_strdup(files->key)},
        .certificates = {.roots = g_strdup(certificates->roots),
                         .chain = g_strdup(certificates->chain),
                         .key = g_strdup(certificates->key),
                         .context = certificates->context},
    };
    if (certificates->context)
        SSL_CTX_up_ref(certificates->context);
    return copy;
}

void credentials_free(PsCredentials *credentials)
{
    g_free(credentials->files.token);
    g_free(credentials->files.roots);
    g_free(credentials->files.chain);
    g_free(credentials->files.key);
    g_free(credentials->source.token);
    certificates_clear(&credentials->certificates);
    g_free(credentials);
}
