#include "server/frontend/frames/handshake.h"

#define CREDIT (16 * MIB) /* the bytes that a client may have unanswered on one lane */

void handshake_clear(PsHandshake *handshake)
{
    if (handshake->remote)
        client_table_disconnect(handshake->clients, handshake->remote, handshake->lane, handshake->waiter);
    g_free(handshake->token);
}

static PsStatus show_token(PsHandshake *handshake, PsError *error)
{
    handshake->generation = handshake->clients->auth ? handshake->clients->auth->generation : 0;
    return client_table_admit(handshake->clients, handshake->token, &handshake->role, error);
}

PsStatus handshake_check_token(PsHandshake *handshake, PsError *error)
{
    const PsAuth *auth = handshake->clients->auth;
    return auth && handshake->generation != auth->generation ? show_token(handshake, error) : PS_OK;
}

PsStatus handshake_greet(PsHandshake *handshake, const Ps__V1__Hello *hello, uint8_t *answer, size_t *sizep,
                         PsError *error)
{
    g_free(handshake->token);
    handshake->token = g_strndup(hello->token, MIN(strlen(hello->token), 8 * KIB));
    TRY(show_token(handshake, error));
    TRY(client_table_connect(handshake->clients, hello, handshake->origin, handshake->waiter,
                             &handshake->remote, &handshake->lane, error));
    g_autofree char *offer = NULL;
    for (size_t i = 0; !offer && i < hello->n_transports; i++)
        if (g_str_equal(hello->transports[i], transport_names[TRANSPORT_SHM]))
            offer = client_table_offer_shm(handshake->clients, handshake->remote, handshake->lane);

    Ps__V1__Welcome welcome = PS__V1__WELCOME__INIT;
    welcome.protocol = MIN(hello->protocol, PROTOCOL_VERSION);
    welcome.features = hello->features & FEATURE_PAUSE;
    welcome.start = handshake->clients->engine->start;
    welcome.credit = CREDIT;
    welcome.offers = &offer;
    welcome.n_offers = offer != NULL;
    *sizep = ps__v1__welcome__pack(&welcome, answer);
    return PS_OK;
}
