/* One call of a unary method of ps.v1.ParameterServer, from its request's bytes to its reply's, with no
 * socket. Its transport owns it, and lets one thread at a time use it. */
#pragma once

#include "server/frontend/unary/unary_call.h"

/* `name` is "Send" and so on. NULL if there is none. */
const PsUnaryMethod *unary_find_method(const char *name);

/* Fill in the members up to the waiter first. `token` is "" if there is none. Ask again after a wait, since
 * the token may have been revoked. */
PsStatus unary_admit(PsUnary *unary, const char *token, PsError *error);
PsStatus unary_read_request(PsUnary *unary, PsReader bytes, PsError *error);
/* The name of the job that it works on; "" before its request is read, and NULL if it only asks for the
 * status. */
const char *unary_job(const PsUnary *unary);
/* After PS_PENDING, call it again when the waiter is woken. */
PsStatus unary_attempt(PsUnary *unary, PsError *error);
/* The PS_TIMEOUT with which a pending call ends, or PS_PENDING if it only waits to be answerable. */
PsStatus unary_time_out(PsUnary *unary, PsError *error);
/* Tells the meter that the call has ended with this status. */
void unary_count(const PsUnary *unary, PsStatus status, PsTime arrived_at);
/* Cancel the waiter first. */
void unary_clear(PsUnary *unary);
