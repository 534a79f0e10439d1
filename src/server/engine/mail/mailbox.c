#include "server/engine/mail/mailbox_private.h"

#include "common/base/copy.h"
#include "common/wire/rules.h"

#define DELIVERY (256 * KIB) /* takes small parcels up to this size */

static void *mail_id_key(uint32_t rank, uint64_t mail_id)
{
    return GSIZE_TO_POINTER(mail_id * MAX_TRAINERS + rank);
}

static uint32_t rank_of_key(const void *key)
{
    return GPOINTER_TO_SIZE(key) % MAX_TRAINERS;
}

static uint64_t mail_id_of_key(const void *key)
{
    return GPOINTER_TO_SIZE(key) / MAX_TRAINERS;
}

static char *name_box(const PsEnvelope *envelope)
{
    if (envelope->kind == PARCEL_TENSOR)
        return g_strdup_printf("%" PRId64 "/%s", envelope->step, envelope->key);
    return g_strdup_printf("%u:%u", envelope->kind, envelope->to);
}

static unsigned account_of(const PsEnvelope *envelope)
{
    return (envelope->kind == PARCEL_TENSOR ? envelope->from : envelope->to) * N_PARCEL_KINDS +
           envelope->kind;
}

static size_t *load_of(PsMailbox *mailbox, const PsEnvelope *envelope)
{
    unsigned account = account_of(envelope);
    if (account >= mailbox->loads->len)
        g_array_set_size(mailbox->loads, account + 1);
    return &g_array_index(mailbox->loads, size_t, account);
}

/* ---- Who waits. A *topic* is the hash of a box's name, for takers, or an account, for senders. ---- */

static PsStatus await(PsMailbox *mailbox, unsigned topic, PsWaiter *waiter)
{
    wait_queue_add(&mailbox->waiters[topic % N_WAIT_QUEUES], waiter, topic);
    return PS_PENDING;
}

static void announce(PsMailbox *mailbox, unsigned topic)
{
    wait_queue_wake_range(&mailbox->waiters[topic % N_WAIT_QUEUES], topic, topic);
}

static void wake_all(PsMailbox *mailbox)
{
    for (size_t i = 0; i < N_WAIT_QUEUES; i++)
        wait_queue_wake(&mailbox->waiters[i]);
}

/* ---- Parcels and boxes ---- */

static void drop_body(PsStoredParcel *parcel)
{
    const PsEnvelope *envelope = &parcel->envelope;
    pages_give_back(parcel->body, envelope->size);
    charge_refund(&parcel->mailbox->charge, parcel_cost(envelope));
    *load_of(parcel->mailbox, envelope) -= parcel_cost(envelope);
    announce(parcel->mailbox, account_of(envelope));
}

static void clear_parcel(void *object)
{
    PsStoredParcel *parcel = object;
    item_remove(&parcel->item);
    if (!parcel->failure)
        drop_body(parcel);
    g_free(parcel->failure);
    g_free(parcel->box);
    g_free((char *)parcel->envelope.sender);
    g_free((char *)parcel->envelope.key);
}

void parcel_unref(void *parcel)
{
    g_rc_box_release_full(parcel, clear_parcel);
}

static void free_parcels(void *queue)
{
    g_queue_free_full(queue, parcel_unref);
}

PsStoredParcel *parcel_new(PsMailbox *mailbox, const PsEnvelope *envelope, uint8_t *body)
{
    PsStoredParcel *parcel = g_rc_box_new(PsStoredParcel);
    *parcel =
        (PsStoredParcel){.envelope = *envelope, .mailbox = mailbox, .box = name_box(envelope), .body = body};
    parcel->envelope.sender = g_strdup(envelope->sender);
    parcel->envelope.key = g_strdup(envelope->key);
    parcel->envelope.body = envelope->size <= SMALL_BODY ? body : NULL;
    *load_of(mailbox, envelope) += parcel_cost(envelope);
    item_add(&parcel->item, mailbox->items, &parcel_item_ops, parcel);
    return parcel;
}

void parcel_add_bytes(PsStoredParcel *parcel, const void *bytes, size_t size)
{
    if (!size)
        return;
    parcel_note_bytes(parcel, bytes, size);
    copy_values(parcel->body + parcel->n_arrived, bytes, size);
    parcel->n_arrived += size;
}

GQueue *mailbox_open_box(PsMailbox *mailbox, const char *name)
{
    GQueue *box = g_hash_table_lookup(mailbox->boxes, name);
    if (!box)
        g_hash_table_insert(mailbox->boxes, g_strdup(name), box = g_queue_new());
    announce(mailbox, g_str_hash(name));
    return box;
}

void parcel_fail(PsStoredParcel *parcel, const PsError *why)
{
    if (parcel->failure)
        return;
    PsMailbox *mailbox = parcel->mailbox;
    parcel->failure = g_memdup2(why, sizeof *why);
    item_rewind(&parcel->item);
    parcel->where.is_boxed = false;
    drop_body(parcel);
    announce(mailbox, g_str_hash(parcel->box));
    GQueue *box = g_hash_table_lookup(mailbox->boxes, parcel->box);
    if (!box || !g_queue_remove(box, parcel))
        return;
    if (!box->length)
        g_hash_table_remove(mailbox->boxes, parcel->box);
    parcel_unref(parcel);
}

PsMailbox *mailbox_new(PsBudget *budget, PsItems *items, size_t capacity)
{
    PsMailbox *mailbox = g_new(PsMailbox, 1);
    *mailbox = (PsMailbox){
        .charge = CHARGE(budget, MEMORY_CLIENTS),
        .capacity = capacity,
        .boxes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_parcels),
        .posts = g_hash_table_new_full(NULL, NULL, NULL, parcel_unref),
        .takes = g_hash_table_new_full(NULL, NULL, NULL, free_parcels),
        .open_calls = g_hash_table_new(NULL, NULL),
        .aborted = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .loads = g_array_new(false, true, sizeof(size_t)),
        .items = items,
    };
    item_add(&mailbox->item, items, &mailbox_item_ops, mailbox);
    return mailbox;
}

void mailbox_free(PsMailbox *mailbox)
{
    wake_all(mailbox);
    item_remove(&mailbox->item);
    g_hash_table_unref(mailbox->boxes);
    g_hash_table_unref(mailbox->posts);
    g_hash_table_unref(mailbox->takes);
    g_hash_table_unref(mailbox->open_calls);
    g_hash_table_unref(mailbox->aborted);
    g_array_unref(mailbox->loads);
    charge_release(&mailbox->charge);
    g_free(mailbox);
}

/* ---- Calls and their answers ---- */

static bool is_owed(PsMailbox *mailbox, const PsEnvelope *answer)
{
    void *callee = NULL;
    return g_hash_table_lookup_extended(mailbox->open_calls, mail_id_key(answer->to, answer->call), NULL,
                                        &callee) &&
           GPOINTER_TO_UINT(callee) == answer->from;
}

static void close_call(PsMailbox *mailbox, const void *key)
{
    item_touch(&mailbox->item, 0);
    if (g_hash_table_remove(mailbox->open_calls, key))
        charge_refund(&mailbox->charge, OVERHEAD);
}

/* Puts it in its box, unless it is an answer that nobody waits for. */
static void deliver(PsMailbox *mailbox, PsStoredParcel *parcel)
{
    const PsEnvelope *envelope = &parcel->envelope;
    if (envelope->kind == PARCEL_ANSWER && !is_owed(mailbox, envelope))
        return;
    if (envelope->kind == PARCEL_ANSWER)
        close_call(mailbox, mail_id_key(envelope->to, envelope->call));
    if (envelope->kind == PARCEL_CALL &&
        g_hash_table_insert(mailbox->open_calls, mail_id_key(envelope->from, envelope->call),
                            GUINT_TO_POINTER(envelope->to)))
        charge_force(&mailbox->charge, OVERHEAD);
    if (envelope->kind == PARCEL_CALL)
        item_touch(&mailbox->item, 0);
    parcel_whereabouts(parcel)->is_boxed = true;
    parcel->where.order = ++mailbox->last_order;
    g_queue_push_tail(mailbox_open_box(mailbox, parcel->box), g_rc_box_acquire(parcel));
}

static void fail_call(PsMailbox *mailbox, const void *key, uint32_t callee, const PsError *why)
{
    PsEnvelope answer = {
        .kind = PARCEL_ANSWER,
        .from = callee,
        .to = rank_of_key(key),
        .sender = "",
        .key = "",
        .call = mail_id_of_key(key),
        .status = why->status,
        .size = strlen(why->message),
        .body = why->message,
    };
    charge_force(&mailbox->charge, parcel_cost(&answer));
    PsStoredParcel *parcel = parcel_new(mailbox, &answer, g_malloc(answer.size));
    parcel_add_bytes(parcel, answer.body, answer.size);
    deliver(mailbox, parcel);
    parcel_unref(parcel);
}

/* ---- Posting ---- */

static PsStatus check_step(PsMailbox *mailbox, const PsEnvelope *envelope, PsError *error)
{
    const char *reason = g_hash_table_lookup(mailbox->aborted, GSIZE_TO_POINTER(envelope->step));
    return reason && envelope->kind == PARCEL_TENSOR ? error_set(error, PS_ABORTED, "%s", reason) : PS_OK;
}

static PsStatus find_room(PsMailbox *mailbox, const PsEnvelope *envelope, PsWaiter *waiter, uint8_t **bodyp,
                          PsError *error)
{
    TRY(check_step(mailbox, envelope, error));
    g_autofree char *box = envelope->kind == PARCEL_TENSOR ? name_box(envelope) : NULL;
    if (box && g_hash_table_contains(mailbox->boxes, box))
        return error_set(error, PS_CONFLICT,
                         "a tensor was put under this key and step before, and is untaken");
    /* An answer never waits: it is what its caller needs in order to go on. */
    size_t load = *load_of(mailbox, envelope);
    if (envelope->kind != PARCEL_ANSWER && load && load + parcel_cost(envelope) > mailbox->capacity)
        return await(mailbox, account_of(envelope), waiter);
    TRY(charge_add(&mailbox->charge, parcel_cost(envelope), error));
    if ((*bodyp = pages_borrow(envelope->size)))
        return PS_OK;
    charge_refund(&mailbox->charge, parcel_cost(envelope));
    return error_no_memory(error, envelope->size);
}

PsStatus mailbox_post(PsMailbox *mailbox, uint64_t mail_id, const PsEnvelope *envelope, PsWaiter *waiter,
                      PsError *error)
{
    if (g_hash_table_contains(mailbox->posts, mail_id_key(envelope->from, mail_id)))
        return error_set(error, PS_PROTOCOL, "the mail id is in use");
    uint8_t *body = NULL;
    PsStatus status = find_room(mailbox, envelope, waiter, &body, error);
    if (status != PS_OK && envelope->kind == PARCEL_ANSWER)
        fail_call(mailbox, mail_id_key(envelope->to, envelope->call), envelope->from, error);
    TRY(status);

    PsStoredParcel *parcel = parcel_new(mailbox, envelope, body);
    if (envelope->kind == PARCEL_CALL)
        parcel->envelope.call = mail_id;
    bool is_whole = envelope->size <= SMALL_BODY;
    if (is_whole)
        parcel_add_bytes(parcel, envelope->body, envelope->size);
    if (is_whole || envelope->kind == PARCEL_TENSOR)
        deliver(mailbox, parcel);
    if (is_whole) {
        parcel_unref(parcel);
        return PS_OK;
    }
    parcel->where.is_posted = true;
    parcel->where.post = GPOINTER_TO_SIZE(mail_id_key(envelope->from, mail_id));
    g_hash_table_insert(mailbox->posts, mail_id_key(envelope->from, mail_id), parcel);
    return PS_OK;
}

static PsStatus check_block(const PsStoredParcel *parcel, uint32_t block, PsError *error)
{
    if (!parcel || block >= body_n_blocks(parcel->envelope.size))
        return error_set(error, PS_PROTOCOL, "the mail id has no parcel with a block %u", block);
    return parcel->failure ? error_pass(error, parcel->failure) : PS_OK;
}

PsStatus mailbox_post_block(PsMailbox *mailbox, uint32_t rank, uint64_t mail_id, uint32_t block,
                            const void *bytes, size_t size, PsError *error)
{
    PsStoredParcel *parcel = g_hash_table_lookup(mailbox->posts, mail_id_key(rank, mail_id));
    TRY(check_block(parcel, block, error));
    if (block * BODY_BLOCK != parcel->n_arrived || size != body_block_size(parcel->envelope.size, block))
        return error_set(error, PS_PROTOCOL, "block %u is out of turn, or cannot have %zu bytes", block,
                         size);
    parcel_add_bytes(parcel, bytes, size);
    bool whole = parcel->n_arrived == parcel->envelope.size;
    if (parcel->envelope.kind == PARCEL_TENSOR)
        announce(mailbox, g_str_hash(parcel->box));
    else if (whole)
        deliver(mailbox, parcel);
    if (whole) {
        parcel_whereabouts(parcel)->is_posted = false;
        g_hash_table_remove(mailbox->posts, mail_id_key(rank, mail_id));
    }
    return PS_OK;
}

/* ---- Taking ---- */

static GQueue *draw(GQueue *box, const void *key)
{
    GQueue *taken = g_queue_new();
    size_t size = 0;
    for (PsStoredParcel *next; (next = g_queue_peek_head(box));) {
        bool alone = next->envelope.kind == PARCEL_TENSOR || next->envelope.size > SMALL_BODY;
        size += parcel_cost(&next->envelope);
        if (taken->length && (alone || size > DELIVERY))
            break;
        g_queue_push_tail_link(taken, g_queue_pop_head_link(box));
        parcel_whereabouts(next)->is_boxed = false;
        next->where.is_taken = true;
        next->where.take = GPOINTER_TO_SIZE(key);
        if (alone)
            break;
    }
    return taken;
}

PsStatus mailbox_take(PsMailbox *mailbox, uint64_t mail_id, const PsEnvelope *wanted, PsWaiter *waiter,
                      const GQueue **takenp, PsError *error)
{
    void *key = mail_id_key(wanted->to, mail_id);
    GQueue *taken = g_hash_table_lookup(mailbox->takes, key);
    if (!taken) {
        TRY(check_step(mailbox, wanted, error));
        g_autofree char *name = name_box(wanted);
        GQueue *box = g_hash_table_lookup(mailbox->boxes, name);
        if (!box)
            return await(mailbox, g_str_hash(name), waiter);
        g_hash_table_insert(mailbox->takes, key, taken = draw(box, key));
        if (!box->length)
            g_hash_table_remove(mailbox->boxes, name);
    }
    const PsStoredParcel *first = g_queue_peek_head(taken);
    *takenp = taken;
    return first->failure ? error_pass(error, first->failure) : PS_OK;
}

PsStatus mailbox_take_block(PsMailbox *mailbox, uint32_t rank, uint64_t mail_id, uint32_t block,
                            PsWaiter *waiter, void *bytes, size_t *sizep, PsError *error)
{
    GQueue *taken = g_hash_table_lookup(mailbox->takes, mail_id_key(rank, mail_id));
    const PsStoredParcel *parcel = taken ? g_queue_peek_head(taken) : NULL;
    TRY(check_block(parcel, block, error));
    if (block * BODY_BLOCK >= parcel->n_arrived)
        return await(mailbox, g_str_hash(parcel->box), waiter);
    *sizep = body_block_size(parcel->envelope.size, block);
    copy_values(bytes, parcel->body + block * BODY_BLOCK, *sizep);
    return PS_OK;
}

bool mailbox_has_call(PsMailbox *mailbox, uint32_t rank)
{
    g_autofree char *name = name_box(&(PsEnvelope){PARCEL_CALL, .to = rank});
    return g_hash_table_contains(mailbox->boxes, name);
}

/* ---- Endings ---- */

static void give_up(PsStoredParcel *parcel)
{
    const PsEnvelope *envelope = &parcel->envelope;
    PsError why;
    error_format(&why, PS_CANCELLED, "its sender gave it up");
    parcel_fail(parcel, &why);
    error_format(&why, PS_HANDLER_FAILED, "its answer could not be sent");
    if (envelope->kind == PARCEL_ANSWER)
        fail_call(parcel->mailbox, mail_id_key(envelope->to, envelope->call), envelope->from, &why);
}

void mailbox_release(PsMailbox *mailbox, uint32_t rank, uint64_t mail_id, bool undone)
{
    void *key = mail_id_key(rank, mail_id);
    PsStoredParcel *posted = g_hash_table_lookup(mailbox->posts, key);
    if (posted) {
        give_up(posted);
        parcel_whereabouts(posted)->is_posted = false;
    }
    GQueue *taken = g_hash_table_lookup(mailbox->takes, key);
    for (GList *node = taken ? taken->tail : NULL; node; node = node->prev) {
        PsStoredParcel *parcel = node->data;
        parcel_whereabouts(parcel)->is_taken = false;
        if (!undone || parcel->failure)
            continue;
        parcel->where.is_boxed = true;
        parcel->where.order = --mailbox->first_order;
        g_queue_push_head(mailbox_open_box(mailbox, parcel->box), g_rc_box_acquire(parcel));
    }
    g_hash_table_remove(mailbox->posts, key);
    g_hash_table_remove(mailbox->takes, key);
}

static void gather(void *key, void *queue, void *all)
{
    for (GList *node = ((GQueue *)queue)->head; node; node = node->next)
        g_ptr_array_add(all, g_rc_box_acquire(node->data));
}

static void gather_one(void *key, void *parcel, void *all)
{
    g_ptr_array_add(all, g_rc_box_acquire(parcel));
}

/* A parcel may be listed twice. */
GPtrArray *mailbox_list_parcels(PsMailbox *mailbox)
{
    GPtrArray *all = g_ptr_array_new_with_free_func(parcel_unref);
    g_hash_table_foreach(mailbox->boxes, gather, all);
    g_hash_table_foreach(mailbox->takes, gather, all);
    g_hash_table_foreach(mailbox->posts, gather_one, all);
    return all;
}

PsStatus mailbox_abort_step(PsMailbox *mailbox, int64_t step, const char *reason, PsError *error)
{
    if (g_hash_table_contains(mailbox->aborted, GSIZE_TO_POINTER(step)))
        return PS_OK;
    PsError why;
    error_format(&why, PS_ABORTED, "%s", reason);
    g_autoptr(GPtrArray) all = mailbox_list_parcels(mailbox);
    for (size_t i = 0; i < all->len; i++) {
        PsStoredParcel *parcel = all->pdata[i];
        if (parcel->envelope.kind == PARCEL_TENSOR && parcel->envelope.step == step)
            parcel_fail(parcel, &why);
    }
    TRY(charge_add(&mailbox->charge, strlen(reason) + OVERHEAD / 8, error));
    g_hash_table_insert(mailbox->aborted, GSIZE_TO_POINTER(step), g_strdup(reason));
    mailbox_note_abort(mailbox, step, reason);
    wake_all(mailbox);
    return PS_OK;
}

void mailbox_forget(PsMailbox *mailbox, uint32_t rank, const PsError *why)
{
    g_autoptr(GList) open_calls = g_hash_table_get_keys(mailbox->open_calls);
    for (GList *node = open_calls; node; node = node->next) {
        if (rank_of_key(node->data) == rank)
            close_call(mailbox, node->data);
        else if (GPOINTER_TO_UINT(g_hash_table_lookup(mailbox->open_calls, node->data)) == rank)
            fail_call(mailbox, node->data, rank, why);
    }
    g_autoptr(GPtrArray) all = mailbox_list_parcels(mailbox);
    for (size_t i = 0; i < all->len; i++) {
        PsStoredParcel *parcel = all->pdata[i];
        if (parcel->envelope.kind != PARCEL_TENSOR && parcel->envelope.to == rank)
            parcel_fail(parcel, why);
    }
    g_autoptr(GList) mail_ids =
        g_list_concat(g_hash_table_get_keys(mailbox->posts), g_hash_table_get_keys(mailbox->takes));
    for (GList *node = mail_ids; node; node = node->next)
        if (rank_of_key(node->data) == rank)
            mailbox_release(mailbox, rank, mail_id_of_key(node->data), false);
}
