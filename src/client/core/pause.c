#include "client/core/pause.h"

#include "common/wire/message.h"

static void tell_shard(PsSchedule *schedule, uint32_t shard, Ps__V1__Pause pause)
{
    PsLink *link = &schedule->links[shard];
    bool is_new = link->paused.drain != link->drain;
    pause.drain = link->drain;
    pause.waits &= is_new || !link->paused.waits; /* one that waits is enough */
    if (!link->drain || (!is_new && !pause.waits && link->paused.unanswered == pause.unanswered))
        return;
    link->paused.drain = pause.drain;
    link->paused.unanswered = pause.unanswered;
    link->paused.waits = pause.waits || (!is_new && link->paused.waits);
    PsCall *call = call_new_control(OP_PAUSE, shard, shard + 1, &pause);
    call->loose = call->probed = call->reported = call->stubborn = true;
    call->deadline = NEVER;
    schedule_submit(schedule, call);
}

void pause_tell(PsSchedule *schedule)
{
    Ps__V1__Pause pause = PS__V1__PAUSE__INIT;
    pause.step = schedule->step;
    pause.unanswered = INT64_MAX;
    QUEUE_EACH (node, &schedule->ordered) {
        const PsCall *call = node->data;
        pause.waits |= call->state != CALL_RELEASED;
        if (call->state == CALL_RELEASED &&
            (call->op == OP_STEP || (ops[call->op].on_variable && !ops[call->op].reads)))
            pause.unanswered = MIN(pause.unanswered, call->step);
    }
    for (uint32_t shard = 0; shard < schedule->n_shards; shard++)
        tell_shard(schedule, shard, pause);
}
