/* Who may do what. With no file of tokens, whoever can connect may do everything. Any thread. */
#pragma once

#include "common/base/error.h"

/* Each role may do all that the roles before it may. */
typedef enum {
    ROLE_READ,
    ROLE_TRAIN,
    ROLE_ADMIN,
    N_ROLES,
} PsRole;

typedef struct {
    pthread_mutex_t lock;
    char **tokens[N_ROLES];
    atomic_uint generation; /* rises with each auth_swap(), after which connections are checked again */
} PsAuth;

#define AUTH_INIT ((PsAuth){PTHREAD_MUTEX_INITIALIZER})

/* Fills a new auth, which no other thread knows yet. A path may be NULL. */
PsStatus auth_load(PsAuth *auth, char *const paths[N_ROLES], PsError *error);
/* Only the thread that loads the tokens may call these two. After a swap, `fresh` has the old tokens. */
bool auth_is_open(const PsAuth *auth);
void auth_swap(PsAuth *auth, PsAuth *fresh);
void auth_clear(PsAuth *auth);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsAuth, auth_clear)

/* `token` is "" if the client has none. */
PsStatus auth_admit(PsAuth *auth, const char *token, PsRole *rolep, PsError *error);

PsStatus role_refuse(PsRole role, PsRole needed, const char *what, PsError *error);

static inline PsStatus role_check(PsRole role, PsRole needed, const char *what, PsError *error)
{
    return role >= needed ? PS_OK : role_refuse(role, needed, what, error);
}
