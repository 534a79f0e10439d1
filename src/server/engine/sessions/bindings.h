/* The variables that a session has opened, by the numbers that its client has chosen for them. The session
 * owns it. */
#pragma once

#include "server/store/gradient.h"

typedef struct PsBindings PsBindings;

typedef struct {
    PsPart *part;
    PsGradient *gradient; /* of a sync trainer, unless the part has no optimizer or applies on arrival */
    uint64_t batch;       /* for trainer_enlist(): the step's batch in which `gradient` was last added to */
    bool is_filling;      /* this session has declared it, and is still writing its first values */
    uint32_t refused;     /* a bit for each lane whose last write failed */
    bool had_optimizer, was_on_arrival; /* as the client knows the part, which may have been replaced since */
    bool is_inherited;                  /* from another primary, whose rows lay in another order */
    size_t stale_width; /* 0, or the width of the client's buffers if the table no longer has it */
} PsBinding;

PsBindings *bindings_new(PsBudget *budget);
void bindings_free(PsBindings *bindings);
void bindings_empty(PsBindings *bindings);

/* Makes room for this number, which moves the other bindings. */
PsStatus bindings_reserve(PsBindings *bindings, uint32_t number, PsError *error);
/* NULL if there is no room for it. Its part may be NULL. */
PsBinding *bindings_at(const PsBindings *bindings, uint32_t number);

/* In these two, `is_sync` says that the session is a sync trainer's, and so needs room for its gradient. */

PsStatus binding_bind(PsBinding *binding, PsPart *part, bool is_sync, PsError *error);
/* The client's handle of this number has that width, or 0 if it has none. */
void binding_expect_width(PsBinding *binding, size_t width);
/* Fails unless the number is bound. It follows a part that has been replaced, and is PS_CONFLICT if the table
 * has got another width. */
PsStatus bindings_find(PsBindings *bindings, uint32_t number, bool is_sync, PsBinding **bindingp,
                       PsError *error);
/* Fails if the client would mistake what becomes of a gradient, since it has not seen an alteration. */
PsStatus binding_check_gradient(const PsBinding *binding, bool is_sync, PsError *error);
void binding_clear(PsBinding *binding);

/* One above the highest number for which there is room. */
uint32_t bindings_count(const PsBindings *bindings);

/* A new table of the bound variables' names, each with its number plus 1. */
GHashTable *bindings_numbers(const PsBindings *bindings);

/* ---- For a standby ---- */

void binding_save(const PsBinding *binding, PsImage *image);
/* It stays unbound if its variable is no longer in the catalog. */
PsStatus bindings_load(PsBindings *bindings, uint32_t number, PsImage image, PsReplica *replica, bool is_sync,
                       PsError *error);

/* The variable that an opening waits for somebody else to fill, or NULL. */
const char *bindings_awaited(const PsBindings *bindings);
void bindings_set_awaited(PsBindings *bindings, const char *name);
