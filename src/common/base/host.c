#include "common/base/host.h"

#include <math.h>
#include <sched.h>
#include <unistd.h>

#define CGROUPS "/sys/fs/cgroup"
#define MAX_CPUS 8192 /* the most that Linux can be built for */

/* Lowers `*lowestp` to the limit of the cgroup in `directory`, if it has one. */
typedef PsStatus PsLimitReader(const char *directory, bool is_version_1, double *lowestp, PsError *error);

/* The text is NULL if there is no such file. */
static PsStatus read_if_there(const char *directory, const char *name, char **textp, PsError *error)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    g_autoptr(GError) failure = NULL;
    if (g_file_get_contents(path, textp, NULL, &failure) || failure->code == G_FILE_ERROR_NOENT)
        return PS_OK;
    return error_set(error, PS_IO, "%s", failure->message);
}

/* A cgroup without a limit has "max" or -1 in the file. */
static double number_in(const char *text)
{
    double number = text ? g_ascii_strtod(text, NULL) : 0;
    return number > 0 ? number : INFINITY;
}

static PsStatus read_memory(const char *directory, bool is_version_1, double *lowestp, PsError *error)
{
    g_autofree char *bytes = NULL;
    TRY(read_if_there(directory, is_version_1 ? "memory.limit_in_bytes" : "memory.max", &bytes, error));
    *lowestp = fmin(*lowestp, number_in(bytes));
    return PS_OK;
}

static PsStatus read_quota(const char *directory, bool is_version_1, double *lowestp, PsError *error)
{
    g_autofree char *quota = NULL, *period_file = NULL;
    TRY(read_if_there(directory, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", &quota, error));
    if (is_version_1)
        TRY(read_if_there(directory, "cpu.cfs_period_us", &period_file, error));
    double period = number_in(quota && !is_version_1 ? strchr(quota, ' ') : period_file);
    if (isfinite(period))
        *lowestp = fmin(*lowestp, number_in(quota) / period);
    return PS_OK;
}

/* Visits the process's cgroup and those above it. In a container only the upper ones may be visible. */
static PsStatus lower_by_cgroups(const char *controller, PsLimitReader *read_limit, double *lowestp,
                                 PsError *error)
{
    g_autofree char *text = NULL;
    TRY(read_if_there("/proc/self", "cgroup", &text, error));
    g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
    for (char **line = lines; *line; line++) {
        /* A line has a number, the controllers of version 1, and the path. */
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) < 3)
            continue;
        bool is_version_1 = *fields[1];
        g_auto(GStrv) controllers = g_strsplit(fields[1], ",", -1);
        if (is_version_1 && !g_strv_contains((const char *const *)controllers, controller))
            continue;
        for (char *cut = strchr(fields[2], '\0'); cut; cut = strrchr(fields[2], '/')) {
            *cut = '\0';
            g_autofree char *directory =
                g_build_filename(CGROUPS, is_version_1 ? controller : "", fields[2], NULL);
            TRY(read_limit(directory, is_version_1, lowestp, error));
        }
    }
    return PS_OK;
}

PsStatus host_memory(uint64_t *memoryp, PsError *error)
{
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    TRY(lower_by_cgroups("memory", read_memory, &memory, error));
    *memoryp = (uint64_t)memory;
    return PS_OK;
}

static unsigned n_cores;
static PsError quota_failure;

static void count_cores(void)
{
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    double cores = sched_getaffinity(getpid(), sizeof allowed, allowed) == 0
                       ? (unsigned)CPU_COUNT_S(sizeof allowed, allowed)
                       : g_get_num_processors();
    PsError error;
    if (lower_by_cgroups("cpu", read_quota, &cores, &error) != PS_OK)
        error_format(&quota_failure, error.status, "the CPU quota is unknown, so %g cores are assumed: %s",
                     ceil(cores), error.message);
    n_cores = (unsigned)ceil(cores);
}

unsigned host_cores(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_cores);
    return n_cores;
}

PsStatus host_check_cores(PsError *error)
{
    host_cores();
    return error_pass(error, &quota_failure);
}
