/* An errand of one call: a share in a round, a flush, or the abort of a step. */
#pragma once

#include "client/mail/task.h"
#include "common/wire/mail.h"

typedef struct {
    PsErrand errand;
    PsCall *call;    /* until it begins */
    uint64_t number; /* its records' step */
    void *values;    /* where the answer goes, which must have this size */
    size_t size;
} PsSingle;

/* Takes over the call. */
PsSingle *single_new(const PsErrandKind *kind, const char *what, PsCall *call);

/* For its kind. */
void single_begin(PsErrand *errand);
void single_hear(PsErrand *errand, GBytes *answer, const PsError *failure);
void single_end(PsErrand *errand, const PsError *error);

/* `values` is NULL for one who only listens to a broadcast. */
PsCall *call_new_share(const PsTerms *terms, const void *values, bool joins);
