#include "common/wire/transports.h"

const char *const transport_names[N_TRANSPORTS] = {
    [TRANSPORT_GRPC] = "grpc", [TRANSPORT_SHM] = "shm", [TRANSPORT_MPI] = "mpi", [TRANSPORT_TCP] = "tcp"};

PsStatus transports_parse(PsTransports *list, const char *text, PsError *error)
{
    *list = (PsTransports){0};
    g_auto(GStrv) names = g_strsplit(text, ",", -1);
    if (!*names)
        return error_set(error, PS_INVALID, "name at least one of " TRANSPORT_NAMES);
    for (unsigned i = 0; names[i]; i++) {
        PsTransportKind kind = 0;
        while (kind < N_TRANSPORTS && g_ascii_strcasecmp(g_strstrip(names[i]), transport_names[kind]) != 0)
            kind++;
        if (kind == N_TRANSPORTS)
            return error_set(error, PS_INVALID, "unknown transport '%s'; there are " TRANSPORT_NAMES,
                             names[i]);
        list->places[kind] = list->places[kind] ?: i + 1;
    }
    return PS_OK;
}
