#include "server/frontend/auth.h"

#include "common/base/text.h"
#include "common/base/textfile.h"

PsStatus auth_load(PsAuth *auth, char *const paths[N_ROLES], PsError *error)
{
    for (PsRole role = 0; role < N_ROLES; role++) {
        if (!paths[role])
            continue;
        TRY(textfile_read_tokens(paths[role], &auth->tokens[role], error));
        if (!*auth->tokens[role])
            g_warning("%s has no token, so it admits nobody", paths[role]);
    }
    return PS_OK;
}

bool auth_is_open(const PsAuth *auth)
{
    return !auth->tokens[ROLE_READ] && !auth->tokens[ROLE_TRAIN] && !auth->tokens[ROLE_ADMIN];
}

void auth_swap(PsAuth *auth, PsAuth *fresh)
{
    LOCK(&auth->lock);
    for (PsRole role = 0; role < N_ROLES; role++) {
        char **old = auth->tokens[role];
        auth->tokens[role] = fresh->tokens[role];
        fresh->tokens[role] = old;
    }
    auth->generation++;
}

void auth_clear(PsAuth *auth)
{
    for (PsRole role = 0; role < N_ROLES; role++)
        g_strfreev(auth->tokens[role]);
}

/* Compares with every token, so that the time taken reveals nothing about them. */
static bool find_role(PsAuth *auth, const char *token, PsRole *rolep)
{
    LOCK(&auth->lock);
    bool known = auth_is_open(auth);
    *rolep = known ? ROLE_ADMIN : ROLE_READ;
    for (PsRole role = 0; role < N_ROLES; role++) {
        for (char **listed = auth->tokens[role]; listed && *listed; listed++) {
            if (text_is_secret(token, *listed)) {
                known = true;
                *rolep = role;
            }
        }
    }
    return known;
}

PsStatus auth_admit(PsAuth *auth, const char *token, PsRole *rolep, PsError *error)
{
    if (find_role(auth, token, rolep))
        return PS_OK;
    g_warning("a client is refused: it has %s", *token ? "an unknown token" : "no token");
    return error_set(
        error, PS_UNAUTHENTICATED,
        *token ? "the server does not know this token"
               : "the server wants a token; set PS_TOKEN_FILE, or send 'authorization: Bearer TOKEN'");
}

PsStatus role_refuse(PsRole role, PsRole needed, const char *what, PsError *error)
{
    static const char *const names[N_ROLES] = {"read", "train", "admin"};
    error_format(error, PS_DENIED, "this %s needs the role %s, but the token has the role %s", what,
                 names[needed], names[role]);
    g_warning("a call is refused: %s", error->message);
    return PS_DENIED;
}
