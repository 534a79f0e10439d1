#include "checkpoints/site.h"

#include <glib/gstdio.h>
#include <signal.h>

static PsSite *site_new(void)
{
    PsSite *site = g_new0(PsSite, 1);
    site->directory = g_dir_make_tmp("psd-test-XXXXXX", NULL);
    CHECK(site->directory);
    site->flag = g_strdup_printf("--data-dir=%s/data", site->directory);
    return site;
}

PsSite *site_start(unsigned n_shards)
{
    PsSite *site = site_new();
    site->cluster = cluster_start(n_shards, site->flag);
    return site;
}

PsSite *site_start_with(const char *flag)
{
    PsSite *site = site_new();
    PsCluster *cluster = site->cluster = g_new0(PsCluster, 1);
    const char *flags[] = {"--listen=127.0.0.1:0", "--log-level=warning", site->flag, flag, NULL};
    PsError error;
    if (daemon_start(&cluster->shards[0], flags, &error) != PS_OK)
        FAIL("%s", error.message);
    cluster->n_shards = 1;
    cluster->addresses[0] = g_strdup(cluster->shards[0].address);
    cluster->servers = g_strdup(cluster->addresses[0]);
    return site;
}

static void remove_tree(const char *root)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(paths, g_strdup(root));
    for (size_t i = 0; i < paths->len; i++) {
        g_autoptr(GDir) directory = g_dir_open(paths->pdata[i], 0, NULL);
        for (const char *name; directory && (name = g_dir_read_name(directory));)
            g_ptr_array_add(paths, g_build_filename(paths->pdata[i], name, NULL));
    }
    for (size_t i = paths->len; i-- > 0;)
        CHECK_INT(g_remove(paths->pdata[i]), 0);
}

void site_stop(PsSite *site)
{
    cluster_stop(site->cluster);
    remove_tree(site->directory);
    g_free(site->directory);
    g_free(site->flag);
    g_free(site);
}

void site_crash(PsSite *site, unsigned shard)
{
    daemon_stop(&site->cluster->shards[shard], SIGKILL);
    cluster_restart(site->cluster, shard, site->flag);
}

void site_crash_all(PsSite *site)
{
    for (unsigned shard = 0; shard < site->cluster->n_shards; shard++)
        site_crash(site, shard);
}

static char *output_of(const PsSite *site, const char *const *arguments)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, g_getenv("PSCTL"), "--servers", site->cluster->servers, "--timeout=120",
                            "--json", NULL);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    char *output = NULL;
    g_autofree char *complaint = NULL;
    int status = 0;
    CHECK(g_spawn_sync(NULL, command, NULL, G_SPAWN_DEFAULT, NULL, NULL, &output, &complaint, &status, NULL));
    if (status != 0)
        FAIL("psctl %s: %s", arguments[0], complaint);
    return output;
}

void site_psctl(const PsSite *site, const char *const *arguments)
{
    g_free(output_of(site, arguments));
}

char *site_numbers(const PsSite *site, const char *command, const char *key)
{
    g_autofree char *output = output_of(site, (const char *[]){command, NULL});
    g_autofree char *quoted = g_strdup_printf("\"%s\"", key);
    GString *numbers = g_string_new(NULL);
    for (const char *at = output; (at = strstr(at, quoted));) {
        at += strcspn(at, G_CSET_DIGITS);
        g_string_append_printf(numbers, "%s%.*s", numbers->len ? " " : "", (int)strspn(at, G_CSET_DIGITS),
                               at);
    }
    return g_string_free(numbers, false);
}

PsVariable *open_variable(PsClient *client, const char *name)
{
    PsVariable *variable = NULL;
    CHECK_OK(ps_open(client, name, &variable));
    return variable;
}

int64_t job_step(PsClient *client)
{
    PsProgress progress = PS_PROGRESS_INIT;
    CHECK_OK(ps_progress(client, 0, &progress));
    return progress.step;
}

void take_checkpoint(PsClient *client, const char *name)
{
    CHECK_OK(ps_checkpoint(client, name, NULL));
    CHECK_OK(ps_wait(client));
}

float *filled(size_t count, float value)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

int64_t *ids_from(int64_t first, size_t count)
{
    int64_t *ids = g_new(int64_t, count);
    for (size_t i = 0; i < count; i++)
        ids[i] = first + (int64_t)i;
    return ids;
}
