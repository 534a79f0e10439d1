/* A task that makes one call: a share in a collective or in a round of ps_join(), a flush, or the abort of a
 * step. */
#pragma once

#include "client/mail/task.h"
#include "common/wire/mail.h"

typedef struct {
    PsMailTask task;
    PsCall *call;    /* until the task begins */
    uint64_t number; /* for task_ask() */
    void *values;    /* where the answer goes */
    size_t size;     /* that the answer must have */
    void *object;    /* for the functions of its kind */
} PsOneCall;

/* Takes over the call. */
PsOneCall *one_call_new(const PsMailTaskKind *kind, const char *what, PsCall *call);

/* Functions for its PsMailTaskKind. */
void one_call_begin(PsMailTask *task);
void one_call_answered(PsMailTask *task, GBytes *answer, const PsError *failure);
void one_call_end(PsMailTask *task, const PsError *error);

/* The call that brings this trainer's share to a collective, or with `joins` to a round of ps_join().
 * `values` is NULL for a trainer that only listens to a broadcast. */
PsCall *call_new_share(const PsTerms *terms, const void *values, bool joins);
