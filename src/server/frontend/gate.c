#include "server/frontend/gate.h"

#include "common/text.h"
#include "common/textfile.h"

PsStatus gate_load(PsGate *gate, char *const paths[N_ROLES], PsError *error)
{
    for (PsRole role = 0; role < N_ROLES; role++) {
        if (!paths[role])
            continue;
        TRY(textfile_read_tokens(paths[role], &gate->tokens[role], error));
        if (!*gate->tokens[role])
            g_warning("%s has no token, so it admits nobody", paths[role]);
    }
    return PS_OK;
}

bool gate_is_open(const PsGate *gate)
{
    return !gate->tokens[ROLE_READ] && !gate->tokens[ROLE_TRAIN] && !gate->tokens[ROLE_ADMIN];
}

void gate_swap(PsGate *gate, PsGate *fresh)
{
    LOCK(&gate->lock);
    for (PsRole role = 0; role < N_ROLES; role++) {
        char **old = gate->tokens[role];
        gate->tokens[role] = fresh->tokens[role];
        fresh->tokens[role] = old;
    }
    gate->generation++;
}

void gate_clear(PsGate *gate)
{
    for (PsRole role = 0; role < N_ROLES; role++)
        g_strfreev(gate->tokens[role]);
}

/* It looks at every token, so that the time that it takes gives none away. */
static bool find_role(PsGate *gate, const char *token, PsRole *rolep)
{
    LOCK(&gate->lock);
    bool known = gate_is_open(gate);
    *rolep = known ? ROLE_ADMIN : ROLE_READ;
    for (PsRole role = 0; role < N_ROLES; role++) {
        for (char **listed = gate->tokens[role]; listed && *listed; listed++) {
            if (text_is_secret(token, *listed)) {
                known = true;
                *rolep = role;
            }
        }
    }
    return known;
}

PsStatus gate_admit(PsGate *gate, const char *token, PsRole *rolep, PsError *error)
{
    if (find_role(gate, token, rolep))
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
