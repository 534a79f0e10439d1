/* The two processes share a socket. The relay sends the outcome of joining, and then the socket of each ring.
 * The shard sends one byte when it is ready for those. Each learns of the other's end when it closes. */
#include "server/daemon/mpi_relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/descriptors.h"
#include "server/daemon/loop.h"

typedef struct {
    PsError outcome;
    PsMpiPlace place;
} PsJoining;

static int partner = -1; /* this process's end of the socket */

/* ---- The relay ---- */

static void pass_ring(void *shard, PsRing *ring)
{
    descriptor_send(partner, ring->socket); /* if that fails, the trainer finds its ring closed */
    close(ring->socket);
}

static void stop_shard(void *shard)
{
    kill(*(pid_t *)shard, SIGTERM);
}

static void relay_until_the_shard_ends(const PsMpiModule *module, pid_t *shard, int signals)
{
    struct pollfd files[] = {{partner, POLLIN}, {signals, POLLIN}};
    while (poll(files, G_N_ELEMENTS(files), -1) >= 0 || errno == EINTR) {
        struct signalfd_siginfo caught;
        if (read(signals, &caught, sizeof caught) == sizeof caught)
            kill(*shard, (int)caught.ssi_signo);
        ssize_t n_read = recv(partner, &(char){0}, 1, MSG_DONTWAIT);
        if (n_read > 0)
            module->serve((PsMpiServer){pass_ring, stop_shard, shard});
        else if (n_read == 0 || errno != EAGAIN)
            break;
    }
    module->stop();
}

G_GNUC_NORETURN static void be_relay(pid_t shard)
{
    PsJoining joining = {0};
    PsError *error = &joining.outcome;
    const PsMpiModule *module = NULL;
    sigset_t wanted = loop_signals();
    int signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0)
        error_format(error, PS_IO, "cannot start the mpi transport: %s", g_strerror(errno));
    else
        error->status = mpi_module_load(&module, error) ?: module->join(true, &joining.place, error);
    send(partner, &joining, sizeof joining, MSG_NOSIGNAL);
    if (module && error->status == PS_OK)
        relay_until_the_shard_ends(module, &shard, signals);
    int status = 0;
    while (waitpid(shard, &status, 0) < 0 && errno == EINTR)
        continue;
    exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

/* ---- The shard ---- */

static struct {
    PsMpiServer server;
    pthread_t thread;
    atomic_bool stopping;
    int launcher_log; /* or -1 */
} receiver;

/* Standard error is a pipe to the launcher, which nobody reads once the launcher has given the job up. A
 * failure of the last save must still be seen, so the log then goes where the launcher's own does. */
static int open_launcher_log(void)
{
    struct stat own;
    if (fstat(STDERR_FILENO, &own) != 0 || !S_ISFIFO(own.st_mode))
        return -1;
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", getppid(), STDERR_FILENO);
    int log = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (log >= 0)
        fcntl(log, F_SETFL, O_APPEND);
    return log;
}

static void *receive_rings(void *unused)
{
    for (int socket = -1; descriptor_receive(partner, 1, &socket) > 0;) {
        PsRing ring = RING_ON(socket);
        PsError error;
        if (ring_accept(&ring, &error) == PS_OK)
            receiver.server.accept(receiver.server.object, &ring);
        else
            g_warning("a trainer of the MPI job is turned away: %s", error.message);
        ring_clear(&ring);
    }
    if (receiver.stopping)
        return NULL;
    if (receiver.launcher_log >= 0)
        dup2(receiver.launcher_log, STDERR_FILENO);
    g_warning("the MPI job was ended, so this shard stops by itself, as process %d", getpid());
    receiver.server.deserted(receiver.server.object);
    return NULL;
}

static void serve(PsMpiServer server)
{
    receiver.server = server;
    if (pthread_create(&receiver.thread, NULL, receive_rings, NULL) != 0)
        g_error("cannot start the thread of the mpi transport");
    send(partner, "", 1, MSG_NOSIGNAL);
}

static void stop(void)
{
    receiver.stopping = true;
    shutdown(partner, SHUT_RD);
    pthread_join(receiver.thread, NULL);
}

static PsStatus join(bool as_shard, PsMpiPlace *place, PsError *error)
{
    int ends[2];
    receiver.launcher_log = open_launcher_log();
    signal(SIGCHLD, SIG_DFL); /* while SIGCHLD is ignored, a child's exit status is lost */
    pid_t shard = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (shard < 0)
        return error_set(error, PS_IO, "cannot start the mpi transport: %s", g_strerror(errno));
    partner = ends[shard != 0];
    close(ends[shard == 0]);
    if (shard)
        be_relay(shard);
    setsid();
    PsJoining joining;
    if (recv(partner, &joining, sizeof joining, 0) != sizeof joining)
        return error_set(error, PS_UNAVAILABLE, "the MPI job ended before it had begun");
    *place = joining.place;
    *error = joining.outcome;
    return error->status;
}

const PsMpiModule mpi_relay = {.join = join, .serve = serve, .stop = stop};
