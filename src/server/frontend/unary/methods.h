/* The unary methods, for unary.c. */
#pragma once

#include "common/wire/frame.h"
#include "server/frontend/unary/unary.h"

struct PsUnaryMethod {
    const char *name;
    PsOp op;     /* that it is counted as */
    PsRole role; /* at the least */
    const ProtobufCMessageDescriptor *request;
    /* Called with the seat locked and attached. */
    PsStatus (*run)(PsUnary *unary, PsError *error);
    bool creates_job;
    bool unattached; /* it also works on a job that nobody can attach to */
};

/* Ended by one without a name. */
extern const PsUnaryMethod unary_methods[];
