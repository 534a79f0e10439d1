#include "psbench/paired.h"

#include <signal.h>

void paired_start_psd(PsPaired *pair, int index)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "--listen", pair->addresses[index], "--partner", pair->addresses[!index],
                            NULL);
    g_strv_builder_addv(builder, (const char **)pair->flags);
    g_auto(GStrv) flags = g_strv_builder_end(builder);
    bench_start_psd(&pair->psds[index], (const char *const *)flags);
}

void paired_init(PsPaired *pair, const char *const *flags)
{
    *pair = (PsPaired){.flags = g_strdupv((char **)flags)};
    for (int i = 0; i < 2; i++)
        pair->addresses[i] = g_strdup_printf("127.0.0.1:%d", bench_free_port());
    pair->servers = g_strjoin("|", pair->addresses[0], pair->addresses[1], NULL);
    paired_start_psd(pair, 0);
}

void paired_start(PsPaired *pair, const char *const *flags)
{
    paired_init(pair, flags);
    paired_start_psd(pair, 1);
    paired_await_sync(pair);
}

char *paired_psctl(const PsPaired *pair, const char *first, const char *second)
{
    g_autofree char *psctl = find_program("psctl"), *output = NULL;
    const char *command[] = {psctl, "--servers", pair->servers, "--json", first, second, NULL};
    int status = 1;
    g_spawn_sync(NULL, (char **)command, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &output, NULL, &status, NULL);
    return status == 0 ? g_steal_pointer(&output) : NULL;
}

int paired_find_primary(const PsPaired *pair)
{
    g_autofree char *status = paired_psctl(pair, "status", NULL);
    g_autofree char *second = g_strdup_printf("\"primary\" : \"%s\"", pair->addresses[1]);
    return status && strstr(status, "\"in_sync\" : true") ? strstr(status, second) != NULL : -1;
}

int paired_await_sync(const PsPaired *pair)
{
    for (double began = bench_now(); bench_now() < began + 600; g_usleep(50000)) {
        int primary = paired_find_primary(pair);
        if (primary >= 0)
            return primary;
    }
    bench_fail("the standby does not get in sync");
}

void paired_stop(PsPaired *pair)
{
    for (int i = 0; i < 2; i++) {
        daemon_stop(&pair->psds[i], SIGKILL);
        g_free(pair->addresses[i]);
    }
    g_free(pair->servers);
    g_strfreev(pair->flags);
}
