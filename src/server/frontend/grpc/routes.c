#include "server/frontend/grpc/routes.h"

#include "server/frontend/grpc/standard.h"
#include "server/frontend/paddle/request.h"
#include "server/frontend/unary/unary.h"

static const struct {
    const char *path;
    const PsRpcKind *kind;
} routes[] = {
    {SERVICE_PATH "Exchange", &rpc_kind_exchange},      {HEALTH_PATH "Check", &rpc_kind_health_check},
    {HEALTH_PATH "Watch", &rpc_kind_health_watch},      {REFLECTION_PATH("v1"), &rpc_kind_reflection},
    {REFLECTION_PATH("v1alpha"), &rpc_kind_reflection},
};

const PsRpcKind *routes_find(const PsService *service, const char *path)
{
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++)
        if (g_str_equal(path, routes[i].path))
            return routes[i].kind;
    if (service->paddle && paddle_find_method(path) < N_PADDLE_METHODS)
        return &rpc_kind_paddle;
    bool is_unary = g_str_has_prefix(path, SERVICE_PATH) && unary_find_method(path + strlen(SERVICE_PATH));
    return is_unary ? &rpc_kind_unary : &rpc_kind_unknown;
}
