/* Where a shard's tables keep their cold rows, and what those tables share: the limit on their space, and the
 * threads that wait for that disk. The engine owns it. Any thread. */
#pragma once

#include "common/base/error.h"
#include "server/base/clock.h"
#include "server/base/thread_pool.h"

typedef struct {
    char *path; /* NULL if psd has none */
    uint64_t limit;
    PsThreadPool *pool; /* its tasks never wait for each other */
    PsClock *clock;     /* it must run while any thread waits for room in a cache */

    _Atomic uint64_t n_bytes;  /* that the files have */
    _Atomic uint64_t n_needed; /* that they would have with all rows cold, and no dead records */
    _Atomic uint64_t n_faults; /* reads and writes that have failed, and rows that were found damaged */
    _Atomic PsTime quiet_until;
    PsWaitQueue compactors; /* are woken when a table finds no space */
} PsSpillDirectory;

/* Makes the directory if it is missing, and checks that it suits. A `*limitp` of 0 becomes most of the disk's
 * free space. It logs what it has found. */
PsStatus spill_directory_check(const char *path, uint64_t *limitp, PsError *error);

void spill_directory_init(PsSpillDirectory *directory, const char *path, uint64_t limit, PsClock *clock);
/* After all its tables. It accepts one that is all zeros. */
void spill_directory_clear(PsSpillDirectory *directory);

/* A file for direct I/O. It has no name, so it goes with the process however that ends. */
PsStatus spill_directory_open(const PsSpillDirectory *directory, int *fdp, PsError *error);

/* How many more bytes of new rows it takes. Some room is left for dead records, without which no row could be
 * written again. A load may use a part of that, so that the checkpoint of a full server loads. */
uint64_t spill_directory_room(const PsSpillDirectory *directory, bool is_load);
/* Fails unless spill_directory_room() is at least `n_bytes`. */
PsStatus spill_directory_check_room(const PsSpillDirectory *directory, uint64_t n_bytes, bool is_load,
                                    PsError *error);
/* For a file that is about to grow. */
PsStatus spill_directory_take_space(PsSpillDirectory *directory, uint64_t n_bytes, PsError *error);
/* How many times the size of its live records a file may have. It falls as the limit comes near. */
double spill_directory_slack(const PsSpillDirectory *directory);

/* Counts the fault, logs it unless another has just been logged, and returns its status. */
PsStatus spill_directory_note_fault(PsSpillDirectory *directory, const char *table, const PsError *fault);
