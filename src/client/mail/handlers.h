/* The user's handlers for its peers' calls, and the requests that they have been given. The mail owns them,
 * the client's lock guards them, and the callback threads run the handlers.
 *
 * A request lives until it has been answered and its handler has returned, in either order. One that is still
 * unanswered when the mail closes stays valid for ps_answer(), which then sends nothing. */
#pragma once

#include "client/mail/outbox.h"

typedef struct PsHandlers PsHandlers;

typedef struct {
    size_t n_served;   /* requests that have no answer yet */
    size_t n_deferred; /* those of them whose handler has returned */
} PsRequestCounts;

PsHandlers *handlers_new(PsTaskSet *tasks, PsOutbox *outbox, const PsRoster *roster);
/* Call it after the callback threads have stopped. */
void handlers_free(PsHandlers *handlers);

/* The mail has opened. A trainer that has just connected may not have set its handlers yet, so a call for an
 * unknown handler waits until `grace_until`, or until the user is active. */
void handlers_open(PsHandlers *handlers, PsTime grace_until);
/* The mail has closed, so nobody waits for the answers any more. */
void handlers_close(PsHandlers *handlers);

/* Sets the handler of that name, or removes it if `function` is NULL. */
void handlers_set(PsHandlers *handlers, const char *name, PsCallHandler function, void *userdata);
/* From now on calls are taken also if there is no handler, so that their callers are refused. */
void handlers_listen(PsHandlers *handlers);

/* Whether the inbox should take calls. */
bool handlers_want_calls(const PsHandlers *handlers);
/* Takes over a peer's call. */
void handlers_take_call(PsHandlers *handlers, PsArrival *call);
/* Gives the callback threads the calls that can run. Returns when to call it again. */
PsTime handlers_advance(PsHandlers *handlers, PsTime now);
PsRequestCounts handlers_count_requests(const PsHandlers *handlers);

/* Answers as outbox_answer() does. Takes the client's lock. */
void request_answer(PsRequest *request, PsStatus status, PsBody *body);
