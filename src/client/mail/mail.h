/* All that a trainer does towards its peers. The mail is a state machine on top of the schedule, which the
 * driver advances. The client owns it, and the functions here expect the client's lock to be held.
 *
 * Its work is made of tasks (task.h). The outbox sends parcels, and the roster tells it to whom. The inbox
 * takes parcels, and hands them to the messages, to the handlers, or to the outbox as answers.
 *
 * The mail is open while the client is a trainer. It closes in two stages: while its own tasks and the
 * handlers finish it still serves its peers, and then it ends whatever is left. A fatal error closes it at
 * once, in the next mail_advance(). ps_recover() opens it again. */
#pragma once

#include "client/mail/inbox.h"

typedef struct {
    PsTaskSet tasks;
    PsRoster roster;
    PsOutbox *outbox;
    PsMessages *messages;
    PsHandlers *handlers;
    PsInbox *inbox;
    int64_t n_collectives; /* that this trainer has begun in its run */
} PsMail;

void mail_init(PsMail *mail, PsRuntime *runtime);
/* Call it after runtime_stop(). */
void mail_clear(PsMail *mail);

/* Call it once the client has joined a run and its variables' handles are ready, since handlers may then run.
 */
void mail_open(PsMail *mail, uint32_t rank);
/* Cancels receives and takes. Waits for busy tasks, for handlers, and for the calls that ps_wait() counts, or
 * with `all` for every call. Then the mail is closed, unless the wait was interrupted. */
PsStatus mail_close(PsMail *mail, bool all, PsError *error);
/* After a fatal error: waits for all handlers and callbacks, and cannot be interrupted. */
void mail_drain(PsMail *mail);

/* Advances the tasks, starts handlers and begins takes. Returns when to call it again. */
PsTime mail_advance(PsMail *mail, PsTime now);

/* Whether the schedule has given the mail something to do since the last mail_advance(). */
static inline bool mail_needs_advance(const PsMail *mail)
{
    const PsTaskSet *tasks = &mail->tasks;
    return tasks->answered.length || (tasks->state != TASKS_CLOSED && !task_set_is_open(tasks));
}
