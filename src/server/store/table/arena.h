/* Zeroed memory for the segments of one table's index. Large pieces are cut from shared *extents*, so that
 * they lie on huge pages together. An extent goes back to the system with its last piece, and all its pieces
 * are charged until then. Small pieces come from malloc. Any thread. */
#pragma once

#include "server/base/budget.h"

typedef struct {
    PsCharge *charge;
    pthread_mutex_t lock;  /* guards what follows, and how much of the open extent is used */
    struct PsExtent *open; /* where the next piece is cut; the arena holds a reference to it */
    size_t charged_ahead;
} PsArena;

#define ARENA_INIT(on) ((PsArena){.charge = (on), .lock = PTHREAD_MUTEX_INITIALIZER})

/* Returns NULL if the system has no memory. The piece comes from malloc unless it is `one_of_many`, since a
 * few pieces would leave most of an extent unused. */
void *arena_take(PsArena *arena, size_t size, bool one_of_many);
/* `size` is what was taken. Accepts NULL. */
void arena_give(PsArena *arena, void *piece, size_t size);
void arena_clear(PsArena *arena);

/* Call it after indexes may have grown, with no stripe locked. The pieces that they have outgrown stay
 * resident in malloc's heap, so this function trims the heap whenever all arenas together have freed some MiB
 * there.
 */
void arena_trim_heap(void);
