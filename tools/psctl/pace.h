/* How a job fared between two looks at its shards, and who held it up. */
#pragma once

#include "common/wire/message.h"

typedef struct {
    GPtrArray *replies; /* each server's Ps__V1__StatusReply */
    GPtrArray *addresses;
    GString *absent; /* a line for each alternative that did not answer */
    PsTime time;
} PsLook;

typedef struct {
    const Ps__V1__Member *member; /* as shard 0 has it */
    const char *transport;        /* to shard 0; NULL without a connection of libpsclient's */
    int64_t lag;                  /* steps behind the leader */
    double rate;                  /* steps a second */
    double waiting, waited_for;   /* shares of the time, on the shard where they are highest */
    bool straggles;
} PsTrainerPace;

/* It borrows from the later look. */
typedef struct {
    const Ps__V1__Job *job; /* NULL if there is none */
    const Ps__V1__Run *run; /* likewise */
    PsRules rules;
    double seconds, rate;
    GArray *trainers;   /* of PsTrainerPace: the stragglers, and then the others, each by rank */
    GArray *stragglers; /* their ranks */
} PsPace;

void pace_measure(PsPace *pace, const PsLook *earlier, const PsLook *later);
void pace_clear(PsPace *pace);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsPace, pace_clear)
