/* etcd as a pair's key store, over its gRPC API. A thread of its own makes the swaps. It stays with one
 * address for as long as that answers, and then turns to the next. */
#pragma once

#include "server/cluster/key_store.h"

typedef struct {
    char *addresses;       /* NULL for none */
    char *ca, *cert, *key; /* paths, or NULL */
} PsEtcdSettings;

/* Fails unless the addresses and the files are sound. */
PsStatus etcd_check_settings(const PsEtcdSettings *settings, PsError *error);
PsKeyStore *etcd_new(const PsEtcdSettings *settings);
/* For its next swap on. Any thread may call it. */
void etcd_configure(PsKeyStore *store, const PsEtcdSettings *settings);
