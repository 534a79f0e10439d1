/* libpsclient: a trainer's side of psd, the parameter server. This header is its manual.
 *
 * Calls
 *   A function whose last argument is a PsCallOptions makes a *call*: it returns at once, and the call
 *   completes later, exactly once. Until then its value buffer is the library's; afterwards it is never
 *   touched, even if the call timed out. Names, ids and options are copied before the function returns.
 *   ps_wait() waits until no call is outstanding. All other functions return when they are done.
 *
 *   One client's calls on one variable take effect in the order they were made. A step or a barrier follows
 *   all earlier calls on variables. If too many calls are outstanding, the next one blocks until there is
 *   room.
 *
 * Errors
 *   Functions return a PsStatus, and ps_error_message() says what went wrong. A call that fails at once
 *   runs no callback and makes no future, but ps_wait() reports it like any other. Outputs are set only on
 *   success. The library never prints, and installs no signal handler.
 *
 * Threads
 *   A client may be shared by threads. Callbacks run on a pool, and may make calls and wait on futures;
 *   ps_wait(), ps_join(), ps_complete(), ps_recover(), ps_close() and the functions that manage a job are
 *   errors there. A child of fork() cannot use the library once its parent has connected: it gets PS_MISUSE.
 *
 * Structs
 *   Each struct starts with its own size and grows only at the end; PsSpread alone is fixed for good. Start
 *   from its _INIT macro. In an array of structs, the first one's size is that of all. Enums may gain values.
 *   Counts are in elements, and times in seconds.
 */
#ifndef PSCLIENT_H
#define PSCLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PS_EXPORT __attribute__((visibility("default")))

typedef struct PsClient PsClient;
typedef struct PsVariable PsVariable; /* a dense variable or a table; it lives as long as its client */
typedef struct PsFuture PsFuture;
typedef struct PsFeed PsFeed;       /* a job's changes, as ps_follow() gives them */
typedef struct PsRequest PsRequest; /* another trainer's ps_call(), until it is answered */

/* ---- Errors ---- */

typedef enum {
    PS_OK = 0,
    PS_PENDING = 1,          /* not done yet; never the outcome of a call */
    PS_INVALID = 2,          /* a bad argument or setting */
    PS_NOT_FOUND = 3,        /* no such variable, job, checkpoint, peer or handler */
    PS_CONFLICT = 4,         /* disagrees with what exists: a definition, a rank, a run, the shards */
    PS_NOT_FINITE = 5,       /* a NaN or an infinity was refused */
    PS_EXHAUSTED = 6,        /* the memory budget or another limit is reached */
    PS_TIMEOUT = 7,          /* the deadline passed; a write may have been applied, at most once */
    PS_CANCELLED = 8,        /* likewise, by ps_future_cancel() */
    PS_UNAVAILABLE = 9,      /* the link to a server broke and resends are off */
    PS_INJECTED = 10,        /* likewise, by a fault that you asked for */
    PS_TRAINER_LOST = 11,    /* another trainer was lost, which ended the run; see ps_recover() */
    PS_EXPELLED = 12,        /* this client was silent for too long; see ps_recover() */
    PS_RESTARTED = 13,       /* a shard restarted or was restored; see ps_recover() */
    PS_MISUSE = 14,          /* not allowed here: in a callback, after fork(), for an observer */
    PS_PROTOCOL = 15,        /* the peer sent something malformed, or is no psd */
    PS_IO = 16,              /* the operating system refused: a full disk, a port in use */
    PS_CORRUPT = 17,         /* stored data is damaged */
    PS_BUSY = 18,            /* other work on the job was in the way, or cut this short; try again */
    PS_STOPPED = 19,         /* a shard is stopping, and saves what it has; see ps_recover() */
    PS_UNAUTHENTICATED = 20, /* a token or a certificate is missing, unknown or expired */
    PS_DENIED = 21,          /* the token's role does not allow this */
    PS_PEER_GONE = 22,       /* the trainer that was addressed has completed, or left an elastic run */
    PS_HANDLER_FAILED = 23,  /* a peer's handler refused the call, and the message has its words */
    PS_ABORTED = 24,         /* by ps_abort_step() */
    PS_UNPINNED = 25,        /* the version that ps_pin() chose is gone; unpin, and pin again */
} PsStatus;

/* The message of this thread's last failure, valid until its next one. */
PS_EXPORT const char *ps_error_message(void);
/* "PS_TIMEOUT" for PS_TIMEOUT. */
PS_EXPORT const char *ps_status_name(PsStatus status);
PS_EXPORT const char *ps_version(void);

/* A function that succeeds may leave warnings, such as that a table keeps other policies than it was declared
 * with. This gives the oldest that this thread has not taken, valid until it takes the next, or NULL. */
PS_EXPORT const char *ps_take_warning(void);

/* ---- Connecting ---- */

#define PS_FOREVER (-1.0) /* as a timeout */
#define PS_ANY_RANK (-2)  /* as a rank: the server hands one out */

/* What a trainer does about a shard that has gone back. All trainers of a run must choose the same. */
typedef enum {
    PS_UNDECIDED = 0, /* fail with PS_RESTARTED */
    PS_CONTINUE = 1,  /* every shard keeps what it has, and takes up the highest step */
    PS_ROLL_BACK = 2, /* all shards return to the newest checkpoint, or to a stop that all of them saved */
    PS_ROLL_BACK_IF_NEEDED = 3, /* for ps_recover(): only if a shard lacks a step, as ps_connect() does */
} PsRecovery;

/* A field left at its default is read from the environment variable beside it. */
typedef struct {
    size_t size;
    const char *servers;  /* PS_SERVERS: "HOST:PORT,unix:PATH,...", in shard order, and "A|B" for a pair, or
                           * for followers that stand in for each other; 127.0.0.1:7164 */
    const char *job;      /* PS_JOB: "default" */
    int rank;             /* PS_RANK, then the launcher's; 0 if alone, else PS_ANY_RANK */
    int trainers;         /* PS_TRAINERS, then the launcher's; 1 */
    const char *mode;     /* PS_MODE: "sync" (default), "stale:S" or "async" */
    int quorum;           /* PS_QUORUM: a sync step is applied once so many have taken it; all */
    int observer;         /* PS_OBSERVER: 1 for a client without a rank, for which nobody waits; 0 */
    int elastic;          /* PS_ELASTIC: 1 to go on without a lost trainer, and let trainers join; 0 */
    int resend;           /* PS_RESEND: 0 to fail the calls on a broken link instead of resending; 1 */
    double timeout;       /* PS_TIMEOUT: for connecting, and the default of every call; 300 */
    double lease;         /* PS_LEASE: a trainer that is silent for so long is lost; 15 */
    double join_timeout;  /* PS_JOIN_TIMEOUT: and so is one that takes longer to connect; 300 */
    const char *faults;   /* PS_FAULTS: such as "send:fail=2,step:drop=1,get:delay=0.05" */
    size_t max_queued;    /* PS_MAX_QUEUED: bytes of bookkeeping and ids past which a call blocks; 64 MiB */
    int callback_threads; /* PS_CALLBACK_THREADS: 4 */
    PsRecovery recovery;  /* PS_RECOVERY: "continue" or "roll-back", if connecting finds a shard gone back */
    int checkpoint_steps; /* PS_CHECKPOINT_STEPS: the lowest live rank takes one every so many steps */
    double checkpoint_seconds; /* PS_CHECKPOINT_SECONDS: or at its first step after so long */
    const char *transports;    /* PS_TRANSPORTS: those to use, the best first; "shm,tcp,grpc" */
    int lanes;                 /* PS_LANES: connections to each shard; chosen for each variable */
    const char *token_file;    /* PS_TOKEN_FILE: its first token is shown to the shards */
    const char *tls_ca;        /* PS_TLS_CA: speak TLS, and trust the certificates in this PEM file */
    const char *tls_cert;      /* PS_TLS_CERT: this client's certificate, for mutual TLS */
    const char *tls_key;       /* PS_TLS_KEY: and its private key */
    const char *name;          /* PS_NAME: this trainer's, unique in the run; "trainer-RANK" */
    /* For bindings and Ctrl-C. A thread that waits calls this many times a second, with no lock held.
     * Once it returns true, it must do so until the function returns, which is then with PS_CANCELLED, or
     * from ps_future_wait() PS_PENDING. Outstanding calls go on, except that ps_close() cancels them. */
    bool (*interrupted)(void *userdata);
    void *userdata;        /* for that */
    int io_threads;        /* PS_IO_THREADS: threads that move large values; half the cores, or 8 if less */
    const char *followers; /* PS_FOLLOWERS: for ps_erase(); lists like `servers`, with ';' between them */
    int auto_recover;      /* PS_AUTO_RECOVER: 1 for an observer that only reads, and whose calls wait out a
                            * restart or a restore instead of failing; 0 */
} PsOptions;

#define PS_OPTIONS_INIT                                                                                     \
    {                                                                                                       \
        sizeof(PsOptions), NULL, NULL, -1, 0, NULL, 0, -1, -1, -1, 0, 0, 0, NULL, 0, 0, PS_UNDECIDED, 0, 0, \
            NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, -1                                  \
    }

/* Connects to every shard, waiting for those that are not up yet, and joins the job's run. `options` may
 * be NULL. A launcher is torchrun, Open MPI, MPICH, Slurm or a Kubernetes indexed job. */
PS_EXPORT PsStatus ps_connect(const PsOptions *options, PsClient **clientp);

/* Waits as ps_wait() does, then leaves the run in good order, also if that wait reports a failure: the
 * others go on without this trainer. The client keeps its rank, but is an observer from then on. In a sync
 * run, gradients that no step has followed are dropped, and it then returns PS_MISUSE. */
PS_EXPORT PsStatus ps_complete(PsClient *client);

/* Lets outstanding calls finish and frees the client. A trainer that has not completed counts as lost.
 * Returns what ps_wait() would. Accepts NULL. */
PS_EXPORT PsStatus ps_close(PsClient *client);

/* After PS_TRAINER_LOST, PS_EXPELLED, PS_RESTARTED or PS_STOPPED every call fails until this succeeds. It
 * drops the unfinished step and joins again. Handles stay valid; one whose variable is gone gives
 * PS_NOT_FOUND until it is declared again. No other thread may use the client meanwhile. A client that has
 * had no such failure asks the shards first, and stays as it is if they have none for it. */
PS_EXPORT PsStatus ps_recover(PsClient *client, PsRecovery recovery);

PS_EXPORT int ps_rank(PsClient *client);         /* -1 for an observer */
PS_EXPORT const char *ps_name(PsClient *client); /* "" for an observer */
PS_EXPORT int ps_trainers(PsClient *client);     /* that the run started with; 0 for an observer */
PS_EXPORT int ps_shards(PsClient *client);       /* as far as it has heard; psctl reshard changes that */

/* ---- Variables ---- */

typedef enum {
    PS_FLOAT32 = 0,
    PS_FLOAT64 = 1,
    PS_FLOAT16 = 2,
    PS_BFLOAT16 = 3,
    PS_INT64 = 4,
    PS_INT32 = 5,
    PS_INT16 = 6,
    PS_INT8 = 7,
    PS_UINT8 = 8,
    PS_BOOL = 9,
} PsDtype;

typedef enum {
    PS_REDUCE_DEFAULT = 0, /* the sum for the optimizer "add", else the mean */
    PS_REDUCE_MEAN = 1,    /* weighted by the steps' weights */
    PS_REDUCE_SUM = 2,     /* times `scale` */
} PsReduce;

#define PS_MAX_DIMS 8

/* Initializers and optimizers are spelled name(key=value, ...); docs/optimizers.md lists them. */
typedef struct {
    size_t size;
    const char *init;      /* NULL for zeros */
    const char *optimizer; /* NULL for plain storage, which takes no gradients */
    const void *values;    /* a dense variable's initial values; one declarer's win for the whole of it */
    uint64_t seed;         /* initial values depend on this, the name and the position alone */
    PsDtype dtype;         /* other than float32 only for dense plain storage */
    PsReduce reduce;       /* how a sync step combines the trainers' gradients */
    double scale;
    bool on_arrival; /* apply gradients as they come, also in a sync run */
    /* With PS_BFLOAT16, this client's gradients and reads travel in half the bytes, rounded to nearest even.
     * Buffers, assignments and the values on the server stay float32. */
    PsDtype wire;

    /* For a table (docs/tables.md); 0 turns each off. An id is *seen* by a gradient; a row is *used* by
     * a gradient or an assignment. */
    PsDtype storage;         /* PS_BFLOAT16 halves its values, which updates then round stochastically */
    uint64_t admit_after;    /* an id gets a row when it is seen for this time, at most 255; earlier gradients
                                are dropped */
    uint64_t admit_memory;   /* bytes on each shard for counting that, 4 for an id; 0 for 4 MiB */
    uint64_t expire_steps;   /* a row goes when it has not been used for so many steps */
    uint64_t max_rows;       /* on all shards together; about the least recently used make room */
    uint64_t expire_seconds; /* as expire_steps, in the time for which its shard has been running */
    uint64_t cache_bytes;    /* on each shard; the other rows lie on disk (docs/spilling.md) */
} PsSpec;

#define PS_SPEC_INIT                                                                                \
    {                                                                                               \
        sizeof(PsSpec), NULL, NULL, NULL, 0, PS_FLOAT32, PS_REDUCE_DEFAULT, 1.0, false, PS_FLOAT32, \
            PS_FLOAT32, 0, 0, 0, 0, 0, 0                                                            \
    }

/* Create the variable, or find it as it was trained so far. Another shape, width, dtype or kind of
 * optimizer is PS_CONFLICT, and other policies leave a warning; ps_alter() changes a variable.
 * A name is 1 to 255 bytes of UTF-8 without control characters. `spec` may be
 * NULL. A table has a row for every 64-bit id; only rows that were written take memory. */
PS_EXPORT PsStatus ps_declare_dense(PsClient *client, const char *name, const int64_t *shape, size_t n_dims,
                                    const PsSpec *spec, PsVariable **variablep);
PS_EXPORT PsStatus ps_declare_table(PsClient *client, const char *name, size_t width, const PsSpec *spec,
                                    PsVariable **variablep);

/* The arguments of one of those two: a table has a `width`, and a dense variable has none. */
typedef struct {
    size_t size;
    const char *name;
    const int64_t *shape;
    size_t n_dims;
    size_t width;
    const PsSpec *spec;
} PsDeclaration;

#define PS_DECLARATION_INIT                           \
    {                                                 \
        sizeof(PsDeclaration), NULL, NULL, 0, 0, NULL \
    }

/* Declares `count` variables of different names, 1,024 in the round trips that one takes, and gives their
 * handles in the same order. If one fails, it returns the first such failure, and the others may have been
 * created. */
PS_EXPORT PsStatus ps_declare_many(PsClient *client, const PsDeclaration *declarations, size_t count,
                                   PsVariable **variables);

/* Finds a variable, and creates nothing. */
PS_EXPORT PsStatus ps_open(PsClient *client, const char *name, PsVariable **variablep);

#define PS_UNCHANGED UINT64_MAX /* as a policy in a PsAlteration */

/* What ps_alter() changes. Each field is as in PsSpec, and its default leaves that as it is. */
typedef struct {
    size_t size;
    const char *optimizer; /* "" for none */
    /* These three, and `not_on_arrival`, come with the optimizer. A scale that is left goes back to 1 if the
     * variable ceases to sum its gradients. */
    double scale;
    PsReduce reduce;
    bool on_arrival; /* true turns it on */

    /* For a table. 0 turns a policy off. */
    size_t width; /* new columns take their initial values, and columns beyond it are lost */
    uint64_t admit_after, admit_memory, expire_steps, expire_seconds, max_rows;
    int storage;          /* a PsDtype */
    uint64_t cache_bytes; /* 0 takes all rows back into memory */

    bool not_on_arrival; /* true turns `on_arrival` off */
} PsAlteration;

#define PS_ALTERATION_INIT                                                                      \
    {                                                                                           \
        sizeof(PsAlteration), NULL, 0, PS_REDUCE_DEFAULT, false, 0, PS_UNCHANGED, PS_UNCHANGED, \
            PS_UNCHANGED, PS_UNCHANGED, PS_UNCHANGED, -1, PS_UNCHANGED, false                   \
    }

/* Changes a variable between two steps, the same on all shards, while training goes on (docs/changing.md).
 * The values stay, and so does the optimizer state that still has a meaning. It follows this client's earlier
 * calls and last step. If one shard refuses, none changes. Once the width has changed, calls on any handle
 * from before are PS_CONFLICT, also on this one; ps_open() gives a new handle. After a first optimizer, or
 * another `on_arrival`, other clients open the variable again before they send it gradients. */
PS_EXPORT PsStatus ps_alter(PsVariable *variable, const PsAlteration *alteration);

/* The library owns every PsInfo. */
typedef struct {
    size_t size;
    const char *name;
    const char *init;      /* with every setting spelled out */
    const char *optimizer; /* likewise, as last tuned; "" for plain storage */
    size_t width;          /* of a table; 0 for a dense variable */
    size_t n_dims;
    const int64_t *shape;
    size_t n_elements; /* of a dense variable */
    PsDtype dtype;
    PsReduce reduce;
    double scale;
    uint64_t seed;
    uint64_t rows;  /* that a table holds */
    uint64_t bytes; /* of values and optimizer state */
    bool on_arrival;
    PsDtype storage; /* these five as in PsSpec */
    uint64_t admit_after, admit_memory, expire_steps, max_rows;
    uint64_t unadmitted;       /* gradients of ids without a row that were dropped since the shards started */
    uint64_t expired, evicted; /* rows, likewise */
    uint64_t expire_seconds, cache_bytes; /* as in PsSpec */
} PsInfo;

/* The variable as it was when last declared or opened. Valid until the client is closed. */
PS_EXPORT const PsInfo *ps_info(const PsVariable *variable);

/* The job's variables, sorted by name and ended by NULL. Free them with ps_list_free(). */
PS_EXPORT PsStatus ps_list(PsClient *client, PsInfo ***listp);
PS_EXPORT void ps_list_free(PsInfo **list);

#define PS_MAX_TOP 10

/* The least and the greatest of some numbers, and the quantiles between them, which may be 3% too low. */
typedef struct {
    double min, p10, median, p90, p99, max;
} PsSpread;

typedef struct {
    size_t size;
    uint64_t rows; /* that have not expired */
    size_t n_top;
    int64_t top_ids[PS_MAX_TOP];      /* of the most updated rows, the most updated first */
    uint64_t top_updates[PS_MAX_TOP]; /* how many gradients its present optimizer has applied to each */
    /* Since each row was last used: in "seconds" or "steps" if the table expires by those, and else, if it
     * has a row limit, in its shard's "writes". Other tables do not keep ages, and have "". It is static. */
    const char *age_unit;
    PsSpread ages;
    PsSpread norms;                 /* Euclidean, of the rows that are finite */
    uint64_t not_finite;            /* rows */
    uint64_t reads, misses, writes; /* ids, since the shards started; a miss is a read that found no row */
} PsInspection;

#define PS_INSPECTION_INIT                                                                             \
    {                                                                                                  \
        sizeof(PsInspection), 0, 0, {0}, {0}, NULL, {0, 0, 0, 0, 0, 0}, {0, 0, 0, 0, 0, 0}, 0, 0, 0, 0 \
    }

/* Looks at every row of a table, without waiting for calls or steps. */
PS_EXPORT PsStatus ps_inspect(PsVariable *table, PsInspection *inspection);

/* ---- Managing a job ----
 *
 * These do what psctl's commands of the same names do (docs/commands.md), after this client's earlier calls
 * and last step. They take as long as the disks need. */

/* Which checkpoint, and where it is. */
typedef struct {
    size_t size;
    const char *checkpoint; /* its name or id; NULL for the newest */
    /* A backup, or the shards' data directories, ended by NULL. NULL for the running shards. */
    const char *const *directories;
    const char *job; /* whose it is in those directories; NULL for the client's, or $PS_JOB */
} PsCheckpointSource;

#define PS_CHECKPOINT_SOURCE_INIT                    \
    {                                                \
        sizeof(PsCheckpointSource), NULL, NULL, NULL \
    }

/* Removes the rows of these ids from the table and from every checkpoint on the shards' disks, for good, and
 * then from the client's `followers`. The table may have been dropped. A failure names what was missed, such
 * as a follower with checkpoints that was not listed; remove the cause, and erase again. */
PS_EXPORT PsStatus ps_erase(PsClient *client, const char *table, const int64_t *ids, size_t n_ids);
/* Likewise from every checkpoint in the source's directories, which no psd may be using. The source must name
 * no `checkpoint`. */
PS_EXPORT PsStatus ps_erase_from(const PsCheckpointSource *source, const char *table, const int64_t *ids,
                                 size_t n_ids);

/* The library owns every PsCheckpoint. */
typedef struct {
    size_t size;
    uint64_t id;
    const char *name; /* "" if it has none */
    int64_t step;
    int64_t time; /* seconds since 1970 */
    uint64_t bytes;
    bool incremental, abandoned, damaged;
} PsCheckpoint;

/* The checkpoints that all shards hold, the oldest first and ended by NULL. */
PS_EXPORT PsStatus ps_checkpoints(PsClient *client, PsCheckpoint ***listp);
PS_EXPORT void ps_checkpoints_free(PsCheckpoint **list);
/* Copies a checkpoint, by its name or id or with NULL the newest, from the shards into a new directory. */
PS_EXPORT PsStatus ps_backup(PsClient *client, const char *directory, const char *checkpoint);

/* Replaces the job with a checkpoint. `source` may be NULL. Another job's is a warm start, at step 0. Every
 * client of the job, also this one, then has to call ps_recover(). */
PS_EXPORT PsStatus ps_restore(PsClient *client, const PsCheckpointSource *source);

/* Removes a variable; a checkpoint, by its name or id; or the whole job with its checkpoints, after which its
 * clients have to call ps_recover(). */
PS_EXPORT PsStatus ps_drop(PsClient *client, const char *variable);
PS_EXPORT PsStatus ps_drop_checkpoint(PsClient *client, const char *checkpoint);
PS_EXPORT PsStatus ps_drop_job(PsClient *client);

/* Writes the model's values to a safetensors file: a checkpoint's, or with a NULL source the live ones, which
 * leaves a warning if they may be of several steps. With directories, `client` may be NULL. */
PS_EXPORT PsStatus ps_export(PsClient *client, const char *path, const PsCheckpointSource *source);

typedef struct {
    size_t size;
    const char *optimizer;   /* for the float variables that it creates; NULL for an export's own, or none */
    const char *const *ties; /* "NAME=TENSOR", ended by NULL: also set that variable from that tensor */
    bool as_is;              /* take the file's names as they are, and look for no tied weights */
} PsImportOptions;

#define PS_IMPORT_OPTIONS_INIT                     \
    {                                              \
        sizeof(PsImportOptions), NULL, NULL, false \
    }

/* Sets variables from a safetensors file or an index of several, and creates those that are missing. It
 * leaves warnings wherever the job ends up unlike the file. `options` may be NULL. */
PS_EXPORT PsStatus ps_import(PsClient *client, const char *path, const PsImportOptions *options);

/* ---- Buffers ---- */

/* Memory for the values of calls, zeroed and aligned to a page. A shard on this host reads and writes it in
 * place, which saves copying large tensors and rows. Otherwise it is ordinary memory: calls of any client may
 * use any part of it, and it outlives them. The library may put other pages at its addresses, with the same
 * contents, so do not pin it for a device, or change its mapping. */
PS_EXPORT PsStatus ps_buffer_new(size_t size, void **bufferp);
/* No outstanding call may have it. Accepts NULL. */
PS_EXPORT PsStatus ps_buffer_free(void *buffer);

/* ---- Calls ---- */

/* `message` is "" on success, and valid until the callback returns. */
typedef void (*PsCallback)(PsStatus status, const char *message, void *userdata);

#define PS_MAX_STATE 4096

typedef struct {
    size_t size;
    double timeout;      /* 0 for the client's, or PS_FOREVER */
    PsCallback callback; /* the call is outstanding until it has returned */
    void *userdata;
    PsFuture **future; /* receives a future, which you free */
    bool detached;     /* ps_wait() neither waits for this call nor reports it; needs a future */

    /* For ps_step() */
    bool skip;         /* drop this step's gradients */
    double weight;     /* of this trainer in the mean, such as its number of examples */
    const void *state; /* up to PS_MAX_STATE bytes, kept with the step; see ps_progress() */
    size_t state_size;

    /* For ps_prefetch() and ps_prefetch_bags() */
    bool *found; /* receives, for each id, whether it has a row; it is a value buffer */
    bool zeros;  /* an id without a row reads as zeros, and not as its initial value */
} PsCallOptions;

#define PS_CALL_OPTIONS_INIT                                                                \
    {                                                                                       \
        sizeof(PsCallOptions), 0, NULL, NULL, NULL, false, false, 1.0, NULL, 0, NULL, false \
    }

/* Whole dense variables: `count` must be their number of elements. In a sync run, a read waits until this
 * trainer's last step is applied, and a gradient that fails makes it skip the whole step. */
PS_EXPORT PsStatus ps_get(PsVariable *variable, void *values, size_t count, const PsCallOptions *options);
PS_EXPORT PsStatus ps_send(PsVariable *variable, const float *gradient, size_t count,
                           const PsCallOptions *options);
PS_EXPORT PsStatus ps_assign(PsVariable *variable, const void *values, size_t count,
                             const PsCallOptions *options);

/* Rows of a table: the buffer has n_ids times its width elements. The gradients of a repeated id are
 * summed; of repeated assignments, the last wins. No read creates a row, or counts as a use. */
PS_EXPORT PsStatus ps_prefetch(PsVariable *table, const int64_t *ids, size_t n_ids, float *rows,
                               const PsCallOptions *options);
PS_EXPORT PsStatus ps_send_rows(PsVariable *table, const int64_t *ids, size_t n_ids, const float *gradients,
                                const PsCallOptions *options);
PS_EXPORT PsStatus ps_assign_rows(PsVariable *table, const int64_t *ids, size_t n_ids, const float *rows,
                                  const PsCallOptions *options);

/* Names ids that a later call will want, so that a table with a cache can read them from its disk meanwhile.
 * It is a hint: it leaves at once, is not waited for, changes no result, and fails only for bad arguments.
 * For a table without a cache it costs next to nothing. */
PS_EXPORT PsStatus ps_expect(PsVariable *table, const int64_t *ids, size_t n_ids);

/* Deletes rows with their optimizer state. An id without a row is no failure. Checkpoints keep the rows,
 * unless ps_erase() removes them. */
PS_EXPORT PsStatus ps_delete_rows(PsVariable *table, const int64_t *ids, size_t n_ids,
                                  const PsCallOptions *options);

typedef enum {
    PS_POOL_SUM = 0,
    PS_POOL_MEAN = 1, /* the sum, divided by the number of ids or by the sum of their weights; 0 / 0 is 0 */
} PsPooling;

/* Bags of ids, as for torch.nn.EmbeddingBag. All of it is copied. */
typedef struct {
    size_t size;
    const int64_t *ids; /* one bag after the other */
    size_t n_ids;
    const int64_t *offsets; /* where each bag begins in `ids`, from 0 */
    size_t n_bags;
    const float *weights; /* one for each id, or NULL */
    PsPooling pooling;
} PsBags;

#define PS_BAGS_INIT                                        \
    {                                                       \
        sizeof(PsBags), NULL, 0, NULL, 0, NULL, PS_POOL_SUM \
    }

/* The buffer has a row for each bag: its pooled rows, zeros if it is empty; or the gradient of those. */
PS_EXPORT PsStatus ps_prefetch_bags(PsVariable *table, const PsBags *bags, float *pooled,
                                    const PsCallOptions *options);
PS_EXPORT PsStatus ps_send_bags(PsVariable *table, const PsBags *bags, const float *gradients,
                                const PsCallOptions *options);

/* The arguments of one ps_get(), ps_prefetch() or ps_prefetch_bags(). `values` and `found` are value buffers,
 * and the rest is copied. */
typedef struct {
    size_t size;
    PsVariable *variable;
    void *values;
    size_t count;       /* of a table's ids, or of a dense variable's elements; not needed with `bags` */
    const int64_t *ids; /* for a table; or else */
    const PsBags *bags;
    bool *found; /* these two as in PsCallOptions */
    bool zeros;
} PsRead;

#define PS_READ_INIT                                           \
    {                                                          \
        sizeof(PsRead), NULL, NULL, 0, NULL, NULL, NULL, false \
    }

/* Reads several of the client's variables in one call and one round trip. On a follower they are all of one
 * version, as the blocks or rows of any one call are. */
PS_EXPORT PsStatus ps_read_many(PsClient *client, const PsRead *reads, size_t count,
                                const PsCallOptions *options);

/* Reads the rows that a table holds, a page at a time and in no order, without waiting for calls or steps.
 * Begin with a cursor of 0. Each page has 1 to `capacity` rows, and then `*n_idsp` is 0. `rows` may be NULL.
 * A row that is there throughout comes exactly once. A follower is scanned under a pin. With `auto_recover`,
 * a scan fails with PS_CONFLICT if it has lost its connection. It fails with PS_BUSY if the number of shards
 * has changed, or a standby has taken over; begin it again. */
PS_EXPORT PsStatus ps_scan(PsVariable *table, uint64_t *cursorp, int64_t *ids, float *rows, size_t capacity,
                           size_t *n_idsp);

/* The id for a string, such as a word or a URL: XXH64 of its `size` bytes with seed 0, as a signed number.
 * Among a million strings, two share an id with a probability of 3 in 100 million. */
PS_EXPORT int64_t ps_hash_id(const void *bytes, size_t size);

/* Changes the optimizer settings that it names, and no others: "lr=0.01", or "adam(lr=0.01)". */
PS_EXPORT PsStatus ps_tune(PsVariable *variable, const char *settings, const PsCallOptions *options);

/* Says that all gradients of this batch have been sent. Completes once every shard has recorded that. A
 * step that times out or is cancelled is still delivered, so that the shards agree. */
PS_EXPORT PsStatus ps_step(PsClient *client, const PsCallOptions *options);

/* Completes once every trainer has reached it. After a timeout, the next ps_barrier() waits for the same
 * barrier again. */
PS_EXPORT PsStatus ps_barrier(PsClient *client, const PsCallOptions *options);

/* Saves the job, with all that this client's earlier calls did, while training goes on. Completes once every
 * shard has it on disk and committed. `name` may be NULL; a named checkpoint stays until it is dropped. It
 * cannot be cancelled. Without a timeout of its own, it goes on for as long as the shards make progress. If a
 * periodic checkpoint fails, the next ps_wait() reports that. */
PS_EXPORT PsStatus ps_checkpoint(PsClient *client, const char *name, const PsCallOptions *options);

/* Waits until no call is outstanding. Returns the first failure since the last wait. */
PS_EXPORT PsStatus ps_wait(PsClient *client);

/* Returns the call's outcome, or PS_PENDING if it has none after `timeout`, which may be 0 or PS_FOREVER. */
PS_EXPORT PsStatus ps_future_wait(PsFuture *future, double timeout);
/* Whether ps_future_wait() has the outcome. It takes no lock, and does no I/O. */
PS_EXPORT bool ps_future_done(const PsFuture *future);
/* Completes the call with PS_CANCELLED, unless it has an outcome already. */
PS_EXPORT void ps_future_cancel(PsFuture *future);
/* Does not cancel the call. A future may outlive its client. Accepts NULL. */
PS_EXPORT void ps_future_free(PsFuture *future);

/* ---- Serving ----
 *
 * A *version* is a job's values at one instant on every shard (docs/serving.md). A follower is a psd that
 * serves them, and ps_follow() gives them to any program. */

typedef struct {
    size_t size;
    int64_t step;         /* the lowest among the shards */
    int64_t highest_step; /* the same in a sync job, unless several followers each have a share of it */
    double age;           /* since the instant, at most */
    /* Equal ids mean equal values. Ids have no order, differ among followers and feeds, and change also while
     * the values do not. */
    uint64_t id;
} PsVersion;

#define PS_VERSION_INIT               \
    {                                 \
        sizeof(PsVersion), 0, 0, 0, 0 \
    }

/* For a client of followers. Until ps_unpin(), the reads that this thread makes see the versions that are now
 * the newest. A pin within a pin has the same. `version` may be NULL. Such a read fails with PS_UNPINNED once
 * the pin has kept a newer version waiting for psd's --max-pin, or if the client has had to turn to another
 * follower. */
PS_EXPORT PsStatus ps_pin(PsClient *client, PsVersion *version);
/* Wait for the reads first. A thread must unpin before it ends. */
PS_EXPORT PsStatus ps_unpin(PsClient *client);

typedef struct {
    size_t size;
    double every;      /* from one version to the next */
    int share, shares; /* take only the rows and blocks that shard `share` of `shares` would hold */
} PsFollowOptions;

#define PS_FOLLOW_OPTIONS_INIT             \
    {                                      \
        sizeof(PsFollowOptions), 1.0, 0, 1 \
    }

/* Skip a kind that you do not know. A later one that matters will come only to those who ask for it. */
typedef enum {
    PS_CHANGE_START_OVER = 0, /* all of the variable follows; what has not come by the next version is gone */
    PS_CHANGE_ALTER = 1,      /* the variable has another optimizer or policy, and keeps its values */
    PS_CHANGE_DROP = 2,       /* the variable is gone */
    PS_CHANGE_REMOVALS = 3,   /* these ids have no row, or get a new one in a later change */
    PS_CHANGE_ROWS = 4,
    PS_CHANGE_BLOCK = 5,   /* some elements of a dense variable */
    PS_CHANGE_VERSION = 6, /* the changes so far make a version */
} PsChangeKind;

/* The library owns it, and all that it points to, until the feed's next change. */
typedef struct {
    size_t size;
    PsChangeKind kind;
    const PsInfo *variable;   /* without its counts; NULL for a version */
    const char *reason;       /* why it starts over */
    const PsVersion *version; /* for removals, rows or a block, that of their shard; NULL for the rest */
    const int64_t *ids;
    size_t n_ids;
    const void *values;   /* float32 rows, or a dense variable's elements */
    size_t offset, count; /* of those elements */
    /* For each row of a table that expires so; else NULL. It expires when this would fall below 0, and its
     * removal may come somewhat later. */
    const int64_t *steps_left, *seconds_left;
} PsChange;

/* Subscribes to the client's job, with connections of its own. The feed goes on through restarts and restores
 * of the shards, and training never waits for it. One thread at a time may use it. Close it before its
 * client. `options` may be NULL. */
PS_EXPORT PsStatus ps_follow(PsClient *client, const PsFollowOptions *options, PsFeed **feedp);
/* Waits for the next change. Every variable first starts over. `timeout` is 0 for the client's, or
 * PS_FOREVER. PS_TIMEOUT says what the feed is waiting for. After any failure it can be called again, and
 * misses nothing. */
PS_EXPORT PsStatus ps_feed_next(PsFeed *feed, double timeout, const PsChange **changep);
/* Accepts NULL. */
PS_EXPORT void ps_feed_close(PsFeed *feed);

/* ---- Peers ----
 *
 * The trainers of a run reach each other through the shards (docs/peers.md). These calls keep no order with
 * those on variables, or with steps. An argument `peer` is a rank, or what ps_named() returns. */

#define PS_MAX_PEER_NAME 63 /* bytes */

/* Stands for the trainer of that name, for as long as the client lives. It need not have connected yet. */
PS_EXPORT int ps_named(PsClient *client, const char *name);

typedef enum {
    PS_PEER_EXPECTED = 0,
    PS_PEER_CONNECTED = 1,
    PS_PEER_COMPLETED = 2,
    PS_PEER_LOST = 3,
} PsPeerState;

typedef struct {
    size_t size;
    int rank;
    PsPeerState state;
    char name[PS_MAX_PEER_NAME + 1]; /* "" until it has connected */
} PsPeerInfo;

#define PS_PEER_INFO_INIT                           \
    {                                               \
        sizeof(PsPeerInfo), 0, PS_PEER_EXPECTED, "" \
    }

/* The run's trainers, by rank and ended by NULL. Free them with ps_peers_free(). Observers may ask too. */
PS_EXPORT PsStatus ps_peers(PsClient *client, PsPeerInfo ***listp);
PS_EXPORT void ps_peers_free(PsPeerInfo **list);
PS_EXPORT PsStatus ps_find_peer(PsClient *client, int peer, PsPeerInfo *info);
/* Waits until no trainer is still expected. `timeout` is 0 for the client's, or PS_FOREVER. */
PS_EXPORT PsStatus ps_wait_for_peers(PsClient *client, double timeout);

typedef struct {
    size_t size;
    PsDtype dtype;
    size_t n_dims;
    int64_t shape[PS_MAX_DIMS];
    const void *values; /* in row-major order */
} PsTensor;

#define PS_TENSOR_INIT                             \
    {                                              \
        sizeof(PsTensor), PS_FLOAT32, 0, {0}, NULL \
    }

/* What goes from one trainer to another. In one that you send, the bytes and the tensors' values are value
 * buffers, and the rest is copied; NULL is an empty one. In one that arrives, they are aligned to 64. */
typedef struct {
    size_t size;
    int type; /* yours to choose */
    const void *bytes;
    size_t n_bytes;
    const PsTensor *const *tensors;
    size_t n_tensors;

    /* The library sets these. */
    int sender; /* a rank */
    const char *sender_name;
    double sent_at; /* since 1970, by the sender's clock */
    bool dead;      /* ps_put() was given no tensor */
} PsParcel;

#define PS_PARCEL_INIT                                           \
    {                                                            \
        sizeof(PsParcel), 0, NULL, 0, NULL, 0, 0, NULL, 0, false \
    }

/* Frees a parcel that a call has given you. It may outlive its client. Accepts NULL. */
PS_EXPORT void ps_parcel_free(PsParcel *parcel);
/* Makes a parcel that a handler was shown yours too, so that it lasts until you free it. */
PS_EXPORT PsParcel *ps_parcel_keep(const PsParcel *parcel);

/* A rendezvous: one trainer puts a tensor under a key and a step, and one takes it, in either order. A put
 * completes once a shard holds the tensor, and is PS_CONFLICT while an earlier one is untaken. A NULL tensor
 * arrives as `dead`. A take that fails has taken nothing.
 *
 * ps_take() and ps_receive() are always detached, so they need a future or a callback. Completing or closing
 * cancels them. `*parcelp` is set when they succeed, before the callback runs. */
PS_EXPORT PsStatus ps_put(PsClient *client, const char *key, int64_t step, const PsTensor *tensor,
                          const PsCallOptions *options);
PS_EXPORT PsStatus ps_take(PsClient *client, const char *key, int64_t step, PsParcel **parcelp,
                           const PsCallOptions *options);
/* Frees the step's tensors. Its puts and takes fail with PS_ABORTED and `reason` for the rest of the run. */
PS_EXPORT PsStatus ps_abort_step(PsClient *client, int64_t step, const char *reason,
                                 const PsCallOptions *options);

/* Messages arrive once, and in the order in which their sender posted them. A post completes once shard 0
 * holds the message. It waits while the peer has not connected, or while that peer's mailbox is full. */
PS_EXPORT PsStatus ps_post(PsClient *client, int peer, const PsParcel *message, const PsCallOptions *options);
PS_EXPORT PsStatus ps_receive(PsClient *client, PsParcel **parcelp, const PsCallOptions *options);

/* Gets the messages that no ps_receive() is waiting for, on the callback pool and one at a time. The message
 * is valid until it returns. A NULL handler removes it. */
typedef void (*PsMessageHandler)(const PsParcel *message, void *userdata);
PS_EXPORT PsStatus ps_on_message(PsClient *client, PsMessageHandler handler, void *userdata);

/* Runs a peer's handler, at most once, and completes with its answer. `resultsp` may be NULL. */
PS_EXPORT PsStatus ps_call(PsClient *client, int peer, const char *handler, const PsParcel *arguments,
                           PsParcel **resultsp, const PsCallOptions *options);

/* Runs on the callback pool, beside other handlers. It ends the request with ps_answer() or ps_refuse(),
 * now or later and on any thread. The arguments are valid until it has done that and returned. A call for a
 * handler that is not there waits until this client's first call or wait, and at most one lease after it
 * connected. Then it is PS_NOT_FOUND. A NULL handler removes the name. */
typedef void (*PsCallHandler)(PsRequest *request, const PsParcel *arguments, void *userdata);
PS_EXPORT PsStatus ps_on_call(PsClient *client, const char *name, PsCallHandler handler, void *userdata);

/* These copy all that they are given, and free the request, as closing the client does. An answer that comes
 * too late is dropped. If `results` are invalid, the caller is told so too. */
PS_EXPORT PsStatus ps_answer(PsRequest *request, const PsParcel *results);
PS_EXPORT PsStatus ps_refuse(PsRequest *request, const char *reason);

typedef enum {
    PS_COMBINE_SUM = 0,
    PS_COMBINE_MEAN = 1, /* of floats */
    PS_COMBINE_MIN = 2,
    PS_COMBINE_MAX = 3,
} PsCombine;

#define PS_MAX_COLLECTIVE (256 * 1024) /* bytes */

/* All trainers make these calls in the same order, and get the same bits. One that times out or is cancelled
 * still counts for the others. `root` is a rank. */
PS_EXPORT PsStatus ps_all_reduce(PsClient *client, void *values, size_t count, PsDtype dtype,
                                 PsCombine combine, const PsCallOptions *options);
PS_EXPORT PsStatus ps_broadcast(PsClient *client, void *values, size_t count, PsDtype dtype, int root,
                                const PsCallOptions *options);

/* Returns once all trainers are in it, and none has a call outstanding, a handler or a callback running, or a
 * request unanswered. A message or a tensor that nobody asks for does not hold it up. Then it reports what
 * ps_wait() would. After a timeout, which is 0 for the client's, the next ps_join() goes on with this one. */
PS_EXPORT PsStatus ps_join(PsClient *client, double timeout);

/* ---- Progress and statistics ---- */

/* How many steps this trainer has behind it, counted from the job's beginning. Wait first: a step counts
 * once it is under way, and a straggler or a joiner moves up to the others. */
PS_EXPORT int64_t ps_steps(PsClient *client);

typedef struct {
    size_t size;
    int64_t step;      /* the job's */
    size_t state_size; /* 0 if that rank has left none */
    unsigned char state[PS_MAX_STATE];
} PsProgress;

#define PS_PROGRESS_INIT          \
    {                             \
        sizeof(PsProgress), 0, 0, \
        {                         \
            0                     \
        }                         \
    }

/* Reads the job's step and the state that `rank` last committed with a step. Waits as a read does. */
PS_EXPORT PsStatus ps_progress(PsClient *client, int rank, PsProgress *progress);

typedef struct {
    size_t size;
    uint64_t outstanding;      /* calls */
    uint64_t callback_threads; /* the size of the pool */
    uint64_t idle_threads;     /* how many of those run no callback */
    uint64_t calls_made;       /* by ps_call(), and not completed yet */
    uint64_t calls_served;     /* for peers, and not answered yet */
    uint64_t calls_deferred;   /* those of them whose handler has returned */
} PsStats;

#define PS_STATS_INIT                     \
    {                                     \
        sizeof(PsStats), 0, 0, 0, 0, 0, 0 \
    }

typedef struct {
    size_t size;
    const char *address; /* it lasts until ps_close */
    uint64_t calls;      /* that concerned this shard */
    uint64_t errors;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t resends; /* of operations: a block, a batch of rows, a step */
    uint64_t reconnects;
    const char *transport; /* "grpc", "tcp", "shm" or "mpi" */
} PsShardStats;

#define PS_SHARD_STATS_INIT                                \
    {                                                      \
        sizeof(PsShardStats), NULL, 0, 0, 0, 0, 0, 0, NULL \
    }

/* Of messages, calls and answers, and of the tensors that were taken from that peer. */
typedef struct {
    size_t size;
    uint64_t parcels_sent, parcels_received;
    uint64_t bytes_sent, bytes_received; /* of their bytes and their tensors' values */
    uint64_t errors;                     /* posts and calls to it that failed */
} PsPeerStats;

#define PS_PEER_STATS_INIT                 \
    {                                      \
        sizeof(PsPeerStats), 0, 0, 0, 0, 0 \
    }

PS_EXPORT PsStatus ps_stats(PsClient *client, PsStats *stats);
PS_EXPORT PsStatus ps_shard_stats(PsClient *client, int shard, PsShardStats *stats);
PS_EXPORT PsStatus ps_peer_stats(PsClient *client, int rank, PsPeerStats *stats);

#ifdef __cplusplus
}
#endif

#endif
