/* An id's hash picks a stripe, which is the unit of locking, and a segment of that stripe, which is the unit
 * of growth. A call that is alone in the table locks all stripes for a short stretch of ids. Otherwise it
 * sorts its ids by stripe, and takes whichever is free. Either way the cache misses overlap: an id's cell is
 * fetched well ahead, then the row that the cell points to, and only then is the work done. */
#include "server/store/table.h"

#include "server/store/segment.h"
#include "server/store/slabs.h"

enum {
    N_SEGMENTS = 32,     /* in a stripe */
    BATCH = 2048,        /* ids sorted at a time */
    MAX_SCANNED = 65536, /* numbers that one page of a scan looks at */
    STRETCH = 512,       /* ids for which all stripes are locked */
    FAR_AHEAD = 32,      /* cells prefetched ahead of the work */
    AHEAD = 8,           /* rows prefetched ahead of the work */
};

typedef struct {
    _Alignas(64) pthread_mutex_t lock;
    uint32_t n_taken; /* from the slabs */
    uint32_t n_added; /* rows that the table has yet to count */
    PsSegment segments[N_SEGMENTS];
} PsStripe;

struct PsTable {
    size_t width, n_planes;
    const PsInitializer *initializer;
    PsTracker *tracker;
    uint64_t salt; /* keeps a peer from choosing ids that collide */
    PsCharge charge;
    _Atomic uint64_t n_rows;
    atomic_uint n_calls; /* under way */
    PsSlabs slabs;
    PsArena arena;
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
    PsTable *table = g_aligned_alloc(1, sizeof *table, _Alignof(PsTable));
    *table =
        (PsTable){width, n_planes, initializer, tracker, random_identity(), {budget}, .arena = ARENA_INIT};
    slabs_init(&table->slabs, sizeof(PsRow) + n_planes * width * sizeof(float), budget->limit);
    for (size_t i = 0; i < N_STRIPES; i++)
        pthread_mutex_init(&table->stripes[i].lock, NULL);
    *tablep = table;
    return charge_add(&table->charge, sizeof *table, error);
}

void table_discard(PsTable *table)
{
    for (size_t i = 0; i < N_STRIPES; i++)
        for (size_t j = 0; j < N_SEGMENTS; j++)
            segment_clear(&table->stripes[i].segments[j]);
    slabs_clear(&table->slabs);
    arena_clear(&table->arena);
    charge_release(&table->charge);
}

void table_free(PsTable *table)
{
    table_discard(table);
    g_aligned_free(table);
}

uint64_t table_n_rows(const PsTable *table)
{
    return table->n_rows;
}

uint64_t table_bytes(const PsTable *table)
{
    return table_n_rows(table) * table->n_planes * table->width * sizeof(float);
}

static PsSegment *segment_of(PsTable *table, PsProbe probe)
{
    return &table->stripes[probe.segment / N_SEGMENTS].segments[probe.segment % N_SEGMENTS];
}

PsStatus table_expect(PsTable *table, uint64_t n_rows, PsError *error)
{
    n_rows = MIN(n_rows, table->slabs.max_rows);
    TRY(budget_check(table->charge.budget, n_rows * table->slabs.row_size, error));
    for (uint16_t i = 0; i < N_STRIPES * N_SEGMENTS; i++)
        TRY(segment_reserve(segment_of(table, (PsProbe){.segment = i}),
                            (uint32_t)(n_rows / N_STRIPES / N_SEGMENTS), i, &table->arena, &table->charge,
                            error));
    return PS_OK;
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
    TRY(segment_reserve(segment_of(table, probe), 1, probe.segment, &table->arena, &table->charge, error));
    PsStripe *stripe = &table->stripes[probe.segment / N_SEGMENTS];
    TRY(slabs_add(&table->slabs, probe.segment / N_SEGMENTS, &stripe->n_taken, &cell.row, error));
    stripe->n_added++;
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

/* Readies the row of an id that is about to be written in epoch `now`, or makes it if there is none. */
ALWAYS_INLINE PsStatus claim(PsTable *table, const PsVisit *call, PsProbe probe, int64_t id, uint32_t now,
                             uint32_t number, PsRow **rowp, PsError *error)
{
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

ALWAYS_INLINE void prefetch_cell(PsTable *table, PsProbe probe)
{
    PsSegment *segment = segment_of(table, probe);
    __builtin_prefetch(segment->n_cells ? segment_home(segment, probe.tag) : NULL);
}

/* Returns the number of the row that is most likely the id's, or 0. */
ALWAYS_INLINE uint32_t prefetch_row(PsTable *table, PsProbe probe, size_t size)
{
    PsSegment *segment = segment_of(table, probe);
    uint32_t number =
        segment->n_cells ? segment_seek(segment, segment_home(segment, probe.tag), probe.tag)->row : 0;
    if (!number)
        return 0;
    const char *row = (const char *)slabs_row(&table->slabs, number);
    for (size_t offset = 0; offset < size; offset += 64)
        __builtin_prefetch(row + offset);
    __builtin_prefetch(row + size - 1);
    return number;
}

/* Counts the stripe's new rows, all at once, since threads would fight over the counters. */
static void unlock(PsTable *table, PsStripe *stripe)
{
    if (stripe->n_added) {
        table->n_rows += stripe->n_added;
        charge_force(&table->charge, stripe->n_added * table->slabs.row_size);
    }
    stripe->n_added = 0;
    pthread_mutex_unlock(&stripe->lock);
}

/* Locks one of the stripes that have a bit in `wanted`, if it can one that is free, and returns its number.
 */
static unsigned lock_any(PsTable *table, uint32_t wanted)
{
    for (uint32_t left = wanted; left; left &= left - 1)
        if (pthread_mutex_trylock(&table->stripes[__builtin_ctz(left)].lock) == 0)
            return (unsigned)__builtin_ctz(left);
    pthread_mutex_lock(&table->stripes[__builtin_ctz(wanted)].lock);
    return (unsigned)__builtin_ctz(wanted);
}

/* The probes' stripes are locked. */
ALWAYS_INLINE PsStatus visit_probes(PsTable *table, const PsVisit *call, size_t base, const PsProbe *probes,
                                    size_t n_probes, PsError *error)
{
    size_t size = MIN(sizeof(PsRow) + call->n_planes * table->width * sizeof(float), KIB);
    uint32_t now = table->tracker->journal->epoch, likely[AHEAD];
    for (size_t i = 0; i < MIN(n_probes, FAR_AHEAD); i++)
        prefetch_cell(table, probes[i]);
    for (size_t i = 0; i < MIN(n_probes, AHEAD); i++)
        likely[i] = prefetch_row(table, probes[i], size);
    for (size_t i = 0; i < n_probes; i++) {
        uint32_t number = likely[i % AHEAD];
        if (i + FAR_AHEAD < n_probes)
            prefetch_cell(table, probes[i + FAR_AHEAD]);
        if (i + AHEAD < n_probes)
            likely[i % AHEAD] = prefetch_row(table, probes[i + AHEAD], size);
        size_t position = base + probes[i].position;
        PsRow *row = number ? slabs_row(&table->slabs, number) : NULL;
        if (!row || row->id != call->ids[position])
            row = find(table, probes[i], call->ids[position], &number);
        if (call->writes)
            TRY(claim(table, call, probes[i], call->ids[position], now, number, &row, error));
        call->visit(table, call, position, row);
    }
    return PS_OK;
}

/* Returns a bit for each stripe that they are in. */
static uint32_t make_probes(const PsTable *table, const int64_t *ids, size_t n_ids, PsProbe *probes)
{
    uint32_t stripes = 0;
    for (size_t i = 0; i < n_ids; i++) {
        uint64_t hash = hash_mix((uint64_t)ids[i] ^ table->salt);
        uint16_t segment = hash % ((size_t)N_STRIPES * N_SEGMENTS);
        probes[i] = (PsProbe){(uint32_t)(hash >> 32), (uint16_t)i, segment};
        stripes |= 1u << segment / N_SEGMENTS;
    }
    return stripes;
}

/* Afterwards stripe s has the probes from ends[s] up to ends[s + 1]. */
static void sort_by_stripe(const PsProbe *probes, size_t n_probes, PsProbe *sorted,
                           size_t ends[N_STRIPES + 2])
{
    memset(ends, 0, (N_STRIPES + 2) * sizeof *ends);
    for (size_t i = 0; i < n_probes; i++)
        ends[probes[i].segment / N_SEGMENTS + 2]++;
    for (size_t stripe = 0; stripe < N_STRIPES; stripe++)
        ends[stripe + 2] += ends[stripe + 1];
    for (size_t i = 0; i < n_probes; i++)
        sorted[ends[probes[i].segment / N_SEGMENTS + 1]++] = probes[i];
}

ALWAYS_INLINE PsStatus visit_batch(PsTable *table, const PsVisit *call, size_t base, size_t n_ids, bool alone,
                                   PsError *error)
{
    PsProbe probes[BATCH], sorted[BATCH];
    size_t ends[N_STRIPES + 2];
    uint32_t left = make_probes(table, call->ids + base, n_ids, probes);
    if (!alone)
        sort_by_stripe(probes, n_ids, sorted, ends);
    while (left) {
        unsigned stripe = alone ? 0 : lock_any(table, left);
        uint32_t held = alone ? left : 1u << stripe;
        for (uint32_t bits = held; alone && bits; bits &= bits - 1)
            pthread_mutex_lock(&table->stripes[__builtin_ctz(bits)].lock);
        PsStatus status = visit_probes(table, call, base, alone ? probes : sorted + ends[stripe],
                                       alone ? n_ids : ends[stripe + 1] - ends[stripe], error);
        for (uint32_t bits = held; bits; bits &= bits - 1)
            unlock(table, &table->stripes[__builtin_ctz(bits)]);
        TRY(status);
        left &= ~held;
    }
    return PS_OK;
}

ALWAYS_INLINE PsStatus visit_all(PsTable *table, PsVisit call, size_t n_ids, PsError *error)
{
    PsStatus status = PS_OK;
    table->n_calls++;
    for (size_t base = 0, count = 0; base < n_ids && status == PS_OK; base += count) {
        if (call.writes)
            journal_throttle(table->tracker->journal);
        bool alone = table->n_calls == 1 && !table->tracker->epoch; /* a snapshot needs its turns too */
        count = MIN(n_ids - base, alone ? STRETCH : BATCH);
        status = visit_batch(table, &call, base, count, alone, error);
        if (call.writes)
            slabs_populate(&table->slabs);
    }
    table->n_calls--;
    return status;
}

static void read_row(PsTable *table, const PsVisit *call, size_t position, PsRow *row)
{
    float *out = (float *)call->out + position * table->width;
    if (row)
        copy_values(out, row->planes, table->width * sizeof(float));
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
            copy_values(row->planes + i * table->width, batch->planes[i] + position * size, size);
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

/* Visits the rows from `*cursor` to the end of its run, or until the batch is full. With `all`, they need not
 * be wanted by the snapshot. */
static void walk_run(PsTable *table, _Atomic uint32_t *cursor, bool all, PsBatch *batch)
{
    uint32_t number = *cursor, end = slabs_run_end(&table->slabs, number);
    LOCK(&table->stripes[slabs_stripe_of(&table->slabs, number)].lock);
    for (; number < end && !(batch && batch->n_keys == batch->capacity); number++) {
        uint32_t epoch = slabs_row(&table->slabs, number)->epoch;
        PsUnit unit = unit_of(table, number);
        if (epoch && (all || tracker_wants(table->tracker, epoch)))
            tracker_visit(table->tracker, &unit, batch);
    }
    *cursor = number;
}

bool table_walk(PsTable *table, PsBatch *batch)
{
    PsTracker *tracker = table->tracker;
    _Atomic uint32_t *cursor = batch ? &tracker->taken : &tracker->counted;
    /* A writer may still be adding rows to the epoch that has ended. Later rows are not wanted. */
    for (size_t i = 0; !batch && !*cursor && i < N_STRIPES; i++) {
        LOCK(&table->stripes[i].lock);
    }
    uint32_t end = batch ? tracker->counted : table->slabs.end, stop = MIN(end, *cursor + BATCH);
    while (*cursor < stop && !(batch && batch->n_keys == batch->capacity))
        walk_run(table, cursor, false, batch);
    return *cursor < end;
}

uint32_t table_scan(PsTable *table, uint32_t position, PsBatch *batch)
{
    _Atomic uint32_t cursor = position;
    uint32_t end = table->slabs.end;
    while (cursor < end && cursor - position < MAX_SCANNED && batch->n_keys < batch->capacity)
        walk_run(table, &cursor, true, batch);
    return cursor < end ? cursor : 0;
}
