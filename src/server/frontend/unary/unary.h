/* One call of a unary method of ps.v1.ParameterServer, from its request's bytes to its reply's, with no
 * socket. Its transport owns it, and lets one thread at a time use it. */
#pragma once

#include "server/frontend/frames/client_table.h"
#include "server/frontend/unary/outcomes.h"
#include "server/frontend/unary/request_body.h"
#include "server/frontend/unary/unary_sessions.h"

typedef struct PsUnaryMethod PsUnaryMethod;

typedef struct {
    const PsUnaryMethod *method;
    PsClientTable *clients;
    PsSeats *seats;
    PsOutcomes *outcomes;
    PsRole role;
    void *request;
    PsIntake intake;
    PsSeat *seat;
    PsWaiter waiter;
    bool vacate;     /* the seat, at the end */
    size_t progress; /* the method's own, kept while the call is pending */
    GBytes *reply;   /* NULL stands for an empty message */
} PsUnary;

/* `name` is "Send" and so on. NULL if there is none. */
const PsUnaryMethod *unary_find_method(const char *name);

/* Fill in the method, the clients, the seats, the outcomes and the waiter first. `token` is "" if there is
 * none. Ask again after a wait, since the token may have been revoked. */
PsStatus unary_admit(PsUnary *unary, const char *token, PsError *error);
PsStatus unary_read_request(PsUnary *unary, PsReader bytes, PsError *error);
/* After PS_PENDING, call it again when the waiter is woken. */
PsStatus unary_attempt(PsUnary *unary, PsError *error);
/* The PS_TIMEOUT with which a pending call ends. */
PsStatus unary_time_out(PsUnary *unary, PsError *error);
/* Counts the call, which has ended so. */
void unary_count(const PsUnary *unary, PsStatus status, PsTime arrived_at);
/* The waiter is not woken after this. May be called again. */
void unary_clear(PsUnary *unary);
