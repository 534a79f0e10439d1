/* One lane of a client's way to one shard: it packs operations into frames, pings, and after a break dials
 * again and resends what has no answer. A state machine that is handed events and the time. The
 * schedule owns it, and the client's lock guards it. */
#pragma once

#include "client/core/dialer.h"
#include "client/core/slots.h"

typedef struct PsLink PsLink;

/* What a link tells its owner, who may call back into any link. */
typedef struct {
    /* One of the leg's operations has its answer. `error` is NULL on success. */
    void (*answered)(void *object, PsLeg *leg, int64_t job_step, const PsError *error);
    /* The client cannot go on with this shard. */
    void (*failed)(void *object, PsLink *link, const PsError *error);
    void *object;
} PsLinkOwner;

typedef enum {
    LINK_DOWN,
    LINK_GREETING,
    LINK_UP,
    LINK_STOPPED,
} PsLinkState;

struct PsLink {
    PsTransport *transport;
    const PsConfig *config;
    PsLinkOwner owner;
    PsShardStats *stats;

    PsLinkState state;
    PsRoute route;
    bool has_been_up;
    bool mail_first; /* it takes turns with data */
    PsTime dial_at, backoff;
    PsError last_break;

    GQueue urgent, data, mail; /* legs with units to send */
    PsWindow window;
    size_t credit;
    GArray *resends, *cancels; /* of PsRecord */

    bool wants_ping;
    PsTime lazy_until; /* while its queues hold only lazy calls; else 0 */
    PsTime pinged_at;
    PsTime asked_at; /* since when it has expected a word from the server; NEVER if it does not */
    PsTime patience; /* how long it waits for that word */
    bool connecting; /* the transport was, at the last look, and so the wait has not begun */

    /* From the last pulse. */
    char *waiting;
    GArray *gone;
    bool called;
    uint32_t drain;
    uint64_t progress;
    PsTime progress_at; /* when a pulse last showed that `progress` had changed */

    /* What the schedule last said in a ps.v1.Pause. */
    struct {
        uint32_t drain;
        int64_t unanswered;
        bool waits;
    } paused;
};

/* The lanes to one shard share the caller and the statistics. */
void link_init(PsLink *link, PsTransport *transport, const PsConfig *config, PsCaller *caller, uint32_t lane,
               PsShardStats *stats, PsLinkOwner owner);
/* After all legs are done or withdrawn. */
void link_clear(PsLink *link);
/* Hangs up for good. */
void link_stop(PsLink *link);

void link_enqueue(PsLink *link, PsLeg *leg);
/* Nothing more of the leg is sent or delivered. */
void link_withdraw(PsLink *link, PsLeg *leg);
/* Asks the server what it is waiting for. */
void link_probe(PsLink *link);

/* Dials, pings and sends as far as it can, and returns when it next needs to. A trainer's link is `alive`: it
 * pings even with nothing to wait for. */
PsTime link_advance(PsLink *link, PsTime now, bool alive);
/* Whether it has something to send, and is not waiting for the server's word to do so. */
bool link_has_backlog(const PsLink *link);

/* "shard 1 at 10.0.0.2:7164". */
char *link_describe(const PsLink *link);
/* Why operations are not being answered, or NULL if it knows no reason. */
char *link_explain(const PsLink *link);
/* The failure of something that has waited here for too long. `reason` is NULL, or what its owner knows,
 * which counts if the server answers. */
PsStatus link_time_out(PsLink *link, const char *what, PsTime timeout, const char *reason, PsError *error);
