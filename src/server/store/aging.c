#include "server/store/aging.h"

#define PART_EFFORT 64 /* entering a part costs as much as so many rows */

bool aging_is_due(const PsAging *aging, const PsStore *store)
{
    PsEpoch now = store->epoch;
    return now > STAMP_AGE_KEPT && now - aging->began >= AGING_PERIOD && !aging->parts;
}

void aging_begin(PsAging *aging, const PsStore *store, GPtrArray *parts)
{
    *aging = (PsAging){.began = store->epoch, .parts = parts};
}

void aging_advance(PsAging *aging, size_t effort)
{
    for (size_t spent = 0; aging->parts && aging->parts->len && spent < effort;) {
        PsPart *part = part_latest(aging->parts->pdata[aging->parts->len - 1]);
        g_autoptr(PsEntered) entered =
            part_enter(part); /* its successor has its rows under the same numbers */
        if (!entered && !part_is_dropped(part))
            return;
        aging->position = entered ? part_age(entered, aging->position, effort) : 0;
        if (aging->position)
            return;
        spent += PART_EFFORT + part_stats(part).rows;
        g_clear_pointer(&entered, part_leave);
        g_ptr_array_set_size(aging->parts, (int)aging->parts->len - 1);
    }
    if (aging->parts && !aging->parts->len)
        aging_clear(aging);
}

void aging_clear(PsAging *aging)
{
    g_clear_pointer(&aging->parts, g_ptr_array_unref);
}
