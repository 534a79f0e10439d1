/* Peers that are processes of their own, which join, or are killed. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults/pair.h"

#define N_PENDING 8

/* All that are started share one pipe, so their lines come in the order in which they were written. */
typedef struct {
    FILE *lines;
    int writing_end;
} PsTranscript;

static PsTranscript transcript_open(void)
{
    int ends[2];
    CHECK_INT(pipe(ends), 0);
    return (PsTranscript){fdopen(ends[0], "r"), ends[1]};
}

static void transcript_close(PsTranscript *transcript)
{
    fclose(transcript->lines);
    close(transcript->writing_end);
}

static void expect_line(PsTranscript *transcript, const char *expected)
{
    char line[512] = "";
    CHECK(fgets(line, sizeof line, transcript->lines) != NULL);
    CHECK_CONTAINS(line, expected);
}

/* `settings` are "NAME=VALUE", and end with NULL. */
static GPid start_peer(const PsCluster *cluster, PsTranscript *transcript, const char *role, int rank,
                       const char *const *settings)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL), *directory = g_path_get_dirname(self);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autofree char *servers = g_strconcat("PS_SERVERS=", cluster->servers, NULL);
    g_autofree char *place = g_strdup_printf("PS_RANK=%d", rank);
    g_autofree char *program = g_build_filename(directory, "peer", NULL);
    g_strv_builder_add_many(builder, "env", servers, place, "PS_TRAINERS=3", "PS_TIMEOUT=60", NULL);
    g_strv_builder_addv(builder, (const char **)settings);
    g_strv_builder_add_many(builder, program, role, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    GPid pid = 0;
    CHECK(g_spawn_async_with_fds(NULL, argv, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
                                 child_prepare, NULL, &pid, -1, transcript->writing_end, -1, NULL));
    return pid;
}

static int wait_for(GPid pid)
{
    int status = -1;
    CHECK_INT(waitpid(pid, &status, 0), pid);
    return status;
}

TEST(a_chain_of_calls_that_begins_just_before_the_join_ends_before_that_returns_in_any_process)
{
    const char *const transports[] = {"PS_TRANSPORTS=grpc", "PS_TRANSPORTS=tcp", "PS_TRANSPORTS=shm"};
    for (size_t i = 0; i < G_N_ELEMENTS(transports); i++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
        PsTranscript transcript = transcript_open();
        GPid peers[3];
        for (int rank = 0; rank < 3; rank++)
            peers[rank] =
                start_peer(cluster, &transcript, "chain", rank, (const char *[]){transports[i], NULL});
        for (int link = 1; link <= 9; link++) {
            g_autofree char *line = g_strdup_printf("link %d at rank %d\n", link, link % 3);
            expect_line(&transcript, line);
        }
        for (int rank = 0; rank < 3; rank++)
            expect_line(&transcript, "joined\n");
        for (int rank = 0; rank < 3; rank++)
            CHECK_INT(wait_for(peers[rank]), 0);
        transcript_close(&transcript);
    }
}

static PsFuture *call_evaluator(PsClient *client, const char *handler, size_t size)
{
    PsFuture *future = NULL;
    PsCallOptions options = followed_by(&future);
    options.timeout = PS_FOREVER;
    PsParcel arguments = parcel_of(0, size);
    CHECK_OK(
        ps_call(client, size % 2 ? 2 : ps_named(client, "evaluator"), handler, &arguments, NULL, &options));
    return future;
}

/* Rank 2 dies with calls in every state: deferred, running, behind that in its pool, and still on the shard.
 */
static void kill_the_callee(const PsCluster *cluster, PsSide *pair, bool elastic, PsStatus expected)
{
    const char *settings[] = {"PS_NAME=evaluator", "PS_CALLBACK_THREADS=1", "PS_LEASE=2",
                              elastic ? "PS_ELASTIC=1" : "PS_ELASTIC=0", NULL};
    PsTranscript transcript = transcript_open();
    GPid victim = start_peer(cluster, &transcript, "hold", 2, settings);
    for (int rank = 0; rank < 2; rank++) {
        PsOptions options = cluster_options(cluster, rank, 3);
        options.elastic = elastic;
        options.lease = 120;
        side_connect(&pair[rank], options);
    }
    PsFuture *calls[N_PENDING] = {call_evaluator(pair[0].client, "defer", 0)};
    expect_line(&transcript, "deferred");
    calls[1] = call_evaluator(pair[1].client, "block", 0);
    expect_line(&transcript, "running");
    for (size_t i = 2; i < N_PENDING; i++)
        calls[i] = call_evaluator(pair[i % 2].client, "defer", (i < 4 ? 100 : LARGE_PARCEL) - i % 2);
    for (int rank = 0; rank < 2; rank++) {
        PsPeerStats stats = PS_PEER_STATS_INIT;
        AWAIT(ps_peer_stats(pair[rank].client, 2, &stats) == PS_OK && stats.parcels_sent == N_PENDING / 2);
    }

    kill(victim, SIGKILL);
    wait_for(victim);
    for (size_t i = 0; i < N_PENDING; i++) {
        /* The calls have no deadline, and only the victim's lease is shorter than this. */
        CHECK_FAILS(ps_future_wait(calls[i], 60), expected, "rank 2 ('evaluator') was lost");
        ps_future_free(calls[i]);
    }
    transcript_close(&transcript);
}

TEST(a_killed_peer_fails_every_call_that_is_pending_on_it_by_name)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsSide pair[2] = {0};
    kill_the_callee(cluster, pair, false, PS_TRAINER_LOST);
    for (int rank = 0; rank < 2; rank++)
        ps_close(pair[rank].client);
}

TEST(in_an_elastic_run_a_killed_peer_fails_its_calls_by_name_and_the_others_go_on)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsSide pair[2] = {0};
    kill_the_callee(cluster, pair, true, PS_PEER_GONE);
    CHECK_FAILS(outcome_of(call_evaluator(pair[0].client, "defer", 0)), PS_PEER_GONE,
                "'evaluator') was lost");
    pair_exercise(pair, 1);
    pair_finish(pair);
}
