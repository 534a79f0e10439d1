#include "client/core/routing.h"

void routing_init(PsRouting *routing, char *const *servers)
{
    *routing = (PsRouting){.servers = g_ptr_array_new(), .addresses = g_string_chunk_new(256)};
    for (char *const *server = servers; *server; server++)
        g_ptr_array_add(routing->servers, g_string_chunk_insert_const(routing->addresses, *server));
    routing->tag = map_tag(0, routing->servers->len);
}

void routing_clear(PsRouting *routing)
{
    message_free(routing->map);
    message_free(routing->next);
    g_ptr_array_unref(routing->servers);
    g_string_chunk_free(routing->addresses);
}

bool routing_keeps(const PsRouting *routing, uint32_t shard)
{
    const PsMap *next = routing->next;
    return shard < routing->servers->len &&
           (!next || (shard < next->n_servers && map_has_same_shard(next, shard, map_version(routing->map),
                                                                    routing->servers->pdata[shard])));
}

static void take_next(PsRouting *routing)
{
    GPtrArray *servers = g_ptr_array_new();
    for (uint32_t shard = 0; shard < routing->next->n_servers; shard++)
        g_ptr_array_add(servers,
                        routing_keeps(routing, shard)
                            ? routing->servers->pdata[shard]
                            : g_string_chunk_insert_const(routing->addresses, routing->next->servers[shard]));
    g_ptr_array_unref(routing->servers);
    routing->servers = servers;
    message_free(routing->map);
    routing->map = g_steal_pointer(&routing->next);
    routing->tag = map_tag(routing->map->version, servers->len);
}

PsStatus routing_hear(PsRouting *routing, const PsMap *map, bool is_first, PsError *error)
{
    if (map_version(map) <= map_version(routing->next ?: routing->map))
        return PS_OK;
    TRY(map_check(map, error));
    message_free(routing->next);
    routing->next = message_copy(map);
    /* A client that begins with the present list learns only its version. */
    routing->is_leaving |= !is_first || map->n_servers != routing->servers->len;
    for (uint32_t shard = 0; shard < routing->servers->len; shard++)
        routing->is_leaving |= !routing_keeps(routing, shard);
    if (!routing->is_leaving)
        take_next(routing);
    return PS_OK;
}

void routing_advance(PsRouting *routing)
{
    if (routing->next)
        take_next(routing);
    routing->is_leaving = false;
    routing->n_changes++;
}
