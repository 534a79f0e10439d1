#include "server/cluster/pair.h"

#include "common/base/text.h"
#include "server/base/entry.h"

#define KEY_CHECK SECOND              /* how often the key is read while nothing depends on it */
#define SEEDING_PATIENCE (5 * SECOND) /* at least, on both sides; no answer waits meanwhile */
#define MAX_SEED_PAUSE (30 * SECOND)
#define MIN_HANDOVER_TIME SECOND   /* for each stage */
#define ETCD_PATIENCE (5 * SECOND) /* of a promotion */

#define SET_TEXT(array, text) text_copy(array, text, sizeof(array))

void pair_init(PsPair *pair, const PsBeat *own, bool is_primary, PsTime now)
{
    *pair =
        (PsPair){.own = *own, .advanced_at = now, .swap_sent_at = -NEVER, .patience = own->takeover_after};
    pair->own.format = CUT_FORMAT;
    pair->own.role = is_primary ? PAIR_PRIMARY : PAIR_NO_ROLE;
    pair->own.origin = own->from.start;
    pair->own.term = own->disk.term + is_primary;
}

void pair_use_key(PsPair *pair, const char *name)
{
    SET_TEXT(pair->own.key, name);
    if (pair->stage == STANDBY_IN)
        pair->stage = STANDBY_GOING_IN;
}

static uint64_t own_start(const PsPair *pair)
{
    return pair->own.from.start;
}

/* ---- Orders ---- */

static void end_order(PsPair *pair, PsOrder order, const PsError *failure)
{
    if (pair->order != order)
        return;
    pair->order = ORDER_NONE;
    pair->outcome = failure ? *failure : (PsError){0};
    pair->n_outcomes++;
}

#define FAIL_ORDER(pair, order, status, ...)         \
    do {                                             \
        PsError failure;                             \
        error_format(&failure, status, __VA_ARGS__); \
        end_order(pair, order, &failure);            \
    } while (0)

void pair_retire(PsPair *pair, const char *why)
{
    if (pair->own.role == PAIR_RETIRED)
        return;
    SET_TEXT(pair->own.trouble, why);
    pair->own.role = PAIR_RETIRED;
    pair->own.peer = 0;
    pair->own.hands_over = pair->has_stream = false;
    end_order(pair, ORDER_SWITCHOVER, NULL);
    FAIL_ORDER(pair, ORDER_PROMOTE, PS_CONFLICT, "%s", why);
}

/* ---- The primary ---- */

static void set_peer(PsPair *pair, const PsStarted *peer)
{
    pair->peer = peer ? *peer : (PsStarted){0};
    pair->own.peer = pair->peer.start;
    pair->own.is_whole = false;
}

static void call_handover_off(PsPair *pair, const char *why)
{
    pair->handover = HANDOVER_NONE;
    pair->own.hands_over = false;
    FAIL_ORDER(pair, ORDER_SWITCHOVER, PS_BUSY, "it stays the primary: %s", why);
}

static void go_alone(PsPair *pair, PsTime now)
{
    pair->seed_pause =
        pair->own.is_whole ? 0 : CLAMP(2 * pair->seed_pause, pair_beat_interval(pair), MAX_SEED_PAUSE);
    pair->seed_at = now + pair->seed_pause;
    pair->stage = STANDBY_NONE;
    pair->has_stream = pair->may_name_peer = pair->is_vouched_for = false;
    set_peer(pair, NULL);
    call_handover_off(pair, pair->standby_fault);
}

/* Rules 2 and 4. Without etcd, only the standby's next start shows that it has not taken an offer up. */
static void drop_standby(PsPair *pair, PsTime now, const char *why)
{
    if (pair->stage == STANDBY_NONE || pair->stage == STANDBY_GOING_OUT)
        return;
    SET_TEXT(pair->standby_fault, why);
    if (pair->may_name_peer || pair->handover == HANDOVER_OFFERED)
        pair->stage = STANDBY_GOING_OUT;
    else
        go_alone(pair, now);
}

static void begin_seeding(PsPair *pair, PsTime now)
{
    const PsBeat *partner = &pair->partner;
    if (partner->role != PAIR_NO_ROLE || partner->sees != own_start(pair) || partner->is_leaving ||
        pair->own.is_leaving || now < pair->seed_at ||
        (pair_uses_etcd(pair) && (!pair->is_registered || pair->key.standby.start)) ||
        pair_check_partner(pair, &(PsError){0}) != PS_OK)
        return;
    set_peer(pair, &partner->from);
    pair->stage = STANDBY_SEEDING;
    pair->n_seedings++;
    pair->has_stream = true;
    pair->heard_at = now;
    pair->lease_until = 0;
}

void pair_note_seeded(PsPair *pair)
{
    if (pair->stage == STANDBY_SEEDING && pair->lease_until > pair->advanced_at)
        pair->stage = STANDBY_AWAITED;
}

void pair_note_caught_up(PsPair *pair)
{
    pair->own.is_whole |= pair->stage == STANDBY_AWAITED;
}

/* Rules 3 and 5. Clocks may differ a little in their rates. */
static void hear_acknowledgement(PsPair *pair, PsTime now, const PsBeat *answer, PsTime sent_at)
{
    pair->heard_at = now;
    pair->lease_until = sent_at + pair->own.takeover_after - pair->own.takeover_after / 16;
    bool is_back =
        pair->stage == STANDBY_GOING_OUT && pair->handover == HANDOVER_NONE && !pair->is_vouched_for;
    if (answer->is_whole && (pair->stage == STANDBY_AWAITED || is_back))
        pair->stage = pair_uses_etcd(pair) ? STANDBY_GOING_IN : STANDBY_IN;
}

static bool has_succeeded(const PsPair *pair, const PsBeat *other)
{
    return role_leads(other->role) && other->origin == pair->own.origin && other->term > pair->own.term;
}

static void hear_as_primary(PsPair *pair, PsTime now, const PsBeat *answer, PsTime sent_at)
{
    bool is_peer = answer->from.start == pair->peer.start;
    if (has_succeeded(pair, answer))
        pair_retire(pair, "its partner has taken over");
    else if (is_peer && answer->role == PAIR_STANDBY && answer->peer == own_start(pair) && pair->has_stream)
        hear_acknowledgement(pair, now, answer, sent_at);
    else if (pair->stage == STANDBY_GOING_OUT && !pair_uses_etcd(pair) && answer->role == PAIR_NO_ROLE)
        go_alone(pair, now);
    else if (answer->role == PAIR_RETIRED && is_peer)
        drop_standby(pair, now, answer->trouble);
}

static void hear_key_as_primary(PsPair *pair, PsTime now, bool has_written)
{
    const PsPairKey *key = &pair->key;
    if (key->primary.start != own_start(pair)) {
        /* A key of an earlier term comes from an etcd that was replaced, or restored. */
        if (pair->is_registered && key->revision && key->term >= pair->own.term)
            pair_retire(pair, "etcd names another primary");
        else if (pair->stage == STANDBY_IN)
            pair->stage = STANDBY_GOING_IN;
        return;
    }
    pair->is_registered = true;
    pair->own.term = MAX(pair->own.term, key->term);
    bool is_final =
        has_written || key->revision > pair->written_revision; /* no earlier swap can land any more */
    bool names_peer = pair->peer.start && key->standby.start == pair->peer.start;
    if (pair->stage == STANDBY_GOING_OUT && !key->standby.start && is_final)
        go_alone(pair, now);
    else if (pair->stage == STANDBY_GOING_IN && names_peer && is_final)
        pair->stage = STANDBY_IN;
    else if (pair->stage == STANDBY_IN && !names_peer)
        pair->stage = STANDBY_GOING_IN;
}

static PsTime handover_time(const PsPair *pair)
{
    return MAX(2 * pair->own.takeover_after, MIN_HANDOVER_TIME);
}

static void begin_handover(PsPair *pair, PsTime now)
{
    if (pair->own.role != PAIR_PRIMARY)
        FAIL_ORDER(pair, ORDER_SWITCHOVER, PS_CONFLICT, "it is not the primary");
    else if (pair->stage != STANDBY_IN || pair->partner.is_leaving || pair->handover != HANDOVER_NONE)
        FAIL_ORDER(pair, ORDER_SWITCHOVER, PS_CONFLICT, "it has no standby that is in sync");
    else
        pair->handover = pair_uses_etcd(pair) ? HANDOVER_CHECKING : HANDOVER_FLUSHING;
    pair->handover_due = pair->order ? now + handover_time(pair) : pair->handover_due;
}

void pair_note_flushed(PsPair *pair, PsTime now)
{
    if (pair->handover != HANDOVER_FLUSHING || pair->stage != STANDBY_IN)
        return;
    pair->handover = HANDOVER_OFFERED;
    pair->own.hands_over = true;
    pair->handover_due = now + handover_time(pair);
}

static void advance_handover(PsPair *pair, PsTime now)
{
    bool is_late = now >= pair->handover_due;
    if (pair->handover == HANDOVER_CHECKING && pair->key_asked_at >= pair->ordered_at && pair->has_key) {
        pair->handover = HANDOVER_FLUSHING;
        pair->handover_due = now + handover_time(pair);
    } else if (pair->handover == HANDOVER_CHECKING && is_late) {
        call_handover_off(pair, "etcd does not answer");
    } else if (pair->handover == HANDOVER_FLUSHING && (is_late || pair->stage != STANDBY_IN)) {
        call_handover_off(pair, "the last changes have not reached the standby in time");
    } else if (pair->handover == HANDOVER_OFFERED && is_late && pair->stage == STANDBY_GOING_OUT) {
        FAIL_ORDER(pair, ORDER_SWITCHOVER, PS_UNAVAILABLE,
                   "it has offered its role, and cannot tell whether the standby has taken it");
    } else if (pair->handover == HANDOVER_OFFERED && is_late) {
        drop_standby(pair, now, "the standby has not taken over in time");
        pair->handover_due = now + handover_time(pair);
    }
}

static void promote_primary(PsPair *pair, PsTime now)
{
    if (pair->stage == STANDBY_GOING_OUT && pair->partner.from.start && pair->partner.role != PAIR_NO_ROLE) {
        FAIL_ORDER(pair, ORDER_PROMOTE, PS_CONFLICT, "its partner still answers");
        return;
    }
    if (pair->stage == STANDBY_GOING_OUT && pair->may_name_peer) {
        pair->is_vouched_for = true;
        pair->has_stream = false;
        call_handover_off(pair, "it has been promoted");
    } else if (pair->stage == STANDBY_GOING_OUT) {
        go_alone(pair, now);
    }
    end_order(pair, ORDER_PROMOTE, NULL);
}

static bool wants_to_write_as_primary(PsPair *pair, PsPairKey *value)
{
    bool names_peer = pair->stage == STANDBY_GOING_IN || pair->stage == STANDBY_IN;
    *value = (PsPairKey){.term = pair->own.term, .primary = pair->own.from};
    if (names_peer)
        value->standby = pair->peer;
    if (!pair->is_registered) {
        value->term = MAX(value->term, pair->key.term + 1);
        return pair->partner.from.start && !role_leads(pair->partner.role) &&
               pair_check_key_is_free(pair, &(PsError){0}) == PS_OK;
    }
    if (pair->key.primary.start != own_start(pair)) /* rule 8 */
        return pair->advanced_at < pair_serves_until(pair);
    return pair->stage == STANDBY_GOING_IN || pair->stage == STANDBY_GOING_OUT ||
           pair->key.standby.start != value->standby.start;
}

static void advance_primary(PsPair *pair, PsTime now)
{
    PsTime patience =
        MAX(pair_patience_with_standby(pair), pair->stage == STANDBY_SEEDING ? SEEDING_PATIENCE : 0);
    if (now - pair->heard_at >= patience)
        drop_standby(pair, now, "the standby has fallen silent");
    if (pair->stage == STANDBY_NONE)
        begin_seeding(pair, now);
    advance_handover(pair, now);
    if (pair->order == ORDER_PROMOTE)
        promote_primary(pair, now);
}

/* ---- Becoming the primary ---- */

static uint64_t next_term(const PsPair *pair)
{
    return MAX(MAX(pair->own.term, pair->own.disk.term), pair->key.term) + 1;
}

/* Rule 1. From here on a standby acknowledges nothing. */
static void rise(PsPair *pair, PsTime now, uint64_t term)
{
    pair->from_disk = pair->own.role == PAIR_NO_ROLE;
    pair->is_certain |= pair->is_released;
    pair->rises_at = pair->from_disk || pair->is_released ? now : pair->heard_at + pair->patience;
    pair->own.role = PAIR_RISING;
    pair->own.term = term;
    pair->own.peer = 0;
    pair->is_registered = pair->key.primary.start == own_start(pair);
}

void pair_note_risen(PsPair *pair)
{
    if (pair->own.role != PAIR_RISING)
        return;
    pair->own.role = PAIR_PRIMARY;
    set_peer(pair, NULL);
    end_order(pair, ORDER_PROMOTE, NULL);
}

/* For a psd with no role. */
static bool partner_has_more(const PsPair *pair)
{
    const PsBeat *own = &pair->own, *partner = &pair->partner;
    if (partner->role == PAIR_STANDBY)
        return partner->is_whole;
    return partner->has_checkpoints && own->disk.line == partner->disk.line &&
           disk_versions_compare(partner->disk, own->disk) > 0;
}

/* Whether it may be another cluster's, whose primary would give up its model. */
static bool is_key_foreign(const PsPair *pair)
{
    const char *ours[] = {pair->own.from.address, pair->partner_address, pair->partner.from.address};
    for (size_t i = 0; i < G_N_ELEMENTS(ours); i++)
        if (*ours[i] && (g_str_equal(pair->key.primary.address, ours[i]) ||
                         g_str_equal(pair->key.standby.address, ours[i])))
            return false;
    return pair->key.primary.start != 0;
}

/* An operator vouches only for what was before the order. The partner may have come back since, and won a
 * swap. */
static bool has_new_primary(const PsPair *pair)
{
    uint64_t named = pair->key.primary.start;
    if (!pair->has_key_since_order || !named)
        return false;
    return named != pair->ordered_over ||
           (named == pair->partner.from.start && pair->partner_asked_at > pair->ordered_at);
}

/* Whether an operator has vouched that the partner is gone, and nothing since has shown otherwise. */
static bool is_promoted(PsPair *pair, PsTime now)
{
    if (pair->order != ORDER_PROMOTE)
        return false;
    bool is_standby = pair->own.role == PAIR_STANDBY;
    bool partner_leads = pair->partner.from.start && role_leads(pair->partner.role);
    if (is_standby && !pair->own.is_whole)
        FAIL_ORDER(pair, ORDER_PROMOTE, PS_CONFLICT,
                   "it is still being seeded, and has only a part of the model; if its primary is gone, it "
                   "drops that part within seconds, and can then be promoted with what its disk has");
    else if ((partner_leads && pair->partner_asked_at > pair->ordered_at) ||
             (is_standby && pair->heard_at > pair->ordered_at + pair->patience))
        FAIL_ORDER(pair, ORDER_PROMOTE, PS_CONFLICT,
                   "its partner is the primary, and still answers; see psctl switchover");
    else if (has_new_primary(pair))
        FAIL_ORDER(pair, ORDER_PROMOTE, PS_CONFLICT, "%s has become the primary meanwhile",
                   pair->key.primary.address);
    else if (!is_standby && partner_has_more(pair))
        FAIL_ORDER(pair, ORDER_PROMOTE, PS_CONFLICT,
                   "its partner %s still answers, and has the newer model; promote that one",
                   pair->partner.from.address);
    else if (!is_standby && pair->key_asked_at >= pair->ordered_at && is_key_foreign(pair))
        FAIL_ORDER(pair, ORDER_PROMOTE, PS_CONFLICT,
                   "etcd's key names %s, which is neither of this pair; give this cluster a --cluster of its "
                   "own, or, if that psd is gone, run etcdctl del %s",
                   pair->key.primary.address, pair->own.key);
    else if (*pair->key_fault && now - pair->ordered_at > MAX(ETCD_PATIENCE, 2 * pair->patience))
        FAIL_ORDER(pair, ORDER_PROMOTE, PS_UNAVAILABLE, "it needs etcd: %s", pair->key_fault);
    return pair->order && !partner_leads && (!is_standby || now - pair->heard_at >= pair->patience);
}

/* Rule 6, without the key. Both psds come to the same choice. */
static bool has_newer_disk(const PsPair *pair)
{
    const PsBeat *own = &pair->own, *partner = &pair->partner;
    if (!partner->from.start || partner->role != PAIR_NO_ROLE || partner->sees != own_start(pair) ||
        pair_check_partner(pair, &(PsError){0}) != PS_OK)
        return false;
    int order = own->disk.line && own->disk.line == partner->disk.line
                    ? disk_versions_compare(own->disk, partner->disk)
                    : own->has_checkpoints - partner->has_checkpoints;
    order = order ?: strcmp(partner->from.address, own->from.address);
    return order ? order > 0 : own_start(pair) < partner->from.start;
}

/* For a psd with no role, or a standby. With etcd, it has then to win a swap. */
static bool wants_to_rise(PsPair *pair, PsTime now)
{
    if (pair->own.is_leaving)
        return false;
    if (is_promoted(pair, now))
        return !pair_uses_etcd(pair) || pair->key_asked_at >= pair->ordered_at;
    if (pair->own.role == PAIR_NO_ROLE)
        return has_newer_disk(pair) &&
               (!pair_uses_etcd(pair) || pair_check_key_is_free(pair, &(PsError){0}) == PS_OK);
    if (!pair_uses_etcd(pair))
        return pair->is_released;
    return pair_is_named(pair) && (pair->is_released || now - pair->heard_at >= pair->patience);
}

/* A standby that cannot take over gives way to a start from the disks. */
static void advance_standby(PsPair *pair, PsTime now)
{
    PsTime silence = now - pair->heard_at;
    bool is_orphaned =
        pair->partner.from.start && pair->partner.role == PAIR_NO_ROLE && silence >= pair->patience;
    if (!pair->own.is_whole && (is_orphaned || silence >= MAX(pair->patience, SEEDING_PATIENCE)))
        pair_retire(pair, "its primary has gone before the seeding was done");
    else if (is_orphaned && pair_uses_etcd(pair) && pair->key_asked_at > pair->partner_since &&
             !pair_is_named(pair) && !pair->is_swapping && !pair->order)
        pair_retire(pair, "its primary has no role any more, and etcd does not name it as the standby");
}

/* ---- Events ---- */

void pair_hear_key(PsPair *pair, PsTime now, const PsPairKey *key, bool has_written)
{
    if (!pair->has_key || key->revision != pair->key.revision)
        pair->key_changed_at = now;
    if (pair->order && !pair->has_key_since_order && pair->swap_sent_at >= pair->ordered_at) {
        pair->has_key_since_order = true;
        pair->ordered_over = key->primary.start;
    }
    pair->key = *key;
    pair->has_key = true;
    pair->is_swapping = false;
    pair->key_asked_at = pair->swap_sent_at;
    *pair->key_fault = '\0';
    if (pair->own.role == PAIR_PRIMARY)
        hear_key_as_primary(pair, now, has_written);
    else if (pair->own.role == PAIR_RISING && key->primary.start != own_start(pair) &&
             key->term >= pair->own.term)
        pair_retire(pair, "etcd names another primary");
    else if (pair->own.role <= PAIR_STANDBY && key->primary.start == own_start(pair))
        rise(pair, now, key->term);
}

void pair_miss_key(PsPair *pair, const char *why)
{
    pair->is_swapping = false;
    SET_TEXT(pair->key_fault, why);
}

void pair_hear_answer(PsPair *pair, PsTime now, const PsBeat *answer, PsTime sent_at)
{
    if (answer->from.start != pair->partner.from.start)
        pair->partner_since = now;
    pair->partner = *answer;
    pair->partner_asked_at = sent_at;
    pair->own.sees = answer->from.start;
    if (pair->own.role == PAIR_PRIMARY)
        hear_as_primary(pair, now, answer, sent_at);
}

static void forget_partner(PsPair *pair, const PsError *why)
{
    pair->partner = (PsBeat){0};
    pair->own.sees = 0;
    pair->partner_fault = *why;
}

void pair_lose_partner(PsPair *pair, PsTime now, const PsError *why)
{
    forget_partner(pair, why);
    pair->has_stream = false;
    if (pair->own.role == PAIR_PRIMARY)
        drop_standby(pair, now, why->message);
}

static void hear_own_primary(PsPair *pair, PsTime now, const PsBeat *beat)
{
    pair->heard_at = now;
    pair->patience = MAX(pair->patience, beat->takeover_after);
    pair->own.is_whole |= beat->is_whole;
    pair->own.term = beat->term;
    pair->own.origin = beat->origin;
    pair->is_released |= beat->hands_over && pair->own.is_whole;
}

void pair_hear_beat(PsPair *pair, PsTime now, const PsBeat *beat)
{
    if (pair->own.role == PAIR_PRIMARY && has_succeeded(pair, beat))
        pair_retire(pair, "its partner has taken over");
    bool is_partner = beat->from.start == pair->partner.from.start,
         is_peer = beat->from.start == pair->peer.start;
    if (beat->role != PAIR_PRIMARY || pair->own.role > PAIR_STANDBY || !beat->from.start ||
        !(is_partner || is_peer))
        return;
    pair->own.is_leaving |= beat->dismisses;
    pair->own.dismisses |= beat->dismisses;
    if (pair->own.role == PAIR_NO_ROLE && beat->peer == own_start(pair) && !pair->own.is_leaving) {
        pair->own.role = PAIR_STANDBY;
        set_peer(pair, &beat->from);
        is_peer = true;
    }
    if (pair->own.role != PAIR_STANDBY)
        return;
    if (is_peer && beat->peer == own_start(pair))
        hear_own_primary(pair, now, beat);
    else if (is_peer || !pair_uses_etcd(pair) || pair->key.primary.start == beat->from.start)
        pair_retire(pair, "the primary has gone on without it");
}

bool pair_hear_cut(PsPair *pair, PsTime now, uint64_t start)
{
    if (pair->own.role != PAIR_STANDBY || start != pair->peer.start)
        return false;
    pair->heard_at = now;
    return true;
}

PsStatus pair_order(PsPair *pair, PsTime now, PsOrder order, PsError *error)
{
    if (pair->order || pair->own.role == PAIR_RETIRED)
        return error_set(error, PS_BUSY, "it is changing its role already");
    pair->order = order;
    pair->ordered_at = now;
    pair->has_key_since_order = false;
    if (order == ORDER_SWITCHOVER)
        begin_handover(pair, now);
    return PS_OK;
}

/* ---- Time ---- */

/* A psd that has stood still has not read what the other sent meanwhile, and holds that against nobody. */
static void excuse_own_pause(PsPair *pair, PsTime now)
{
    PsTime pause = now - pair->advanced_at;
    pair->advanced_at = now;
    if (pause > pair->own.takeover_after / 2 && pair->own.role != PAIR_RISING)
        pair->heard_at = MIN(pair->heard_at + pause, now);
}

static PsTime read_interval(const PsPair *pair, PsTime now)
{
    if (pair->key_asked_at < pair->ordered_at && pair->order && !*pair->key_fault)
        return 0;
    bool is_settled = pair->own.role == PAIR_PRIMARY
                          ? pair->is_registered
                          : pair->own.role == PAIR_STANDBY && now - pair->heard_at < pair->patience &&
                                (pair_is_named(pair) || !pair->own.is_whole);
    return is_settled ? KEY_CHECK : MIN(2 * pair_beat_interval(pair), KEY_CHECK);
}

/* Notes what follows if it lands, also long after it has timed out. */
static void begin_write(PsPair *pair, PsPairKey *value)
{
    value->revision = pair->written_revision = pair->key.revision;
    pair->may_name_peer |= value->standby.start != 0;
    if (pair->own.role == PAIR_STANDBY) {
        pair->is_certain = pair_is_named(pair);
        pair->is_stale = pair->key.revision && !pair_is_named(pair);
    }
}

static bool choose_swap(PsPair *pair, PsTime now, bool rises, PsSwap *swap)
{
    if (!pair_uses_etcd(pair) || pair->is_swapping || pair->own.role == PAIR_RETIRED)
        return false;
    *swap = (PsSwap){.writes = rises && pair->has_key,
                     .value = {.term = next_term(pair), .primary = pair->own.from}};
    if (pair->own.role == PAIR_PRIMARY && pair->has_key)
        swap->writes = wants_to_write_as_primary(pair, &swap->value);
    PsTime pause = !swap->writes ? read_interval(pair, now) : *pair->key_fault ? pair_beat_interval(pair) : 0;
    if (now - pair->swap_sent_at < pause)
        return false;
    if (swap->writes)
        begin_write(pair, &swap->value);
    pair->is_swapping = true;
    pair->swap_writes = swap->writes;
    pair->swap_sent_at = now;
    return true;
}

bool pair_advance(PsPair *pair, PsTime now, PsSwap *swap)
{
    excuse_own_pause(pair, now);
    if (pair->partner.from.start && now - pair->partner_asked_at > 2 * pair->own.takeover_after)
        forget_partner(pair, &(PsError){PS_UNAVAILABLE, "it has fallen silent"});
    if (pair->own.role == PAIR_PRIMARY)
        advance_primary(pair, now);
    else if (pair->own.role == PAIR_STANDBY)
        advance_standby(pair, now);
    bool rises = pair->own.role <= PAIR_STANDBY && wants_to_rise(pair, now);
    if (rises && !pair_uses_etcd(pair))
        rise(pair, now, next_term(pair));
    return choose_swap(pair, now, rises, swap);
}

/* ---- What it has decided ---- */

bool pair_beats(const PsPair *pair)
{
    return pair->own.role != PAIR_PRIMARY || pair->stage != STANDBY_GOING_OUT || pair->has_stream ||
           !pair_uses_etcd(pair);
}

bool pair_waits(const PsPair *pair)
{
    return pair->stage >= STANDBY_AWAITED && !pair->is_vouched_for;
}

PsTime pair_serves_until(const PsPair *pair)
{
    if (pair->own.role != PAIR_PRIMARY)
        return 0;
    return pair_waits(pair) ? pair->lease_until : NEVER;
}

bool pair_is_handing_over(const PsPair *pair)
{
    return pair->own.role == PAIR_PRIMARY && pair->handover >= HANDOVER_FLUSHING;
}
