/* Numbers distinct ids 0, 1, 2, ... in the order they come. Start from all zeros; one thread at a time. */
#pragma once

#include "common/base/hash.h"

typedef struct {
    int64_t *ids; /* by number */
    uint32_t n_ids;
    uint32_t capacity; /* a power of two */
    uint32_t *cells;   /* four times `capacity`, each 0 or a number plus 1 */
    uint64_t salt;     /* keeps a client from choosing ids that collide */
} PsIdMap;

#define ID_MAP_MAX_IDS ((size_t)1 << 29)
#define ID_MAP_BYTES_PER_ID (sizeof(int64_t) + 4 * sizeof(uint32_t))

/* A random number that stays the same, for the hash of any short-lived map of ids. */
uint64_t id_map_salt(void);
/* The capacity that id_map_reserve() gives for `n_ids` ids. */
size_t id_map_capacity_for(size_t n_ids);
/* Makes room for `n_ids` ids in all. Returns false if there is no memory for them. */
bool id_map_reserve(PsIdMap *map, size_t n_ids);
void id_map_empty(PsIdMap *map);
void id_map_clear(PsIdMap *map);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsIdMap, id_map_clear)

bool id_map_has(const PsIdMap *map, int64_t id);
/* Makes room for the ids, and adds them. Returns false if there is no memory for them. */
bool id_map_add_all(PsIdMap *map, const int64_t *ids, size_t n_ids);

/* Stores the id's number, and returns whether the id is new. The map must have room for it. */
static inline bool id_map_add(PsIdMap *map, int64_t id, uint32_t *numberp)
{
    size_t mask = 4 * (size_t)map->capacity - 1;
    size_t at = hash_mix((uint64_t)id ^ map->salt) & mask;
    for (; map->cells[at]; at = (at + 1) & mask) {
        *numberp = map->cells[at] - 1;
        if (map->ids[*numberp] == id)
            return false;
    }
    *numberp = map->n_ids;
    map->ids[map->n_ids] = id;
    map->cells[at] = ++map->n_ids;
    return true;
}
