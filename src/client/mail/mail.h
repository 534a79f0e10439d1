/* All that a client does towards the other trainers: a state machine on top of its schedule, which is handed
 * the time. The client owns it and locks it.
 *
 * It is made of errands (errand.h). The outbox sends parcels, and the roster tells it to whom. The inbox
 * takes them, and hands them to receives, to handlers, or back to the outbox as answers. */
#pragma once

#include "client/mail/handlers.h"
#include "client/mail/inbox.h"
#include "client/mail/outbox.h"
#include "client/mail/roster.h"

typedef enum {
    MAIL_CLOSED,
    MAIL_OPEN,
    MAIL_CLOSING, /* it still serves its peers, while its own calls finish */
} PsMailState;

/* How far it has come in the rounds of ps_join(). */
typedef struct {
    int64_t n_rounds;
    bool in_round; /* it has given its share, and waits for the others' */
    bool passed;   /* a join that had timed out is over */
    bool inside;   /* a thread is in ps_join() */
    uint64_t n_events_told;
    bool needs_flush;   /* an operation that was given up may yet take effect */
    unsigned n_flushes; /* that are under way */
    PsError failure;
} PsJoining;

struct PsMail {
    PsClient *client;
    PsMailState state;
    uint64_t n_openings;
    bool in_use;

    GQueue errands, news;
    PsTime next_due;
    uint64_t last_ticket;
    uint64_t n_events; /* parcels that came, and calls that were made */
    size_t n_queued;   /* bytes */
    size_t n_standing; /* errands */
    size_t n_busy;     /* errands, and handlers that run or are about to */
    unsigned n_watchers;

    PsRoster roster;
    PsOutbox outbox;
    PsInbox inbox;
    PsHandlers handlers;
    int64_t n_collectives;
    PsJoining joining;
};

void mail_init(PsMail *mail, PsClient *client);
/* Once the schedule has its fate, and the pool has stopped. */
void mail_clear(PsMail *mail);

/* The client has joined a run, and its handles are ready for its handlers. */
void mail_open(PsMail *mail, PsTime now);
/* Cancels receives and takes, and waits for what is busy and for the calls that ps_wait() counts, or for
 * `all` calls. Then it stops serving, unless the wait is interrupted. */
PsStatus mail_close(PsMail *mail, bool all, PsError *error);
/* Once the schedule has its fate: waits for all handlers and callbacks, and cannot be interrupted. */
void mail_drain(PsMail *mail);

bool mail_is_open(const PsMail *mail);
PsStatus mail_check_open(const PsMail *mail, const char *what, PsError *error);

/* The user has gone on from connecting, so its handlers are in place. */
static inline void mail_note_use(PsMail *mail)
{
    mail->handlers.patient_until = 0;
}

/* Gives the schedule a call without a deadline, unless that has its fate. `number` is its records' step. */
bool mail_send(PsMail *mail, PsCall *call, uint64_t number);
/* Ends a post or a take on its shard. */
void mail_release(PsMail *mail, uint32_t shard, uint64_t ticket, bool undone);

/* Goes on with the errands whose calls have ended, and ends those that are overdue. Returns when it next
 * needs to. */
PsTime mail_advance(PsMail *mail, PsTime now);
bool mail_has_news(const PsMail *mail);

/* As client_await(), for a condition on the mail. Whoever changes one calls mail_notify(). */
bool mail_await(PsMail *mail, bool (*done)(const void *mail), PsTime deadline);
void mail_notify(PsMail *mail);
