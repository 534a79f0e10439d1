#include "client/api/client.h"

#define LINE_POSTS 256
#define LINE_BYTES MIB

typedef struct {
    uint32_t number;
    GQueue waiting;
    size_t n_posts, n_bytes; /* that have left, and are not stored yet */
} PsPostLine;

typedef enum {
    POST_UNADDRESSED,
    POST_IN_LINE,
    POST_ASKING,    /* for room; a small body has gone with that */
    POST_STREAMING, /* its blocks */
    POST_STORED,    /* a call then waits for its answer */
} PsPostState;

typedef struct {
    PsErrand errand;
    Ps__V1__Parcel envelope; /* it owns the key */
    const char *name;        /* the recipient's, or NULL */
    PsBody body;
    PsParcel **resultsp;
    uint64_t ticket;
    PsPostState state;
    PsPostLine *line;
    GList node; /* among the unaddressed, or in its line */
} PsPosting;

void outbox_init(PsOutbox *outbox)
{
    *outbox = (PsOutbox){.lines = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                         .calls = g_hash_table_new(NULL, NULL)};
}

void outbox_clear(PsOutbox *outbox)
{
    g_hash_table_unref(outbox->lines);
    g_hash_table_unref(outbox->calls);
}

static bool is_kind(const PsPosting *post, PsParcelKind kind)
{
    return (PsParcelKind)post->envelope.kind == kind;
}

/* ---- Lines ---- */

/* A large one fills its line, since it enters its box only when it is whole, and must not be overtaken. */
static size_t credit_of(const PsPosting *post)
{
    return post->body.size <= SMALL_BODY ? post->body.size : LINE_BYTES;
}

/* Nobody waits to hear that a lone call or answer is stored, but for a join that is about to count them. */
static bool is_quiet(const PsPosting *post)
{
    const PsMail *mail = post->errand.mail;
    return (is_kind(post, PARCEL_CALL) || is_kind(post, PARCEL_ANSWER)) && post->body.size <= SMALL_BODY &&
           post->line->n_posts == 1 && mail->state == MAIL_OPEN &&
           (!mail->joining.inside || mail->joining.in_round);
}

static void ask(PsPosting *post, PsCall *call)
{
    call->number = post->line->number;
    call->flags |= is_quiet(post) ? RECORD_QUIET : 0;
    call->stubborn = is_kind(post, PARCEL_ANSWER);
    errand_ask(&post->errand, call, post->ticket);
}

static void ask_for_room(PsPosting *post)
{
    Ps__V1__Parcel message = post->envelope;
    PsReader body = body_reader(&post->body);
    message.name = (char *)(post->name ?: "");
    message.size = body.size;
    message.body.len = body.size <= SMALL_BODY ? body.size : 0;
    g_autofree uint8_t *bytes = message.body.data = g_malloc(message.body.len);
    reader_read(&body, bytes, message.body.len);
    ask(post, call_new_control(OP_POST, post->errand.shard, post->errand.shard + 1, &message));
}

static void advance_line(PsMail *mail, PsPostLine *line)
{
    while (mail_is_open(mail) && line->waiting.length && line->n_posts < LINE_POSTS &&
           line->n_bytes < LINE_BYTES) {
        PsPosting *post = queue_shift(&line->waiting);
        post->state = POST_ASKING;
        line->n_posts++;
        line->n_bytes += credit_of(post);
        ask_for_room(post);
    }
}

static void enter_line(PsPosting *post)
{
    PsMail *mail = post->errand.mail;
    uint32_t box = is_kind(post, PARCEL_TENSOR) ? post->errand.shard : post->envelope.rank;
    uint32_t number = box * N_PARCEL_KINDS + post->envelope.kind;
    post->line = g_hash_table_lookup(mail->outbox.lines, GUINT_TO_POINTER(number));
    if (!post->line) {
        post->line = g_memdup2(&(PsPostLine){number}, sizeof *post->line);
        g_hash_table_insert(mail->outbox.lines, GUINT_TO_POINTER(number), post->line);
    }
    post->state = POST_IN_LINE;
    queue_append(&post->line->waiting, &post->node, post);
    advance_line(mail, post->line);
}

static void leave_line(PsPosting *post)
{
    post->state = POST_STORED;
    post->line->n_posts--;
    post->line->n_bytes -= credit_of(post);
    advance_line(post->errand.mail, post->line);
}

/* ---- Peers that it has not heard of ---- */

static void ask_roster(PsErrand *errand)
{
    errand->mail->outbox.asks_roster = true;
    errand_ask(errand, call_new_control(OP_MEMBERS, 0, 1, NULL), (uint64_t)errand->mail->roster.version);
}

static void hear_roster(PsErrand *errand, GBytes *answer, const PsError *failure)
{
    PsMail *mail = errand->mail;
    PsError error;
    UNPACKED(Ps__V1__Roster)
    news = failure ? NULL : message_unpack_bytes(&ps__v1__roster__descriptor, answer, &error);
    if (news)
        roster_learn(&mail->roster, news);
    QUEUE_EACH (node, &mail->outbox.unaddressed) {
        PsPosting *post = node->data;
        if (!news)
            errand_end(&post->errand, failure ?: &error);
        else if (roster_find(&mail->roster, post->name, &post->envelope.rank))
            enter_line(queue_unlink(&mail->outbox.unaddressed, node));
    }
    if (mail->outbox.unaddressed.length)
        ask_roster(errand);
    else
        errand_end(errand, NULL);
}

static void end_asking_roster(PsErrand *errand, const PsError *error)
{
    errand->mail->outbox.asks_roster = false;
}

static void await_peer(PsPosting *post)
{
    static const PsErrandKind kind = {ask_roster, hear_roster, end_asking_roster};
    PsMail *mail = post->errand.mail;
    queue_append(&mail->outbox.unaddressed, &post->node, post);
    if (!mail->outbox.asks_roster)
        errand_start(mail, g_memdup2(&(PsErrand){&kind, g_strdup("finding the peer")}, sizeof(PsErrand)),
                     NEVER);
}

/* ---- A post's life ---- */

static void begin_post(PsErrand *errand)
{
    PsPosting *post = (PsPosting *)errand;
    PsMail *mail = errand->mail;
    post->ticket = ++mail->last_ticket;
    if (is_kind(post, PARCEL_CALL))
        g_hash_table_insert(mail->outbox.calls, GSIZE_TO_POINTER(post->ticket), post);
    if (is_kind(post, PARCEL_TENSOR) || is_kind(post, PARCEL_ANSWER) ||
        roster_find(&mail->roster, post->name, &post->envelope.rank))
        enter_line(post);
    else
        await_peer(post);
}

static void count_sent(PsPosting *post)
{
    if (is_kind(post, PARCEL_TENSOR))
        return;
    PsPeerStats *stats = roster_stats(&post->errand.mail->roster, post->envelope.rank);
    stats->parcels_sent++;
    stats->bytes_sent += post->body.n_payload;
}

static void hear_post(PsErrand *errand, GBytes *answer, const PsError *error)
{
    PsPosting *post = (PsPosting *)errand;
    if (error) {
        errand_end(errand, error);
    } else if (post->state == POST_ASKING && post->body.size > SMALL_BODY) {
        post->state = POST_STREAMING;
        ask(post, call_new_blocks(OP_POST_BLOCK, errand->shard, body_reader(&post->body), NULL));
    } else {
        count_sent(post);
        leave_line(post);
        if (!is_kind(post, PARCEL_CALL))
            errand_end(errand, NULL);
    }
}

static void withdraw(PsPosting *post, const PsError *error)
{
    PsMail *mail = post->errand.mail;
    if (g_hash_table_remove(mail->outbox.calls, GSIZE_TO_POINTER(post->ticket)))
        mail->outbox.n_forsaken += post->state >= POST_ASKING && mail_is_open(mail);
    if (error && !is_kind(post, PARCEL_TENSOR) && (post->state != POST_UNADDRESSED || !post->name))
        roster_stats(&mail->roster, post->envelope.rank)->errors++;
    if (post->state == POST_UNADDRESSED || post->state == POST_IN_LINE) {
        queue_unlink(post->line ? &post->line->waiting : &mail->outbox.unaddressed, &post->node);
    } else if (post->state != POST_STORED) {
        if (post->body.size > SMALL_BODY)
            mail_release(mail, post->errand.shard, post->ticket, true);
        leave_line(post);
    }
}

static void end_post(PsErrand *errand, const PsError *error)
{
    PsPosting *post = (PsPosting *)errand;
    if (errand->mail)
        withdraw(post, error);
    body_clear(&post->body);
    g_free(post->envelope.key);
}

static char *explain_post(const PsErrand *errand)
{
    const PsPosting *post = (const PsPosting *)errand;
    if (post->state == POST_UNADDRESSED)
        return g_strdup("that peer has not connected");
    if (post->state == POST_STORED)
        return g_strdup("that peer has not answered");
    if (post->state == POST_STREAMING || is_kind(post, PARCEL_ANSWER))
        return g_strdup("it had not finished");
    return g_strdup_printf("%s; its size follows psd's --memory",
                           is_kind(post, PARCEL_TENSOR)
                               ? "the mailbox is full of this trainer's untaken tensors"
                               : "that peer's mailbox is full");
}

PsErrand *outbox_new_post(const PsAddress *address, char *what, PsBody *body)
{
    static const PsErrandKind kind = {begin_post, hear_post, end_post, explain_post};
    PsPosting *post = g_new(PsPosting, 1);
    *post = (PsPosting){
        .errand = {&kind, what, address->shard, 2 * sizeof *post + MIN(body->size, SMALL_BODY), .busy = true},
        .envelope = PS__V1__PARCEL__INIT,
        .name = address->name,
        .body = *body,
        .resultsp = address->resultsp,
    };
    post->envelope.kind = (Ps__V1__Parcel__Kind)address->kind;
    post->envelope.rank = address->rank;
    post->envelope.key = g_strdup(address->key);
    post->envelope.step = address->step;
    *body = (PsBody){0};
    return &post->errand;
}

/* ---- Answers ---- */

void outbox_answer(PsMail *mail, const PsArrival *call, PsStatus status, PsBody *body)
{
    PsAddress address = {PARCEL_ANSWER, "", .rank = call->envelope.rank};
    PsPosting *post = (PsPosting *)outbox_new_post(&address, g_strdup("answer"), body);
    post->envelope.call = call->envelope.call;
    post->envelope.status = status;
    errand_start(mail, &post->errand, mail->state == MAIL_CLOSING ? mail->client->config.timeout : NEVER);
}

void outbox_refuse(PsMail *mail, const PsArrival *call, PsStatus status, const char *reason)
{
    PsBody body;
    body_of_text(&body, reason);
    outbox_answer(mail, call, status, &body);
}

void outbox_take_answer(PsMail *mail, PsArrival *arrival)
{
    g_autoptr(PsArrival) answer = arrival;
    PsPosting *post = g_hash_table_lookup(mail->outbox.calls, GSIZE_TO_POINTER(answer->envelope.call));
    if (!post) {
        mail->outbox.n_forsaken -= mail->outbox.n_forsaken > 0;
        return;
    }
    g_hash_table_remove(mail->outbox.calls, GSIZE_TO_POINTER(post->ticket));
    if (post->state != POST_STORED) /* the answer has overtaken the word that it was stored */
        count_sent(post);
    if (answer->failure)
        error_prefix(answer->failure, "%s", post->errand.what);
    else if (post->resultsp)
        *post->resultsp = ps_parcel_keep(&answer->parcel);
    errand_end(&post->errand, answer->failure);
}
