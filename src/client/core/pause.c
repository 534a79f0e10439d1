#include "client/core/pause.h"

Ps__V1__Pause pause_summarize(const GQueue *ordered, int64_t step)
{
    Ps__V1__Pause pause = PS__V1__PAUSE__INIT;
    pause.step = step;
    pause.unanswered = INT64_MAX;
    QUEUE_EACH (node, ordered) {
        const PsCall *call = node->data;
        pause.waits |= call->state != CALL_RELEASED;
        if (call->state == CALL_RELEASED &&
            (call->op == OP_STEP || (ops[call->op].on_variable && !ops[call->op].reads)))
            pause.unanswered = MIN(pause.unanswered, call->step);
    }
    return pause;
}

PsCall *pause_new_notice(PsLink *link, Ps__V1__Pause pause)
{
    bool is_new = link->paused.drain != link->drain;
    pause.drain = link->drain;
    pause.waits &= is_new || !link->paused.waits; /* each drain needs only one notice with `waits` */
    if (!link->drain || (!is_new && !pause.waits && link->paused.unanswered == pause.unanswered))
        return NULL;
    link->paused.drain = pause.drain;
    link->paused.unanswered = pause.unanswered;
    link->paused.waits = pause.waits || (!is_new && link->paused.waits);
    uint32_t shard = link->dialer.caller->shard;
    PsCall *call = call_new_control(OP_PAUSE, shard, shard + 1, &pause);
    call->unordered = call->probed = call->reported = call->always_resent = true;
    call->deadline = NEVER;
    return call;
}
