/* The module's one symbol, and its life: joining the MPI job, and leaving it. One thread initialises MPI,
 * runs the bridge and finalises MPI, since MPI wants one thread to do both; MPI's own threads inherit that
 * thread's blocked signals. */
#include <semaphore.h>
#include <unistd.h>

#include "common/base/thread.h"
#include "mpi/bridge.h"

static struct {
    pthread_mutex_t lock;
    bool tried, running;
    pthread_t thread;
    pid_t process;
    sem_t joined;
    atomic_bool exiting; /* the process is exiting, so MPI_Finalize() is not the program's */

    /* Constant once `joined` is posted. */
    bool as_shard, owns_mpi;
    PsError outcome;
    PsMpiPlace place;
    PsBridge *bridge;
} module = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Without a launcher, MPI would make a job of this process alone. */
static bool has_launcher(void)
{
    return getenv("OMPI_COMM_WORLD_RANK") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

static PsStatus start_mpi(PsError *error)
{
    int started = false, finished = false, level = MPI_THREAD_SINGLE;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    if (finished)
        return error_set(error, PS_MISUSE, "the mpi transport cannot be used after MPI_Finalize()");
    if (started) {
        MPI_Query_thread(&level);
        if (level < MPI_THREAD_MULTIPLE)
            return error_set(error, PS_MISUSE,
                             "the mpi transport has a thread of its own, so a program that initialises MPI "
                             "must ask MPI_Init_thread() for MPI_THREAD_MULTIPLE");
        return PS_OK;
    }
    if (!has_launcher())
        return error_set(error, PS_INVALID, "the mpi transport needs a process that mpirun started");
    /* A trainer's program may use MPI later on. */
    int wanted = module.as_shard ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
    if (MPI_Init_thread(NULL, NULL, wanted, &level) != MPI_SUCCESS || level < MPI_THREAD_FUNNELED)
        return error_set(error, PS_UNAVAILABLE, "MPI does not start with support for threads");
    module.owns_mpi = true;
    return PS_OK;
}

/* Sets `module.place`, and returns the ranks of the other role. */
static GArray *exchange_roles(MPI_Comm world)
{
    int rank = 0, size = 0;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    uint8_t role = module.as_shard;
    g_autofree uint8_t *roles = g_malloc((size_t)size);
    mpi_require(MPI_Allgather(&role, 1, MPI_BYTE, roles, 1, MPI_BYTE, world));
    GArray *remotes = g_array_new(false, false, sizeof(int));
    for (int other = 0; other < size; other++) {
        ++*(roles[other] ? &module.place.n_shards : &module.place.n_trainers);
        if (roles[other] != role)
            g_array_append_val(remotes, other);
        else if (other < rank)
            module.place.index++;
    }
    return remotes;
}

static void end(bool cleanly)
{
    LOCK(&module.lock);
    if (!module.running)
        return;
    module.running = false;
    bridge_end(module.bridge, cleanly);
    pthread_join(module.thread, NULL);
}

/* MPI_Finalize() calls this before anything else. */
static int on_finalize(MPI_Comm self, int key, void *value, void *state)
{
    if (!module.exiting)
        end(true);
    return MPI_SUCCESS;
}

/* MPI_Finalize() waits for all other processes. A process that fails does not call it, and so mpirun ends the
 * job. */
static void on_process_exit(int status, void *unused)
{
    if (getpid() != module.process)
        return;
    module.exiting = true;
    end(status == 0);
}

static PsStatus enter_job(PsError *error)
{
    TRY(start_mpi(error));
    MPI_Comm world;
    mpi_require(MPI_Comm_dup(MPI_COMM_WORLD, &world));
    mpi_require(MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN));
    TRY(bridge_new(world, module.as_shard, exchange_roles(world), &module.bridge, error));
    int key = 0;
    mpi_require(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, NULL));
    mpi_require(MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL));
    on_exit(on_process_exit, NULL);
    if (!module.place.n_shards || !module.place.n_trainers)
        return error_set(error, PS_INVALID,
                         "the MPI job has no %s; start it as in `mpirun -n 2 psd : -n 4 trainer`",
                         module.as_shard ? "trainers" : "shards");
    return PS_OK;
}

static void *run(void *unused)
{
    module.outcome.status = enter_job(&module.outcome);
    sem_post(&module.joined);
    if (module.bridge && bridge_run(module.bridge) && module.owns_mpi && module.exiting)
        MPI_Finalize();
    return NULL;
}

static void start(bool as_shard)
{
    module.as_shard = as_shard;
    module.process = getpid();
    sem_init(&module.joined, 0, 0);
    if (!thread_start(&module.thread, "psd-mpi", run, NULL)) {
        error_format(&module.outcome, PS_EXHAUSTED, "cannot start the thread of the mpi transport");
        return;
    }
    while (sem_wait(&module.joined) != 0)
        continue; /* a signal came */
    module.running = module.bridge;
    if (!module.running)
        pthread_join(module.thread, NULL);
}

static PsStatus join(bool as_shard, PsMpiPlace *place, PsError *error)
{
    LOCK(&module.lock);
    if (!module.tried)
        start(as_shard);
    module.tried = true;
    if (module.outcome.status != PS_OK) {
        *error = module.outcome;
        return error->status;
    }
    if (!module.running)
        return error_set(error, PS_MISUSE, "the mpi transport cannot be used after MPI_Finalize()");
    *place = module.place;
    return PS_OK;
}

static PsStatus dial(uint32_t shard, PsRing *ring, PsError *error)
{
    return bridge_dial(module.bridge, shard, ring, error);
}

static void serve(PsMpiServer server)
{
    bridge_serve(module.bridge, server);
}

static void stop(void)
{
    bridge_stop(module.bridge);
}

PS_EXPORT const PsMpiModule psd_mpi_module = {.join = join, .dial = dial, .serve = serve, .stop = stop};
