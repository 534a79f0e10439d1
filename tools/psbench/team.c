#include "psbench/team.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    pthread_barrier_t barrier;
    double met;
} PsMeeting;

static PsMeeting *meeting;
static volatile sig_atomic_t interrupted;

void *shared_new(size_t size)
{
    void *shared =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (shared == MAP_FAILED)
        bench_fail("cannot map %zu bytes: %s", size, g_strerror(errno));
    return shared;
}

void shared_free(void *shared, size_t size)
{
    munmap(shared, size);
}

double team_meet(void)
{
    if (pthread_barrier_wait(&meeting->barrier) != 0)
        meeting->met = bench_now();
    pthread_barrier_wait(&meeting->barrier);
    return meeting->met;
}

static void on_interrupt(int signal)
{
    interrupted = true;
}

static void handle_interrupts(void (*handler)(int signal))
{
    struct sigaction action = {.sa_handler = handler};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

/* A member that has ended becomes 0. */
static bool await_members(pid_t *members, int n_members)
{
    for (int n_left = n_members; n_left > 0; n_left--) {
        int status = 0, rank = 0;
        pid_t ended = interrupted ? -1 : wait(&status);
        while (rank < n_members && members[rank] != ended)
            rank++;
        if (rank == n_members) /* an interrupt, or our psd */
            return false;
        members[rank] = 0;
        if (status != 0)
            return false;
    }
    return true;
}

bool team_run(int n_members, void (*work)(int rank, void *object), void *object)
{
    meeting = shared_new(sizeof *meeting);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&meeting->barrier, &attributes, (unsigned)n_members);

    handle_interrupts(on_interrupt);
    g_autofree pid_t *members = g_new0(pid_t, n_members);
    for (int rank = 0; rank < n_members; rank++) {
        if ((members[rank] = fork()) < 0)
            bench_fail("cannot start a process: %s", g_strerror(errno));
        if (members[rank] == 0) {
            handle_interrupts(SIG_DFL);
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            work(rank, object);
            _exit(0);
        }
    }
    bool ok = await_members(members, n_members);
    handle_interrupts(SIG_DFL);
    for (int rank = 0; rank < n_members; rank++) {
        if (members[rank]) {
            kill(members[rank], SIGKILL);
            waitpid(members[rank], NULL, 0);
        }
    }
    shared_free(g_steal_pointer(&meeting), sizeof(PsMeeting));
    return ok;
}
