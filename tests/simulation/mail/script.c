#include "simulation/mail/script.h"

#include "common/wire/placement.h"

#define LARGEST (2 * BODY_BLOCK + 1000)

const char *const rank_names[MAX_RANKS] = {"ann", "ben", "cat", "dan"};

/* ---- Drawing it ---- */

static size_t draw_size(PsWorld *world, unsigned bulk)
{
    if (!world_chance(world, bulk))
        return (size_t)world_between(world, 0, 300);
    if (world_chance(world, 70))
        return (size_t)world_between(world, SMALL_BODY - 250, SMALL_BODY + 50); /* a body has a head too */
    return (size_t)world_between(world, SMALL_BODY, LARGEST);
}

static int draw_rank(const PsScript *script)
{
    return (int)world_between(script->world, 0, script->n_ranks - 1);
}

static PsParcelKind draw_kind(PsWorld *world)
{
    static const PsParcelKind kinds[] = {PARCEL_MESSAGE, PARCEL_CALL, PARCEL_TENSOR};
    return kinds[world_between(world, 0, 2)];
}

static PsHop *add_hop(PsScript *script, PsParcelKind kind, int from, int to, unsigned bulk)
{
    PsWorld *world = script->world;
    PsHop *hop = &script->hops[script->n_hops];
    *hop = (PsHop){script->n_hops++, kind, from, to, draw_size(world, bulk)};
    hop->answer_size = draw_size(world, bulk);
    hop->refused = kind == PARCEL_CALL && world_chance(world, 5);
    hop->aborted = kind == PARCEL_TENSOR && world_chance(world, 3);
    return hop;
}

/* It goes round the ranks or at random, and by one kind of hop or by any. */
static void add_chain(PsScript *script, bool circle_of_calls, unsigned bulk)
{
    PsWorld *world = script->world;
    bool circles = circle_of_calls || world_chance(world, 50),
         mixed = !circle_of_calls && world_chance(world, 50);
    PsParcelKind kind = circle_of_calls ? PARCEL_CALL : draw_kind(world);
    PsHop *last = NULL;
    for (int64_t n_left = world_between(world, circle_of_calls ? 3 : 1, 8); n_left > 0; n_left--) {
        int from = last ? last->to : draw_rank(script);
        int to = circles ? (from + 1) % script->n_ranks : draw_rank(script);
        PsHop *hop = add_hop(script, mixed ? draw_kind(world) : kind, from, to, bulk);
        hop->leads = !last;
        hop->last_minute = !last && (circle_of_calls || world_chance(world, 60));
        if (last)
            last->next = hop;
        last = hop;
    }
}

static void add_burst(PsScript *script, unsigned bulk)
{
    int from = draw_rank(script), to = draw_rank(script);
    PsParcelKind kind = world_chance(script->world, 60) ? PARCEL_MESSAGE : draw_kind(script->world);
    for (int64_t n_left = world_between(script->world, 2, 16); n_left > 0; n_left--)
        add_hop(script, kind, from, to, bulk)->leads = true;
}

void script_draw(PsScript *script, PsWorld *world, PsPlan *plan, uint64_t *seen)
{
    do
        *plan = plan_draw(world);
    while (!plan->steady || plan->rules.n_trainers < 2 || plan->rules.mode != MODE_SYNC ||
           plan->rules.quorum);
    *script = (PsScript){world, plan, (int)plan->rules.n_trainers, .seen = seen};
    script->n_rounds = (int)world_between(world, 0, MAX_ROUNDS);
    script->victim = world_chance(world, plan->rules.elastic ? 50 : 10) ? draw_rank(script) : -1;
    script->leaver = world_chance(world, 15) ? draw_rank(script) : -1;
    unsigned bulk = world_chance(world, 40) ? (unsigned)world_between(world, 5, 50) : 0;
    if (bulk && world_chance(world, 60))
        plan->memory = TIGHT_MEMORY;

    add_chain(script, true, bulk);
    for (int64_t n_left = world_between(world, 0, 4); n_left > 0; n_left--)
        add_chain(script, false, bulk);
    for (int64_t n_left = world_between(world, 0, 3); n_left > 0; n_left--)
        add_burst(script, bulk);
}

const uint8_t *hop_bytes(const PsHop *hop, bool back)
{
    static uint8_t noise[LARGEST + (size_t)2 * MAX_HOPS];
    static size_t n_filled;
    for (; n_filled < sizeof noise; n_filled++)
        noise[n_filled] = (uint8_t)hash_mix(n_filled);
    return &noise[2 * hop->id + back];
}

int64_t script_share(int round, int rank)
{
    return (int64_t)1 << (round * MAX_RANKS + rank);
}

/* ---- What has become of it ---- */

bool script_is_gone(const PsScript *script, int rank)
{
    return script->processes[rank]->killed || script->leaving[rank];
}

static void note(const PsScript *script, const PsHop *hop, const char *what, bool is_wrong)
{
    static const char *const kinds[] = {
        [PARCEL_MESSAGE] = "message", [PARCEL_CALL] = "call", [PARCEL_TENSOR] = "tensor"};
    (is_wrong ? world_fail : world_trace)(script->world, "%s %d of %zu bytes from %s to %s %s",
                                          kinds[hop->kind], hop->id, hop->size, rank_names[hop->from],
                                          rank_names[hop->to], what);
}

static void forbid(const PsScript *script, const PsHop *hop, bool condition, const char *what)
{
    if (condition)
        note(script, hop, what, true);
}

static void note_work(PsScript *script, const PsHop *hop, int rank, const char *what)
{
    note(script, hop, what, false);
    forbid(script, hop, script->joined && !script_is_gone(script, rank),
           "was under way after a join had returned");
}

void script_begin(PsScript *script, PsHop *hop)
{
    note_work(script, hop, hop->from, "begins");
    hop->place = ++script->n_begun;
}

static bool has_bytes(const PsParcel *parcel, const PsHop *hop, bool back)
{
    size_t size = back ? hop->answer_size : hop->size;
    if (hop->kind != PARCEL_TENSOR)
        return parcel->n_bytes == size && memcmp(parcel->bytes, hop_bytes(hop, back), size) == 0;
    return parcel->n_tensors == 1 && parcel->tensors[0]->shape[0] == (int64_t)size &&
           memcmp(parcel->tensors[0]->values, hop_bytes(hop, back), size) == 0;
}

void script_arrive(PsScript *script, PsHop *hop, int rank, const PsParcel *parcel)
{
    note_work(script, hop, rank, "arrives");
    forbid(script, hop, hop->arrived, "has arrived twice");
    forbid(script, hop, rank != hop->to, "has arrived elsewhere");
    forbid(script, hop,
           parcel->sender != hop->from || !g_str_equal(parcel->sender_name, rank_names[hop->from]),
           "names another sender");
    forbid(script, hop, !has_bytes(parcel, hop, false), "has arrived with other bytes");
    hop->arrived = true;
    if (hop->kind == PARCEL_MESSAGE) {
        forbid(script, hop, hop->place < script->last_place[hop->from][rank], "was overtaken");
        script->last_place[hop->from][rank] = hop->place;
    }
    script->seen[hop->kind == PARCEL_MESSAGE ? SEEN_MESSAGE
                 : hop->kind == PARCEL_CALL  ? SEEN_CALL
                                             : SEEN_TENSOR]++;
    script->seen[SEEN_LARGE] += hop->size > SMALL_BODY;
    script->seen[SEEN_WHILE_JOINING] += script->joining[rank];
}

void script_answer(PsScript *script, PsHop *hop)
{
    note_work(script, hop, hop->to, "is answered");
    hop->answered = true;
}

void script_end(PsScript *script, PsHop *hop, PsStatus status, const PsParcel *results)
{
    note_work(script, hop, hop->from, status_name(status));
    forbid(script, hop, hop->ended, "has ended twice");
    hop->ended = true;
    hop->status = status;
    if (hop->kind != PARCEL_CALL || status != PS_OK)
        return;
    forbid(script, hop, !hop->answered || hop->refused, "has succeeded, though its handler gave no results");
    forbid(script, hop, !has_bytes(results, hop, true), "was answered with other bytes");
}

void script_sum(PsScript *script, int round, int64_t sum)
{
    int64_t expected = 0;
    for (int rank = 0; rank < script->n_ranks; rank++)
        expected +=
            script_is_gone(script, rank) ? sum & script_share(round, rank) : script_share(round, rank);
    script->sums[round] = script->sums[round] ?: expected;
    if (sum != expected || sum != script->sums[round])
        world_fail(script->world, "round %d gave %#" PRIx64 ", and not %#" PRIx64, round, sum,
                   script->sums[round]);
    script->seen[SEEN_ROUND]++;
}

void script_join(PsScript *script, int rank)
{
    world_trace(script->world, "%s has joined", rank_names[rank]);
    for (int other = 0; other < script->n_ranks; other++)
        if (!script->joining[other] && !script_is_gone(script, other))
            world_fail(script->world, "a join has returned before %s came to it", rank_names[other]);
    for (const PsHop *hop = script->hops; !script->joined && hop < script->hops + script->n_hops; hop++) {
        bool has_sender = !script_is_gone(script, hop->from),
             has_recipient = !script_is_gone(script, hop->to);
        bool is_stored = hop->ended && hop->status == PS_OK && !hop->aborted;
        forbid(script, hop, has_sender && hop->place && !hop->ended, "had not ended when a join returned");
        forbid(script, hop, has_recipient && is_stored && !hop->arrived,
               "had not arrived when a join returned");
        forbid(script, hop, has_recipient && hop->kind == PARCEL_CALL && hop->arrived && !hop->answered,
               "had not been answered when a join returned");
    }
    script->joined = true;
    script->seen[SEEN_JOIN]++;
}

static bool is_explained(PsScript *script, const PsHop *hop, PsStatus status, const char *message)
{
    bool has_victim = script->victim >= 0 && script->processes[script->victim]->killed;
    bool is_tight = script->plan->memory == TIGHT_MEMORY;
    switch (status) {
    case PS_TRAINER_LOST:
        script->seen[SEEN_RUN_LOST]++;
        return has_victim && !script->plan->rules.elastic && strstr(message, rank_names[script->victim]);
    case PS_PEER_GONE:
        script->seen[SEEN_DEAD_CALLEE] +=
            hop && hop->kind == PARCEL_CALL && script->processes[hop->to]->killed;
        return hop && script_is_gone(script, hop->to) && strstr(message, rank_names[hop->to]);
    case PS_HANDLER_FAILED:
        return hop && hop->refused && hop->answered;
    case PS_ABORTED:
        script->seen[SEEN_ABORT]++;
        return hop && hop->aborted;
    case PS_EXHAUSTED:
        return is_tight && hop;
    case PS_TIMEOUT: /* a trainer that is gone, or going, takes nothing that would make room */
        if (is_tight && hop && hop->kind == PARCEL_MESSAGE)
            return script->leaving[hop->to];
        return is_tight && hop && hop->kind == PARCEL_TENSOR && (has_victim || script->leaver >= 0);
    default:
        return status == PS_OK;
    }
}

void script_explain(PsScript *script, int rank, const PsHop *hop, PsStatus status, const char *message)
{
    bool is_sent_off = script->leaving[rank] && (status == PS_CANCELLED || status == PS_MISUSE);
    if (!script->processes[rank]->killed && !is_sent_off && !is_explained(script, hop, status, message))
        world_fail(script->world, "%s got %s for no reason: %s", rank_names[rank], status_name(status),
                   message);
}

bool script_has_leftovers(const PsScript *script)
{
    for (const PsHop *hop = script->hops; hop < script->hops + script->n_hops; hop++)
        if (hop->aborted || (hop->kind == PARCEL_TENSOR && hop->place && !hop->arrived))
            return true;
    return script->victim >= 0 && !script->plan->rules.elastic;
}
