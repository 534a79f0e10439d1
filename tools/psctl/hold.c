/* psctl hold and resume */
#include <stdio.h>

#include "psctl/following.h"
#include "psctl/output.h"
#include "psctl/survey.h"

static PsStatus tell(PsInvocation *invocation, bool holds, PsError *error)
{
    Ps__V1__Follow request = PS__V1__FOLLOW__INIT;
    request.holds = holds;
    g_autoptr(GPtrArray) servers = NULL;
    PsStatus status =
        survey(invocation, OP_FOLLOW, &request, &ps__v1__following__descriptor, &servers, error);
    g_autoptr(JsonArray) told = json_array_new();
    for (size_t i = 0; servers && i < servers->len; i++) {
        const PsSurveyed *server = servers->pdata[i];
        if (!server->answer)
            continue;
        g_autofree char *description = following_describe(server->answer);
        JsonObject *object = following_to_json(server->answer);
        json_object_set_string_member(object, "address", server->address);
        json_array_add_object_element(told, object);
        if (!invocation->json)
            printf("%s: %s%s\n", server->address, description,
                   holds ? " until psctl resume, or its restart" : "; following again");
    }
    if (servers && invocation->json)
        output_array(g_steal_pointer(&told));
    return status;
}

static PsStatus hold(PsInvocation *invocation, PsError *error)
{
    return tell(invocation, true, error);
}

static PsStatus resume(PsInvocation *invocation, PsError *error)
{
    return tell(invocation, false, error);
}

const PsCommand command_hold = {"hold", "", "Keep followers at the version that they have", 0, 0, NULL, hold},
                command_resume = {"resume", "", "Let followers take new versions again", 0, 0, NULL, resume};
