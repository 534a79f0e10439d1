/* What a client knows of the other trainers: which have connected, their names, and its traffic with each.
 * The roster only picks a post's line, so it may be out of date; shard 0 decides who gets the post. The mail
 * owns it. */
#pragma once

#include "common/wire/mail.h"
#include "common/wire/message.h"

typedef struct {
    uint32_t rank;     /* this client's own */
    char *name;        /* this client's own */
    int64_t version;   /* of the run, as last heard */
    GHashTable *ranks; /* by name */
    GHashTable *seen;  /* the ranks that are not expected any more */
    GPtrArray *named;  /* the arguments of ps_named() */
    GHashTable *stats; /* by rank */
} PsRoster;

void roster_init(PsRoster *roster);
void roster_clear(PsRoster *roster);
/* A run begins for this client. */
void roster_reset(PsRoster *roster, uint32_t rank, const char *given_name);
void roster_learn(PsRoster *roster, const Ps__V1__Roster *news);

/* As ps_named(). */
int roster_named(PsRoster *roster, const char *name);
/* Checks an argument `peer`. `*namep` is NULL for a rank, and else lasts as long as the roster. */
PsStatus roster_read_peer(const PsRoster *roster, int peer, const char **namep, PsError *error);
/* Whether the roster has heard of the peer with this name, whose rank it then stores. If `name` is NULL, it
 * looks for the rank in `*rankp`. */
bool roster_find(const PsRoster *roster, const char *name, uint32_t *rankp);

PsPeerStats *roster_stats(PsRoster *roster, uint32_t rank);
