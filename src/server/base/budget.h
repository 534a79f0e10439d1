/* The server's memory budget. Whoever holds memory on a client's behalf holds a *charge* for it, and
 * releasing the charge refunds it. Budgets and charges may be used from any thread.
 *
 * Each charge has a class. No class has memory reserved for it, so any may use all that the others leave.
 * What a checkpoint holds while it is written is left out when a call asks for room, so a checkpoint never
 * makes a call fail. Writes wait for it instead: see store/copy_on_write.h. */
#pragma once

#include "common/base/pages.h"

typedef enum {
    MEMORY_MODEL,     /* values, optimizer states, indexes and definitions */
    MEMORY_GRADIENTS, /* that wait for a sync step */
    MEMORY_CLIENTS,   /* sessions, receipts, parked calls and mail */
    /* These two belong to checkpoints. They are charged by force. */
    MEMORY_MANIFESTS, /* descriptions of variables, and buffers, while a checkpoint is written or read */
    MEMORY_COPIES,    /* of values that were overwritten before a snapshot had saved them */
    N_MEMORY_CLASSES,
} PsMemoryClass;

typedef struct {
    size_t limit;
    atomic_size_t admitted; /* the sum of the classes that do not belong to checkpoints */
    atomic_size_t by_class[N_MEMORY_CLASSES];
} PsBudget;

typedef struct {
    PsBudget *budget;
    PsMemoryClass memory_class;
    atomic_size_t bytes;
} PsCharge;

#define CHARGE(on, in) ((PsCharge){.budget = (on), .memory_class = (in)})

/* By all classes. */
size_t budget_used(const PsBudget *budget);
/* Fails, as charge_add() would, unless so many more bytes fit. */
PsStatus budget_check(const PsBudget *budget, size_t bytes, PsError *error);

PsStatus charge_add(PsCharge *charge, size_t bytes, PsError *error);
/* For memory that was promised earlier and can no longer be refused. */
void charge_force(PsCharge *charge, size_t bytes);
void charge_refund(PsCharge *charge, size_t bytes);
void charge_release(PsCharge *charge);
