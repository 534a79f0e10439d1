/* What the trainers asked for and were told, held against what the shards contain.
 *
 * Every variable has the optimizer `add`, and every send adds 1 to a *cell* of its own: one element of the
 * dense variable, or one column in each of a table's rows, of which every shard holds one. So a value says
 * how often that very send was applied there, and a read says exactly which sends it has seen. */
#pragma once

#include "simulation/network.h"

#define N_CELLS 128
typedef unsigned __int128 PsCells; /* a set of them */

enum {
    DENSE,
    TABLE,
    ON_ARRIVAL,
    N_VARIABLES
};
extern const char *const variable_names[N_VARIABLES];

/* A trainer's time in a run, from joining to leaving. */
typedef struct {
    const PsProcess *process;
    unsigned n_starts[MAX_SIMULATED_SHARDS]; /* when it had joined */
    int64_t steps, barriers;                 /* behind it, by its own count */
    int64_t barrier_called;
    PsCells sent[N_VARIABLES];
    struct PsStepSends *batch;
} PsTenure;

/* A sync trainer's gradients for one step. */
typedef struct PsStepSends {
    const PsTenure *tenure;
    PsCells cells[N_VARIABLES];
    bool closed;      /* by a step */
    bool spoiled;     /* that step skips it, or one of its sends failed */
    bool is_in_doubt; /* a send failed after the step had left, so it is applied whole or skipped whole */
    int64_t step;     /* its number, once that has been acknowledged */
    uint64_t runs[MAX_SIMULATED_SHARDS];
} PsStepSends;

/* What is known of one call. */
typedef struct {
    PsTenure *tenure;
    PsOp op;
    int variable, cell;
    PsTime deadline;
    bool hasty, cancelled;
    PsFuture *future;
    float values[MAX_SIMULATED_SHARDS * N_CELLS];

    PsStepSends *batch;
    int64_t steps; /* behind its trainer */
    unsigned n_starts[MAX_SIMULATED_SHARDS];
    PsCells own, applied[MAX_SIMULATED_SHARDS]; /* when it was made */
    bool completed;
    PsStatus status;
} PsNote;

/* A shard, as of the last event. */
typedef struct {
    float values[N_VARIABLES][N_CELLS];
    PsCells applied[N_VARIABLES];
    int64_t step;
    int64_t read_through; /* a read here was promised the gradients of so many steps */
    bool emptied;         /* it restarted beside a trained shard */
} PsShardView;

typedef struct {
    uint64_t sends, reads, timeouts, cancels, dropped_batches, lost, expelled, restarted;
} PsLedgerCounts;

typedef struct {
    PsWorld *world;
    const PsPlan *plan;
    PsNetwork *network;
    int64_t ids[MAX_SIMULATED_SHARDS]; /* of the row on each shard */
    uint32_t dense_shard;

    GPtrArray *tenures, *batches, *calls, *outstanding;
    PsNote *sends[N_VARIABLES][N_CELLS];
    int n_sends[N_VARIABLES];
    PsCells acknowledged[N_VARIABLES];
    PsShardView shards[MAX_SIMULATED_SHARDS];
    bool restarted;
    PsLedgerCounts counts;
} PsLedger;

void ledger_init(PsLedger *ledger, PsNetwork *network);
void ledger_clear(PsLedger *ledger);

PsTenure *ledger_join(PsLedger *ledger, const PsProcess *process, int64_t steps);
/* Enters a call that is about to be made, and fills a send's values. NULL if the cells have run out. */
PsNote *ledger_open(PsLedger *ledger, PsTenure *tenure, PsOp op, int variable, bool skip);
/* `steps` is the number that the library gave the call. */
void ledger_complete(PsLedger *ledger, PsNote *call, int64_t steps, PsStatus status, const char *message);
/* Fails unless something in the schedule accounts for the status. */
void ledger_explain(PsLedger *ledger, const PsProcess *process, PsStatus status, const char *message);
void ledger_restart(PsLedger *ledger, uint32_t shard);

/* After every event. */
void ledger_check(PsLedger *ledger);
/* After the last. */
void ledger_close(PsLedger *ledger);
