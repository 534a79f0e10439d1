/* ps_join(), which waits until no trainer has anything left to send or to handle. The client owns a PsJoin,
 * and the functions expect the client's lock to be held.
 *
 * A join goes in rounds. For each, a trainer flushes, so that the parcels that the shards hold for it arrive;
 * waits until it is quiet; and then tells all trainers whether it has sent or got anything since the last
 * round. What was sent before a round is stored by the round's end, and arrives before the next. That holds
 * for a post that timed out too, since a flush follows it. So after a round in which nobody had anything to
 * tell, nothing is in flight, and nothing is left that could start more.
 *
 * A round goes on when ps_join() times out, and the next ps_join() takes it up. */
#pragma once

#include "client/mail/mail.h"

typedef struct {
    PsMail *mail;
    int64_t n_rounds;
    bool in_round;          /* this trainer has given its share, and waits for the others' */
    bool passed;            /* a round has ended the join, and no ps_join() has returned that yet */
    bool has_caller;        /* a thread is in join_run() */
    uint64_t n_events_told; /* the task set's `n_events` at the last round */
    unsigned n_flushes;     /* that are under way */
    PsError failure;        /* of a flush or a round, until ps_join() returns it */
} PsJoin;

/* Call it for each run. */
void join_init(PsJoin *join, PsMail *mail);
PsStatus join_run(PsJoin *join, PsTime timeout, PsError *error);
