/* A cache's upkeep: spilling rows, writing and compacting the log, and the sweeper's work,
 * which may have to read. It runs in short turns when the cache gets full, and once a second anyway. */
#include "server/base/progress.h"
#include "server/store/table/table_private.h"

#define TURN_PLACES 8192 /* that one turn looks at */
#define N_CANDIDATES 16  /* of which a stripe spills the least used */
#define MAX_PASSED 1024  /* of its places, in which it looks for those */

/* A table that finds no space waits so long for the others to compact their files. */
#define MAX_FULL_TURNS 100
#define FULL_REST (20 * MILLISECOND)

/* ---- Spilling ---- */

/* How many rows are to be spilled, so that calls find room for the next while. */
static uint64_t count_surplus(const PsTable *table, uint64_t headroom)
{
    const PsCache *cache = table->cache;
    uint64_t n_hot = table_n_hot_rows(table), n_marked = table_n_marked_rows(table);
    uint64_t n_wanted = n_hot + cache->n_demanded + cache->n_expected + headroom, capacity = cache->capacity;
    return MIN(n_wanted - MIN(capacity, n_wanted), n_hot - MIN(n_marked, n_hot));
}

void table_watch_room(PsTable *table)
{
    if (table->cache && count_surplus(table, table->cache->capacity / 48))
        routine_request(&table->cache->upkeep);
}

typedef struct {
    uint32_t oldest_guard;
    bool spills_all; /* that no call is using, however often they were used */
    uint64_t n_left; /* to spill */
    size_t n_changed;
} PsSpilling;

static bool is_idle(const PsSpilling *spilling, PsRow *row, PsMoment now)
{
    const PsCacheMark *mark = row_cache_mark(row);
    bool is_for_step = mark->step == cache_step(now.step) && !spilling->spills_all;
    return row->stamp && !is_for_step && (int32_t)(mark->time - spilling->oldest_guard) < 0;
}

/* While this stays the same, no row becomes idle. */
static uint64_t conditions_of(const PsSpilling *spilling, PsMoment now)
{
    return (uint64_t)spilling->oldest_guard << 32 | now.step;
}

static void consider_row(PsTable *table, PsSpilling *spilling, uint32_t number, PsRow *row, PsMoment now)
{
    if (!is_idle(spilling, row, now))
        return;
    PsCacheMark *mark = row_cache_mark(row);
    spilling->n_changed++;
    if (spilling->spills_all || (!mark->is_expected && mark->n_uses <= 1)) {
        table_spill_row(table, number, row, now);
        spilling->n_left--;
    } else if (mark->is_expected) {
        mark->is_expected = false;
    } else {
        mark->n_uses--;
    }
}

/* Considers the rows from the hand to the end of its run, and returns how many places that were. */
static uint32_t move_hand(PsTable *table, PsSpilling *spilling)
{
    PsCache *cache = table->cache;
    uint32_t first = cache->hand < table->slabs.end ? cache->hand : 0,
             end = slabs_run_end(&table->slabs, first);
    PsStripe *stripe = stripe_of_row(table, first);
    pthread_mutex_lock(&stripe->lock);
    PsMoment now = table_now(table);
    for (cache->hand = first; cache->hand < end && spilling->n_left; cache->hand++)
        consider_row(table, spilling, cache->hand, table_row(table, cache->hand), now);
    stripe_unlock(table, stripe);
    return cache->hand - first;
}

/* Returns whether there is more to do. */
static bool make_room(PsTable *table)
{
    PsCache *cache = table->cache;
    PsSpilling spilling = {.n_left = count_surplus(table, cache->capacity / 32)};
    if (!spilling.n_left || spill_is_behind(cache->spill, BACKLOG_UPKEEP))
        return false;
    spilling.oldest_guard = cache_advance_clock(cache);
    uint64_t conditions = conditions_of(&spilling, table_now(table));
    if (conditions != cache->vain_under)
        cache->n_in_vain = 0;
    cache->vain_under = conditions;

    table->n_calls++; /* so that calls on ids do not lock all stripes at once */
    uint32_t n_seen = 0, most = MIN(TURN_PLACES, (MAX_USES + 1) * table->slabs.end);
    while (n_seen < most && spilling.n_left && cache->n_in_vain < table->slabs.end &&
           !spill_is_behind(cache->spill, BACKLOG_UPKEEP)) {
        size_t n_changed = spilling.n_changed;
        uint32_t n_places = move_hand(table, &spilling);
        n_seen += n_places;
        cache->n_in_vain = spilling.n_changed > n_changed ? 0 : cache->n_in_vain + n_places;
    }
    table->n_calls--;
    return spilling.n_changed || cache->n_in_vain < table->slabs.end;
}

/* Moves the stripe's hand on to its next place, and returns false if it has none. */
static bool move_stripes_hand(PsTable *table, unsigned stripe)
{
    uint32_t *hand = &table->stripes[stripe].hand, end = table->slabs.end;
    uint32_t run_end = *hand ? slabs_run_end(&table->slabs, *hand) : 0;
    if (++*hand < run_end)
        return true;
    for (unsigned n_laps = 0; n_laps < 2; n_laps++, *hand = 1)
        for (; *hand < end; *hand = slabs_run_end(&table->slabs, *hand))
            if (slabs_stripe_of(&table->slabs, *hand) == stripe)
                return true;
    *hand = 0;
    return false;
}

/* The number of the least used among the stripe's next idle rows, or 0. */
static uint32_t choose_in_stripe(PsTable *table, unsigned stripe, const PsSpilling *spilling, PsMoment now)
{
    uint32_t chosen = 0, least = UINT32_MAX, n_left = MIN(MAX_PASSED, table->slabs.end / (N_STRIPES / 2) + 2);
    for (unsigned n_seen = 0;
         n_left-- && n_seen < N_CANDIDATES && least > 1 && move_stripes_hand(table, stripe);) {
        PsRow *row = table_row(table, table->stripes[stripe].hand);
        if (!is_idle(spilling, row, now))
            continue;
        n_seen++;
        uint32_t worth = row_cache_mark(row)->is_expected ? MAX_USES + 1 : row_cache_mark(row)->n_uses;
        chosen = worth < least ? table->stripes[stripe].hand : chosen;
        least = MIN(worth, least);
    }
    return chosen;
}

void table_vacate_place(PsTable *table, unsigned number_of_stripe)
{
    PsCache *cache = table->cache;
    PsStripe *stripe = &table->stripes[number_of_stripe];
    PsSpilling spilling = {.oldest_guard = cache->oldest_guard};
    PsMoment now = table_now(table);
    if (table->n_places < cache->capacity || stripe->vain_under == conditions_of(&spilling, now))
        return;
    if (spill_is_behind(cache->spill, BACKLOG_UPKEEP))
        routine_request(&cache->upkeep);
    if (spill_is_behind(cache->spill, BACKLOG_STRIPES))
        return;
    uint32_t number = choose_in_stripe(table, number_of_stripe, &spilling, now);
    if (number)
        table_spill_row(table, number, table_row(table, number), now);
    else
        stripe->vain_under = conditions_of(&spilling, now);
}

/* ---- The log ---- */

/* Returns whether it has compacted a chunk. One that cannot be read has been logged, and stays. */
static bool compact(PsTable *table)
{
    PsSpill *spill = table->cache->spill;
    uint32_t location = 0;
    return !spill_is_behind(spill, BACKLOG_COMPACTION) && spill_choose_victim(spill, &location) &&
           table_visit_chunk(table, &(uint32_t){COLD | location}, NULL, table_compact_row, NULL,
                             &(PsError){0}) == PS_OK;
}

/* Takes a purge one chunk further, and returns whether there is more to do. A chunk that cannot be read has
 * been logged. */
static bool purge(PsTable *table)
{
    PsCache *cache = table->cache;
    if (atomic_exchange(&cache->is_purge_due, false)) {
        spill_seal(cache->spill);
        cache->next_purged = COLD;
    }
    if (!cache->next_purged || spill_is_behind(cache->spill, BACKLOG_COMPACTION))
        return false;
    table_purge_chunk(table, &cache->next_purged, NULL, &(PsError){0});
    if (!cache->next_purged)
        spill_trim(cache->spill, true, &(PsError){0});
    return cache->next_purged;
}

/* A full directory is no failure while any table may yet free some of it. Returns whether it is waiting for
 * that. */
static bool flush(PsCache *cache, bool has_compacted, PsError *failure)
{
    if (spill_flush(cache->spill, failure) != PS_EXHAUSTED || has_compacted)
        cache->n_full_turns = 0;
    if (failure->status != PS_EXHAUSTED || cache->n_full_turns == MAX_FULL_TURNS)
        return false;
    if (!cache->n_full_turns++)
        wait_queue_wake(&cache->directory->compactors);
    if (!has_compacted)
        g_usleep(FULL_REST);
    *failure = (PsError){0};
    return true;
}

bool table_run_upkeep(void *object)
{
    PsTable *table = object;
    PsCache *cache = table->cache;
    waiter_cancel(&cache->waiter);
    bool may_move = tracker_await_write(table->tracker, &cache->waiter) == PS_OK;
    bool has_more = may_move && table_run_sweeper(table);
    has_more |= may_move && make_room(table);
    has_more |= may_move && purge(table);
    /* Room is offered only after compaction has had its share, or the file would outgrow it. */
    bool has_compacted = false;
    for (unsigned i = 0; may_move && i < 8 && compact(table); i++)
        has_compacted = true;

    bool was_behind = spill_is_behind(cache->spill, BACKLOG_UPKEEP);
    PsError failure = {0};
    has_more |= flush(cache, has_compacted, &failure);
    has_more |= has_compacted || (was_behind && !spill_is_behind(cache->spill, BACKLOG_UPKEEP));
    spill_trim(cache->spill, false, &(PsError){0});
    table_offer_room(table, &failure);

    wait_queue_add(&cache->directory->compactors, &cache->waiter, 0);
    clock_await(cache->directory->clock, SECOND, &cache->waiter);
    return has_more;
}

/* ---- For a cache that becomes smaller ---- */

PsStatus table_spill_idle_rows(PsTable *table, const PsHandover *handover, PsError *error)
{
    PsCache *cache = table->cache;
    PsSpilling spilling = {.spills_all = true, .n_left = UINT64_MAX};
    /* A fetch's guard may be as old as all the rows' marks. Its call takes a new one. */
    cache_advance_clock(cache);
    cache_drop_fetches(cache);
    for (cache->hand = 0; cache->hand < table->slabs.end;) {
        spilling.oldest_guard = cache_advance_clock(cache);
        move_hand(table, &spilling);
        TRY(spill_flush(cache->spill, error));
        TRY(handover_go_on(handover, error));
    }
    return PS_OK;
}

void table_empty_cache(PsTable *table)
{
    PsCache *cache = table->cache;
    PsSpilling spilling = {.oldest_guard = cache->clock + 1, .spills_all = true, .n_left = UINT64_MAX};
    for (cache->hand = 0; cache->hand < table->slabs.end;)
        move_hand(table, &spilling);
    table_free_places(table);
}
