/* A *region* is a file in memory that holds pages of one of the user's buffers (runtime/buffers.h). A shard
 * that has mapped it reads and writes those pages in place. Each link keeps a table of the regions that its
 * connection has been offered. The link owns the table. */
#pragma once

#include "common/wire/frame.h"

typedef struct PsRegion {
    atomic_uint n_refs;
    uint32_t number;
    int file;
    atomic_bool is_retired; /* no call will use it again */
    GDestroyNotify free;    /* closes the file too */
} PsRegion;

static inline PsRegion *region_ref(PsRegion *region)
{
    region->n_refs++;
    return region;
}

static inline void region_unref(PsRegion *region)
{
    if (!--region->n_refs)
        region->free(region);
}

/* The part of a call's values that lies in a region. It starts as zeros, which means none. */
typedef struct {
    PsRegion *region;
    uint8_t *buffer;      /* the address that belongs to the region's first byte */
    uint8_t *begin, *end; /* whole pages, which only this call may write */
    bool is_exposed;      /* the call is over, but a shard may still run one of its operations */
} PsSharing;

static inline bool sharing_has(const PsSharing *sharing, const void *bytes, size_t size)
{
    return (const uint8_t *)bytes >= sharing->begin && (const uint8_t *)bytes + size <= sharing->end;
}

typedef struct {
    GArray *entries;
    bool awaits_answer; /* one offer is made at a time */
    bool has_news;
    PsTime sweep_at;
} PsRegionTable;

void region_table_init(PsRegionTable *table);
/* For a new connection. */
void region_table_empty(PsRegionTable *table);
void region_table_clear(PsRegionTable *table);

/* Queues the region to be offered, unless the table has it already. */
void region_table_want(PsRegionTable *table, PsRegion *region);
bool region_table_has_mapped(const PsRegionTable *table, const PsRegion *region);
void region_table_take_answer(PsRegionTable *table, uint32_t number, bool is_mapped);

/* Looks for retired regions now and then, and returns when to call it again. */
PsTime region_table_advance(PsRegionTable *table, PsTime now);
/* If `has_news` is set: adds the operations that unmap retired regions, and returns the region whose file is
 * to be passed and mapped next, or NULL. */
const PsRegion *region_table_write(PsRegionTable *table, PsFrameWriter *out);
