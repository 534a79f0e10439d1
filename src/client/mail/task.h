/* Something that a client does towards its peers, from beginning to outcome: a post, a take, a round. It
 * makes calls to the shards one after the other, and has one deadline for them all. It stands at the start of
 * a larger struct. The mail owns it, and the client's lock guards it. */
#pragma once

#include "client/core/call.h"

typedef struct PsMail PsMail;

typedef struct {
    void (*begin)(PsErrand *errand);
    /* Its call has ended. `answer` may be NULL, and `error` is on success. */
    void (*heard)(PsErrand *errand, GBytes *answer, const PsError *error);
    /* Lets go of what it has. `error` is NULL on success. */
    void (*end)(PsErrand *errand, const PsError *error);
    /* What it is waiting for, or NULL to leave that to the shard. This one is optional. */
    char *(*explain)(const PsErrand *errand);
} PsErrandKind;

struct PsErrand {
    const PsErrandKind *kind;
    char *what; /* "post to rank 1" */
    uint32_t shard;
    size_t weight; /* what it counts against the bound on queued bytes */
    bool standing; /* it waits for something that may never come, so nothing waits for it */
    bool busy;     /* a join waits for it, and so does completing */

    PsMail *mail;
    PsFuture *future; /* NULL for the library's own */
    PsTime timeout, deadline;
    bool probed;
    GList node;

    PsCall *call; /* that is under way */
    bool has_news;
    GBytes *answer;
    PsError *failure;
    GList news;
};

/* These two take over the errand, which has its first six fields. The first is for the library itself, in an
 * open mail. The second ends a public function: it checks the options, and locks the client. If `errand` is
 * NULL, it only reports `error`. */
void errand_start(PsMail *mail, PsErrand *errand, PsTime timeout);
PsStatus errand_submit(PsClient *client, PsErrand *errand, const PsCallOptions *options, PsError *error);

void errand_set_timeout(PsErrand *errand, PsTime timeout, PsTime now);

/* Makes the next call. `number` is its records' step. */
void errand_ask(PsErrand *errand, PsCall *call, uint64_t number);
/* The schedule reports that call. Takes over the answer. */
void errand_hear(PsErrand *errand, GBytes *answer, const PsError *error);
/* Goes on from there. */
void errand_resume(PsErrand *errand);

/* These free it. */
void errand_end(PsErrand *errand, const PsError *error);
void errand_cancel(PsErrand *errand, const char *how);
/* Ends it if its deadline has passed. Returns when to check again. */
PsTime errand_check_deadline(PsErrand *errand, PsTime now);
