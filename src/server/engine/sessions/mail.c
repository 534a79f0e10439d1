#include "server/engine/sessions/mail.h"

#include "server/engine/mail/collective.h"
#include "server/engine/sessions/session_private.h"

/* May be open also when the budget is spent, since a refused share loses its turn. */
#define FREE_ROUNDS 256

/* Locks the job until the end of the scope, and returns unless the session is one of its trainers. */
#define AS_TRAINER(session)             \
    TRY(session_check(session, error)); \
    LOCK(&(session)->job->lock);        \
    TRY(session_check_trainer(session, error))

PsStatus session_members(PsSession *session, int64_t after, bool all, PsRunViewer view, void *object,
                         PsError *error)
{
    TRY(session_check(session, error));
    PsJob *job = session->job;
    LOCK(&job->lock);
    if (after || all) {
        TRY(session_check_trainer(session, error));
        g_autoptr(GArray) absent = run_expected(job->run);
        session->awaits_members |= all;
        if (job->run->version <= after || (all && absent->len)) {
            job->run->is_watched = true;
            return session_pend(session);
        }
    }
    return view(object, job->run, error);
}

/* All boxes for messages together are full at an eighth of the budget; likewise for calls and for tensors. */
static PsMailbox *mailbox_of(PsSession *session)
{
    PsRun *run = session->job->run;
    PsBudget *budget = &session->engine->budget;
    return run->mailbox = run->mailbox ?: mailbox_new(budget, budget->limit / 8 / run->rules.n_trainers);
}

/* Ends an operation on the mailbox. */
static PsStatus conclude(PsSession *session, PsStatus status)
{
    job_wake_ranks(session->job, mailbox_due(mailbox_of(session)));
    return status == PS_PENDING ? session_pend(session) : status;
}

static PsStatus check_envelope(const PsEnvelope *envelope, uint64_t mail_id, PsError *error)
{
    if ((unsigned)envelope->kind >= N_PARCEL_KINDS || mail_id >= MAX_MAIL_ID ||
        envelope->call >= MAX_MAIL_ID || envelope->size > MAX_BODY || envelope->to >= MAX_TRAINERS)
        return error_set(error, PS_PROTOCOL, "a parcel's kind, mail id, size or rank is out of range");
    if (envelope->kind == PARCEL_TENSOR || *envelope->key)
        TRY(text_check_name(envelope->kind == PARCEL_TENSOR ? "key" : "handler", envelope->key, error));
    return PS_OK;
}

static PsStatus find_recipient(const PsRun *run, const char *name, uint32_t *rankp, PsError *error)
{
    if (*name && !run_find_name(run, name, rankp))
        return error_set(error, PS_PEER_GONE, "no trainer is named '%.*s' any more", PS_MAX_PEER_NAME, name);
    return run_check_present(run, *rankp, error);
}

PsStatus session_post(PsSession *session, uint64_t mail_id, PsEnvelope envelope, const char *name,
                      PsError *error)
{
    TRY(check_envelope(&envelope, mail_id, error));
    AS_TRAINER(session);
    const PsRun *run = session->job->run;
    envelope.from = session->rank;
    envelope.sender = run->members[session->rank].name;
    if (envelope.kind == PARCEL_MESSAGE || envelope.kind == PARCEL_CALL)
        TRY(find_recipient(run, name, &envelope.to, error));
    return conclude(session, mailbox_post(mailbox_of(session), mail_id, &envelope, error));
}

PsStatus session_post_block(PsSession *session, uint64_t mail_id, uint32_t block, const void *bytes,
                            size_t size, PsError *error)
{
    AS_TRAINER(session);
    return conclude(
        session, mailbox_post_block(mailbox_of(session), session->rank, mail_id, block, bytes, size, error));
}

PsStatus session_take(PsSession *session, uint64_t mail_id, PsEnvelope wanted, PsDeliveryViewer view,
                      void *object, PsError *error)
{
    TRY(check_envelope(&wanted, mail_id, error));
    AS_TRAINER(session);
    wanted.to = session->rank;
    const GQueue *taken = NULL;
    TRY(conclude(session, mailbox_take(mailbox_of(session), mail_id, &wanted, &taken, error)));
    return view(object, taken, error);
}

PsStatus session_take_block(PsSession *session, uint64_t mail_id, uint32_t block, void *bytes, size_t *sizep,
                            PsError *error)
{
    AS_TRAINER(session);
    return conclude(
        session, mailbox_take_block(mailbox_of(session), session->rank, mail_id, block, bytes, sizep, error));
}

PsStatus session_release(PsSession *session, uint64_t mail_id, bool undone, PsError *error)
{
    AS_TRAINER(session);
    mailbox_release(mailbox_of(session), session->rank, mail_id, undone);
    return conclude(session, PS_OK);
}

bool session_is_called(PsSession *session)
{
    if (!session->job)
        return false;
    LOCK(&session->job->lock);
    return session_is_trainer(session) && session->job->run->mailbox &&
           mailbox_has_call(session->job->run->mailbox, session->rank);
}

PsStatus session_abort_step(PsSession *session, int64_t step, const char *reason, PsError *error)
{
    AS_TRAINER(session);
    g_autofree char *who = peer_describe(session->rank, session->job->run->members[session->rank].name);
    PsError why;
    error_format(&why, PS_ABORTED, "%s aborted step %" PRId64 "%s%.*s", who, step, *reason ? ": " : "",
                 MAX_REASON, reason);
    return conclude(session, mailbox_abort_step(mailbox_of(session), step, why.message, error));
}

static PsStatus check_share(const PsSession *session, const PsShare *share, PsError *error)
{
    const PsTerms *terms = &share->terms;
    TRY(terms_check(terms, error));
    bool brings_values = terms->kind != COLLECT_BROADCAST || terms->root == session->rank;
    if (share->size != (brings_values ? terms_size(terms) : 0))
        return error_set(error, PS_PROTOCOL, "a share cannot have %zu bytes", share->size);
    int64_t reached = session->job->run->members[session->rank].rounds[share->series];
    if (share->number < 1 || share->number > reached + 1 - session->first_rounds[share->series])
        return error_set(error, PS_PROTOCOL, "round %" PRId64 " is out of turn", share->number);
    return PS_OK;
}

static PsStatus open_round(PsRun *run, void *key, PsBudget *budget, PsError *error)
{
    if (g_hash_table_contains(run->collectives, key))
        return PS_OK;
    if (g_hash_table_size(run->collectives) >= FREE_ROUNDS)
        TRY(budget_check(budget, sizeof(PsError), error)); /* which is most of a round */
    g_hash_table_insert(run->collectives, key, collective_new(budget));
    return PS_OK;
}

PsStatus session_collect(PsSession *session, const PsShare *share, void *values, size_t *sizep,
                         PsError *error)
{
    AS_TRAINER(session);
    TRY(check_share(session, share, error));
    PsRun *run = session->job->run;
    int64_t number = session->first_rounds[share->series] + share->number;
    void *key = round_key(share->series, number);
    if (number > run->members[session->rank].rounds[share->series]) {
        TRY(open_round(run, key, &session->engine->budget, error));
        bool listens = share->terms.kind == COLLECT_BROADCAST && share->terms.root != session->rank;
        collective_add(g_hash_table_lookup(run->collectives, key), session->rank, &share->terms,
                       listens ? NULL : share->values ?: "");
        run->members[session->rank].rounds[share->series] = number;
        if (run_pass_rounds(run))
            job_wake_all(session->job);
    }
    if (run->rounds[share->series] < number)
        return session_pend(session);
    PsCollective *collective = g_hash_table_lookup(run->collectives, key);
    if (!collective)
        return error_set(error, PS_PROTOCOL, "round %" PRId64 " has been answered before", share->number);
    PsStatus status = collective_read(collective, session->rank, values, sizep, error);
    if (collective_is_spent(collective))
        g_hash_table_remove(run->collectives, key);
    return status;
}
