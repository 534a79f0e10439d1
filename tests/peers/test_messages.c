#include "peers/crew.h"

TEST(a_message_has_its_type_its_bytes_and_its_sender)
{
    g_autoptr(PsTeam) crew = crew_start(2, 2, 2, NULL);
    PsParcel sent = parcel_of_bytes(-3, "he\0llo", 6);
    CHECK_OK(ps_post(crew->ps[0], ps_named(crew->ps[0], "bob"), &sent, NULL));
    CHECK_OK(ps_post(crew->ps[1], 1, NULL, NULL) ?: ps_wait(crew->ps[0]) ?: ps_wait(crew->ps[1]));
    g_autoptr(PsParcel) first = receive_one(crew->ps[1]), second = receive_one(crew->ps[1]);
    const PsParcel *got = first->sender == 0 ? first : second, *own = got == first ? second : first;
    CHECK(got->type == -3 && got->n_bytes == 6 && memcmp(got->bytes, "he\0llo", 6) == 0);
    CHECK(g_str_equal(got->sender_name, "ann") && own->sender == 1 && !own->n_bytes);

    PsPeerStats at_ann = PS_PEER_STATS_INIT, at_bob = PS_PEER_STATS_INIT;
    CHECK_OK(ps_peer_stats(crew->ps[0], 1, &at_ann) ?: ps_peer_stats(crew->ps[1], 0, &at_bob));
    CHECK(at_ann.parcels_sent == 1 && at_ann.bytes_sent == 6 && !at_ann.parcels_received && !at_ann.errors);
    CHECK(at_bob.parcels_received == 1 && at_bob.bytes_received == 6 && !at_bob.parcels_sent);
}

static size_t size_of_message(int number)
{
    return number % 97 == 5 ? 700000 : (size_t)number % 300;
}

typedef struct {
    PsLatch latch;
    int next[MAX_TEAM];
    atomic_int n_inside, n_wrong;
    const uint8_t *bytes;
} PsReading;

static void check_message(const PsParcel *message, void *userdata)
{
    PsReading *reading = userdata;
    reading->n_wrong += ++reading->n_inside != 1 || message->type != reading->next[message->sender]++ ||
                        message->n_bytes != size_of_message(message->type) ||
                        memcmp(message->bytes, reading->bytes + message->type, message->n_bytes) != 0;
    reading->n_inside--;
    latch_add(&reading->latch);
}

TEST(small_and_large_messages_by_rank_and_by_name_keep_their_order_for_a_late_peer)
{
    enum {
        N = 1500
    };
    g_autoptr(PsTeam) crew = crew_start(1, 3, 2, "--memory=32M");
    g_autofree uint8_t *bytes = (uint8_t *)floats_counting(200000, 0);
    PsReading reading = {LATCH_INIT, .bytes = bytes};
    for (int number = 0; number < 2 * N; number++) {
        PsClient *sender = crew->ps[number % 2];
        PsParcel message = parcel_of_bytes(number / 2, bytes + number / 2, size_of_message(number / 2));
        CHECK_OK(ps_post(sender, number % 3 ? 2 : ps_named(sender, "cy"), &message, NULL));
        if (number == N / 2)
            crew_connect(crew, 2);
    }
    CHECK_OK(ps_on_message(crew->ps[2], check_message, &reading));
    latch_await(&reading.latch, 2 * N);
    crew_leave(crew, 2);
    CHECK(reading.n_wrong == 0 && reading.next[0] == N && reading.next[1] == N);
}

TEST(a_message_for_a_peer_that_never_comes_fails_at_its_deadline_and_holds_up_no_other)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 2, NULL);
    PsClient *ann = crew->ps[0];
    PsFuture *future = NULL;
    CHECK_OK(ps_post(ann, ps_named(ann, "cy"), typed(1), within(1, &future)));
    CHECK_OK(ps_post(ann, 1, typed(2), NULL) ?: ps_wait(ann));
    CHECK_FAILS(finish(future), PS_TIMEOUT, "post to 'cy' timed out after 1 s: that peer has not connected");
    crew_connect(crew, 2);
    CHECK_OK(ps_post(ann, 2, typed(3), NULL));
    g_autoptr(PsParcel) message = receive_one(crew->ps[2]);
    CHECK_INT(message->type, 3);
}

TEST(a_full_mailbox_slows_its_sender_and_nothing_else)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, "--memory=24M"); /* so a box holds 1 MiB */
    PsClient *ann = crew->ps[0];
    static const uint8_t bytes[50000];
    PsFuture *futures[100];
    for (int i = 0; i < 100; i++) {
        PsParcel message = parcel_of_bytes(i, bytes, sizeof bytes);
        CHECK_OK(ps_post(ann, 1, &message, within(0, &futures[i])));
    }
    CHECK_OK(ps_future_wait(futures[19], PS_FOREVER));
    CHECK(is_held(futures[20]));
    PsFuture *hasty = NULL;
    CHECK_OK(ps_post(ann, 1, typed(-1), within(1, &hasty)));
    CHECK_FAILS(finish(hasty), PS_TIMEOUT, "that peer's mailbox is full");

    PsVariable *w = declare_vector(ann, "w", 1, NULL);
    CHECK_OK(assign_one(w, 4) ?: ps_post(ann, 2, NULL, NULL) ?: ps_step(ann, NULL) ?: ps_wait(ann));
    for (int i = 0; i < 100; i++) {
        g_autoptr(PsParcel) message = receive_one(crew->ps[1]);
        CHECK_INT(message->type, i);
        CHECK_OK(finish(futures[i]));
    }
}

TEST(receives_that_time_out_lose_no_message)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    for (int i = 0; i < 200; i++) {
        g_autoptr(PsParcel) message = NULL;
        PsFuture *future = NULL;
        CHECK_OK(ps_post(crew->ps[0], 1, typed(i), NULL));
        CHECK_OK(ps_receive(crew->ps[1], &message, within(1e-6 * (i + 1), &future)));
        CHECK_OK(ps_wait(crew->ps[0]));
        CHECK((finish(future) == PS_OK) == (message != NULL));
        message = message ?: receive_one(crew->ps[1]);
        CHECK_INT(message->type, i);
    }
}

typedef struct {
    PsLatch latch;
    PsParcel *kept;
} PsKeeper;

static void keep_message(const PsParcel *message, void *userdata)
{
    PsKeeper *keeper = userdata;
    keeper->kept = ps_parcel_keep(message);
    latch_add(&keeper->latch);
}

TEST(a_waiting_receive_comes_before_the_handler_and_a_kept_message_outlives_the_client)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    PsKeeper keeper = {LATCH_INIT};
    g_autoptr(PsParcel) received = NULL;
    PsFuture *future = NULL;
    CHECK_OK(ps_on_message(crew->ps[1], keep_message, &keeper));
    CHECK_OK(ps_receive(crew->ps[1], &received, within(0, &future)));
    CHECK_OK(ps_post(crew->ps[0], 1, typed(1), NULL) ?: ps_post(crew->ps[0], 1, typed(2), NULL));
    CHECK_OK(finish(future));
    latch_await(&keeper.latch, 1);
    crew_leave(crew, 1);
    g_autoptr(PsParcel) kept = keeper.kept;
    CHECK(received->type == 1 && kept->type == 2 && g_str_equal(kept->sender_name, "ann"));
}

TEST(a_post_to_a_peer_that_has_completed_fails_by_name_and_is_counted)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    crew_leave(crew, 1);
    CHECK_OK(ps_post(crew->ps[0], 1, NULL, NULL));
    CHECK_FAILS(ps_wait(crew->ps[0]), PS_PEER_GONE, "rank 1 ('bob') has completed");
    PsPeerStats stats = PS_PEER_STATS_INIT;
    CHECK_OK(ps_peer_stats(crew->ps[0], 1, &stats));
    CHECK(stats.errors == 1 && !stats.parcels_sent);
}
