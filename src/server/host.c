#include "server/host.h"

#include <unistd.h>

#define CGROUPS "/sys/fs/cgroup"

/* The lowest number in that file of the cgroup and those above it. In a container the upper ones are all that
 * is there. */
static uint64_t lowest_limit(const char *root, const char *cgroup, const char *file)
{
    uint64_t lowest = UINT64_MAX;
    g_autofree char *directory = g_strdup(cgroup);
    for (char *cut = strchr(directory, '\0'); cut; cut = strrchr(directory, '/')) {
        *cut = '\0';
        g_autofree char *path = g_build_filename(root, directory, file, NULL), *text = NULL;
        guint64 limit = 0;
        if (g_file_get_contents(path, &text, NULL, NULL) &&
            g_ascii_string_to_unsigned(g_strstrip(text), 10, 1, UINT64_MAX, &limit, NULL))
            lowest = MIN(lowest, limit);
    }
    return lowest;
}

uint64_t host_memory(void)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    g_autofree char *text = NULL;
    g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL);
    g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields =
            g_strsplit(*line, ":", 3); /* a number, the controllers of version 1, the path */
        if (g_strv_length(fields) < 3 || (*fields[1] && !g_str_equal(fields[1], "memory")))
            continue;
        uint64_t limit = *fields[1] ? lowest_limit(CGROUPS "/memory", fields[2], "memory.limit_in_bytes")
                                    : lowest_limit(CGROUPS, fields[2], "memory.max");
        memory = MIN(memory, limit);
    }
    return memory;
}
