/* How the two ends of a ring work together.
 *
 * Counts. Each end publishes how many frames it has sent and how many it has taken. Frame n of an end lies in
 * that end's slot n % RING_SLOTS. A slot belongs to its writer until the writer raises `n_sent`, and then to
 * the reader until the reader raises `n_taken`. Only a slot's owner writes it or frees its pages.
 *
 * Trust. The peer can write all of the memory at any time. So each end keeps its own counts in its PsRing,
 * checks the peer's counts before it uses them, and leaves it to its caller to copy whatever the caller is
 * going to check. The file's size is sealed, so the peer cannot make a touch of the memory a SIGBUS.
 *
 * Waking. An end sets `dozes` and then looks for news once more before it sleeps on the socket. The peer
 * publishes its news and then reads `dozes`. These accesses are sequentially consistent, so at least one of
 * the two sees the other's write, and no wake-up is lost.
 *
 * Pages. A page exists from its first write. A full ring keeps its pages while it is busy, since fresh pages
 * cost more than copying a frame, and ring_rest() frees them when the ring falls idle.
 *
 * Small rings. A server that is short of memory offers a small ring, which has the layout of a full one. The
 * server publishes an `n_taken` that lags by all slots but one, so the client finds room for a single frame,
 * also if it has never heard of small rings. The server limits itself likewise. The reader frees a frame's
 * pages before it hands the slot back. For a client that does not, the server frees them at its next frame.
 */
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
#define LARGE_FRAME (4 * KIB) /* frames up to this size, such as pings, do not keep a ring from resting */
#define MAX_BELL_READS 16     /* in search of a file; a peer could ring for ever */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

G_STATIC_ASSERT(FRAME_CAPACITY <= SLOT_SIZE);

/* What one end publishes. Fields that change at different times lie in different cache lines. */
typedef struct {
    _Alignas(128) _Atomic uint32_t n_sent;
    _Atomic uint32_t sizes[RING_SLOTS];
    _Atomic uint32_t small; /* only the server sets it */
    _Alignas(128) _Atomic uint32_t n_taken;
    _Alignas(128) _Atomic uint32_t dozes;
    _Atomic uint32_t wants_room;
} PsRingSide;

struct PsRingHeader {
    PsRingSide sides[2]; /* the server's, then the client's */
};

static PsRingSide *ours(const PsRing *ring)
{
    return &ring->header->sides[ring->side];
}

static PsRingSide *theirs(const PsRing *ring)
{
    return &ring->header->sides[!ring->side];
}

/* How many frames this end lets each direction have in flight. */
static uint32_t window_of(const PsRing *ring)
{
    return ring->small ? 1 : RING_SLOTS;
}

static void publish_taken(PsRing *ring)
{
    ours(ring)->n_taken = ring->n_taken - (RING_SLOTS - window_of(ring));
}

/* ---- Making and closing ---- */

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
    ours(ring)->small = ring->small;
    publish_taken(ring);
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

PsStatus ring_offer_small(PsRing *ring, PsError *error)
{
    ring->small = true;
    return ring_offer(ring, error);
}

PsStatus ring_accept(PsRing *ring, PsError *error)
{
    int file = -1;
    if (descriptor_receive(ring->socket, 1, &file) < 0)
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
        shutdown(ring->socket, SHUT_RDWR); /* a forked child may still hold the socket open */
        close(ring->socket);
    }
    if (ring->passed >= 0)
        close(ring->passed);
    *ring = RING_ON(-1);
}

/* ---- Frames ---- */

static uint8_t *slot_of(const PsRing *ring, unsigned writer, uint32_t number)
{
    return (uint8_t *)ring->header + HEADER_SIZE + (writer * RING_SLOTS + number % RING_SLOTS) * SLOT_SIZE;
}

static void free_slot(const PsRing *ring, unsigned writer, uint32_t number)
{
    madvise(slot_of(ring, writer, number), SLOT_SIZE, MADV_REMOVE);
}

/* Whether this is the client's end of a small ring. */
static bool peer_is_small(const PsRing *ring)
{
    return ring->side && atomic_load_explicit(&theirs(ring)->small, memory_order_relaxed);
}

static void ring_bell(PsRing *ring)
{
    ring->owes_bell = ring->holds_bell;
    if (!ring->holds_bell && theirs(ring)->dozes && atomic_exchange(&theirs(ring)->dozes, false))
        send(ring->socket, "", 1, MSG_NOSIGNAL); /* fails only if the peer is gone or has unread bells */
}

void ring_hold_bell(PsRing *ring, bool holds)
{
    ring->holds_bell = holds;
    if (ring->owes_bell)
        ring_bell(ring);
}

bool ring_has_frame(const PsRing *ring)
{
    return theirs(ring)->n_sent != ring->n_taken;
}

bool ring_has_room(const PsRing *ring)
{
    return ring->n_sent - theirs(ring)->n_taken < window_of(ring);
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
    ring->sent_large |= size > LARGE_FRAME;
    atomic_store_explicit(&ours(ring)->sizes[number % RING_SLOTS], (uint32_t)size, memory_order_relaxed);
    atomic_store_explicit(&ring->n_sent, number + 1, memory_order_relaxed);
    ours(ring)->n_sent = number + 1;
    ring_bell(ring);
    if (ring->small) /* there was room, so the client has taken the frame before */
        free_slot(ring, ring->side, number - 1);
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
    if (ring->small || peer_is_small(ring))
        free_slot(ring, !ring->side, ring->n_taken);
    atomic_store_explicit(&ring->n_taken, ring->n_taken + 1, memory_order_relaxed);
    publish_taken(ring);
    if (theirs(ring)->wants_room)
        ring_bell(ring);
}

/* ---- Files ---- */

static int read_bells(PsRing *ring)
{
    int file = -1, n_read = descriptor_receive(ring->socket, 64, &file);
    if (file >= 0 && ring->passed >= 0)
        close(ring->passed);
    ring->passed = file >= 0 ? file : ring->passed;
    return n_read;
}

bool ring_pass_file(PsRing *ring, int file)
{
    return descriptor_send(ring->socket, file);
}

int ring_take_file(PsRing *ring)
{
    for (int n_reads = 0; n_reads < MAX_BELL_READS && read_bells(ring) > 0;)
        n_reads++;
    int file = ring->passed;
    ring->passed = -1;
    return file;
}

/* ---- Memory ---- */

void ring_rest(PsRing *ring)
{
    if (peer_is_small(ring)) {
        ring->holds_pages = false; /* the server frees them */
    } else if (ring->holds_pages && !ring->sent_large && theirs(ring)->n_taken == ring->n_sent) {
        madvise(slot_of(ring, ring->side, 0), RING_SLOTS * SLOT_SIZE, MADV_REMOVE);
        ring->holds_pages = false;
    }
    ring->sent_large = false;
}

size_t ring_full_footprint(void)
{
    size_t page = (size_t)getpagesize(), pages_in_frame = (FRAME_CAPACITY + page - 1) / page;
    return ring_small_footprint() + pages_in_frame * page * RING_SLOTS * 2;
}

size_t ring_small_footprint(void)
{
    return (size_t)getpagesize(); /* the header's first page has all its fields */
}

void ring_enlarge(PsRing *ring)
{
    ours(ring)->small = ring->small = false;
    publish_taken(ring);
    if (theirs(ring)->wants_room)
        ring_bell(ring);
}

void ring_unmap_frames(PsRing *ring)
{
    madvise(slot_of(ring, 0, 0), MEMORY_SIZE - HEADER_SIZE, MADV_DONTNEED);
}

/* ---- Waiting ---- */

void ring_doze(PsRing *ring, bool dozes)
{
    if (ours(ring)->dozes != dozes)
        ours(ring)->dozes = dozes;
}

bool ring_answer_bell(PsRing *ring)
{
    int n_read = read_bells(ring);
    return n_read > 0 || (n_read < 0 && errno == EAGAIN);
}
