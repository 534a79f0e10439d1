/* The inside of a table, for the files that implement table.h. An id's hash picks a stripe, which is the unit
 * of locking, and a segment of that stripe, which is the unit of growth. */
#pragma once

#include "server/store/table/admission.h"
#include "server/store/table/segment.h"
#include "server/store/table/slabs.h"
#include "server/store/table/table.h"

#define N_SEGMENTS 32 /* in a stripe */

typedef struct {
    _Alignas(64) pthread_mutex_t lock;
    uint32_t n_taken; /* from the slabs */
    uint32_t vacant;  /* the first of the places that rows have left, or 0 */
    uint32_t n_vacant;
    /* What the table has yet to count. It does so at unlocking, since threads would fight over its counters.
     */
    int32_t n_more_rows, n_more_places;
    PsSegment segments[N_SEGMENTS];
} PsStripe;

/* It goes round and round the rows, and removes those that have expired or are to be evicted. */
typedef struct {
    pthread_mutex_t lock;
    uint32_t cursor;
    int64_t pass_step, last_step; /* when the last pass for expired rows began, and when it last looked */
    uint64_t pass_left;           /* rows */
    uint32_t stale_tick;          /* rows that were last used then, or before, may be evicted */
    uint64_t n_evictable;         /* before that is worked out again */
    uint64_t n_in_vain;           /* rows looked at since then, or since the last was evicted */
} PsSweeper;

struct PsTable {
    const PsDefinition *definition;
    PsRowFormat format;
    PsTracker *tracker;
    uint64_t salt;     /* keeps a peer from choosing ids that collide */
    uint64_t max_rows; /* this shard's share */
    PsCharge charge;
    _Atomic uint64_t n_rows, n_places, n_unadmitted, n_expired, n_evicted;
    _Atomic uint32_t tick; /* counts the writes, which tells how recently a row was used */
    bool has_caught_up;    /* with the ticks of a checkpoint; the sweeper's lock guards it */
    atomic_uint n_calls;   /* under way */
    PsSlabs slabs;
    PsArena arena;
    PsAdmission admission;
    PsRemovals removals;
    PsSweeper sweeper;
    PsStripe stripes[N_STRIPES];
};

/* Where an id belongs. */
typedef struct {
    uint32_t tag;
    uint16_t position; /* of the id in its batch */
    uint16_t segment;  /* counted across the stripes */
} PsProbe;

/* The time, as read under a stripe's lock. */
typedef struct {
    uint32_t epoch, step;
} PsMoment;

static inline PsMoment table_now(const PsTable *table)
{
    return (PsMoment){table->tracker->store->epoch, (uint32_t)*table->tracker->store->step};
}

static inline uint64_t table_hash(const PsTable *table, int64_t id)
{
    return hash_mix((uint64_t)id ^ table->salt);
}

static inline PsProbe probe_of(const PsTable *table, int64_t id, size_t position)
{
    uint64_t hash = table_hash(table, id);
    return (PsProbe){(uint32_t)(hash >> 32), (uint16_t)position, hash % ((size_t)N_STRIPES * N_SEGMENTS)};
}

static inline PsSegment *segment_of(PsTable *table, PsProbe probe)
{
    return &table->stripes[probe.segment / N_SEGMENTS].segments[probe.segment % N_SEGMENTS];
}

static inline PsRow *table_row(const PsTable *table, uint32_t number)
{
    return slabs_row(&table->slabs, number);
}

static inline PsStripe *stripe_of_row(PsTable *table, uint32_t number)
{
    return &table->stripes[slabs_stripe_of(&table->slabs, number)];
}

static inline bool row_has_expired(const PsTable *table, const PsRow *row, PsMoment now)
{
    return table->format.step_at && (int32_t)(now.step - *row_stamp(row, table->format.step_at)) >
                                        (int32_t)table->definition->expire_steps;
}

/* ---- With the row's stripe locked ---- */

void stripe_unlock(PsTable *table, PsStripe *stripe);

/* The row's number, or 0. */
uint32_t table_find(PsTable *table, PsProbe probe, int64_t id);
/* The new row has its id, and anything in its planes. */
PsStatus table_add(PsTable *table, PsProbe probe, int64_t id, uint32_t *numberp, PsError *error);
void table_remove(PsTable *table, uint32_t number, PsMoment now);
void table_keep(PsTable *table, uint32_t number);

/* Before a row is written. */
static inline void table_touch(PsTable *table, uint32_t number, PsRow *row, PsMoment now)
{
    if (G_UNLIKELY(tracker_needs(table->tracker, row->epoch, now.epoch)))
        table_keep(table, number);
    row->epoch = now.epoch;
}

/* ---- With no lock held ---- */

/* After a call has added so many rows: frees enough for memory to stay flat. */
void table_make_up_for(PsTable *table, size_t n_added);
