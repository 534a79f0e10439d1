/* libpsclient: a trainer's side of psd, the parameter server. This header is its manual.
 *
 * Calls
 *   A function whose last argument is a PsCallOptions makes a *call*: it returns at once, and the call
 *   completes later, exactly once. Until then its value buffer is the library's; afterwards it is never
 *   touched, even if the call timed out. Names, ids and options are copied before the function returns.
 *   ps_wait() waits until no call is outstanding. All other functions return when they are done.
 *
 *   One client's calls on one variable take effect in the order they were made. A step or a barrier follows
 *   all earlier calls. If too many calls are outstanding, the next one blocks until there is room.
 *
 * Errors
 *   Functions return a PsStatus, and ps_error_message() says what went wrong. A call that fails at once
 *   runs no callback and makes no future, but ps_wait() reports it like any other. Outputs are set only on
 *   success. The library never prints, and installs no signal handler.
 *
 * Threads
 *   A client may be shared by threads. Callbacks run on a pool, and may make calls and wait on futures;
 *   ps_wait(), ps_complete(), ps_recover() and ps_close() are errors there. A child of fork() cannot use
 *   the library once its parent has connected: it gets PS_MISUSE.
 *
 * Structs
 *   Each struct starts with its own size and grows only at the end. Start from its _INIT macro.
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

/* ---- Errors ---- */

typedef enum {
    PS_OK = 0,
    PS_PENDING = 1,          /* not done yet; never the outcome of a call */
    PS_INVALID = 2,          /* a bad argument or setting */
    PS_NOT_FOUND = 3,        /* no such variable, job or checkpoint */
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
    PS_BUSY = 18,            /* a checkpoint found no turn among others, or among declarations */
    PS_STOPPED = 19,         /* a shard is stopping, and saves what it has; see ps_recover() */
    PS_UNAUTHENTICATED = 20, /* a token or a certificate is missing, unknown or expired */
    PS_DENIED = 21,          /* the token's role does not allow this */
} PsStatus;

/* The message of this thread's last failure, valid until its next one. */
PS_EXPORT const char *ps_error_message(void);
/* "PS_TIMEOUT" for PS_TIMEOUT. */
PS_EXPORT const char *ps_status_name(PsStatus status);
PS_EXPORT const char *ps_version(void);

/* ---- Connecting ---- */

#define PS_FOREVER (-1.0) /* as a timeout */
#define PS_ANY_RANK (-2)  /* as a rank: the server hands one out */

/* What a trainer does about a shard that has gone back. All trainers of a run must choose the same. */
typedef enum {
    PS_UNDECIDED = 0, /* fail with PS_RESTARTED */
    PS_CONTINUE = 1,  /* every shard keeps what it has, and takes up the highest step */
    PS_ROLL_BACK = 2, /* all shards return to the newest committed checkpoint */
} PsRecovery;

/* A field left at its default is read from the environment variable beside it. */
typedef struct {
    size_t size;
    const char *servers;  /* PS_SERVERS: "HOST:PORT,unix:PATH,...", in shard order; 127.0.0.1:7164 */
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
    double join_timeout;  /* PS_JOIN_TIMEOUT: and so is one that has not come after so long; 300 */
    const char *faults;   /* PS_FAULTS: such as "send:fail=2,step:drop=1,get:delay=0.05" */
    size_t max_queued;    /* PS_MAX_QUEUED: bytes of bookkeeping and ids past which a call blocks; 64 MiB */
    int callback_threads; /* PS_CALLBACK_THREADS: 4 */
    PsRecovery recovery;  /* PS_RECOVERY: "continue" or "roll-back", if connecting finds a shard gone back */
    int checkpoint_steps; /* PS_CHECKPOINT_STEPS: the lowest live rank takes a checkpoint every so many steps
                           */
    double checkpoint_seconds; /* PS_CHECKPOINT_SECONDS: or at its first step after so long */
    const char *transports;    /* PS_TRANSPORTS: of grpc, shm and mpi, the first that works; "shm,grpc" */
    int lanes;                 /* PS_LANES: connections to each shard, over which variables are spread; 1 */
    const char *token_file;    /* PS_TOKEN_FILE: its first token is shown to the shards */
    const char *tls_ca;        /* PS_TLS_CA: speak TLS, and trust the certificates in this PEM file */
    const char *tls_cert;      /* PS_TLS_CERT: this client's certificate, for mutual TLS */
    const char *tls_key;       /* PS_TLS_KEY: and its private key */
} PsOptions;

#define PS_OPTIONS_INIT                                                                                     \
    {                                                                                                       \
        sizeof(PsOptions), NULL, NULL, -1, 0, NULL, 0, -1, -1, -1, 0, 0, 0, NULL, 0, 0, PS_UNDECIDED, 0, 0, \
            NULL, 0, NULL, NULL, NULL, NULL                                                                 \
    }

/* Connects to every shard, waiting for those that are not up yet, and joins the job's run. `options` may
 * be NULL. A launcher is torchrun, Open MPI, MPICH, Slurm or a Kubernetes indexed job. */
PS_EXPORT PsStatus ps_connect(const PsOptions *options, PsClient **clientp);

/* Waits as ps_wait() does, then leaves the run in good order, also if that wait reports a failure: the
 * others go on without this trainer. The client keeps its rank, but is an observer from then on. */
PS_EXPORT PsStatus ps_complete(PsClient *client);

/* Lets outstanding calls finish and frees the client. A trainer that has not completed counts as lost.
 * Returns what ps_wait() would. Accepts NULL. */
PS_EXPORT PsStatus ps_close(PsClient *client);

/* After PS_TRAINER_LOST, PS_EXPELLED, PS_RESTARTED or PS_STOPPED every call fails until this succeeds. It
 * drops the unfinished step and joins again. Handles stay valid; one whose variable is gone gives
 * PS_NOT_FOUND until it is declared again. No other thread may use the client meanwhile. */
PS_EXPORT PsStatus ps_recover(PsClient *client, PsRecovery recovery);

PS_EXPORT int ps_rank(PsClient *client);     /* -1 for an observer */
PS_EXPORT int ps_trainers(PsClient *client); /* that the run started with; 0 for an observer */
PS_EXPORT int ps_shards(PsClient *client);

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
    PsDtype storage;       /* PS_BFLOAT16 halves its values, which updates then round stochastically */
    uint64_t admit_after;  /* an id gets a row when it is seen for this time, at most 255; earlier gradients
                              are dropped */
    uint64_t admit_memory; /* bytes on each shard for counting that, 4 for an id; 0 for 4 MiB */
    uint64_t expire_steps; /* a row goes when it has not been used for so many steps */
    uint64_t max_rows;     /* on all shards together; about the least recently used make room */
} PsSpec;

#define PS_SPEC_INIT                                                                                \
    {                                                                                               \
        sizeof(PsSpec), NULL, NULL, NULL, 0, PS_FLOAT32, PS_REDUCE_DEFAULT, 1.0, false, PS_FLOAT32, \
            PS_FLOAT32, 0, 0, 0, 0                                                                  \
    }

/* Create the variable, or find it as it was trained so far. Another shape, width, dtype or kind of
 * optimizer is PS_CONFLICT. A name is 1 to 255 bytes of UTF-8 without control characters. `spec` may be
 * NULL. A table has a row for every 64-bit id; only rows that were written take memory. */
PS_EXPORT PsStatus ps_declare_dense(PsClient *client, const char *name, const int64_t *shape, size_t n_dims,
                                    const PsSpec *spec, PsVariable **variablep);
PS_EXPORT PsStatus ps_declare_table(PsClient *client, const char *name, size_t width, const PsSpec *spec,
                                    PsVariable **variablep);

/* Finds a variable, and creates nothing. */
PS_EXPORT PsStatus ps_open(PsClient *client, const char *name, PsVariable **variablep);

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
} PsInfo;

/* The variable as it was when last declared or opened. Valid until the client is closed. */
PS_EXPORT const PsInfo *ps_info(const PsVariable *variable);

/* The job's variables, sorted by name and ended by NULL. Free them with ps_list_free(). */
PS_EXPORT PsStatus ps_list(PsClient *client, PsInfo ***listp);
PS_EXPORT void ps_list_free(PsInfo **list);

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

/* Deletes rows with their optimizer state. An id without a row is no failure. */
PS_EXPORT PsStatus ps_delete_rows(PsVariable *table, const int64_t *ids, size_t n_ids,
                                  const PsCallOptions *options);

typedef enum {
    PS_POOL_SUM = 0,
    PS_POOL_MEAN =
        1, /* the sum over the number of ids, or over the sum of their weights; zeros if that is 0 */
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

/* Reads the rows that a table holds, a page at a time and in no order, without waiting for calls or steps.
 * Begin with a cursor of 0. Each page has 1 to `capacity` rows, and then `*n_idsp` is 0. `rows` may be NULL.
 * A row that is there throughout comes exactly once. */
PS_EXPORT PsStatus ps_scan(PsVariable *table, uint64_t *cursorp, int64_t *ids, float *rows, size_t capacity,
                           size_t *n_idsp);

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
 * cannot be cancelled. If a periodic checkpoint fails, the next ps_wait() reports that. */
PS_EXPORT PsStatus ps_checkpoint(PsClient *client, const char *name, const PsCallOptions *options);

/* Waits until no call is outstanding. Returns the first failure since the last wait. */
PS_EXPORT PsStatus ps_wait(PsClient *client);

/* Returns the call's outcome, or PS_PENDING if it has none after `timeout`, which may be 0 or PS_FOREVER. */
PS_EXPORT PsStatus ps_future_wait(PsFuture *future, double timeout);
/* Completes the call with PS_CANCELLED, unless it has an outcome already. */
PS_EXPORT void ps_future_cancel(PsFuture *future);
/* Does not cancel the call. A future may outlive its client. Accepts NULL. */
PS_EXPORT void ps_future_free(PsFuture *future);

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
} PsStats;

#define PS_STATS_INIT            \
    {                            \
        sizeof(PsStats), 0, 0, 0 \
    }

typedef struct {
    size_t size;
    const char *address;
    uint64_t calls; /* that concerned this shard */
    uint64_t errors;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t resends; /* of operations: a block, a batch of rows, a step */
    uint64_t reconnects;
    const char *transport; /* "grpc", "shm" or "mpi" */
} PsShardStats;

#define PS_SHARD_STATS_INIT                                \
    {                                                      \
        sizeof(PsShardStats), NULL, 0, 0, 0, 0, 0, 0, NULL \
    }

PS_EXPORT PsStatus ps_stats(PsClient *client, PsStats *stats);
PS_EXPORT PsStatus ps_shard_stats(PsClient *client, int shard, PsShardStats *stats);

#ifdef __cplusplus
}
#endif

#endif
