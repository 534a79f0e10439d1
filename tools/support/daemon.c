#include "support/daemon.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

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

static void *copy_log(void *log)
{
    for (char line[4096]; fgets(line, sizeof line, log);)
        fputs(line, stderr);
    return NULL;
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

    daemon->log = fdopen(log, "r");
    char line[4096];
    while (!daemon->address && fgets(line, sizeof line, daemon->log)) {
        if (g_str_has_prefix(line, READY))
            daemon->address = g_strdup(g_strchomp(line) + strlen(READY));
        else
            fputs(line, stderr);
    }
    /* A forked child would reuse a stack of the usual size, and with it this thread's id, which stops TSan.
     */
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 2 * MIB);
    if (pthread_create(&daemon->copier, &small, copy_log, daemon->log) != 0)
        g_error("the system refused a thread");
    if (daemon->address)
        return PS_OK;
    daemon_stop(daemon, SIGKILL);
    return error_set(error, PS_IO, "psd did not start");
}

int daemon_stop(PsDaemon *daemon, int signal)
{
    int status = 0;
    if (!daemon->pid)
        return status;
    kill(daemon->pid,
         SIGCONT); /* first: a later one would cancel the stop with which LeakSanitizer ends it */
    kill(daemon->pid, signal);
    waitpid(daemon->pid, &status, 0);
    pthread_join(daemon->copier, NULL);
    fclose(daemon->log);
    g_free(daemon->address);
    *daemon = (PsDaemon){0};
    return status;
}
