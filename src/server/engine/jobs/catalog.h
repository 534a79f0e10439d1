/* A job's variables by name. Its job owns it and locks it.
 *
 * A variable that spans shards, or that starts with a declarer's values, is first *held*: shard 0 grants it
 * to one declarer with a token, and keeps it from the others. That declarer creates it on the other shards,
 * fills it, and releases it by opening it with the token, on shard 0 first. If it dies before that, the next
 * declarer gets a higher token and new parts replace the old, so a late loser writes where nobody reads. */
#pragma once

#include "server/engine/steps/lease.h"
#include "server/store/part.h"

typedef struct {
    PsPart *part; /* NULL once its holder has given it up */
    uint64_t token;
    bool held;
    const PsPresence *holder;
    char name[];
} PsEntry;

typedef struct {
    PsShard shard;
    PsStore *store;
    GTree *entries;
    GPtrArray *held;    /* the entries that have a holder */
    uint32_t n_visible; /* entries that are not held */
} PsCatalog;

void catalog_init(PsCatalog *catalog, PsShard shard, PsStore *store);
void catalog_clear(PsCatalog *catalog);

/* Without a token, finds the variable or creates it, held if there is a `holder`. With shard 0's token,
 * creates it as shard 0 did. PS_PENDING while somebody else holds it. */
PsStatus catalog_declare(PsCatalog *catalog, const PsDefinition *definition, uint64_t token,
                         const PsPresence *holder, PsEntry **entryp, bool *createdp, PsError *error);
/* The right token releases a held variable. Without one, PS_PENDING while it is held. */
PsStatus catalog_open(PsCatalog *catalog, const char *name, uint64_t token, PsEntry **entryp, PsError *error);

/* Gives up what `holder` holds under this name, or under any if that is NULL. */
void catalog_abandon(PsCatalog *catalog, const PsPresence *holder, const char *name);
/* Lets others take over from holders that have fallen silent, and returns whether there were any. */
bool catalog_tick(PsCatalog *catalog, PsTime now);

/* Adds a part that is complete, under a name that is free. */
void catalog_add(PsCatalog *catalog, PsPart *part);
/* Whether this part is that of a variable that nobody holds. */
bool catalog_has(const PsCatalog *catalog, const PsPart *part);
/* Puts the part in the place of the one with its name. */
void catalog_replace(PsCatalog *catalog, PsPart *part);
/* Removes the variable with this name, or all if that is NULL, and returns references to their parts. */
GPtrArray *catalog_remove(PsCatalog *catalog, const char *name);

/* References to at most `limit` parts, by name, beginning after `after`. */
GPtrArray *catalog_list(const PsCatalog *catalog, const char *after, size_t limit);
