/* Where a pair keeps its key. etcd.h fills this table in, and so does the simulation. One thread at a time
 * calls it. */
#pragma once

#include "server/cluster/pair.h"

/* Runs on any thread. `key` is NULL if there has been no answer, and `why` then says what has gone wrong. */
typedef void (*PsSwapped)(void *object, const PsPairKey *key, bool has_written, const char *why);

typedef struct PsKeyStore PsKeyStore;

struct PsKeyStore {
    /* Does not block. `swapped` follows once, after about `timeout` at the latest, and before the next swap.
     */
    void (*swap)(PsKeyStore *store, const char *name, const PsSwap *swap, PsTime timeout, PsSwapped swapped,
                 void *object);
    /* Afterwards `swapped` is not running, and never runs. */
    void (*free)(PsKeyStore *store);
};
