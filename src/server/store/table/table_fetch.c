/* Bringing a call's cold rows into memory, while the call is pending.
 *
 * A pending call keeps nothing here but a waiter, and is tried again from its start. So a *fetch* is known by
 * a hash of its call's ids. An attempt that finds its fetch under way waits on. One that finds it done takes
 * it away, with its failure if it has one, and needs no room any more. If the call never comes back, the
 * fetch lapses.
 *
 * The fetchers take *slices* of the oldest fetch, so that the disk has many reads to work on. Expected rows
 * are fetched only when no call waits, and while the cache has room. A call's fetch waits for the slices of
 * expected rows that are being read, since it would mostly read those a second time. */
#include <xxhash.h>

#include "server/store/spill/direct_reader.h"
#include "server/store/table/table_visit.h"

#define SLICE MAX_DIRECT_READS
#define MAX_EXPECTED_FETCHES 1024
#define FETCH_KEPT SECOND /* for its call, once it is done */

typedef struct {
    GList node;
    uint64_t key;
    uint32_t guard; /* as in PsSelection; 0 if its rows are only expected */
    GArray *locations;
    size_t n_taken, n_done;
    PsTime done_at;
    PsError failure;
    PsWaitQueue waiters;
} PsFetch;

/* ---- Guards, with the cache locked ---- */

static uint32_t take_guard(PsCache *cache)
{
    cache->n_guards[cache->clock % N_GUARD_TIMES]++;
    return cache->clock % N_GUARD_TIMES + 1;
}

static void release_guard(PsCache *cache, uint32_t guard)
{
    cache->n_guards[guard - 1]--;
    if (cache->awaits_release)
        routine_request(&cache->upkeep);
    cache->awaits_release = false;
}

static void find_oldest_guard(PsCache *cache)
{
    while (cache->oldest_guard != cache->clock && !cache->n_guards[cache->oldest_guard % N_GUARD_TIMES])
        cache->oldest_guard++;
}

uint32_t cache_advance_clock(PsCache *cache)
{
    LOCK(&cache->lock);
    find_oldest_guard(cache);
    cache->clock += cache->clock - cache->oldest_guard < N_GUARD_TIMES - 1;
    find_oldest_guard(cache);
    cache->awaits_release = true;
    return cache->oldest_guard;
}

void table_release(PsTable *table, uint32_t guard)
{
    LOCK(&table->cache->lock);
    release_guard(table->cache, guard);
}

/* ---- Fetches, with the cache locked ---- */

static bool is_done(const PsFetch *fetch)
{
    return fetch->n_done == fetch->locations->len;
}

static void free_fetch(PsCache *cache, PsFetch *fetch)
{
    if (fetch->guard)
        release_guard(cache, fetch->guard);
    wait_queue_wake(&fetch->waiters);
    g_array_unref(fetch->locations);
    g_free(fetch);
}

static void request_fetchers(PsCache *cache)
{
    size_t n_slices = (cache->n_demanded + cache->n_expected + SLICE - 1) / SLICE;
    for (size_t i = 0; i < MIN(n_slices, N_FETCHERS); i++)
        routine_request(&cache->fetchers[i]);
}

/* Takes over the locations and the guard. */
static PsFetch *start_fetch(PsCache *cache, GArray *locations, uint32_t guard)
{
    PsFetch *fetch = g_new(PsFetch, 1);
    *fetch = (PsFetch){.guard = guard, .locations = locations};
    queue_append(guard ? &cache->demanded : &cache->expected, &fetch->node, fetch);
    *(guard ? &cache->n_demanded : &cache->n_expected) += locations->len;
    request_fetchers(cache);
    return fetch;
}

static bool has_room(const PsTable *table)
{
    const PsCache *cache = table->cache;
    uint64_t capacity = cache->capacity;
    return table_n_hot_rows(table) + cache->n_demanded <=
           MAX(capacity, table_n_marked_rows(table) + capacity / 2);
}

static gboolean free_if_lapsed(void *key, void *object, void *cache)
{
    PsFetch *fetch = object;
    if (!is_done(fetch) || ((PsCache *)cache)->directory->clock->now - fetch->done_at < FETCH_KEPT)
        return false;
    free_fetch(cache, fetch);
    return true;
}

void table_offer_room(PsTable *table, const PsError *failure)
{
    PsCache *cache = table->cache;
    LOCK(&cache->lock);
    cache->failure = *failure;
    g_hash_table_foreach_remove(cache->fetches, free_if_lapsed, cache);
    if (has_room(table) || failure->status != PS_OK)
        wait_queue_wake(&cache->room_waiters);
    if (has_room(table) && cache->expected.length)
        request_fetchers(cache);
}

static gboolean free_demanded(void *key, void *fetch, void *cache)
{
    free_fetch(cache, fetch);
    return true;
}

void cache_drop_fetches(PsCache *cache)
{
    LOCK(&cache->lock);
    g_hash_table_foreach_remove(cache->fetches, free_demanded, cache);
    g_queue_init(&cache->demanded);
    for (PsFetch *fetch; (fetch = queue_shift(&cache->expected));)
        free_fetch(cache, fetch);
    cache->n_demanded = cache->n_expected = 0;
    wait_queue_wake(&cache->room_waiters);
}

/* ---- The fetchers ---- */

typedef struct {
    PsFetch *fetch;
    size_t first, count;
    PsError failure;
} PsSlice;

static bool take_slice(PsTable *table, PsSlice *slice)
{
    PsCache *cache = table->cache;
    LOCK(&cache->lock);
    GQueue *queue = cache->demanded.length ? &cache->demanded : &cache->expected;
    PsFetch *fetch = queue_first(queue);
    if (!fetch ||
        (fetch->guard ? cache->n_expecting : !has_room(table) || !tracker_allows_write(table->tracker)))
        return false;
    cache->n_expecting += !fetch->guard;
    *slice = (PsSlice){.fetch = fetch, .first = fetch->n_taken};
    fetch->n_taken += slice->count = MIN(fetch->locations->len - fetch->n_taken, SLICE);
    if (fetch->n_taken == fetch->locations->len)
        queue_shift(queue);
    return true;
}

static void end_slice(PsCache *cache, const PsSlice *slice)
{
    PsFetch *fetch = slice->fetch;
    LOCK(&cache->lock);
    *(fetch->guard ? &cache->n_demanded : &cache->n_expected) -= slice->count;
    fetch->n_done += slice->count;
    if (!fetch->guard && !--cache->n_expecting && cache->demanded.length)
        request_fetchers(cache);
    if (slice->failure.status != PS_OK)
        fetch->failure = slice->failure;
    if (!is_done(fetch))
        return;
    fetch->done_at = cache->directory->clock->now;
    wait_queue_wake(&fetch->waiters);
    if (!fetch->guard)
        free_fetch(cache, fetch);
}

static void warm_row(PsTable *table, void *slice, uint32_t number, PsRow *row, PsMoment now)
{
    table_warm_row(table, number, row, now, &((PsSlice *)slice)->failure);
}

bool table_run_fetcher(void *object)
{
    PsTable *table = object;
    PsSlice slice;
    if (!take_slice(table, &slice))
        return false;
    table_visit_locations(table, &g_array_index(slice.fetch->locations, uint32_t, slice.first), slice.count,
                          warm_row, &slice, &slice.failure);
    end_slice(table->cache, &slice);
    table_watch_room(table);
    slabs_prepare_pages(&table->slabs);
    return true;
}

/* ---- Looking at a call's ids ---- */

typedef struct {
    PsUse use;
    bool leaves_no_marks;
    GArray *locations; /* of the cold rows; NULL if there is none */
    size_t n_hot, n_absent, n_marked;
    uint32_t step;
} PsLook;

static void look_clear(PsLook *look)
{
    g_clear_pointer(&look->locations, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsLook, look_clear)

ALWAYS_INLINE void mark_row(const PsTable *table, PsLook *look, PsRow *row)
{
    PsCacheMark *mark = row_cache_mark(row), marked = *mark;
    marked.time = atomic_load_explicit(&table->cache->clock, memory_order_relaxed);
    if (look->use == USE_STEP) {
        look->n_marked += marked.step != look->step;
        marked.step = look->step;
    } else if (look->use == USE_EXPECT) {
        marked.is_expected = true;
    } else if (look->use == USE_READ) {
        cache_mark_read(&marked);
    }
    if (look->use != USE_EXPECT) /* a row that is only ever written has no uses to keep it */
        marked.is_expected = !marked.n_uses;
    if (memcmp(mark, &marked, sizeof marked) != 0)
        *mark = marked;
}

/* For an id without a hot row. A hot row that shares its tag is marked too: if that were spilled, the id
 * would seem to be cold. */
static void look_at_cells(PsTable *table, PsLook *look, const PsSpot *spot)
{
    const PsSegment *segment = segment_of(table, spot->probe);
    for (PsCell *cell = segment_first(segment, spot->probe.tag); cell; cell = segment_next(segment, cell)) {
        if (cell->row & COLD) {
            look->locations = look->locations ?: g_array_new(false, false, sizeof(uint32_t));
            g_array_append_val(look->locations, (uint32_t){cell->row - COLD});
        } else if (!look->leaves_no_marks) {
            row_cache_mark(table_row(table, cell->row))->time = table->cache->clock;
        }
    }
    look->n_absent += !spot->may_be_cold;
}

ALWAYS_INLINE PsStatus look_at_id(PsTable *table, void *call, PsSpot *spot, PsError *error)
{
    PsLook *look = call;
    look->n_hot += spot->number != 0;
    if (!spot->number)
        look_at_cells(table, look, spot);
    else if (!look->leaves_no_marks)
        mark_row(table, look, table_row(table, spot->number));
    return PS_OK;
}

static void look_at_ids(PsTable *table, const int64_t *ids, size_t n_ids, PsLook *look)
{
    look->step = cache_step(table_now(table).step);

    visit_all(table,
              (PsVisit){.visit = look_at_id,
                        .call = look,
                        .ids = ids,
                        .n_ids = n_ids,
                        .size = sizeof(PsRow),
                        .meets_cold_rows = true},
              NULL);
}

void table_expect(PsTable *table, const int64_t *ids, size_t n_ids)
{
    PsCache *cache = table->cache;
    if (!cache || cache->n_expected > cache->capacity / 2) /* more would push each other out */
        return;
    g_auto(PsLook) look = {.use = USE_EXPECT};
    look_at_ids(table, ids, n_ids, &look);
    if (!look.locations)
        return;
    {
        LOCK(&cache->lock);
        if (cache->expected.length < MAX_EXPECTED_FETCHES)
            start_fetch(cache, g_steal_pointer(&look.locations), 0);
    }
    table_watch_room(table);
}

/* ---- A call's attempt ---- */

typedef struct {
    PsTable *table;
    PsSelection *selection;
    PsWaiter *waiter;
    PsFetch *fetched; /* for an earlier attempt; or NULL */
} PsAwaiting;

static uint64_t key_of(const PsAwaiting *awaiting)
{
    const PsSelection *selection = awaiting->selection;
    return XXH3_64bits_withSeed(selection->ids, selection->n_ids * sizeof *selection->ids,
                                awaiting->table->salt);
}

static PsStatus begin_attempt(PsAwaiting *awaiting)
{
    PsCache *cache = awaiting->table->cache;
    LOCK(&cache->lock);
    PsFetch *fetch = g_hash_table_size(cache->fetches)
                         ? g_hash_table_lookup(cache->fetches, &(uint64_t){key_of(awaiting)})
                         : NULL;
    if (fetch && !is_done(fetch))
        return wait_queue_add(&fetch->waiters, awaiting->waiter, 0);
    if (fetch)
        g_hash_table_remove(cache->fetches, &fetch->key);
    awaiting->fetched = fetch;
    awaiting->selection->guard = take_guard(cache);
    return PS_OK;
}

static bool may_wait(const PsAwaiting *awaiting, PsUse use)
{
    return !awaiting->fetched && use != USE_REMOVE && use != USE_APPLY;
}

static bool needs_room(const PsLook *look)
{
    return look->locations || (look->n_absent && (look->use == USE_WRITE || look->use == USE_STEP));
}

/* ---- Its outcome, with the cache locked up to end_attempt() ---- */

static PsStatus await_room(const PsAwaiting *awaiting, PsError *error)
{
    PsCache *cache = awaiting->table->cache;
    if (has_room(awaiting->table))
        return PS_OK;
    routine_request(&cache->upkeep);
    if (cache->failure.status != PS_OK)
        return error_pass(error, &cache->failure);
    return wait_queue_add(&cache->room_waiters, awaiting->waiter, 0);
}

/* The rows of one call, or of one step, may be more than the cache holds. Other calls take it beyond its size
 * by one operation's rows at most, which even a full server has in reserve. The cache keeps what it has grown
 * by, so a read leaves as much again for new rows. */
static PsStatus check_overdraft(const PsTable *table, size_t n_cold, PsUse use, PsError *error)
{
    if (table_n_marked_rows(table) + n_cold <= table->cache->capacity / 2)
        return PS_OK;
    uint64_t n_wanted = table_n_hot_rows(table) + table->cache->n_demanded + n_cold;
    uint64_t n_charged = table_n_charged_places(table);
    size_t growth = (n_wanted - MIN(n_charged, n_wanted)) * table->slabs.row_size;
    size_t beyond = (n_wanted - MIN(table->n_reserved, n_wanted)) * table->slabs.row_size;
    size_t spare = use == USE_READ && growth && beyond > budget_reserve(table->charge.budget) ? beyond : 0;
    if (budget_check(table->charge.budget, growth + spare, error) == PS_OK)
        return PS_OK;
    return error_prefix(error, "no room for %zu rows at once beside those in the cache", n_cold);
}

static PsStatus demand(const PsAwaiting *awaiting, PsLook *look)
{
    PsCache *cache = awaiting->table->cache;
    uint64_t key = key_of(awaiting);
    PsFetch *fetch = g_hash_table_lookup(cache->fetches, &key); /* another call may have the same ids */
    if (!fetch) {
        cache->n_misses += look->use == USE_READ ? look->locations->len : 0;
        fetch = start_fetch(cache, g_steal_pointer(&look->locations), awaiting->selection->guard);
        awaiting->selection->guard = 0;
        fetch->key = key;
        g_hash_table_insert(cache->fetches, &fetch->key, fetch);
    }
    wait_queue_add(&fetch->waiters, awaiting->waiter, 0);
    if (is_done(fetch))
        wait_queue_wake(&fetch->waiters);
    return PS_PENDING;
}

static PsStatus decide(const PsAwaiting *awaiting, PsLook *look, PsError *error)
{
    PsTable *table = awaiting->table;
    const PsFetch *fetched = awaiting->fetched;
    if (look->locations && fetched && fetched->failure.status != PS_OK)
        return error_pass(error, &fetched->failure);
    if (may_wait(awaiting, look->use) && needs_room(look))
        TRY(await_room(awaiting, error));
    if (may_wait(awaiting, look->use) && look->locations) {
        TRY(check_overdraft(table, look->locations->len, look->use, error));
        TRY(tracker_await_write(table->tracker, awaiting->waiter)); /* a row that moves may leave a copy */
    }
    if (look->locations)
        return demand(awaiting, look);
    if (look->use == USE_READ)
        table->cache->n_hits += look->n_hot - MIN(fetched ? fetched->locations->len : 0, look->n_hot);
    return PS_OK;
}

static void give_up_guard(const PsAwaiting *awaiting)
{
    if (awaiting->selection->guard)
        release_guard(awaiting->table->cache, awaiting->selection->guard);
    awaiting->selection->guard = 0;
}

static PsStatus end_attempt(const PsAwaiting *awaiting, PsLook *look, PsError *error)
{
    PsCache *cache = awaiting->table->cache;
    LOCK(&cache->lock);
    if (look->n_marked && look->step == cache_step(table_now(awaiting->table).step)) {
        cache->n_marked = table_n_marked_rows(awaiting->table) + look->n_marked;
        cache->marked_step = look->step;
    }
    PsStatus status = decide(awaiting, look, error);
    /* Its guard goes only now, since the attempt's own covers only the rows that the attempt has marked. */
    if (awaiting->fetched)
        free_fetch(cache, awaiting->fetched);
    cache->has_fetches = g_hash_table_size(cache->fetches) > 0;

    if (status != PS_OK)
        give_up_guard(awaiting);
    return status;
}

/* A call that waits for room must not mark its hot rows. If it were tried again often enough, its marks would
 * stay fresh, and keep the upkeep from making that room. A step's marks are different: they make room. */
static PsStatus await_room_before_marking(const PsAwaiting *awaiting, PsUse use, PsError *error)
{
    PsSelection *selection = awaiting->selection;
    PsCache *cache = awaiting->table->cache;
    if (use == USE_STEP || !may_wait(awaiting, use) || has_room(awaiting->table))
        return PS_OK;
    g_auto(PsLook) look = {.use = use, .leaves_no_marks = true};
    look_at_ids(awaiting->table, selection->ids, selection->n_ids, &look);
    LOCK(&cache->lock);
    PsStatus status = needs_room(&look) ? await_room(awaiting, error) : PS_OK;
    if (status != PS_OK)
        give_up_guard(awaiting);
    return status;
}

PsStatus table_await(PsTable *table, PsSelection *selection, PsUse use, PsWaiter *waiter, PsError *error)
{
    if (use_writes(use))
        TRY(tracker_await_write(table->tracker, waiter));
    if (!table->cache || !selection->n_ids)
        return PS_OK;
    /* A read first tries its rows unguarded, and counts their uses as it goes. But a read that comes back for
     * its fetch has to take that away, and a read that may have to wait for room must count no uses. */
    if (use == USE_READ && !selection->is_missed && !table->cache->has_fetches && has_room(table))
        return PS_OK;
    PsAwaiting awaiting = {.table = table, .selection = selection, .waiter = waiter};
    TRY(begin_attempt(&awaiting));
    TRY(await_room_before_marking(&awaiting, use, error));
    g_auto(PsLook) look = {.use = use};
    look_at_ids(table, selection->ids, selection->n_ids, &look);
    PsStatus status = end_attempt(&awaiting, &look, error);
    table_watch_room(table);
    return status;
}
