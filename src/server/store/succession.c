#include "server/store/succession.h"

PsSuccession *succession_new(PsPart *old, PsPart *part)
{
    PsSuccession *succession = g_new(PsSuccession, 1);
    *succession = (PsSuccession){
        .old = part_ref(old),
        .part = part,
        .handover = handover_plan(&part->tracker, &part->optimizer, &old->tracker, &old->optimizer),
    };
    part->serial = old->serial;
    return succession;
}

void succession_free(PsSuccession *succession)
{
    part_unref(succession->old);
    part_unref(succession->part);
    g_free(succession);
}

void succession_begin(PsSuccession *succession)
{
    part_close_to_writers(succession->old);
}

PsStatus succession_prepare(PsSuccession *succession, const atomic_bool *is_given_up, PsError *error)
{
    PsPart *part = succession->part;
    succession->handover.is_given_up = is_given_up;
    TRY(part->ops->prepare(part->storage, succession->old->storage, &succession->handover, error));
    return handover_go_on(&succession->handover, error);
}

void succession_give_up(PsSuccession *succession)
{
    part_reopen(succession->old);
}

void succession_commit(PsSuccession *succession)
{
    PsPart *part = succession->part, *old = succession->old;
    part_close(old);
    if (part->ops->inherit)
        part->ops->inherit(part->storage, old->storage, &succession->handover);
    if (!succession->handover.moves)
        return;
    part->storage = atomic_exchange(&old->storage, part->storage);
    part->first_cut = old->first_cut; /* the next checkpoint needs only the rows that have changed */
}

void succession_publish(PsSuccession *succession)
{
    succession->old->successor = part_ref(succession->part);
}

void succession_finish(PsSuccession *succession)
{
    succession->old->ops->discard(succession->old->storage);
}
