#include "common/wire/servers.h"

#include "common/wire/placement.h"

static PsStatus check_address(const char *address, PsError *error)
{
    const char *colon = strrchr(address, ':');
    bool valid = g_str_has_prefix(address, "unix:")
                     ? colon[1] != '\0'
                     : colon && colon > address && !strpbrk(address, " \t;/") &&
                           g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, NULL, NULL);
    if (valid)
        return PS_OK;
    return error_set(error, PS_INVALID,
                     "a server's address is HOST:PORT or unix:PATH, not '%s'; commas separate them", address);
}

void servers_spell_out(char *const *servers, GPtrArray *lists)
{
    size_t n_shards = g_strv_length((char **)servers);
    for (size_t choice = 0, n_choices = 1; choice < n_choices; choice++) {
        char **list = g_new0(char *, n_shards + 1);
        for (size_t shard = 0; shard < n_shards; shard++) {
            g_auto(GStrv) alternatives = servers_split_alternatives(servers[shard]);
            n_choices = MAX(n_choices, g_strv_length(alternatives));
            list[shard] = g_strdup(alternatives[choice % g_strv_length(alternatives)]);
        }
        g_ptr_array_add(lists, list);
    }
}

PsStatus servers_parse(const char *list, char ***serversp, PsError *error)
{
    char **servers = *serversp = g_strsplit(list, ",", -1);
    if (!*servers || g_strv_length(servers) > MAX_SHARDS)
        return error_set(error, PS_INVALID, "the list of servers has 1 to %d addresses", MAX_SHARDS);
    for (char **server = servers; *server; server++) {
        g_auto(GStrv) addresses = servers_split_alternatives(*server);
        TRY(*addresses ? PS_OK : check_address("", error));
        for (char **address = addresses; *address; address++)
            TRY(check_address(g_strstrip(*address), error));
        g_free(*server);
        *server = g_strjoinv("|", addresses);
    }
    return PS_OK;
}
