/* Fault injection: a transport around another, which is there only if faults are asked for. A failure or a
 * lost answer breaks the channel, exactly as a real one does. A delay also holds back what follows on that
 * channel, so that the order is kept. Pings still leave, so the lease holds. */
#pragma once

#include "client/core/transport.h"
#include "common/wire/frame.h"

typedef struct {
    uint32_t n_failures; /* how many sends of each operation go nowhere */
    uint32_t n_drops;    /* how many answers to each operation are lost */
    PsTime delay;        /* before an operation is first sent */
} PsFault;

typedef struct {
    bool any;
    PsFault by_op[N_OPS];
} PsFaults;

/* Reads "TYPE:fail=N,TYPE:drop=N,TYPE:delay=SECONDS". */
PsStatus faults_parse(PsFaults *faults, const char *text, PsError *error);
/* Takes over `inner`. */
PsTransport *faults_wrap(PsTransport *inner, const PsFaults *faults);
