/* The rows of a table that one shard holds, with their optimizer state. Any thread may call anything.
 *
 * A row takes memory once it is written. Until then it reads as its initial value, so reads change nothing.
 * The ids of one call should be distinct: a repeated one is visited twice. */
#pragma once

#include "server/store/initializer.h"
#include "server/store/journal.h"
#include "server/store/optimizer.h"

typedef struct PsTable PsTable;

/* The tracker and the initializer must outlive the table. Free it also after a failure. */
PsStatus table_new(PsTracker *tracker, const PsInitializer *initializer, PsBudget *budget, PsTable **tablep,
                   PsError *error);
void table_free(PsTable *table);
/* Frees the rows early. Nothing may touch them any more. */
void table_discard(PsTable *table);

uint64_t table_n_rows(const PsTable *table);
uint64_t table_bytes(const PsTable *table);

/* Makes the index of a new table large enough at once, before any other thread has it. */
PsStatus table_expect(PsTable *table, uint64_t n_rows, PsError *error);

void table_read(PsTable *table, const int64_t *ids, size_t n_ids, float *rows);

/* Fails if the rows that these ids lack would not fit the budget. The writes below do not ask again, so that
 * a batch or a step is never cut in half; they fail only if the system has no memory. */
PsStatus table_check_room(PsTable *table, const int64_t *ids, size_t n_ids, PsError *error);
/* Overwrites what the batch gives. */
PsStatus table_write(PsTable *table, const PsBatch *batch, PsError *error);
PsStatus table_update(PsTable *table, const int64_t *ids, size_t n_ids, const float *gradients,
                      PsUpdater *updater, PsError *error);

/* Takes a snapshot some rows further: see tracker_visit(). Returns false at the end. */
bool table_walk(PsTable *table, PsBatch *batch);
/* Adds some rows to the batch. Begin at position 0; the result is the next position, or 0 at the end. */
uint32_t table_scan(PsTable *table, uint32_t position, PsBatch *batch);
