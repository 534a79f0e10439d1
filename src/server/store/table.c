/* An id's hash picks a stripe, which is the unit of locking, and a segment of that stripe, which is the unit
 * of growth. A call sorts its ids by stripe. Under each lock it then makes three passes, so that the cache
 * misses overlap: it prefetches the cells, prefetches the rows that they point to, and does the work. */
#include "server/store/table.h"

#include "server/store/segment.h"
#include "server/store/slabs.h"

enum {
    N_STRIPES = 32,
    N_SEGMENTS = 32, /* in a stripe */
    BATCH = 2048,    /* ids sorted at a time */
    AHEAD = 8,       /* rows prefetched ahead of the work */
};

typedef struct {
    pthread_mutex_t lock;
    PsSegment segments[N_SEGMENTS];
} PsStripe;

struct PsTable {
    size_t width, n_planes;
    const PsInitializer *initializer;
    PsTracker *tracker;
    uint64_t salt; /* keeps a peer from choosing ids that collide */
    PsCharge charge;
    PsSlabs slabs;
    PsStripe stripes[N_STRIPES];
};

/* One id of a call. */
typedef struct {
    uint32_t tag;
    uint16_t position; /* in its batch */
    uint16_t segment;  /* counted across the stripes */
} PsProbe;

/* What a call does with each id. `row` is NULL if there is none and the call does not write. */
typedef struct PsVisit {
    void (*visit)(PsTable *table, const struct PsVisit *call, size_t position, PsRow *row);
    bool writes;
    size_t n_planes; /* that it touches */
    const int64_t *ids;
    const float *in;
    void *out;
    bool overwrites; /* the values, so that a new row needs no initial ones */
} PsVisit;

PsStatus table_new(PsTracker *tracker, const PsInitializer *initializer, PsBudget *budget, PsTable **tablep,
                   PsError *error)
{
    size_t width = tracker->definition->width, n_planes = tracker->n_planes;
    g_autofree PsTable *table = g_new(PsTable, 1);
    *table = (PsTable){width, n_planes, initializer, tracker, random_identity(), {budget}};
    TRY(charge_add(&table->charge, sizeof *table, error));
    slabs_init(&table->slabs, sizeof(PsRow) + n_planes * width * sizeof(float), &table->charge);
    for (size_t i = 0; i < N_STRIPES; i++)
        pthread_mutex_init(&table->stripes[i].lock, NULL);
    *tablep = g_steal_pointer(&table);
    return PS_OK;
}

void table_discard(PsTable *table)
{
    for (size_t i = 0; i < N_STRIPES; i++)
        for (size_t j = 0; j < N_SEGMENTS; j++)
            segment_clear(&table->stripes[i].segments[j]);
    slabs_clear(&table->slabs);
    charge_release(&table->charge);
}

void table_free(PsTable *table)
{
    table_discard(table);
    g_free(table);
}

uint64_t table_n_rows(const PsTable *table)
{
    return table->slabs.n_rows;
}

uint64_t table_bytes(const PsTable *table)
{
    return table_n_rows(table) * table->n_planes * table->width * sizeof(float);
}

static PsSegment *segment_of(PsTable *table, PsProbe probe)
{
    return &table->stripes[probe.segment / N_SEGMENTS].segments[probe.segment % N_SEGMENTS];
}

static PsRow *find(PsTable *table, PsProbe probe, int64_t id, uint32_t *numberp)
{
    PsSegment *segment = segment_of(table, probe);
    if (!segment->n_cells)
        return NULL;
    for (PsCell *cell = segment_home(segment, probe.tag);; cell = segment_after(segment, cell)) {
        cell = segment_seek(segment, cell, probe.tag);
        *numberp = cell->row;
        PsRow *row = cell->row ? slabs_row(&table->slabs, cell->row) : NULL;
        if (!row || row->id == id)
            return row;
    }
}

static PsStatus create(PsTable *table, PsProbe probe, int64_t id, PsRow **rowp, PsError *error)
{
    PsCell cell = {.tag = probe.tag};
    TRY(segment_reserve(segment_of(table, probe), probe.segment, &table->charge, error));
    TRY(slabs_add(&table->slabs, &cell.row, error));
    segment_insert(segment_of(table, probe), cell);
    *rowp = slabs_row(&table->slabs, cell.row);
    (*rowp)->id = id;
    return PS_OK;
}

static PsUnit unit_of(const PsTable *table, uint32_t number)
{
    const PsRow *row = slabs_row(&table->slabs, number);
    return (PsUnit){number, row->id, row->n_updates, row->planes, table->width * sizeof(float), table->width};
}

/* Finds the row of an id that is about to be written in epoch `now`, or makes it. */
ALWAYS_INLINE PsStatus claim(PsTable *table, const PsVisit *call, PsProbe probe, int64_t id, uint32_t now,
                             PsRow **rowp, PsError *error)
{
    uint32_t number = 0;
    *rowp = find(table, probe, id, &number);
    if (!*rowp) {
        TRY(create(table, probe, id, rowp, error));
        if (!call->overwrites)
            initializer_fill(table->initializer, id, (*rowp)->planes, table->width);
    } else if (G_UNLIKELY(tracker_needs(table->tracker, (*rowp)->epoch, now))) {
        PsUnit unit = unit_of(table, number);
        tracker_keep(table->tracker, &unit);
    }
    (*rowp)->epoch = now;
    return PS_OK;
}

ALWAYS_INLINE void prefetch_row(PsTable *table, PsProbe probe, size_t size)
{
    PsSegment *segment = segment_of(table, probe);
    uint32_t number =
        segment->n_cells ? segment_seek(segment, segment_home(segment, probe.tag), probe.tag)->row : 0;
    if (!number)
        return;
    const char *row = (const char *)slabs_row(&table->slabs, number);
    for (size_t offset = 0; offset < size; offset += 64)
        __builtin_prefetch(row + offset);
    __builtin_prefetch(row + size - 1);
}

ALWAYS_INLINE PsStatus visit_stripe(PsTable *table, const PsVisit *call, size_t base, const PsProbe *probes,
                                    size_t n_probes, PsError *error)
{
    size_t size = MIN(sizeof(PsRow) + call->n_planes * table->width * sizeof(float), KIB);
    LOCK(&table->stripes[probes->segment / N_SEGMENTS].lock);
    uint32_t now = table->tracker->journal->epoch, number = 0;
    for (size_t i = 0; i < n_probes; i++)
        if (segment_of(table, probes[i])->n_cells)
            __builtin_prefetch(segment_home(segment_of(table, probes[i]), probes[i].tag));
    for (size_t i = 0; i < MIN(n_probes, AHEAD); i++)
        prefetch_row(table, probes[i], size);
    for (size_t i = 0; i < n_probes; i++) {
        if (i + AHEAD < n_probes)
            prefetch_row(table, probes[i + AHEAD], size);
        size_t position = base + probes[i].position;
        PsRow *row = NULL;
        if (call->writes)
            TRY(claim(table, call, probes[i], call->ids[position], now, &row, error));
        else
            row = find(table, probes[i], call->ids[position], &number);
        call->visit(table, call, position, row);
    }
    return PS_OK;
}

/* Afterwards stripe s has the probes from ends[s] up to ends[s + 1]. */
static void sort_by_stripe(const PsTable *table, const int64_t *ids, size_t n_ids, PsProbe *sorted,
                           size_t ends[N_STRIPES + 2])
{
    PsProbe probes[BATCH];
    memset(ends, 0, (N_STRIPES + 2) * sizeof *ends);
    for (size_t i = 0; i < n_ids; i++) {
        uint64_t hash = hash_mix((uint64_t)ids[i] ^ table->salt);
        probes[i] = (PsProbe){(uint32_t)(hash >> 32), (uint16_t)i, hash % ((size_t)N_STRIPES * N_SEGMENTS)};
        ends[probes[i].segment / N_SEGMENTS + 2]++;
    }
    for (size_t stripe = 0; stripe < N_STRIPES; stripe++)
        ends[stripe + 2] += ends[stripe + 1];
    for (size_t i = 0; i < n_ids; i++)
        sorted[ends[probes[i].segment / N_SEGMENTS + 1]++] = probes[i];
}

ALWAYS_INLINE PsStatus visit_all(PsTable *table, PsVisit call, size_t n_ids, PsError *error)
{
    for (size_t base = 0; base < n_ids; base += BATCH) {
        if (call.writes)
            journal_throttle(table->tracker->journal);
        PsProbe probes[BATCH];
        size_t ends[N_STRIPES + 2];
        sort_by_stripe(table, call.ids + base, MIN(n_ids - base, BATCH), probes, ends);
        /* Calls begin at different stripes, so that they do not queue up behind each other. */
        for (size_t i = 0, first = hash_mix((uint64_t)call.ids[base]) % N_STRIPES; i < N_STRIPES; i++) {
            size_t stripe = (first + i) % N_STRIPES;
            if (ends[stripe] < ends[stripe + 1])
                TRY(visit_stripe(table, &call, base, probes + ends[stripe], ends[stripe + 1] - ends[stripe],
                                 error));
        }
    }
    return PS_OK;
}

static void read_row(PsTable *table, const PsVisit *call, size_t position, PsRow *row)
{
    float *out = (float *)call->out + position * table->width;
    if (row)
        memcpy(out, row->planes, table->width * sizeof(float));
    else
        initializer_fill(table->initializer, call->ids[position], out, table->width);
}

void table_read(PsTable *table, const int64_t *ids, size_t n_ids, float *rows)
{
    visit_all(table, (PsVisit){read_row, .n_planes = 1, .ids = ids, .out = rows}, n_ids, NULL);
}

static void count_absent(PsTable *table, const PsVisit *call, size_t position, PsRow *row)
{
    *(size_t *)call->out += !row;
}

PsStatus table_check_room(PsTable *table, const int64_t *ids, size_t n_ids, PsError *error)
{
    size_t cost = table->slabs.row_size + SEGMENT_BYTES_PER_ROW, n_absent = 0;
    if (budget_check(table->charge.budget, n_ids * cost, error) == PS_OK)
        return PS_OK;
    visit_all(table, (PsVisit){count_absent, .ids = ids, .out = &n_absent}, n_ids, NULL);
    if (budget_check(table->charge.budget, n_absent * cost, error) != PS_OK)
        return error_prefix(error, "no room for %zu new rows", n_absent);
    return PS_OK;
}

static void write_row(PsTable *table, const PsVisit *call, size_t position, PsRow *row)
{
    const PsBatch *batch = call->out;
    size_t size = table->width * sizeof(float);
    for (size_t i = 0; i < table->n_planes; i++)
        if (batch->planes[i])
            memcpy(row->planes + i * table->width, batch->planes[i] + position * size, size);
    if (batch->updates)
        row->n_updates = batch->updates[position];
}

PsStatus table_write(PsTable *table, const PsBatch *batch, PsError *error)
{
    PsVisit call = {write_row, true, 1, batch->keys, NULL, (void *)batch, batch->planes[0] != NULL};
    return visit_all(table, call, batch->n_keys, error);
}

static void update_row(PsTable *table, const PsVisit *call, size_t position, PsRow *row)
{
    updater_apply(call->out, &row->n_updates, row->planes, table->width, call->in + position * table->width,
                  table->width);
}

PsStatus table_update(PsTable *table, const int64_t *ids, size_t n_ids, const float *gradients,
                      PsUpdater *updater, PsError *error)
{
    return visit_all(table, (PsVisit){update_row, true, table->n_planes, ids, gradients, updater}, n_ids,
                     error);
}

/* Rows that are next to each other belong to any stripes, so a walk takes all locks, for a short stretch. */
static void lock_all(PsTable *table, int (*change)(pthread_mutex_t *lock))
{
    for (size_t i = 0; i < N_STRIPES; i++)
        change(&table->stripes[i].lock);
}

bool table_walk(PsTable *table, PsBatch *batch)
{
    PsTracker *tracker = table->tracker;
    _Atomic uint32_t *cursor = batch ? &tracker->taken : &tracker->counted;
    lock_all(table, pthread_mutex_lock);
    /* Rows made after the count are not wanted. */
    uint32_t number = MAX(*cursor, 1), end = batch ? tracker->counted : table->slabs.n_rows + 1;
    for (uint32_t stop = number + MIN(end - number, BATCH); number < stop; number++) {
        if (batch && batch->n_keys == batch->capacity)
            break;
        if (number + AHEAD < end)
            __builtin_prefetch(slabs_row(&table->slabs, number + AHEAD));
        PsUnit unit = unit_of(table, number);
        if (tracker_wants(tracker, slabs_row(&table->slabs, number)->epoch))
            tracker_visit(tracker, &unit, batch);
    }
    *cursor = number;
    lock_all(table, pthread_mutex_unlock);
    sched_yield(); /* mutexes are not fair, and a writer may be waiting */
    return number < end;
}

void table_scan(PsTable *table, uint64_t n_skipped, PsBatch *batch)
{
    lock_all(table, pthread_mutex_lock);
    for (uint64_t number = n_skipped; number < table->slabs.n_rows && batch->n_keys < batch->capacity;
         number++) {
        PsUnit unit = unit_of(table, (uint32_t)number + 1);
        tracker_visit(table->tracker, &unit, batch);
    }
    lock_all(table, pthread_mutex_unlock);
}
