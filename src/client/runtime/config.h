/* A client's settings, gathered from its options, the environment and the launcher. Only the credentials
 * change. */
#pragma once

#include "client/transport/credentials.h"
#include "client/transport/faults.h"
#include "common/wire/rules.h"
#include "common/wire/transports.h"

typedef struct {
    char **servers;
    PsTransports transports;
    bool over_mpi; /* then MPI has named the servers */
    uint32_t n_lanes;
    char *job;
    char *name; /* "" for the default; NULL for an observer */
    PsCredentials *credentials;
    bool observer, resend;
    int rank; /* negative for any */
    PsRules rules;
    PsTime timeout;
    PsRecovery recovery;
    int checkpoint_steps;
    PsTime checkpoint_interval;
    PsFaults faults;
    size_t max_queued;
    unsigned n_callback_threads;
    bool (*interrupted)(void *userdata); /* or NULL */
    void *userdata;
} PsConfig;

/* Clear the config also after a failure. */
PsStatus config_init(PsConfig *config, const PsOptions *options, PsError *error);
void config_clear(PsConfig *config);

/* Copies what the caller's version of a public struct has over `ours`, which holds the defaults. */
PsStatus config_read_struct(void *ours, const void *theirs, const char *type, PsError *error);
/* The reverse, for a struct that the library fills. */
PsStatus config_write_struct(void *theirs, const void *ours, const char *type, PsError *error);
