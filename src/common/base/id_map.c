#include "common/base/id_map.h"

uint64_t id_map_salt(void)
{
    static _Atomic uint64_t salt;
    if (!salt)
        salt = random_identity();
    return salt;
}

size_t id_map_capacity_for(size_t n_ids)
{
    return (size_t)1 << g_bit_storage(MAX(n_ids, 16) - 1);
}

bool id_map_reserve(PsIdMap *map, size_t n_ids)
{
    if (n_ids <= map->capacity)
        return true;
    if (n_ids > ID_MAP_MAX_IDS)
        return false;
    size_t capacity = id_map_capacity_for(n_ids);
    g_auto(PsIdMap) grown = {
        .ids = g_try_new(int64_t, capacity),
        .cells = g_try_new0(uint32_t, 4 * capacity),
        .capacity = (uint32_t)capacity,
        .salt = id_map_salt(),
    };
    if (!grown.ids || !grown.cells)
        return false;
    for (uint32_t i = 0, number = 0; i < map->n_ids; i++)
        id_map_add(&grown, map->ids[i], &number);
    PsIdMap old = *map;
    *map = grown;
    grown = old;
    return true;
}

void id_map_empty(PsIdMap *map)
{
    if (map->n_ids)
        memset(map->cells, 0, 4 * sizeof *map->cells * map->capacity);
    map->n_ids = 0;
}

void id_map_clear(PsIdMap *map)
{
    g_free(map->ids);
    g_free(map->cells);
    *map = (PsIdMap){0};
}

bool id_map_has(const PsIdMap *map, int64_t id)
{
    if (!map->n_ids)
        return false;
    size_t mask = 4 * (size_t)map->capacity - 1;
    for (size_t at = hash_mix((uint64_t)id ^ map->salt) & mask; map->cells[at]; at = (at + 1) & mask)
        if (map->ids[map->cells[at] - 1] == id)
            return true;
    return false;
}

bool id_map_add_all(PsIdMap *map, const int64_t *ids, size_t n_ids)
{
    if (!id_map_reserve(map, map->n_ids + n_ids))
        return false;
    for (size_t i = 0; i < n_ids; i++)
        id_map_add(map, ids[i], &(uint32_t){0});
    return true;
}
