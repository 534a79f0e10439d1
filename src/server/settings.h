/* psd's settings. Each is one line of the table in settings.c, from which its flag is made. */
#pragma once

#include "common/error.h"
#include "common/placement.h"
#include "common/transports.h"

typedef struct {
    char *listen;
    PsShard shard;
    PsTransports transports;
    bool names_listen, names_shard; /* or else they are the defaults */
    char *data_directory;           /* or NULL */
    unsigned n_kept, full_every;
    uint64_t memory, transport_memory;
    unsigned n_threads;
    GLogLevelFlags log_level;
    bool version; /* print it and exit */
} PsSettings;

/* Clear the settings also after a failure. --help prints and exits. */
PsStatus settings_parse(PsSettings *settings, char **argv, PsError *error);
void settings_clear(PsSettings *settings);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsSettings, settings_clear)
