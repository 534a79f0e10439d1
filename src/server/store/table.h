/* The rows of a table that one shard holds, with their optimizer state. Any thread may call anything.
 *
 * A row takes memory once it is written. Until then it reads as its initial value, so reads change nothing.
 * The ids of one call should be distinct: a repeated one is visited twice. */
#pragma once

#include "server/store/budget.h"
#include "server/store/initializer.h"
#include "server/store/optimizer.h"

typedef struct PsTable PsTable;

/* The initializer must outlive the table. */
PsStatus table_new(size_t width, const PsInitializer *initializer, size_t n_planes, PsBudget *budget,
                   PsTable **tablep, PsError *error);
void table_free(PsTable *table);

uint64_t table_n_rows(const PsTable *table);
uint64_t table_bytes(const PsTable *table);

void table_read(PsTable *table, const int64_t *ids, size_t n_ids, float *rows);

/* Fails if the rows that these ids lack would not fit the budget. The writes below do not ask again, so that
 * a batch or a step is never cut in half; they fail only if the system has no memory. */
PsStatus table_check_room(PsTable *table, const int64_t *ids, size_t n_ids, PsError *error);
PsStatus table_write(PsTable *table, const int64_t *ids, size_t n_ids, const float *rows, PsError *error);
PsStatus table_update(PsTable *table, const int64_t *ids, size_t n_ids, const float *gradients,
                      PsUpdater *updater, PsError *error);
