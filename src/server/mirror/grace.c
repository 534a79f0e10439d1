#include "server/mirror/grace.h"

PsReadSection *grace_begin_section(PsGrace *grace)
{
    static atomic_uint n_threads;
    static _Thread_local unsigned number;
    number = number ?: ++n_threads;
    PsReadSection *section = &grace->slots[number % N_GRACE_SLOTS].n_readers[grace->phase & 1];
    (*section)++;
    return section;
}

/* A reader may have read the phase long before it counts itself, so both counts have to empty. Each does so
 * while new readers take the other. */
void grace_await(PsGrace *grace)
{
    for (int round = 0; round < 2; round++) {
        unsigned old = grace->phase++ & 1;
        for (size_t i = 0; i < N_GRACE_SLOTS; i++)
            while (grace->slots[i].n_readers[old])
                g_usleep(20);
    }
}
