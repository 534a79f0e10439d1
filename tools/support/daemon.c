#include "support/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define READY "listening on "

void child_prepare(void *unused)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

char *find_program(const char *name)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *directory = g_path_get_dirname(self ?: ".");
    g_autofree char *beside = g_build_filename(directory, name, NULL);
    return g_strdup(g_file_test(beside, G_FILE_TEST_IS_EXECUTABLE) ? beside : name);
}

static char *find_psd(void)
{
    return g_strdup(g_getenv("PSD")) ?: find_program("psd");
}

bool daemon_has_flag(const char *flag)
{
    g_autofree char *program = find_psd(), *help = NULL;
    g_autofree char *entry = g_strconcat("  ", flag, "=", NULL);
    return g_spawn_sync(NULL, (char *[]){program, "--help", NULL}, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL,
                        &help, NULL, NULL, NULL) &&
           strstr(help, entry);
}

/* Copies the log up to the line with psd's address, and reads no further. Returns NULL if psd ends first. */
static char *await_address(FILE *log)
{
    setvbuf(log, NULL, _IONBF, 0);
    for (char line[4096]; fgets(line, sizeof line, log); fputs(line, stderr))
        if (g_str_has_prefix(line, READY))
            return g_strdup(g_strchomp(line) + strlen(READY));
    return NULL;
}

/* It ends with the log and by no signal, so that one to the process group loses none of psd's last lines. The
 * parent may have threads, so it makes only system calls. */
G_NORETURN static void copy_log(int log)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "psd-log");
    dup2(log, STDIN_FILENO);
    close(STDOUT_FILENO);
    closefrom(STDERR_FILENO + 1);
    char text[PIPE_BUF];
    for (ssize_t size; (size = read(STDIN_FILENO, text, sizeof text)) > 0;) {
        ssize_t n_written G_GNUC_UNUSED = write(STDERR_FILENO, text, (size_t)size);
    }
    _exit(0);
}

static PsStatus start_copier(PsDaemon *daemon, int log, PsError *error)
{
    pid_t copier = fork(); /* not into `daemon`, which may lie in shared memory */
    if (copier == 0)
        copy_log(log);
    if (copier < 0)
        return error_set(error, PS_IO, "cannot start a process: %s", g_strerror(errno));
    daemon->copier = copier;
    return PS_OK;
}

PsStatus daemon_start(PsDaemon *daemon, const char *const *flags, PsError *error)
{
    *daemon = (PsDaemon){0};
    g_autofree char *program = find_psd();
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, program);
    g_strv_builder_addv(builder, (const char **)flags);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    g_autoptr(GError) failure = NULL;
    int log = -1;
    if (!g_spawn_async_with_pipes(NULL, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH,
                                  child_prepare, NULL, &daemon->pid, NULL, NULL, &log, &failure))
        return error_set(error, PS_IO, "cannot start psd: %s", failure->message);

    FILE *stream = fdopen(log, "r");
    daemon->address = await_address(stream);
    PsStatus status =
        daemon->address ? start_copier(daemon, log, error) : error_set(error, PS_IO, "psd did not start");
    fclose(stream);
    if (status != PS_OK)
        daemon_stop(daemon, SIGKILL);
    return status;
}

bool daemon_has_ended(const PsDaemon *daemon)
{
    siginfo_t ended = {0};
    return !daemon->pid ||
           (waitid(P_PID, (id_t)daemon->pid, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid);
}

void daemon_signal(const PsDaemon *daemon, int signal)
{
    kill(daemon->pid, SIGCONT); /* a later one would cancel the stop with which LeakSanitizer ends it */
    kill(daemon->pid, signal);
}

int daemon_stop(PsDaemon *daemon, int signal)
{
    int status = 0;
    if (!daemon->pid)
        return status;
    if (signal)
        daemon_signal(daemon, signal);
    waitpid(daemon->pid, &status, 0);
    if (daemon->copier)
        waitpid(daemon->copier, NULL, 0);
    g_free(daemon->address);
    *daemon = (PsDaemon){0};
    return status;
}
