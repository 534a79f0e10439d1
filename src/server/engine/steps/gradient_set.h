/* The gradients that one trainer has sent for one sync step. The trainer fills the set, and hands it to the
 * run with its step. One thread at a time uses it.
 *
 * A standby gets each block and each batch of rows once, as it came, and adds them up in the same order if it
 * takes over. When a trainer has sent the same values' gradients several times, the standby gets their sums
 * in their place. */
#pragma once

#include "server/store/gradient.h"

typedef struct {
    GPtrArray *gradients;  /* of PsGradient */
    PsItem item;           /* once it has any */
    uint64_t session;      /* the id of its trainer's */
    size_t cost;           /* the sum of the gradients', as of gradient_set_close() */
    atomic_size_t n_noted; /* the bytes of additions that a standby has */
} PsGradientSet;

/* `size` is how many it is likely to get. */
PsGradientSet *gradient_set_new(size_t size, uint64_t session);
void gradient_set_free(PsGradientSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsGradientSet, gradient_set_free)

/* Empties the gradient, and takes a reference to it. */
void gradient_set_add(PsGradientSet *set, PsItems *items, PsGradient *gradient);
/* These values have been added to its gradient for the part with this serial. */
void gradient_set_note(PsGradientSet *set, uint64_t serial, const PsSelection *selection,
                       const float *values);
/* Nothing more is added. */
void gradient_set_close(PsGradientSet *set);

/* ---- At a takeover ---- */

/* An empty set, which is known as that of the item with this id, if there is one. */
PsGradientSet *gradient_set_expect(PsReplica *replica, uint64_t id, uint64_t session);
/* The id that the session of this item had. */
uint64_t gradient_set_session_of(const PsItemCopy *copy);
/* Fills the set that was expected for this item. `buffers` maps parts to gradients that it is to use. */
PsStatus gradient_set_load(const PsItemCopy *copy, PsItems *items, GHashTable *buffers, PsError *error);
