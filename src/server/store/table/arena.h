/* Zeroed memory for the segments of one table's index, on huge pages, where a lookup seldom misses the TLB.
 * Pieces are cut from a *region* one after the other, and a region goes when its last piece does. That wastes
 * little, because segments grow in about the same order each time. Any thread may use it. */
#pragma once

#include "server/base/budget.h"

typedef struct {
    pthread_mutex_t lock;
    struct PsRegion *open; /* it holds one count of its own on that */
} PsArena;

#define ARENA_INIT ((PsArena){PTHREAD_MUTEX_INITIALIZER})

/* NULL if the system has no memory. */
void *arena_take(PsArena *arena, size_t size);
/* Accepts NULL. */
void arena_give(void *piece);
void arena_clear(PsArena *arena);
