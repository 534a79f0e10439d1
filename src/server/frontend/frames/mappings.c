#include "server/frontend/frames/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_MAPPINGS 8192 /* in the process, which the kernel allows 65,530 */

typedef struct {
    struct iovec bytes;
    PsSharedBudget *budget;
    size_t charged;
} PsMapping;

static void free_mapping(void *object)
{
    g_autofree PsMapping *mapping = object;
    munmap(mapping->bytes.iov_base, mapping->bytes.iov_len);
    shared_budget_refund(mapping->budget, mapping->charged);
}

void mappings_clear(PsMappings *mappings)
{
    g_clear_pointer(&mappings->by_number, g_hash_table_unref);
}

/* Touching a file that has shrunk is a SIGBUS, and so is touching a hole in one of huge pages. */
static PsStatus check_file(int file, size_t *sizep, PsError *error)
{
    int seals = fcntl(file, F_GET_SEALS);
    struct statfs system;
    struct stat found;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(file, &system) != 0 ||
        system.f_type != TMPFS_MAGIC || fstat(file, &found) != 0)
        return error_set(error, PS_INVALID,
                         "a region is a memfd of ordinary pages, sealed against shrinking");
    *sizep = (size_t)found.st_size;
    return PS_OK;
}

/* The whole size is charged, since psd's own touch brings a page into being where the client has left none.
 */
static PsStatus map_file(PsMappings *mappings, uint32_t number, int file, PsError *error)
{
    size_t size = 0;
    TRY(check_file(file, &size, error));
    PsMapping mapping = {.budget = mappings->budget,
                         .charged = MAX(size, mappings->budget->limit / MAX_MAPPINGS)};
    if (!shared_budget_try_charge(mapping.budget, mapping.charged)) {
        if (!mappings->has_warned)
            g_info("--buffer-memory has no room for a buffer of %zu bytes, so its client copies the values",
                   size);
        mappings->has_warned = true;
        return error_set(error, PS_EXHAUSTED, "--buffer-memory is used up");
    }
    mapping.bytes = (struct iovec){mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), size};
    if (mapping.bytes.iov_base == MAP_FAILED) {
        shared_budget_refund(mapping.budget, mapping.charged);
        return error_set(error, PS_INVALID, "cannot map the region: %s", g_strerror(errno));
    }
    madvise(mapping.bytes.iov_base, size, MADV_DONTDUMP);
    mappings->by_number = mappings->by_number ?: g_hash_table_new_full(NULL, NULL, NULL, free_mapping);
    g_hash_table_insert(mappings->by_number, GUINT_TO_POINTER(number), g_memdup2(&mapping, sizeof mapping));
    return PS_OK;
}

PsStatus mappings_add(PsMappings *mappings, uint32_t number, PsError *error)
{
    int file = mappings ? ring_take_file(mappings->ring) : -1;
    if (file < 0)
        return error_set(error, PS_INVALID, "no file has come for this region");
    PsStatus status = map_file(mappings, number, file, error);
    close(file);
    return status;
}

void mappings_remove(PsMappings *mappings, uint32_t number)
{
    if (mappings && mappings->by_number)
        g_hash_table_remove(mappings->by_number, GUINT_TO_POINTER(number));
}

PsStatus mappings_find(const PsMappings *mappings, uint32_t number, uint64_t offset, struct iovec *bytesp,
                       PsError *error)
{
    const PsMapping *mapping = mappings && mappings->by_number
                                   ? g_hash_table_lookup(mappings->by_number, GUINT_TO_POINTER(number))
                                   : NULL;
    if (!mapping)
        return error_set(error, PS_PROTOCOL, "region %u is not mapped", number);
    if (offset > mapping->bytes.iov_len || offset % sizeof(float))
        return error_set(error, PS_PROTOCOL, "offset %" PRIu64 " is beyond its region, or no multiple of 4",
                         offset);
    *bytesp = (struct iovec){(uint8_t *)mapping->bytes.iov_base + offset, mapping->bytes.iov_len - offset};
    return PS_OK;
}
