#include "server/engine/sessions/mail.h"

#include "server/engine/sessions/steps.h"

PsStatus session_members(PsSession *session, int64_t after, bool all, PsRunViewer view, void *object,
                         PsError *error)
{
    TRY(session_check(session, error));
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    if (after || all) {
        TRY(session_check_trainer(session, error));
        if (all)
            trainer_note_awaiting_all(session_trainer(session));
        TRY(run_await_members(job_run(job), after, all, session_waiter(session)));
    }
    return view(object, job_run(job), error);
}

/* ---- With the job locked, for one of its trainers ---- */

static PsRun *run_of(const PsSession *session)
{
    return job_run(session_job(session));
}

static PsMailbox *mailbox_of(const PsSession *session)
{
    return run_mailbox(run_of(session));
}

static uint32_t rank_of(const PsSession *session)
{
    return trainer_rank(session_trainer(session));
}

static const char *name_of(const PsSession *session)
{
    return run_member(run_of(session), rank_of(session))->name;
}

/* ---- Parcels ---- */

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
    LOCK_AS_TRAINER(session, error);
    envelope.from = rank_of(session);
    envelope.sender = name_of(session);
    if (envelope.kind == PARCEL_MESSAGE || envelope.kind == PARCEL_CALL)
        TRY(find_recipient(run_of(session), name, &envelope.to, error));
    return mailbox_post(mailbox_of(session), mail_id, &envelope, session_waiter(session), error);
}

PsStatus session_post_block(PsSession *session, uint64_t mail_id, uint32_t block, const void *bytes,
                            size_t size, PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    return mailbox_post_block(mailbox_of(session), rank_of(session), mail_id, block, bytes, size, error);
}

PsStatus session_take(PsSession *session, uint64_t mail_id, PsEnvelope wanted, PsDeliveryViewer view,
                      void *object, PsError *error)
{
    TRY(check_envelope(&wanted, mail_id, error));
    LOCK_AS_TRAINER(session, error);
    wanted.to = rank_of(session);
    const GQueue *taken = NULL;
    TRY(mailbox_take(mailbox_of(session), mail_id, &wanted, session_waiter(session), &taken, error));
    return view(object, taken, error);
}

PsStatus session_take_block(PsSession *session, uint64_t mail_id, uint32_t block, void *bytes, size_t *sizep,
                            PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    return mailbox_take_block(mailbox_of(session), rank_of(session), mail_id, block, session_waiter(session),
                              bytes, sizep, error);
}

PsStatus session_release(PsSession *session, uint64_t mail_id, bool undone, PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    mailbox_release(mailbox_of(session), rank_of(session), mail_id, undone);
    return PS_OK;
}

bool session_is_called(PsSession *session)
{
    if (!session_trainer(session))
        return false;
    LOCK(job_mutex(session_job(session)));
    return session_is_trainer(session) && run_has_call(job_run(session_job(session)), rank_of(session));
}

PsStatus session_abort_step(PsSession *session, int64_t step, const char *reason, PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    g_autofree char *who = peer_describe(rank_of(session), name_of(session));
    PsError why;
    error_format(&why, PS_ABORTED, "%s aborted step %" PRId64 "%s%.*s", who, step, *reason ? ": " : "",
                 MAX_REASON, reason);
    return mailbox_abort_step(mailbox_of(session), step, why.message, error);
}

/* ---- Rounds ---- */

static bool brings_values(const PsSession *session, const PsShare *share)
{
    return share->terms.kind != COLLECT_BROADCAST || share->terms.root == rank_of(session);
}

/* `reached` is the last round of the series that the trainer has brought a share to. */
static PsStatus check_share(const PsSession *session, const PsShare *share, int64_t reached, PsError *error)
{
    TRY(terms_check(&share->terms, error));
    if (share->size != (brings_values(session, share) ? terms_size(&share->terms) : 0))
        return error_set(error, PS_PROTOCOL, "a share cannot have %zu bytes", share->size);
    if (share->number < 1 ||
        share->number > reached + 1 - trainer_round(session_trainer(session), share->series, 0))
        return error_set(error, PS_PROTOCOL, "round %" PRId64 " is out of turn", share->number);
    return PS_OK;
}

PsStatus session_collect(PsSession *session, const PsShare *share, void *values, size_t *sizep,
                         PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    PsRun *run = run_of(session);
    PsMark mark = mark_of_series(share->series);
    uint32_t rank = rank_of(session);
    int64_t reached = run_member(run, rank)->marks[mark];
    TRY(check_share(session, share, reached, error));
    int64_t number = trainer_round(session_trainer(session), share->series, share->number);
    if (number > reached) {
        TRY(rounds_add(run_rounds(run), share->series, number, rank, &share->terms,
                       brings_values(session, share) ? share->values ?: "" : NULL, error));
        run_reach(run, rank, mark, number);
        run_pass(run, mark);
    }
    TRY(run_await(run, mark, number, session_waiter(session)));
    PsStatus status = rounds_read(run_rounds(run), share->series, number, rank, values, sizep, error);
    if (status == PS_NOT_FOUND)
        return error_set(error, PS_PROTOCOL, "round %" PRId64 " has been answered before", share->number);
    return status;
}
