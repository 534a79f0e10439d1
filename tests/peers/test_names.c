#include "peers/crew.h"

TEST(anyone_lists_the_members_and_finds_each_by_rank_or_name)
{
    g_autoptr(PsTeam) crew = crew_start(2, 4, 3, NULL);
    crew_leave(crew, 2);
    PsClient *observer = cluster_connect(crew->cluster, -1, 0);
    PsPeerInfo **peers = NULL;
    CHECK_OK(ps_peers(observer, &peers));
    const PsPeerInfo expected[] = {{0, 0, PS_PEER_CONNECTED, "ann"},
                                   {0, 1, PS_PEER_CONNECTED, "bob"},
                                   {0, 2, PS_PEER_COMPLETED, "cy"},
                                   {0, 3, PS_PEER_EXPECTED, ""}};
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++)
        CHECK(peers[i] && peers[i]->rank == expected[i].rank && peers[i]->state == expected[i].state &&
              g_str_equal(peers[i]->name, expected[i].name));
    CHECK(!peers[4]);
    ps_peers_free(peers);

    PsPeerInfo info = PS_PEER_INFO_INIT;
    CHECK_OK(ps_find_peer(observer, ps_named(observer, "bob"), &info));
    CHECK_INT(info.rank, 1);
    CHECK_OK(ps_find_peer(crew->ps[1], 0, &info));
    CHECK(g_str_equal(info.name, "ann") && g_str_equal(ps_name(crew->ps[1]), "bob") && !*ps_name(observer));
    CHECK_FAILS(ps_find_peer(observer, ps_named(observer, "di"), &info), PS_NOT_FOUND,
                "no trainer named 'di'");
    CHECK_FAILS(ps_find_peer(observer, 9, &info), PS_NOT_FOUND, "no rank 9");
    leave(observer);
}

TEST(a_trainer_without_a_name_is_named_after_its_rank)
{
    g_autoptr(PsTeam) team = team_start(1, 2, NULL);
    PsPeerInfo info = PS_PEER_INFO_INIT;
    CHECK_OK(ps_find_peer(team->ps[0], ps_named(team->ps[0], "trainer-1"), &info));
    CHECK_INT(info.rank, 1);
    CHECK(g_str_equal(ps_name(team->ps[1]), "trainer-1"));
}

TEST(a_name_taken_twice_is_refused_and_the_rank_stays_free)
{
    g_autoptr(PsTeam) crew = crew_start(2, 2, 1, NULL);
    PsOptions options = cluster_options(crew->cluster, 1, 2);
    options.name = "ann";
    PsClient *twin = NULL;
    CHECK_FAILS(ps_connect(&options, &twin), PS_CONFLICT, "the name 'ann' is taken by rank 0");
    crew_connect(crew, 1);
    CHECK_OK(ps_wait_for_peers(crew->ps[0], 0));
}

TEST(a_bad_name_or_peer_is_refused_at_once)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    PsClient *ann = crew->ps[0], *other = NULL;
    PsOptions options = cluster_options(crew->cluster, 1, 2);
    g_autofree char *long_name = g_strnfill(PS_MAX_PEER_NAME + 1, 'x');
    options.name = long_name;
    CHECK_FAILS(ps_connect(&options, &other), PS_INVALID, "PS_NAME: a trainer's name has at most 63 bytes");
    CHECK_FAILS(ps_post(ann, ps_named(ann, "a\nb"), NULL, NULL), PS_INVALID, "control characters");
    CHECK_FAILS(ps_post(ann, ps_named(ann, NULL), NULL, NULL), PS_INVALID, "needs a name");
    CHECK_FAILS(ps_post(ann, 2, NULL, NULL), PS_INVALID, "no rank 2 among 2 trainers");
    CHECK_FAILS(ps_post(ann, -1, NULL, NULL), PS_INVALID, "a peer is a rank or comes from ps_named()");
    CHECK_FAILS(ps_wait(ann), PS_INVALID, "control characters");
}

static void *connect_last(void *options)
{
    PsClient *client = NULL;
    ps_connect(options, &client);
    return client;
}

TEST(awaiting_the_peers_names_who_is_missing_and_ends_when_they_come)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 1, NULL);
    CHECK_FAILS(ps_wait_for_peers(crew->ps[0], 1), PS_TIMEOUT, "waiting for ranks 1 and 2 to connect");
    crew_connect(crew, 1);
    CHECK_FAILS(ps_wait_for_peers(crew->ps[0], 1), PS_TIMEOUT, "waiting for rank 2 to connect");
    PsOptions options = cluster_options(crew->cluster, 2, 3);
    pthread_t thread;
    pthread_create(&thread, NULL, connect_last, &options);
    PsStatus status = ps_wait_for_peers(crew->ps[0], 0);
    pthread_join(thread, (void **)&crew->ps[2]);
    CHECK_OK(status);
}

TEST(observers_and_trainers_that_have_completed_cannot_send)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    PsClient *observer = cluster_connect(crew->cluster, -1, 0), *bob = g_steal_pointer(&crew->ps[1]);
    CHECK_FAILS(ps_post(observer, 0, NULL, NULL), PS_MISUSE, "is an observer");
    CHECK_FAILS(ps_join(observer, 0), PS_MISUSE, "is an observer");
    CHECK_FAILS(ps_close(observer), PS_MISUSE, "post to rank 0");
    CHECK_OK(ps_complete(bob));
    CHECK_FAILS(ps_put(bob, "x", 0, NULL, NULL), PS_MISUSE, "has completed");
    CHECK_FAILS(ps_close(bob), PS_MISUSE, "put 'x' of step 0");
}
