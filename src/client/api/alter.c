/* ps_alter(). */
#include "client/api/control.h"
#include "client/api/declare.h"
#include "client/core/public_struct.h"

static PsStatus alter_on(PsVariable *variable, uint32_t first, uint32_t end, const Ps__V1__Alter *request,
                         PsError *error)
{
    PsCall *call = call_new_control(OP_ALTER, first, end, request);
    call->number = variable->number;
    PsStatus status = client_run(variable->client, call, client_deadline(variable->client), error);
    return status == PS_OK || status_is_fatal(status) ? status
                                                      : error_prefix(error, "variable '%s'", variable->name);
}

/* No shard changes before all have passed a trial of the alteration. Shard 0 comes last, since clients take
 * the definition from it. So an alteration that was cut short counts as undone, and can be repeated. */
static PsStatus alter(PsVariable *variable, const PsAlteration *given, PsError *error)
{
    REQUIRE(variable);
    PsClient *client = variable->client;
    TRY(client_check(client, error));
    PsAlteration alteration = PS_ALTERATION_INIT;
    TRY(public_struct_read(&alteration, given, "PsAlteration", error));
    if (!alteration.optimizer)
        return error_set(error, PS_INVALID,
                         "the alteration changes nothing; name an optimizer, or \"\" for none");
    if (strlen(alteration.optimizer) > MAX_SPEC || !g_utf8_validate(alteration.optimizer, -1, NULL))
        return error_set(error, PS_INVALID, "an optimizer is at most %d bytes of UTF-8", MAX_SPEC);
    Ps__V1__Alter request = PS__V1__ALTER__INIT;
    request.optimized_case = PS__V1__ALTER__OPTIMIZED_OPTIMIZER;
    request.optimizer = (char *)alteration.optimizer;
    request.reduce = (Ps__V1__Reduce)alteration.reduce;
    request.scale = alteration.scale;
    request.on_arrival = alteration.on_arrival;
    request.trial = true;
    TRY(alter_on(variable, 0, client->n_shards, &request, error));
    request.trial = false;
    TRY(alter_on(variable, 1, client->n_shards, &request, error));
    TRY(alter_on(variable, 0, 1, &request, error));
    return client_open(client, variable->name, &variable, error);
}

PsStatus ps_alter(PsVariable *variable, const PsAlteration *alteration)
{
    PsError error;
    return api_return(alter(variable, alteration, &error), &error);
}
