/* A shard that is a pair, on free ports of this host. */
#pragma once

#include "psbench/bench.h"

typedef struct {
    PsDaemon psds[2];
    char *addresses[2];
    char *servers;
    GStrv flags;
} PsPaired;

/* Starts only the first psd. Both get the `flags`, which end with NULL. */
void paired_init(PsPaired *pair, const char *const *flags);
void paired_start_psd(PsPaired *pair, int index);
/* Starts both, and waits until they are in sync. */
void paired_start(PsPaired *pair, const char *const *flags);
/* The index of the primary, if its standby is in sync; or -1. */
int paired_find_primary(const PsPaired *pair);
int paired_await_sync(const PsPaired *pair);
/* Runs psctl with these two words, of which the second may be NULL. Returns its output, or NULL after a
 * failure. */
char *paired_psctl(const PsPaired *pair, const char *first, const char *second);
void paired_stop(PsPaired *pair);
