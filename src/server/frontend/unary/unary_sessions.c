#include "server/frontend/unary/unary_sessions.h"

/* A trainer that is out of its run is told so if it calls again within this time. */
#define PATIENCE (600 * SECOND)

static void free_seat(PsSeat *seat)
{
    session_free(seat->session);
    g_hash_table_unref(seat->numbers);
    g_free(seat->key);
    g_free(seat);
}

PsSeats *seats_new(PsEngine *engine)
{
    PsSeats *seats = g_new(PsSeats, 1);
    *seats = (PsSeats){engine, PTHREAD_MUTEX_INITIALIZER, g_hash_table_new(g_str_hash, g_str_equal)};
    return seats;
}

static void forget_overdue(PsSeats *seats, PsTime patience)
{
    LOCK(&seats->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, seats->by_key);
    for (PsSeat *seat; g_hash_table_iter_next(&iterator, NULL, (void **)&seat);) {
        if (!seat->n_users && session_overdue(seat->session) > patience) {
            g_hash_table_iter_remove(&iterator);
            free_seat(seat);
        }
    }
}

void seats_free(PsSeats *seats)
{
    forget_overdue(seats, -NEVER);
    g_hash_table_unref(seats->by_key);
    g_free(seats);
}

void seats_tick(PsSeats *seats)
{
    forget_overdue(seats, PATIENCE);
}

static PsStatus check_same_rules(const PsSeat *seat, const PsRules *rules, PsError *error)
{
    g_autofree char *earlier = rules_describe(&seat->rules);
    g_autofree char *now = rules_describe(rules);
    if (g_str_equal(earlier, now))
        return PS_OK;
    return error_set(error, PS_CONFLICT, "rank %u joined a run of %s, but this call is for %s", seat->rank,
                     earlier, now);
}

PsStatus seats_take(PsSeats *seats, const char *job, const Ps__V1__Trainer *trainer, PsSeat **seatp,
                    PsError *error)
{
    PsRules rules = {.lease = MAX_LEASE};
    if (trainer) {
        TRY(message_to_rules(trainer->rules, &rules, error));
        TRY(rules_check(&rules, trainer->rank, error));
    }
    g_autofree char *key = trainer ? g_strdup_printf("%u %s", trainer->rank, job_or_default(job)) : NULL;

    LOCK(&seats->lock);
    PsSeat *seat = key ? g_hash_table_lookup(seats->by_key, key) : NULL;
    if (seat && check_same_rules(seat, &rules, error) != PS_OK) {
        if (seat->n_users || session_check_welcome(seat->session, &(PsError){0}) == PS_OK)
            return error->status;
        /* Its trainer is out of the run, and this is another, who need not be told so. */
        g_hash_table_remove(seats->by_key, key);
        free_seat(g_steal_pointer(&seat));
    }
    if (!seat) {
        if (key)
            TRY(limit_check(g_hash_table_size(seats->by_key), seats->engine->limits.clients, "unary trainers",
                            "max-clients", error));
        PsSession *session = NULL;
        TRY(session_new(seats->engine, job, rules.lease, &session, error));
        seat = g_new(PsSeat, 1);
        *seat = (PsSeat){
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .session = session,
            .numbers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
            .is_trainer = trainer != NULL,
            .rules = rules,
            .rank = trainer ? trainer->rank : 0,
            .key = g_steal_pointer(&key),
        };
        if (seat->key)
            g_hash_table_insert(seats->by_key, seat->key, seat);
    }
    seat->n_users++;
    *seatp = seat;
    return PS_OK;
}

void seats_give(PsSeats *seats, PsSeat *seat, bool vacate)
{
    {
        LOCK(&seats->lock);
        if (vacate && seat->key) {
            g_hash_table_remove(seats->by_key, seat->key);
            g_clear_pointer(&seat->key, g_free);
        }
        if (--seat->n_users || seat->key)
            return;
    }
    free_seat(seat);
}

PsStatus seat_attach(PsSeat *seat, bool create, PsError *error)
{
    session_renew(seat->session);
    if (seat->attached)
        return PS_OK;
    PsAttach attach = {.create = create || seat->is_trainer,
                       .rules = seat->is_trainer ? &seat->rules : NULL,
                       .rank = seat->rank};
    PsAttachment attachment;
    TRY(session_attach(seat->session, &attach, &attachment, error));
    seat->attached = true;
    return PS_OK;
}

PsStatus seat_open(PsSeat *seat, const char *name, uint32_t *numberp, PsPart **partp, PsError *error)
{
    uint32_t known = GPOINTER_TO_UINT(g_hash_table_lookup(seat->numbers, name));
    *numberp = known ? known - 1 : g_hash_table_size(seat->numbers);
    PsBound bound;
    TRY(session_open(seat->session, *numberp, name, 0, &bound, error));
    if (!known)
        g_hash_table_insert(seat->numbers, g_strdup(name), GUINT_TO_POINTER(*numberp + 1));
    *partp = bound.part;
    return PS_OK;
}
