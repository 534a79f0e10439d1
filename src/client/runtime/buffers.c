/* A buffer begins as private memory, and a program cannot tell when its pages move into a region or out of
 * it.
 *
 * To *move* pages is to copy them, and to map the copy at their address. A write in between would be lost, so
 * only a call moves pages, and only those that lie wholly within its own values. Page n of a buffer is page n
 * of its region.
 *
 * A call that ends early may leave an operation on a shard, which may be stopped or slow, and cannot be
 * asked. So the call's pages move out of the region. The shard then writes where nobody looks, or reads the
 * values as they were. Those pages of the region must never be used again, so later calls move pages into a
 * new one. A region is retired when it has no page and no call left.
 *
 * A page is in place for one call at a time. Another call that wants it meanwhile copies its values, so it
 * cannot be left with a region from which the first has taken the page.
 *
 * A child of fork() must get a copy of the buffer, as of any memory. So before a fork the pages are mapped
 * privately from their region, which nobody writes again. That copies nothing, and loses no write. For the
 * pages of a call that is under way, the child does so at once, and the parent when the call ends. */
#include "client/runtime/buffers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/pages.h"

#define MAX_REGIONS 128           /* each is an open file of the user's program */
#define MOST_MOVED_OUT (16 * MIB) /* at a time, since the pages exist twice meanwhile */

typedef struct {
    PsRegion base;
    size_t n_users; /* pages, calls, and the buffer whose `current` it is */
    bool is_forked; /* a child reads its pages */
} PsOwnRegion;

typedef struct {
    uint8_t *bytes;
    size_t size, n_pages;
    size_t n_calls;
    PsOwnRegion *current;   /* into which pages move; or NULL */
    bool *is_busy;          /* by page: it is in place for a call */
    PsOwnRegion *by_page[]; /* NULL for a private page */
} PsBuffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards all buffers; it is a leaf */
static GTree *buffers;                                   /* by address */
static atomic_size_t n_buffers, n_regions;
static size_t page_size;

/* ---- Regions ---- */

static void region_free(void *region)
{
    close(((PsRegion *)region)->file);
    g_free(region);
    n_regions--;
}

/* NULL if the system refuses. A file beyond RLIMIT_FSIZE would raise a signal. */
static PsOwnRegion *region_new(size_t size)
{
    static uint32_t last_number;
    struct rlimit limit;
    if (n_regions >= MAX_REGIONS || getrlimit(RLIMIT_FSIZE, &limit) != 0 || size > limit.rlim_cur)
        return NULL;
    int file = memfd_create("psd-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return NULL;
    PsOwnRegion *region = g_new(PsOwnRegion, 1);
    *region = (PsOwnRegion){{.n_refs = 1, .number = ++last_number, .file = file, .free = region_free},
                            .n_users = 1};
    n_regions++;
    if (ftruncate(file, (off_t)size) == 0 &&
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return region;
    region_unref(&region->base);
    return NULL;
}

/* Makes `*holder` a user of the region in place of its last one. Either may be NULL. */
static void use_region(PsOwnRegion **holder, PsOwnRegion *region)
{
    PsOwnRegion *last = *holder;
    *holder = region;
    if (region)
        region->n_users++;
    if (last && !--last->n_users) {
        last->base.is_retired = true;
        region_unref(&last->base);
    }
}

/* ---- Pages ---- */

/* The end of the run of pages that lie where `first` lies, and are as busy. */
static size_t end_of_run(const PsBuffer *buffer, size_t first, size_t end)
{
    size_t page = first;
    while (page < end && buffer->by_page[page] == buffer->by_page[first] &&
           buffer->is_busy[page] == buffer->is_busy[first])
        page++;
    return page;
}

/* At `address`, or anywhere if that is NULL. */
static uint8_t *map_pages(uint8_t *address, const PsOwnRegion *region, size_t first, size_t end, int flags)
{
    return mmap(address, (end - first) * page_size, PROT_READ | PROT_WRITE,
                flags | (region ? 0 : MAP_ANONYMOUS) | (address ? MAP_FIXED : 0),
                region ? region->base.file : -1, region ? (off_t)(first * page_size) : 0);
}

/* Puts the mapping in the place of those pages, in one instant. `region` is NULL if the mapping is private.
 */
static void replace_pages(PsBuffer *buffer, size_t first, size_t end, uint8_t *mapping, PsOwnRegion *region)
{
    size_t size = (end - first) * page_size;
    uint8_t *place = buffer->bytes + first * page_size;
    if (mapping == MAP_FAILED ||
        (mapping != place && mremap(mapping, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED))
        g_error("the system refused to map %zu bytes", size);
    for (size_t page = first; page < end; page++)
        use_region(&buffer->by_page[page], region);
}

static bool move_in(PsBuffer *buffer, size_t first, size_t end)
{
    buffer->current = buffer->current ?: region_new(buffer->n_pages * page_size);
    if (!buffer->current)
        return false;
    for (size_t done = first * page_size; done < end * page_size;) {
        ssize_t n_written =
            pwrite(buffer->current->base.file, buffer->bytes + done, end * page_size - done, (off_t)done);
        if (n_written <= 0)
            return false;
        done += (size_t)n_written;
    }
    uint8_t *mapping = map_pages(NULL, buffer->current, first, end, MAP_SHARED | MAP_POPULATE);
    if (mapping != MAP_FAILED)
        replace_pages(buffer, first, end, mapping, buffer->current);
    return mapping != MAP_FAILED;
}

static void move_out(PsBuffer *buffer, size_t first, size_t last_end)
{
    for (size_t end = 0; first < last_end; first = end) {
        end = MIN(first + MOST_MOVED_OUT / page_size, last_end);
        uint8_t *mapping = map_pages(NULL, NULL, first, end, MAP_PRIVATE | MAP_POPULATE);
        if (mapping != MAP_FAILED)
            memcpy(mapping, buffer->bytes + first * page_size, (end - first) * page_size);
        replace_pages(buffer, first, end, mapping, NULL);
    }
}

/* ---- Forking ---- */

/* The pages lie in one region. */
static void map_privately(PsBuffer *buffer, size_t first, size_t end)
{
    uint8_t *place = buffer->bytes + first * page_size;
    replace_pages(buffer, first, end, map_pages(place, buffer->by_page[first], first, end, MAP_PRIVATE),
                  NULL);
}

static gboolean make_private(void *address, void *object, void *in_child)
{
    PsBuffer *buffer = object;
    if (in_child) {
        memset(buffer->is_busy, false, buffer->n_pages);
        buffer->n_calls = 0;
    }
    for (size_t first = 0, end = 0; first < buffer->n_pages; first = end) {
        end = end_of_run(buffer, first, buffer->n_pages);
        if (buffer->is_busy[first])
            buffer->by_page[first]->is_forked = true;
        else if (buffer->by_page[first])
            map_privately(buffer, first, end);
    }
    use_region(&buffer->current, NULL);
    return false;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    g_tree_foreach(buffers, make_private, NULL);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    g_tree_foreach(buffers, make_private, buffers);
    pthread_mutex_unlock(&lock);
}

/* ---- Buffers ---- */

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void start(void)
{
    buffers = g_tree_new(compare_addresses);
    page_size = (size_t)getpagesize();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

PsStatus buffers_new(size_t size, void **bufferp, PsError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    size_t n_pages = size / page_size + (size % page_size || !size);
    uint8_t *bytes = size < SIZE_MAX / 2 ? map_pages(NULL, NULL, 0, n_pages, MAP_PRIVATE) : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return error_no_memory(error, size);
    madvise(bytes, size, MADV_HUGEPAGE);
    PsBuffer *buffer = g_malloc0(sizeof *buffer + n_pages * sizeof(PsOwnRegion *));
    *buffer = (PsBuffer){.bytes = bytes, .size = size, .n_pages = n_pages, .is_busy = g_new0(bool, n_pages)};
    LOCK(&lock);
    g_tree_insert(buffers, bytes, buffer);
    n_buffers++;
    *bufferp = bytes;
    return PS_OK;
}

PsStatus buffers_free(void *bytes, PsError *error)
{
    LOCK(&lock);
    PsBuffer *buffer = n_buffers ? g_tree_lookup(buffers, bytes) : NULL;
    if (!buffer)
        return error_set(error, PS_INVALID, "this is no buffer from ps_buffer_new(), or it has been freed");
    if (buffer->n_calls)
        return error_set(error, PS_MISUSE, "an outstanding call has this buffer");
    g_tree_remove(buffers, bytes);
    n_buffers--;
    munmap(bytes, buffer->n_pages * page_size);
    for (size_t page = 0; page < buffer->n_pages; page++)
        use_region(&buffer->by_page[page], NULL);
    use_region(&buffer->current, NULL);
    g_free(buffer->is_busy);
    g_free(buffer);
    return PS_OK;
}

bool buffers_exist(void)
{
    return n_buffers;
}

/* ---- Calls ---- */

/* The last buffer that begins at or before the address, or NULL. */
static PsBuffer *buffer_before(const void *address)
{
    GTreeNode *after = g_tree_upper_bound(buffers, address);
    GTreeNode *node = after ? g_tree_node_previous(after) : g_tree_node_last(buffers);
    return node ? g_tree_node_value(node) : NULL;
}

static bool put_in_place(PsBuffer *buffer, size_t first, size_t end)
{
    if (first >= end || memchr(buffer->is_busy + first, true, end - first))
        return false;
    return (buffer->by_page[first] && end_of_run(buffer, first, end) == end) || move_in(buffer, first, end);
}

PsSharing buffers_share(void *values, size_t size, bool wants_region)
{
    LOCK(&lock);
    PsBuffer *buffer = buffer_before(values);
    size_t offset = buffer ? (uintptr_t)values - (uintptr_t)buffer->bytes : 0;
    if (!buffer || offset + size > buffer->size)
        return (PsSharing){0};
    buffer->n_calls++;
    size_t first = (offset + page_size - 1) / page_size,
           end = offset + size == buffer->size ? buffer->n_pages : (offset + size) / page_size;
    if (!wants_region || !put_in_place(buffer, first, end))
        return (PsSharing){.buffer = buffer->bytes};
    memset(buffer->is_busy + first, true, end - first);
    buffer->by_page[first]->n_users++;
    return (PsSharing){.region = &buffer->by_page[first]->base,
                       .buffer = buffer->bytes,
                       .begin = buffer->bytes + first * page_size,
                       .end = buffer->bytes + end * page_size};
}

void buffers_unshare(const PsSharing *sharing)
{
    LOCK(&lock);
    PsBuffer *buffer = g_tree_lookup(buffers, sharing->buffer);
    buffer->n_calls--;
    PsOwnRegion *region = (PsOwnRegion *)sharing->region;
    if (!region)
        return;
    size_t first = (size_t)(sharing->begin - buffer->bytes) / page_size,
           end = (size_t)(sharing->end - buffer->bytes) / page_size;
    memset(buffer->is_busy + first, false, end - first);
    if (sharing->is_exposed && buffer->current == region)
        use_region(&buffer->current, NULL);
    if (sharing->is_exposed)
        move_out(buffer, first, end);
    else if (region->is_forked)
        map_privately(buffer, first, end);
    use_region(&region, NULL);
}
