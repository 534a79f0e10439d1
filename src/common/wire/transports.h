/* The transports by name, and lists of them as people write them. */
#pragma once

#include "common/base/error.h"

typedef enum {
    TRANSPORT_GRPC,
    TRANSPORT_SHM,
    TRANSPORT_MPI,
    TRANSPORT_TCP,
    N_TRANSPORTS,
} PsTransportKind;

extern const char *const transport_names[N_TRANSPORTS];

#define TRANSPORT_NAMES "grpc, tcp, shm and mpi"
#define DEFAULT_TRANSPORTS "shm,tcp,grpc"
#define MAX_LANES 32

/* A server offers shared memory as "shm:NAME/SECRET": an abstract Unix socket, and the secret to send there.
 */
#define SHM_PREFIX "shm:psd-"
#define SHM_SECRET_LENGTH 64
/* A server offers tcp as "tcp:PORT". The dialer makes an address of that: "tcp/PORT/START/IP/HOST", with the
 * start in hexadecimal, the IP address that gRPC has reached, and the host that a certificate must name. */
#define TCP_OFFER_PREFIX "tcp:"
#define TCP_PREFIX "tcp/"
/* A shard that is reached through MPI has the address "mpi#SHARD". */
#define MPI_PREFIX "mpi#"

/* Each transport's place in a list, from 1; 0 if it is not in it. */
typedef struct {
    unsigned places[N_TRANSPORTS];
} PsTransports;

/* Reads a list such as "shm,grpc". */
PsStatus transports_parse(PsTransports *list, const char *text, PsError *error);

/* Whether `kind` is in the list, and `other` does not come before it. */
static inline bool transports_prefer(const PsTransports *list, PsTransportKind kind, PsTransportKind other)
{
    return list->places[kind] && (!list->places[other] || list->places[kind] <= list->places[other]);
}
