#include "server/cluster/pairing_private.h"

#include "common/base/text.h"
#include "server/checkpoint/data_dir.h"
#include "server/cluster/beat.h"
#include "server/frontend/grpc/standard.h"

#define MAX_FRAMES 4 /* that are sent before the answers are looked at */
#define MIN_SWAP_TIMEOUT SECOND
#define MIN_LINK_PATIENCE (2 * SECOND)

static PsDiskState *disk_of(const PsPairing *pairing)
{
    return checkpoints_disk(pairing->service->checkpoints);
}

/* ---- Events ---- */

static void kick(void *pairing)
{
    ((PsPairing *)pairing)->transport->ops->kick(((PsPairing *)pairing)->transport);
}

static void on_swapped(void *object, const PsPairKey *key, bool has_written, const char *why)
{
    PsPairing *pairing = object;
    LOCK(&pairing->lock);
    if (key)
        pair_hear_key(&pairing->pair, pairing_now(pairing), key, has_written);
    else
        pair_miss_key(&pairing->pair, why);
    pairing_wake(pairing);
}

static PsStatus on_answered(void *object, const PsRecord *record, PsReader payload, PsError *error)
{
    PsPairing *pairing = object;
    PsTime now = pairing_now(pairing);
    if (record->op == OP_CONFIRM && pairing->sender)
        return cut_sender_confirm(pairing->sender, record->sequence, now, error);
    if (record->op != OP_BEAT)
        return PS_OK;
    UNPACKED(Ps__V1__Beat) message = answer_unpack(&ps__v1__beat__descriptor, payload, error);
    if (!message)
        return error->status;
    PsBeat answer = beat_of_message(message);
    LOCK(&pairing->lock);
    pair_hear_answer(&pairing->pair, now, &answer, MIN((PsTime)record->sequence, now));
    pairing->has_news = true;
    return PS_OK;
}

static void on_broken(void *object, const PsError *why)
{
    PsPairing *pairing = object;
    g_clear_pointer(&pairing->sender, cut_sender_free);
    LOCK(&pairing->lock);
    pair_lose_partner(&pairing->pair, pairing_now(pairing), why);
    pairing->has_news = true;
    pairing->beat_at = 0;
}

static void on_receiver_failed(void *object, const PsError *error)
{
    PsPairing *pairing = object;
    LOCK(&pairing->lock);
    pair_retire(&pairing->pair, error->message);
    pairing_wake(pairing);
}

static void on_copier_trouble(void *object, const char *trouble)
{
    PsPairing *pairing = object;
    g_autofree char *text =
        *trouble ? g_strconcat("it cannot copy the checkpoints: ", trouble, NULL) : g_strdup("");
    LOCK(&pairing->lock);
    if (pairing->pair.own.role == PAIR_STANDBY)
        text_copy(pairing->pair.own.trouble, text, sizeof pairing->pair.own.trouble);
}

/* ---- Carrying out what the state machine has decided ---- */

/* It stops serving before it stops waiting. Going on alone counts as a cut that no standby has. */
static void steer_answers(PsPairing *pairing, const PsPair *pair)
{
    PsReplication *replication = pairing->replication;
    bool did_run = replication_runs_operations(replication), did_wait = replication->waits;
    if (did_wait && !pair_waits(pair))
        replication->cut = ++pairing->last_cut;
    replication->serves_until = pair_serves_until(pair);
    replication->is_handing_over = pair_is_handing_over(pair);
    if (!pair_waits(pair))
        replication->waits = false;
    bool runs = replication_runs_operations(replication);
    if (did_wait != replication->waits || did_run != runs || pairing->has_run != runs) {
        wait_queue_wake(&replication->waiters);
        health_wake_watchers();
    }
    pairing->has_run = runs;
}

static void steer_stream(PsPairing *pairing, const PsPair *pair, bool has_partner)
{
    bool is_new = pair->n_seedings != pairing->seen.n_seedings;
    if (pairing->sender && (!pair->has_stream || is_new)) {
        g_clear_pointer(&pairing->sender, cut_sender_free);
        if (pair->own.role == PAIR_PRIMARY) /* the stream ends with its connection */
            partner_hang_up(pairing->partner, pair->standby_fault);
    } else if (is_new && pair->has_stream) {
        pairing->sender = cut_sender_new(pairing->service->engine, &pairing->last_cut);
    }
    if (pairing->sender && pair->stage >= STANDBY_AWAITED)
        cut_sender_make_exact(pairing->sender);

    PsCopying copying = pair->own.role == PAIR_RETIRED ? COPIES_OVER
                        : pair_waits(pair)             ? COPIES_AWAITED
                        : has_partner                  ? COPIES_MISSING
                                                       : COPIES_NONE;
    if (is_new || copying != pairing->copying)
        disk_state_set_copying(disk_of(pairing), pairing->copying = copying);
}

static void steer_copier(PsPairing *pairing, const PsPair *pair, const char *partner)
{
    PsError error;
    if (pairing->copier && pair->own.role != PAIR_STANDBY)
        disk_copier_stop(pairing->copier);
    else if (!pairing->copier && pair->own.role == PAIR_STANDBY && pair->own.has_disk &&
             disk_copier_start(pairing->service->checkpoints, partner, on_copier_trouble, pairing,
                               &pairing->copier, &error) != PS_OK)
        on_copier_trouble(pairing, error.message);
}

static void take_over(PsPairing *pairing, const PsPair *pair)
{
    PsPredecessor predecessor = {.start = pair->peer.start, .is_certain = pair->is_certain};
    PsError error;
    PsStatus status = cut_receiver_take_over(pairing->receiver, &predecessor, &error);
    g_autoptr(GList) jobs =
        status == PS_OK && pair->is_stale ? engine_list_jobs(pairing->service->engine) : NULL;
    for (GList *node = jobs; node; node = node->next) {
        LOCK(job_mutex(node->data));
        job_note_loss(
            node->data, predecessor.start,
            &(PsError){PS_RESTARTED,
                       "a standby that was out of sync has been promoted; recover, or connect again"});
    }
    if (status != PS_OK) {
        error_prefix(&error, "it cannot take over");
        on_receiver_failed(pairing, &error);
    }
    LOCK(&pairing->lock);
    pair_note_risen(&pairing->pair);
    pairing->has_news = true;
}

/* What the sender has found out, for the state machine. */
static void look_at_sender(PsPairing *pairing, PsTime now)
{
    const PsPair *seen = &pairing->seen;
    PsCutSender *sender = pairing->sender;
    if (!sender || (seen->stage >= STANDBY_GOING_IN && seen->handover != HANDOVER_FLUSHING))
        return;
    bool is_seeded = seen->stage == STANDBY_SEEDING && cut_sender_is_near(sender) &&
                     disk_state_is_copied(disk_of(pairing), false);
    bool has_caught_up = !seen->own.is_whole && cut_sender_has_caught_up(sender) &&
                         disk_state_is_copied(disk_of(pairing), true);
    bool is_flushed = seen->handover == HANDOVER_FLUSHING && cut_sender_is_flushed(sender);
    LOCK(&pairing->lock);
    if (is_seeded)
        pair_note_seeded(&pairing->pair);
    if (has_caught_up)
        pair_note_caught_up(&pairing->pair);
    if (is_flushed)
        pair_note_flushed(&pairing->pair, now);
    if (pairing->pair.stage != seen->stage || has_caught_up || pairing->pair.handover != seen->handover)
        pairing->has_news = true;
}

/* Whether the partner should hear of the change at once. */
static bool beats_differ(const PsBeat *a, const PsBeat *b)
{
    return a->role != b->role || a->sees != b->sees || a->peer != b->peer || a->is_whole != b->is_whole ||
           a->hands_over != b->hands_over || a->dismisses != b->dismisses || a->is_leaving != b->is_leaving;
}

/* Once there has been a move, the primary's count holds, whatever its partner's flags say. */
static PsShard shard_to_compare(const PsEngine *engine)
{
    bool is_as_flagged = !map_tag_version(engine->map.tag) && !engine->map.move;
    return (PsShard){engine->shard.index, is_as_flagged ? engine->shard.count : 0};
}

/* Returns a copy of the state, which is carried out with the lock released. */
static PsPair advance_pair(PsPairing *pairing, PsTime now)
{
    PsDiskVersion disk = disk_state_version(disk_of(pairing));
    PsSwap swap;
    pthread_mutex_lock(&pairing->lock);
    pairing->has_news = false;
    pairing->pair.own.disk = disk;
    pairing->pair.own.shard = shard_to_compare(pairing->service->engine);
    bool swaps = pair_advance(&pairing->pair, now, &swap);
    PsPair pair = pairing->pair;
    PsKeyStore *store = pairing->store;
    pthread_mutex_unlock(&pairing->lock);
    if (swaps)
        store->swap(store, pair.own.key, &swap, MAX(pair.own.takeover_after, MIN_SWAP_TIMEOUT), on_swapped,
                    pairing);
    return pair;
}

static void decide(PsPairing *pairing, PsTime now)
{
    PsPair pair = advance_pair(pairing, now);
    const char *partner = pair.partner_address;
    if (role_leads(pair.own.role))
        disk_state_begin_term(disk_of(pairing), pair.own.term);
    steer_copier(pairing, &pair, partner);
    steer_answers(pairing, &pair);
    steer_stream(pairing, &pair, *partner);
    pairing_report(pairing, &pair, now);
    if (pair.n_outcomes != pairing->seen.n_outcomes || pair.own.role == PAIR_RETIRED) {
        LOCK(&pairing->lock);
        pairing->has_retired = pair.own.role == PAIR_RETIRED;
        pairing->n_reported = pair.n_outcomes;
        wait_queue_wake(&pairing->order_waiters);
    }
    if (beats_differ(&pair.own, &pairing->seen.own))
        pairing->beat_at = 0;
    pairing->seen = pair;
    partner_set_address(pairing->partner, partner);

    pairing->decide_at = now + pair_beat_interval(&pair);
    PsTime patience = pair.own.role == PAIR_STANDBY ? pair.patience : pair_patience_with_standby(&pair);
    if (pair.heard_at + patience > now)
        pairing->decide_at = MIN(pairing->decide_at, pair.heard_at + patience);
    if (pair.own.role != PAIR_RISING || pair.from_disk)
        return;
    if (now >= pair.rises_at)
        take_over(pairing, &pair);
    else
        pairing->decide_at = MIN(pairing->decide_at, pair.rises_at);
}

/* ---- Sending ---- */

static void write_beat(PsPairing *pairing, PsFrameWriter *out, PsTime now)
{
    PsRecord record = {.op = OP_BEAT, .sequence = (uint64_t)now};
    record.size = (uint32_t)beat_pack(&pairing->seen.own, frame_payload(out));
    frame_add(out, &record);
    pairing->beat_at = now + pair_beat_interval(&pairing->seen);
}

/* The primary cannot read its own cold rows. A standby that can take over has the only good copy, so it does.
 */
static void give_up_stream(PsPairing *pairing, const PsError *why)
{
    if (pairing->seen.stage == STANDBY_IN && *pairing->seen.own.key)
        on_receiver_failed(pairing, why);
    else
        partner_hang_up(pairing->partner, why->message);
}

/* Returns whether there is more to send, and room for it. */
static bool send_frames(PsPairing *pairing, PsTime now)
{
    for (unsigned n_frames = 0; n_frames < MAX_FRAMES; n_frames++) {
        bool beats = now >= pairing->beat_at && pair_beats(&pairing->seen);
        bool cuts = pairing->sender && pairing->seen.handover != HANDOVER_OFFERED &&
                    cut_sender_prepare(pairing->sender, now);
        PsFrameWriter out;
        if (!(beats || cuts) || !partner_begin_frame(pairing->partner, &out))
            return false;
        if (beats)
            write_beat(pairing, &out, now);
        if (cuts)
            cut_sender_write(pairing->sender, &out);
        partner_send(pairing->partner, &out);
        PsError error;
        if (pairing->sender && cut_sender_check(pairing->sender, &error) != PS_OK)
            give_up_stream(pairing, &error);
    }
    return true;
}

/* Returns when to call it again. */
static PsTime advance(PsPairing *pairing)
{
    PsTime now = pairing_now(pairing);
    look_at_sender(pairing, now);
    while (pairing->has_news || now >= pairing->decide_at) {
        decide(pairing, now);
        now = pairing_now(pairing);
    }
    const PsPair *seen = &pairing->seen;
    PsTime patience = MAX(4 * seen->own.takeover_after, MIN_LINK_PATIENCE) * (pairing->sender ? 8 : 1);
    partner_advance(pairing->partner, now, pair_beat_interval(seen), patience);
    bool has_more = !pairing->has_news && send_frames(pairing, now);
    look_at_sender(pairing, now);
    if (has_more || pairing->has_news)
        return now;
    return MIN(pairing->decide_at, pairing->beat_at > now ? pairing->beat_at : NEVER);
}

void pairing_run(PsPairing *pairing)
{
    PsTransport *transport = pairing->transport;
    while (!pairing->is_stopped) {
        PsTime due = advance(pairing);
        transport->ops->wait(transport, MAX(due - pairing_now(pairing), 0), false);
        transport->ops->dispatch(transport);
    }
    PsPair pair = pairing->seen;
    pair_retire(&pair, "psd is stopping");
    steer_answers(pairing, &pair);
    g_clear_pointer(&pairing->sender, cut_sender_free);
    disk_state_set_copying(disk_of(pairing), COPIES_OVER);
    partner_set_address(pairing->partner, "");
}

/* ---- For the owner ---- */

static PsStatus describe_self(PsService *service, const PsPairingSettings *settings, PsBeat *own,
                              PsError *error)
{
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(g_free);
    TRY(data_dir_list(service->checkpoints, service->engine->shard.count, jobs, error));
    *own = (PsBeat){
        .from.start = service->engine->start,
        .shard = shard_to_compare(service->engine),
        .takeover_after = settings->takeover_after,
        .has_disk = checkpoints_settings(service->checkpoints)->directory != NULL,
        .has_checkpoints = jobs->len > 0,
        .disk = disk_state_version(checkpoints_disk(service->checkpoints)),
    };
    text_copy(own->from.address, settings->address, sizeof own->from.address);
    text_copy(own->key, settings->store ? settings->key : "", sizeof own->key);
    return PS_OK;
}

PsStatus pairing_new(PsService *service, const PsPairingSettings *settings, PsPairing **pairingp,
                     PsError *error)
{
    g_autofree PsPairing *pairing = g_new(PsPairing, 1);
    PsReplication *replication = &service->engine->replication;
    *pairing = (PsPairing){.service = service,
                           .replication = replication,
                           .has_news = true,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .store = settings->store,
                           .last_cut = 1};
    PsBeat own;
    if (describe_self(service, settings, &own, error) != PS_OK ||
        partner_new(settings->transport, (PsPartnerOwner){on_answered, on_broken, pairing}, &pairing->partner,
                    error) != PS_OK) {
        if (settings->store)
            settings->store->free(settings->store);
        return error->status;
    }
    pairing->transport = partner_transport(pairing->partner);
    pairing->receiver = cut_receiver_new(service, on_receiver_failed, pairing);
    pairing->giver = disk_giver_new(service->checkpoints);
    pair_init(&pairing->pair, &own, settings->is_primary, pairing_now(pairing));
    text_copy(pairing->pair.partner_address, settings->partner, sizeof pairing->pair.partner_address);
    pairing->seen = pairing->pair;
    pairing->trouble_since = pairing_now(pairing);

    service->clients->pair = (PsClusterHandler){pairing_serve, pairing};
    replication->changed = kick;
    replication->object = pairing;
    replication->cut = pairing->last_cut;
    replication->serves_until = pair_serves_until(&pairing->pair);
    pairing_report(pairing, &pairing->pair, pairing_now(pairing));
    replication->is_paired = true;
    *pairingp = g_steal_pointer(&pairing);
    return PS_OK;
}

void pairing_stop(PsPairing *pairing)
{
    pairing->is_stopped = true;
    kick(pairing);
}

void pairing_free(PsPairing *pairing)
{
    if (pairing->store)
        pairing->store->free(pairing->store);
    g_clear_pointer(&pairing->copier, disk_copier_free);
    cut_receiver_free(pairing->receiver);
    disk_giver_free(pairing->giver);
    engine_finish_work(pairing->service->engine); /* it may still be noting a change */
    partner_free(pairing->partner);
    wait_queue_wake(&pairing->order_waiters);
    g_free(pairing);
}

void pairing_set_partner(PsPairing *pairing, const char *address)
{
    LOCK(&pairing->lock);
    text_copy(pairing->pair.partner_address, address, sizeof pairing->pair.partner_address);
    pairing_wake(pairing);
}

void pairing_set_store(PsPairing *pairing, PsKeyStore *store, const char *key)
{
    LOCK(&pairing->lock);
    pairing->store = store;
    pair_use_key(&pairing->pair, key);
    pairing_wake(pairing);
}

PsDuty pairing_duty(PsPairing *pairing)
{
    LOCK(&pairing->lock);
    const PsPair *pair = &pairing->pair;
    if (pair->own.dismisses && pair->own.role != PAIR_PRIMARY)
        return DUTY_EXIT;
    if (pair->own.role == PAIR_RETIRED)
        return pairing->has_retired ? DUTY_RESTART : DUTY_NONE;
    return pair->own.role == PAIR_RISING && pair->from_disk ? DUTY_LOAD : DUTY_NONE;
}

void pairing_note_loaded(PsPairing *pairing)
{
    LOCK(&pairing->lock);
    pair_note_risen(&pairing->pair);
    pairing_wake(pairing);
}

bool pairing_leave(PsPairing *pairing)
{
    LOCK(&pairing->lock);
    const PsPair *pair = &pairing->pair;
    pairing->pair.own.is_leaving = true;
    pairing_wake(pairing);
    bool may_win = pair->own.role == PAIR_STANDBY && pair->is_swapping && pair->swap_writes;
    return !may_win && (pair->own.role != PAIR_RISING || pair->from_disk) &&
           pair->own.role == replication_status(pairing->replication).role;
}

uint64_t pairing_order(PsPairing *pairing, PsOrder order)
{
    LOCK(&pairing->lock);
    uint64_t number = pairing->pair.n_outcomes + 1;
    PsStatus status = pair_order(&pairing->pair, pairing_now(pairing), order, &(PsError){0});
    pairing_wake(pairing);
    return status == PS_OK ? number : 0;
}

PsStatus pairing_await_order(PsPairing *pairing, uint64_t number, PsWaiter *waiter, PsError *error)
{
    LOCK(&pairing->lock);
    if (pairing->n_reported < number)
        return wait_queue_add(&pairing->order_waiters, waiter, 0);
    if (pairing->pair.n_outcomes > number)
        return error_set(error, PS_BUSY, "another order has followed this one; see psctl status");
    return error_pass(error, &pairing->pair.outcome);
}

bool pairing_dismiss(PsPairing *pairing)
{
    LOCK(&pairing->lock);
    PsPair *pair = &pairing->pair;
    pair->own.dismisses = pair->own.role == PAIR_PRIMARY;
    pairing_wake(pairing);
    return !pair->own.dismisses || !pair->partner.from.start || pair->partner.dismisses;
}
