/* Who may do what. With no file of tokens, whoever can connect may do everything. Any thread. */
#pragma once

#include "common/error.h"

/* Each includes those before it. */
typedef enum {
    ROLE_READ,
    ROLE_TRAIN,
    ROLE_ADMIN,
    N_ROLES,
} PsRole;

typedef struct {
    pthread_mutex_t lock;
    char **tokens[N_ROLES];
    atomic_uint generation; /* it rises with every swap, after which tokens are to be shown again */
} PsGate;

#define GATE_INIT ((PsGate){PTHREAD_MUTEX_INITIALIZER})

/* Fills a new gate, which no other thread knows yet. A path may be NULL. */
PsStatus gate_load(PsGate *gate, char *const paths[N_ROLES], PsError *error);
/* These two are for the thread that loads. `fresh` gets the old tokens. */
bool gate_is_open(const PsGate *gate);
void gate_swap(PsGate *gate, PsGate *fresh);
void gate_clear(PsGate *gate);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsGate, gate_clear)

/* `token` is "" if the client has none. */
PsStatus gate_admit(PsGate *gate, const char *token, PsRole *rolep, PsError *error);

PsStatus role_refuse(PsRole role, PsRole needed, const char *what, PsError *error);

static inline PsStatus role_check(PsRole role, PsRole needed, const char *what, PsError *error)
{
    return role >= needed ? PS_OK : role_refuse(role, needed, what, error);
}
