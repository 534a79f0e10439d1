/* Shards that share a temporary data directory, and psctl aimed at them. A failure ends the test. */
#pragma once

#include "support/cluster.h"

typedef struct {
    PsCluster *cluster;
    char *directory; /* for a test's own files too */
    char *flag;      /* that gives a psd the data directory */
} PsSite;

PsSite *site_start(unsigned n_shards);
/* One shard, with a flag such as "--memory=64M". */
PsSite *site_start_with(const char *flag);
/* Stops the shards, and removes the directory. */
void site_stop(PsSite *site);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsSite, site_stop)

/* Kills a shard with SIGKILL, and starts it again. */
void site_crash(PsSite *site, unsigned shard);
void site_crash_all(PsSite *site);

/* Runs psctl, which must succeed. The arguments end with NULL. */
void site_psctl(const PsSite *site, const char *const *arguments);
#define PSCTL(site, ...) site_psctl(site, (const char *[]){__VA_ARGS__, NULL})

/* The numbers that `psctl --json COMMAND` prints under `key`, in order, as "1 2 3". Free it with g_free(). */
char *site_numbers(const PsSite *site, const char *command, const char *key);

PsVariable *open_variable(PsClient *client, const char *name);
int64_t job_step(PsClient *client);
void take_checkpoint(PsClient *client, const char *name);
/* Free these with g_free(). */
float *filled(size_t count, float value);
int64_t *ids_from(int64_t first, size_t count);
