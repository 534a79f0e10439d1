#include "client/mail/roster.h"

#define FIRST_NAMED (1 << 24) /* far from any rank, so that a wrong one is noticed */

void roster_init(PsRoster *roster)
{
    *roster = (PsRoster){
        .ranks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .seen = g_hash_table_new(NULL, NULL),
        .named = g_ptr_array_new_with_free_func(g_free),
        .stats = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
}

void roster_clear(PsRoster *roster)
{
    g_free(roster->name);
    g_hash_table_unref(roster->ranks);
    g_hash_table_unref(roster->seen);
    g_ptr_array_unref(roster->named);
    g_hash_table_unref(roster->stats);
}

void roster_reset(PsRoster *roster, uint32_t rank, const char *given_name)
{
    roster->name = roster->name ?: peer_name(rank, given_name); /* a client keeps its rank */
    roster->rank = rank;
    roster->version = 0;
    g_hash_table_remove_all(roster->ranks);
    g_hash_table_remove_all(roster->seen);
}

void roster_learn(PsRoster *roster, const Ps__V1__Roster *news)
{
    roster->version = news->version;
    for (size_t i = 0; i < news->n_members; i++) {
        const Ps__V1__Member *member = news->members[i];
        if (member->state == PS__V1__MEMBER__STATE__STATE_EXPECTED)
            continue;
        g_hash_table_add(roster->seen, GUINT_TO_POINTER(member->rank));
        g_hash_table_insert(roster->ranks, g_strdup(member->name), GUINT_TO_POINTER(member->rank));
    }
}

int roster_named(PsRoster *roster, const char *name)
{
    guint index = roster->named->len;
    if (!g_ptr_array_find_with_equal_func(roster->named, name, g_str_equal, &index))
        g_ptr_array_add(roster->named, g_strdup(name));
    return FIRST_NAMED + (int)index;
}

PsStatus roster_read_peer(const PsRoster *roster, int peer, const char **namep, PsError *error)
{
    *namep = NULL;
    if (peer >= 0 && peer < MAX_TRAINERS)
        return PS_OK;
    if (peer < FIRST_NAMED || (guint)(peer - FIRST_NAMED) >= roster->named->len)
        return error_set(error, PS_INVALID, "a peer is a rank or comes from ps_named(), and %d is neither",
                         peer);
    *namep = roster->named->pdata[peer - FIRST_NAMED];
    return peer_check_name(*namep, error);
}

bool roster_find(const PsRoster *roster, const char *name, uint32_t *rankp)
{
    void *rank = NULL;
    if (!name)
        return g_hash_table_contains(roster->seen, GUINT_TO_POINTER(*rankp));
    if (!g_hash_table_lookup_extended(roster->ranks, name, NULL, &rank))
        return false;
    *rankp = GPOINTER_TO_UINT(rank);
    return true;
}

PsPeerStats *roster_stats(PsRoster *roster, uint32_t rank)
{
    PsPeerStats *stats = g_hash_table_lookup(roster->stats, GUINT_TO_POINTER(rank));
    if (!stats) {
        stats = g_memdup2(&(PsPeerStats)PS_PEER_STATS_INIT, sizeof *stats);
        g_hash_table_insert(roster->stats, GUINT_TO_POINTER(rank), stats);
    }
    return stats;
}
