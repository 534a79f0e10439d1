/* The now() of every real transport. */
#pragma once

#include "client/core/transport.h"

static inline PsTime transport_clock(PsTransport *transport)
{
    return g_get_monotonic_time();
}
