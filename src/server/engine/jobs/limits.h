/* How much a server takes on. Each is a setting of psd, and none changes. */
#pragma once

#include "common/wire/definition.h"

typedef struct {
    uint64_t name; /* bytes, of a new job or variable */
    uint64_t jobs;
    uint64_t variables; /* in one job */
    uint64_t clients;   /* of libpsclient; and apart from those, unary trainers */
    uint64_t parked;    /* calls that wait */
} PsLimits;

#define LIMITS_AT_MOST ((PsLimits){MAX_NAME, 1u << 20, MAX_VARIABLES, 1u << 20, 1u << 30})

/* Fails if there are `limit` already. `flag` is the setting. */
static inline PsStatus limit_check(uint64_t count, uint64_t limit, const char *what, const char *flag,
                                   PsError *error)
{
    if (count < limit)
        return PS_OK;
    return error_set(error, PS_EXHAUSTED, "the server takes at most %" PRIu64 " %s; raise psd's --%s", limit,
                     what, flag);
}

static inline PsStatus limit_check_name(const PsLimits *limits, const char *name, PsError *error)
{
    return limit_check(strlen(name) - 1, limits->name, "bytes in a name", "max-name", error);
}
