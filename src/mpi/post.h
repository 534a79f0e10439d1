/* The headers that processes send each other. They are small, travel apart from the frames that they
 * announce, and arrive in the order in which one process sent them. Only the module's thread may touch the
 * post. */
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
    GQueue letters; /* that are being sent */
} PsPost;

void post_init(PsPost *post, MPI_Comm world);
/* Stops receiving. */
void post_close(PsPost *post);

/* It does not block. */
void post_send(PsPost *post, int peer, PsMpiHeader header);
/* Returns whether all that was sent has left. */
bool post_flush(PsPost *post);
/* Returns whether one has come. One that is malformed has a kind of 0. */
bool post_receive(PsPost *post, int *peerp, PsMpiHeader *header);

/* Ends the job unless `code` is MPI_SUCCESS: MPI cannot go on after a failure of its own. */
void post_require(int code);
