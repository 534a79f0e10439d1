/* The server's memory budget. Whoever holds memory on a client's behalf holds a *charge* for it, and
 * releasing the charge refunds it. Budgets and charges may be used from any thread.
 *
 * Each charge has a class. No class has memory reserved for it, so any may use all that the others leave.
 * What checkpoints and subscribers' cuts hold is left out when a call asks for room, so they never make a
 * call fail. Writes wait for a checkpoint instead, in budget_await_write(). */
#pragma once

#include "common/base/pages.h"
#include "server/base/waiting.h"

#define MALLOC_OVERHEAD ((size_t)16) /* to charge with each small allocation */

typedef enum {
    MEMORY_MODEL,     /* values, optimizer states, indexes and definitions */
    MEMORY_GRADIENTS, /* that wait for a sync step */
    MEMORY_CLIENTS,   /* sessions, receipts, parked calls and mail */
    /* The following are held only for a while, by the server's own choice, and are charged by force. */
    MEMORY_DELAYED,       /* parked calls that wait only for the server (frontend/parking.h) */
    MEMORY_MANIFESTS,     /* descriptions of variables, and buffers, while a checkpoint is written or read */
    MEMORY_COPIES,        /* of values that were overwritten before a snapshot had saved them */
    MEMORY_SUBSCRIPTIONS, /* subscribers' cuts, with such copies for them */
    MEMORY_STANDBY,       /* a standby's cuts, on both sides, and the images that it keeps */
    N_MEMORY_CLASSES,
} PsMemoryClass;

typedef struct {
    size_t limit;
    atomic_size_t admitted; /* the sum of the classes before MEMORY_DELAYED */
    atomic_size_t by_class[N_MEMORY_CLASSES];
    _Atomic uint64_t n_bytes_copied, n_writes_delayed; /* since the start */
    pthread_mutex_t lock;                              /* orders waiting for copies against their refunds */
    PsWaitQueue writers;
} PsBudget;

typedef struct {
    PsBudget *budget;
    PsMemoryClass memory_class;
    atomic_size_t bytes;
} PsCharge;

#define CHARGE(on, in) ((PsCharge){.budget = (on), .memory_class = (in)})

/* By all classes. */
size_t budget_used(const PsBudget *budget);
/* Fails, as charge_add() would, unless `bytes` more fit. */
PsStatus budget_check(const PsBudget *budget, size_t bytes, PsError *error);

/* Whether a write may go ahead, while snapshots hold copies. One that `copies` more waits while they have
 * half of the memory that is otherwise free. The other half is for rows and variables that are added
 * meanwhile, and when that is spent too, the writes that may add rows wait as well. Copies always drain, so
 * no such wait depends on a client. */
bool budget_allows_write(const PsBudget *budget, bool copies);
/* PS_PENDING unless budget_allows_write(). The waiter is then woken exactly once. */
PsStatus budget_await_write(PsBudget *budget, bool copies, PsWaiter *waiter);

/* What new rows leave free, so that a full server still serves its clients. */
static inline size_t budget_reserve(const PsBudget *budget)
{
    return MIN(budget->limit / 32, 256 * MIB);
}

/* Whether subscribers may be left more copies. They get a quarter of the memory that is otherwise free, and
 * no write waits for them. */
bool budget_allows_subscription_copies(const PsBudget *budget);

/* Before up to `bytes` are charged in one piece: PS_PENDING while copies lie in the memory that they need. */
PsStatus budget_await_room(PsBudget *budget, size_t bytes, PsWaiter *waiter);

PsStatus charge_add(PsCharge *charge, size_t bytes, PsError *error);
/* For memory that was promised earlier and can no longer be refused. */
void charge_force(PsCharge *charge, size_t bytes);
void charge_refund(PsCharge *charge, size_t bytes);
void charge_release(PsCharge *charge);
