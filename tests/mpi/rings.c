/* Both sides of the module's interface, without psd: `rings shard` and `rings trainer`. The trainer dials
 * twice. The shard leaves the first ring unread until many frames have gone to and fro on the second, and
 * then finds all of the first one's frames in order. The shard hangs up the second, and the trainer the
 * first. */
#include <poll.h>
#include <stdio.h>

#include "common/wire/frame.h"
#include "common/wire/mpi_module.h"

#define N_FRAMES 200
#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static PsRing rings[2];
static atomic_int n_accepted;
static atomic_bool is_deserted;
static PsError error;

static void fail(const char *condition, int line)
{
    fprintf(stderr, "line %d: not %s %s\n", line, condition, error.message);
    exit(1);
}

/* The first 100 are small, which MPI would send without waiting for a receive. */
static size_t size_of(int number)
{
    return number >= 100 && number % 10 == 0 ? FRAME_CAPACITY : (size_t)number + 1;
}

static bool try_write(PsRing *ring, int number)
{
    uint8_t *slot = ring_reserve(ring);
    if (slot) {
        memset(slot, number, size_of(number));
        ring_send(ring, size_of(number));
    }
    return slot;
}

static void write_frame(PsRing *ring, int number)
{
    while (!try_write(ring, number))
        g_usleep(100);
}

static void read_frame(PsRing *ring, int number)
{
    while (!ring_has_frame(ring))
        g_usleep(100);
    struct iovec frame = {0};
    REQUIRE(ring_peek(ring, &frame, &error) == PS_OK && frame.iov_len == size_of(number));
    for (size_t i = 0; i < frame.iov_len; i++)
        REQUIRE(((uint8_t *)frame.iov_base)[i] == number);
    ring_consume(ring);
}

static void await_hang_up(PsRing *ring)
{
    while (ring_answer_bell(ring))
        poll(&(struct pollfd){ring->socket, POLLIN}, 1, -1);
    REQUIRE(!ring_has_frame(ring));
    ring_clear(ring);
}

static void on_accept(void *object, PsRing *ring)
{
    REQUIRE(ring_accept(ring, &error) == PS_OK);
    rings[n_accepted] = *ring;
    n_accepted++;
}

static void on_deserted(void *object)
{
    is_deserted = true;
}

static void be_shard(const PsMpiModule *module)
{
    module->serve((PsMpiServer){on_accept, on_deserted});
    while (n_accepted < 2)
        g_usleep(100);
    for (int number = 0; number < N_FRAMES; number++) {
        read_frame(&rings[1], number);
        write_frame(&rings[1], number);
    }
    ring_clear(&rings[1]);
    for (int number = 0; number < N_FRAMES; number++)
        read_frame(&rings[0], number);
    write_frame(&rings[0], 0);
    await_hang_up(&rings[0]);
    while (!is_deserted)
        g_usleep(100);
    module->stop();
}

static void be_trainer(const PsMpiModule *module)
{
    REQUIRE(module->dial(1, &rings[0], &error) == PS_INVALID);
    REQUIRE(module->dial(0, &rings[0], &error) == PS_OK && module->dial(0, &rings[1], &error) == PS_OK);
    int n_written = 0;
    for (int number = 0; number < N_FRAMES; number++) {
        n_written += try_write(&rings[0], n_written);
        write_frame(&rings[1], number);
        read_frame(&rings[1], number);
    }
    printf("%d\n", n_written);
    await_hang_up(&rings[1]);
    while (n_written < N_FRAMES)
        write_frame(&rings[0], n_written++);
    read_frame(&rings[0], 0);
    ring_clear(&rings[0]);
}

int main(int argc, char **argv)
{
    bool as_shard = g_strcmp0(argv[1], "shard") == 0;
    const PsMpiModule *module = NULL;
    PsMpiPlace place;
    REQUIRE(mpi_module_load(&module, &error) == PS_OK && module->join(as_shard, &place, &error) == PS_OK);
    (as_shard ? be_shard : be_trainer)(module);
    return 0;
}
