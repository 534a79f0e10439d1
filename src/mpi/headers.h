/* The headers that processes send each other. They are small, travel apart from the frames that they
 * announce, and arrive in the order in which one process sent them. Only the module's thread may call these
 * functions. A *remote* is the MPI rank of the process at the other end. */
#pragma once

#include <mpi.h>

#include "common/base/base.h"

#define HEADER_TAG 0 /* the bytes of a frame have their channel's number as their tag */

typedef enum {
    HEADER_DIAL = 1, /* a trainer opens the channel */
    HEADER_FRAME,    /* `size` bytes follow */
    HEADER_HANG_UP,  /* no more frames follow; each side says it once */
    HEADER_LEAVE,    /* a trainer has hung up all its channels, and dials no more */
} PsHeaderKind;

typedef struct {
    uint32_t kind, channel, size;
} PsMpiHeader;

typedef struct {
    MPI_Comm world; /* the module's own copy, on which errors are returned */
    PsMpiHeader incoming;
    MPI_Request receiving;
    GQueue sending; /* the headers that MPI has not finished sending */
} PsMpiHeaders;

void headers_init(PsMpiHeaders *headers, MPI_Comm world);
/* Stops receiving. */
void headers_close(PsMpiHeaders *headers);

/* Does not block. */
void headers_send(PsMpiHeaders *headers, int remote, PsMpiHeader header);
/* Returns whether all that was sent has left. */
bool headers_flush(PsMpiHeaders *headers);
/* Returns whether a header has come. A malformed header has a kind of 0. */
bool headers_receive(PsMpiHeaders *headers, int *remotep, PsMpiHeader *header);

/* Ends the job unless `code` is MPI_SUCCESS: MPI cannot go on after a failure of its own. */
void mpi_require(int code);
