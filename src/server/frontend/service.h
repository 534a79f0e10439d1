/* The engine with all that its front ends remember: everything of a server but its sockets and its clock. */
#pragma once

#include "server/frontend/frames/client_table.h"
#include "server/frontend/paddle/phases.h"
#include "server/frontend/ring_budget.h"
#include "server/frontend/unary/outcomes.h"
#include "server/frontend/unary/unary_sessions.h"

#define TICK (100 * MILLISECOND)

typedef struct {
    PsEngine *engine;
    PsClientTable *clients;
    PsSeats *seats;
    PsOutcomes *outcomes;
    unsigned n_threads; /* of each server; set by whoever gives it sockets */
    PsPaddle *paddle;   /* likewise; NULL unless Paddle's trainers are served */
    PsRingBudget ring_budget;
    atomic_size_t unsent_bytes; /* that frames waiting to leave over gRPC held at the last tick */
} PsService;

PsService *service_new(PsShard shard, size_t memory);
/* After all connections and calls. */
void service_free(PsService *service);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsService, service_free)

/* Call it every TICK. A longer gap means that the server itself stood still, and is held against no lease. */
void service_tick(PsService *service, PsTime elapsed);
/* Makes every call that waits try again. Only the thread that ticks may call this. */
void service_wake_all(PsService *service);
/* The steps of a stop (engine/stop.h), for that thread. Between these two, drain_check() says when. */
void service_begin_drain(PsService *service);
void service_end_drain(PsService *service);
/* Saves every job, once no operation is running, and answers those who asked for the stop. */
PsStatus service_save(PsService *service, PsError *error);
/* After that, again and again: returns whether the stop is called off. */
bool service_resume(PsService *service);

/* As engine_outcome(), once the trainers have also hung up, since they may read the model after completing.
 */
PsStatus service_outcome(PsService *service, PsError *error);
