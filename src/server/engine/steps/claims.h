/* Who has overwritten what since the last step or barrier of a sync run, so that the lowest rank wins whoever
 * comes first. Its job owns it and locks it. */
#pragma once

#include "common/base/id_map.h"
#include "server/base/replica.h"

typedef struct {
    PsCharge charge;
    PsItems *items;
    GHashTable *scopes;
} PsClaims;

/* The claims on one thing's units: a part's blocks or rows, or an optimizer's settings. */
typedef struct {
    PsIdMap units;
    uint32_t *ranks; /* by the number of the unit */
    uint64_t key;
    PsItem item;
} PsClaimScope;

void claims_init(PsClaims *claims, PsBudget *budget, PsItems *items);
void claims_empty(PsClaims *claims);
void claims_clear(PsClaims *claims);

/* At a takeover, after the catalog. */
PsStatus claims_load(PsClaims *claims, PsReplica *replica, PsError *error);
/* Finds the scope of the part with this serial, or of its settings, with room for `n_more` claims. */
PsStatus claims_open(PsClaims *claims, uint64_t serial, bool tunes, size_t n_more, PsClaimScope **scopep,
                     PsError *error);
/* Returns whether `rank` may overwrite the unit. Anybody may if `scope` is NULL. */
bool claims_win(PsClaimScope *scope, int64_t unit, uint32_t rank);
