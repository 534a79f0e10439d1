/* The inside of a PsClient: a schedule with a lock, threads, and the count of outstanding calls. For the
 * files that implement psclient.h, and for psctl and the tests, which link them in. */
#pragma once

#include "client/mail/mail.h"
#include "client/runtime/callback_threads.h"
#include "client/runtime/driver.h"
#include "common/wire/message.h"

struct PsClient {
    PsConfig config;
    PsTransport *transport;
    uint32_t n_shards;

    pthread_mutex_t lock; /* guards the rest */
    PsSchedule schedule;
    PsDriver driver;
    PsPool pool;
    PsMail mail;
    size_t n_outstanding; /* what ps_wait() counts */
    size_t n_unfinished;  /* also detached calls, and the library's own */
    size_t n_queued;      /* bytes */
    PsError first_failure;

    int rank; /* kept for ps_recover(), also while the schedule is no trainer */
    bool completed;
    bool checkpointing;      /* a periodic checkpoint is under way */
    int64_t checkpoint_step; /* of the last periodic one, or of joining */
    PsTime checkpoint_time;
    bool attached;        /* the job exists, and every shard has been told */
    GHashTable *by_name;  /* the numbers of the variables */
    GPtrArray *variables; /* by number; NULL where declaring failed */
};

struct PsFuture {
    atomic_uint n_refs;
    atomic_bool done;
    PsClient *client; /* valid until it is done */
    PsCall *call;     /* this or the errand, until it has an outcome */
    PsErrand *errand;
    PsStatus status;
    char *message;
    bool counted;
    PsCallback callback;
    void *userdata;
    PsChore chore;
};

/* Fails if an argument is NULL. */
#define REQUIRE(argument)                                                                \
    do {                                                                                 \
        if (!(argument))                                                                 \
            return error_set(error, PS_INVALID, "the argument '" #argument "' is NULL"); \
    } while (0)

/* ---- client.c ---- */

/* This and client_join() make ps_connect(). Given a `transport`, the client starts no thread for its I/O, and
 * frees the transport in the end. */
PsStatus client_new(const PsOptions *options, PsTransport *transport, PsClient **clientp, PsError *error);
/* Leaves the job, and frees the client. No call may be unfinished, and no handler may run. */
void client_free(PsClient *client);

/* Ends a public function: keeps the message for ps_error_message() if it failed. */
PsStatus api_return(PsStatus status, const PsError *error);

/* Fails for NULL, and in the child of a fork. */
PsStatus client_check(const PsClient *client, PsError *error);
/* Also fails in a callback. */
PsStatus client_check_may_wait(const PsClient *client, const char *function, PsError *error);
/* Fails if the client has a fate, or is no trainer. It is locked. */
PsStatus client_check_trainer(const PsClient *client, const char *what, PsError *error);
/* Fails if its run can never have that rank. */
PsStatus client_check_rank(const PsClient *client, uint32_t rank, PsError *error);

/* Checks the caller's options, and copies them over `options`, which holds the defaults. */
PsStatus client_read_options(PsCallOptions *options, const PsCallOptions *given, PsError *error);

/* `seconds` is as in PsCallOptions. */
static inline PsTime client_timeout(const PsClient *client, double seconds)
{
    return seconds == 0 ? client->config.timeout : time_from_seconds(seconds);
}

/* Checks it first. */
PsStatus client_read_timeout(const PsClient *client, double seconds, PsTime *timeoutp, PsError *error);
/* The deadline of something that begins now. */
PsTime client_deadline(const PsClient *client);

/* ---- ledger.c ---- */

/* Makes a call for the library's user. Takes it over, also if it fails. */
PsStatus client_submit(PsClient *client, PsCall *call, const PsCallOptions *options, PsError *error);
/* Likewise for a call that has its timeout and its deadline. */
PsStatus client_start(PsClient *client, PsCall *call, const PsCallOptions *options, PsTime now,
                      PsError *error);
/* The schedule's report(). */
void client_take_report(void *object, PsCall *call, const PsError *error);

/* A call of the user's that takes several of the library's own. It is outstanding from the one to the other.
 * `error` is NULL on success. The client is locked. */
PsFuture *client_begin_task(PsClient *client, const PsCallOptions *options);
void client_end_task(PsFuture *future, const PsError *error);

/* Notes a failure for ps_wait(). The client is locked. */
void client_note_failure(PsClient *client, const PsError *error);
/* Likewise, unlocked, for a call that failed at once. A failed gradient spoils the step. */
void client_refuse(PsClient *client, const PsVariable *gradient_of, const PsError *error);

/* ---- questions.c ---- */

/* Makes a call for the library itself, and waits for it. Takes it over. Unless it has a timeout of its own, a
 * call for lengthy work is patient. */
PsStatus client_run(PsClient *client, PsCall *call, PsTime deadline, PsError *error);
/* Likewise for a control call. Returns the shards' unpacked answers by shard, NULL where one was not asked.
 * Without a `type` they are GBytes. */
PsStatus client_ask(PsClient *client, PsCall *call, PsTime deadline, const ProtobufCMessageDescriptor *type,
                    GPtrArray **answersp, PsError *error);

/* The two halves of client_ask(), for a call that keeps its place among the user's. */
typedef struct {
    PsFuture *future;
    GPtrArray *packed;
} PsQuestion;

PsStatus client_pose(PsClient *client, PsCall *call, PsTime deadline, PsQuestion *question, PsError *error);
PsStatus client_hear(PsClient *client, PsQuestion *question, const ProtobufCMessageDescriptor *type,
                     GPtrArray **answersp, PsError *error);

/* ---- waiting.c and future.c ---- */

/* As driver_await(), for any thread, but it may be interrupted. The client is locked. */
bool client_await(PsClient *client, bool (*done)(const void *object), const void *object, PsTime deadline);
/* Fails if this thread's last client_await() was interrupted. */
PsStatus client_check_interrupt(PsError *error);
/* Waits for what ps_wait() counts, or with `all` for detached calls too, but for receives and takes. Returns
 * the first failure. */
PsStatus client_wait(PsClient *client, bool all, PsError *error);
/* As ps_future_wait(), with a deadline. */
PsStatus future_wait(PsFuture *future, PsTime deadline, PsError *error);

/* ---- attach.c and declare.c ---- */

PsStatus client_join(PsClient *client, PsError *error);
/* Makes sure that the job exists and that every shard knows this client. */
PsStatus client_attach(PsClient *client, bool create, PsError *error);
/* As ps_declare_dense() or ps_declare_table(). */
PsStatus client_declare(PsClient *client, const PsDefinition *definition, PsVariable **variablep,
                        PsError *error);
/* Opens every handle again, after a recovery. */
PsStatus client_reopen(PsClient *client, PsError *error);
