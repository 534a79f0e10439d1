#include "simulation/world.h"

#include <stdio.h>

#include "common/base/id_map.h"
#include "common/wire/placement.h"

typedef struct {
    PsTime time;
    uint64_t number;
    PsAction action;
    void *object;
} PsEvent;

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags); // NOLINT

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags) // NOLINT
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)g_random_int();
    return (ssize_t)size;
}

void world_init(PsWorld *world, uint32_t seed, bool traced)
{
    id_map_salt();           /* it is drawn once, which must not happen in a schedule */
    g_random_set_seed(seed); /* the identities of clients, jobs and starts */
    *world = (PsWorld){
        .dice = g_rand_new_with_seed(seed),
        .events = g_sequence_new(g_free),
        .memory = g_ptr_array_new_with_free_func(g_free),
        .traced = traced,
    };
}

void world_clear(PsWorld *world)
{
    g_rand_free(world->dice);
    g_sequence_free(world->events);
    g_ptr_array_unref(world->memory);
    g_free(world->failure);
}

void *world_allocate(PsWorld *world, size_t size)
{
    void *memory = g_malloc0(size);
    g_ptr_array_add(world->memory, memory);
    return memory;
}

static int compare_events(const void *a, const void *b, void *unused)
{
    const PsEvent *left = a, *right = b;
    if (left->time != right->time)
        return left->time < right->time ? -1 : 1;
    return (left->number > right->number) - (left->number < right->number);
}

void world_at(PsWorld *world, PsTime time, PsAction action, void *object)
{
    PsEvent event = {MAX(time, world->now), world->n_made++, action, object};
    g_sequence_insert_sorted(world->events, g_memdup2(&event, sizeof event), compare_events, NULL);
}

bool world_fire(PsWorld *world)
{
    GSequenceIter *first = g_sequence_get_begin_iter(world->events);
    if (g_sequence_iter_is_end(first))
        return false;
    PsEvent event = *(PsEvent *)g_sequence_get(first);
    g_sequence_remove(first);
    world->now = event.time;
    world->n_fired++;
    world->digest = hash_mix(hash_mix(world->digest + (uint64_t)event.time) + event.number);
    event.action(event.object);
    return true;
}

int64_t world_between(PsWorld *world, int64_t low, int64_t high)
{
    return low + g_rand_int_range(world->dice, 0, (gint32)(high - low + 1));
}

bool world_chance(PsWorld *world, unsigned percent)
{
    return world_between(world, 0, 99) < percent;
}

void world_trace(PsWorld *world, const char *format, ...)
{
    if (!world->traced)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    printf("%11.6f  %s\n", time_to_seconds(world->now), line);
}

void world_fail(PsWorld *world, const char *format, ...)
{
    if (world->failure)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *what = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    world->failure = g_strdup_printf("at %.6f s: %s", time_to_seconds(world->now), what);
    world_trace(world, "FAILED: %s", what);
    world->traced = false;
}
