/* The map of the shards by which a client sends, and the newer one that it has heard of. The schedule owns
 * it, and all links share it. */
#pragma once

#include "common/wire/map.h"

typedef struct {
    PsMap *map;
    GPtrArray *servers;      /* by shard, as this client knows them */
    GStringChunk *addresses; /* owns the strings of `servers`, of every map so far: users may keep them */
    uint32_t tag;            /* for the records */
    uint64_t n_changes;      /* it rises when calls are split anew */

    bool has_heard_first; /* shard 0 has welcomed the client, and would have told it of a newer map */

    /* No further operation leaves while the client is *leaving* its map, which ends when those that have left
     * are answered. */
    bool is_leaving;
    PsMap *next; /* NULL if a shard has answered PS_MOVED and sent no newer map */
} PsRouting;

void routing_init(PsRouting *routing, char *const *servers);
void routing_clear(PsRouting *routing);

/* A shard has sent its map, or NULL. `is_first` means that this is the first that the client hears of the
 * shard. */
PsStatus routing_hear(PsRouting *routing, const PsMap *map, bool is_first, PsError *error);
/* Whether the next map has this shard of the present one. */
bool routing_keeps(const PsRouting *routing, uint32_t shard);
/* Takes the next map up. */
void routing_advance(PsRouting *routing);
