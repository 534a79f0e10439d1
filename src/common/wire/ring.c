#include "common/wire/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/descriptors.h"
#include "common/wire/frame.h"

#define SLOT_SIZE MIB
#define HEADER_SIZE (64 * KIB) /* a whole number of pages on every machine */
#define MEMORY_SIZE (HEADER_SIZE + SLOT_SIZE * RING_SLOTS * 2)
#define SMALL_FRAME (4 * KIB) /* such as a ping, which must not keep what large ones have left */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) /* without them, a touch could be a SIGBUS */

G_STATIC_ASSERT(FRAME_CAPACITY <= SLOT_SIZE);

/* What one end says. Each line changes at another time, so each has a cache line to itself. */
typedef struct {
    _Alignas(128) _Atomic uint32_t n_sent;
    _Atomic uint32_t sizes[RING_SLOTS];
    _Alignas(128) _Atomic uint32_t n_taken;
    _Alignas(128) _Atomic uint32_t dozes;
    _Atomic uint32_t wants_room;
} PsRingSide;

struct PsRingHeader {
    PsRingSide sides[2]; /* the server's, then the client's */
};

static PsStatus failure(const char *action, PsError *error)
{
    return error_set(error, PS_UNAVAILABLE, "cannot %s shared memory: %s", action, g_strerror(errno));
}

static PsStatus map(PsRing *ring, int file, unsigned side, PsError *error)
{
    void *memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return failure("map", error);
    madvise(memory, MEMORY_SIZE, MADV_DONTFORK);
    madvise(memory, MEMORY_SIZE, MADV_NOHUGEPAGE);
    ring->header = memory;
    ring->side = side;
    return PS_OK;
}

static PsStatus offer_file(PsRing *ring, int file, PsError *error)
{
    if (ftruncate(file, MEMORY_SIZE) != 0 || fcntl(file, F_ADD_SEALS, SEALS) != 0)
        return failure("make", error);
    TRY(map(ring, file, 0, error));
    return descriptor_send(ring->socket, file) ? PS_OK : failure("send", error);
}

PsStatus ring_offer(PsRing *ring, PsError *error)
{
    int file = memfd_create("psd-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return failure("make", error);
    PsStatus status = offer_file(ring, file, error);
    close(file);
    return status;
}

PsStatus ring_accept(PsRing *ring, PsError *error)
{
    int file = -1;
    if (descriptor_receive(ring->socket, &file) < 0)
        return errno == EAGAIN ? PS_PENDING : failure("receive", error);
    if (file < 0)
        return error_set(error, PS_UNAVAILABLE, "the server sent no shared memory; its log may say why");
    struct stat found;
    bool sound = (fcntl(file, F_GET_SEALS) & SEALS) == SEALS && fstat(file, &found) == 0 &&
                 found.st_size == MEMORY_SIZE;
    PsStatus status = sound
                          ? map(ring, file, 1, error)
                          : error_set(error, PS_UNAVAILABLE, "the server's shared memory is of another kind");
    close(file);
    return status;
}

PsStatus ring_offer_pair(PsRing *server, PsRing *client, PsError *error)
{
    int ends[2] = {-1, -1};
    int made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends);
    *server = RING_ON(ends[0]);
    *client = RING_ON(ends[1]);
    if (made != 0)
        return failure("make a socket for", error);
    return ring_offer(server, error);
}

PsStatus ring_pair(PsRing *server, PsRing *client, PsError *error)
{
    TRY(ring_offer_pair(server, client, error));
    return ring_accept(client, error);
}

void ring_clear(PsRing *ring)
{
    if (ring->header)
        munmap(ring->header, MEMORY_SIZE);
    if (ring->socket >= 0) {
        shutdown(ring->socket, SHUT_RDWR); /* a forked child may still have it */
        close(ring->socket);
    }
    *ring = RING_ON(-1);
}

static PsRingSide *ours(const PsRing *ring)
{
    return &ring->header->sides[ring->side];
}

static PsRingSide *theirs(const PsRing *ring)
{
    return &ring->header->sides[!ring->side];
}

static uint8_t *slot_of(const PsRing *ring, unsigned writer, uint32_t number)
{
    return (uint8_t *)ring->header + HEADER_SIZE + (writer * RING_SLOTS + number % RING_SLOTS) * SLOT_SIZE;
}

static void ring_bell(PsRing *ring)
{
    if (theirs(ring)->dozes && atomic_exchange(&theirs(ring)->dozes, false))
        send(ring->socket, "", 1, MSG_NOSIGNAL); /* if that fails, it is gone or has been rung */
}

bool ring_has_frame(const PsRing *ring)
{
    return theirs(ring)->n_sent != ring->n_taken;
}

bool ring_has_room(const PsRing *ring)
{
    return ring->n_sent - theirs(ring)->n_taken < RING_SLOTS;
}

static void want_room(PsRing *ring, bool wants)
{
    if (ring->wants_room == wants)
        return;
    ring->wants_room = wants;
    ours(ring)->wants_room = wants;
}

uint8_t *ring_reserve(PsRing *ring)
{
    if (!ring_has_room(ring)) {
        want_room(ring, true);
        if (!ring_has_room(ring))
            return NULL;
    }
    want_room(ring, false);
    return slot_of(ring, ring->side, ring->n_sent);
}

void ring_send(PsRing *ring, size_t size)
{
    uint32_t number = ring->n_sent;
    ring->holds_pages = true;
    ring->used |= size > SMALL_FRAME;
    atomic_store_explicit(&ours(ring)->sizes[number % RING_SLOTS], (uint32_t)size, memory_order_relaxed);
    atomic_store_explicit(&ring->n_sent, number + 1, memory_order_relaxed);
    ours(ring)->n_sent = number + 1;
    ring_bell(ring);
}

PsStatus ring_peek(PsRing *ring, struct iovec *frame, PsError *error)
{
    uint32_t n_frames = theirs(ring)->n_sent - ring->n_taken;
    if (!n_frames)
        return PS_PENDING;
    uint32_t size = theirs(ring)->sizes[ring->n_taken % RING_SLOTS];
    if (n_frames > RING_SLOTS || size > FRAME_CAPACITY)
        return error_set(error, PS_PROTOCOL, "the ring claims %u frames, and %u bytes in the first", n_frames,
                         size);
    *frame = (struct iovec){slot_of(ring, !ring->side, ring->n_taken), size};
    return PS_OK;
}

void ring_consume(PsRing *ring)
{
    atomic_store_explicit(&ring->n_taken, ring->n_taken + 1, memory_order_relaxed);
    ours(ring)->n_taken = ring->n_taken;
    if (theirs(ring)->wants_room)
        ring_bell(ring);
}

void ring_rest(PsRing *ring)
{
    if (ring->holds_pages && !ring->used && theirs(ring)->n_taken == ring->n_sent) {
        madvise(slot_of(ring, ring->side, 0), RING_SLOTS * SLOT_SIZE, MADV_REMOVE);
        ring->holds_pages = false;
    }
    ring->used = false;
}

void ring_doze(PsRing *ring, bool dozes)
{
    if (ours(ring)->dozes != dozes)
        ours(ring)->dozes = dozes;
}

bool ring_answer_bell(PsRing *ring)
{
    char bells[64];
    ssize_t n_read = recv(ring->socket, bells, sizeof bells, 0);
    return n_read > 0 || (n_read < 0 && errno == EAGAIN);
}
