#include "server/frontend/gate.h"

#include "common/text.h"
#include "common/textfile.h"

PsStatus gate_load(PsGate *gate, char *const paths[N_ROLES], PsError *error)
{
    g_auto(PsGate) other = GATE_INIT;
    for (PsRole role = 0; role < N_ROLES; role++)
        if (paths[role])
            TRY(textfile_read_tokens(paths[role], &other.tokens[role], error));
    LOCK(&gate->lock);
    bool had_any = gate->tokens[ROLE_READ] || gate->tokens[ROLE_TRAIN] || gate->tokens[ROLE_ADMIN];
    if (had_any && !paths[ROLE_READ] && !paths[ROLE_TRAIN] && !paths[ROLE_ADMIN])
        return error_set(error, PS_INVALID,
                         "with no file of tokens everybody would be admitted, which needs a restart");
    for (PsRole role = 0; role < N_ROLES; role++) {
        char **old = gate->tokens[role];
        gate->tokens[role] = other.tokens[role];
        other.tokens[role] = old;
    }
    gate->generation++;
    return PS_OK;
}

void gate_clear(PsGate *gate)
{
    for (PsRole role = 0; role < N_ROLES; role++)
        g_strfreev(gate->tokens[role]);
}

PsStatus gate_admit(PsGate *gate, const char *token, PsRole *rolep, PsError *error)
{
    bool guarded = false, known = false;
    *rolep = ROLE_ADMIN;
    LOCK(&gate->lock);
    for (PsRole role = 0; role < N_ROLES; role++) {
        for (char **listed = gate->tokens[role]; listed && *listed; listed++) {
            guarded = true;
            if (text_is_secret(token, *listed)) {
                known = true;
                *rolep = role;
            }
        }
    }
    if (known || !guarded)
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
