/* Declaring, opening and dropping variables. The client chooses a number for each, by which it names the
 * variable from then on. session.h says how to call an operation. */
#pragma once

#include "server/engine/sessions/session.h"

/* See catalog.h for `hold` and `token`. The part that is found stays valid until the number is declared or
 * opened again, also if the variable is altered. Both wait for the end of an alteration that is staged. */
PsStatus session_declare(PsSession *session, uint32_t number, const PsDefinition *definition, bool hold,
                         uint64_t token, PsFound *found, PsError *error);
PsStatus session_open(PsSession *session, uint32_t number, const char *name, uint64_t token, PsFound *found,
                      PsError *error);
void session_abandon(PsSession *session, uint32_t number);
/* Having no such variable is no failure. */
PsStatus session_drop(PsSession *session, const char *name, PsError *error);
/* As catalog_list(). */
PsStatus session_list(PsSession *session, const char *after, size_t limit, GPtrArray **partsp,
                      PsError *error);

/* ---- For other operations ---- */

/* Whether the session is a sync trainer's that has not completed. */
bool session_is_sync(const PsSession *session);
/* As bindings_find(), unless the lease is revoked. */
PsStatus session_binding(PsSession *session, uint32_t number, PsBinding **bindingp, PsError *error);
/* Likewise, and enters the binding's part. It is PS_PENDING while an alteration keeps the caller out. */
PsStatus session_enter(PsSession *session, uint32_t number, bool writes, PsBinding **bindingp,
                       PsEntered **partp, PsError *error);
