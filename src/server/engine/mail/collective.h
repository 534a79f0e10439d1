/* One all-reduce or broadcast: the trainers' shares, and what they come to. Its run owns it, and the job's
 * lock guards it. */
#pragma once

#include "common/wire/mail.h"
#include "server/base/replica.h"

typedef struct PsCollective PsCollective;

/* `key` is its owner's name for it, which it gives back when it is loaded at a takeover. */
PsCollective *collective_new(PsBudget *budget, PsItems *items, uint64_t key);
PsCollective *collective_load(PsBudget *budget, PsItems *items, const PsItemCopy *copy, uint64_t *keyp);
void collective_free(PsCollective *collective);

/* `values` is NULL in a broadcast, but for the root's. What goes wrong here fails all trainers alike. */
void collective_add(PsCollective *collective, uint32_t rank, const PsTerms *terms, const void *values);
/* Once no more shares can come. `*sizep` is set to the size of the values. */
PsStatus collective_read(PsCollective *collective, uint32_t rank, void *values, size_t *sizep,
                         PsError *error);
/* A trainer has left. Its share stays only if the round has `passed`. */
void collective_forget(PsCollective *collective, uint32_t rank, bool passed);
/* For a round of a join, as it passes: adds a share that says "there is news". */
void collective_add_news(PsCollective *collective);
/* Whether all who brought a share have read the result. */
bool collective_is_spent(const PsCollective *collective);
