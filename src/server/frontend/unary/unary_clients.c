#include "server/frontend/unary/unary_clients.h"

#include "server/engine/sessions/joining.h"
#include "server/engine/sessions/serving.h"
#include "server/engine/sessions/takeover.h"
#include "server/engine/sessions/variables.h"
#include "server/frontend/parking.h"

/* A trainer that is out of its run is told so if it calls again within this time. */
#define PATIENCE (600 * SECOND)

static char *key_of(const char *job, uint32_t rank)
{
    return g_strdup_printf("%u %s", rank, job);
}

/* Takes over the session. `rules` is NULL for an observer. */
static PsUnaryClient *add_client(PsUnaryClients *unary_clients, PsSession *session, const PsRules *rules,
                                 uint32_t rank)
{
    PsUnaryClient *client = g_new(PsUnaryClient, 1);
    *client = (PsUnaryClient){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .session = session,
        .numbers = bindings_numbers(session_bindings(session)),
        .n_numbers = bindings_count(session_bindings(session)),
        .is_trainer = rules != NULL,
        .rank = rank,
    };
    session_charge(session, sizeof *client);
    if (!rules)
        return client;
    client->rules = *rules;
    client->key = key_of(session_job_name(session), rank);
    session_make_lasting(session);
    g_hash_table_insert(unary_clients->by_key, client->key, client);
    return client;
}

static void free_client(PsUnaryClient *client)
{
    item_remove(&client->item);
    session_free(client->session);
    g_hash_table_unref(client->numbers);
    g_free(client->key);
    g_free(client);
}

PsUnaryClients *unary_clients_new(PsEngine *engine)
{
    PsUnaryClients *unary_clients = g_new(PsUnaryClients, 1);
    *unary_clients =
        (PsUnaryClients){engine, PTHREAD_MUTEX_INITIALIZER, g_hash_table_new(g_str_hash, g_str_equal)};
    return unary_clients;
}

static void forget_overdue(PsUnaryClients *unary_clients, PsTime patience)
{
    LOCK(&unary_clients->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, unary_clients->by_key);
    for (PsUnaryClient *client; g_hash_table_iter_next(&iterator, NULL, (void **)&client);) {
        if (!client->n_users && session_overdue(client->session) > patience) {
            g_hash_table_iter_remove(&iterator);
            free_client(client);
        }
    }
}

void unary_clients_free(PsUnaryClients *unary_clients)
{
    forget_overdue(unary_clients, -NEVER);
    g_hash_table_unref(unary_clients->by_key);
    g_free(unary_clients);
}

void unary_clients_renew_all(PsUnaryClients *unary_clients)
{
    LOCK(&unary_clients->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, unary_clients->by_key);
    for (PsUnaryClient *client; g_hash_table_iter_next(&iterator, NULL, (void **)&client);)
        session_renew(client->session);
}

void unary_clients_tick(PsUnaryClients *unary_clients)
{
    /* Sends are being left unread, so any trainer that seems silent may be waiting for the server. */
    if (parking_is_full(unary_clients->engine))
        unary_clients_renew_all(unary_clients);
    forget_overdue(unary_clients, PATIENCE);
}

static PsStatus check_same_rules(const PsUnaryClient *client, const PsRules *rules, PsError *error)
{
    if (rules_equal(&client->rules, rules))
        return PS_OK;
    g_autofree char *earlier = rules_describe(&client->rules), *now = rules_describe(rules);
    return error_set(error, PS_CONFLICT, "rank %u joined a run of %s, but this call is for %s", client->rank,
                     earlier, now);
}

PsStatus unary_clients_take(PsUnaryClients *unary_clients, const char *job, const Ps__V1__Trainer *trainer,
                            PsUnaryClient **clientp, PsError *error)
{
    PsRules rules = {.lease = MAX_LEASE};
    if (trainer) {
        TRY(message_to_rules(trainer->rules, &rules, error));
        TRY(rules_check(&rules, trainer->rank, error));
    }
    g_autofree char *key = trainer ? key_of(job_or_default(job), trainer->rank) : NULL;

    LOCK(&unary_clients->lock);
    PsUnaryClient *client = key ? g_hash_table_lookup(unary_clients->by_key, key) : NULL;
    if (client && check_same_rules(client, &rules, error) != PS_OK) {
        if (client->n_users || session_check_lease(client->session, &(PsError){0}) == PS_OK)
            return error->status;
        /* The listed trainer is out of the run. The caller is its successor, and need not be told so. */
        g_hash_table_remove(unary_clients->by_key, key);
        free_client(g_steal_pointer(&client));
    }
    if (!client) {
        if (key)
            TRY(limit_check(g_hash_table_size(unary_clients->by_key), unary_clients->engine->limits.clients,
                            "unary trainers", "max-clients", error));
        PsSession *session = NULL;
        TRY(session_new(unary_clients->engine, job, rules.lease, &session, error));
        client = add_client(unary_clients, session, trainer ? &rules : NULL, trainer ? trainer->rank : 0);
    }
    client->n_users++;
    *clientp = client;
    return PS_OK;
}

void unary_clients_give(PsUnaryClients *unary_clients, PsUnaryClient *client, bool forget)
{
    {
        LOCK(&unary_clients->lock);
        if (forget && client->key) {
            g_hash_table_remove(unary_clients->by_key, client->key);
            g_clear_pointer(&client->key, g_free);
            item_remove(&client->item);
        }
        if (--client->n_users || client->key)
            return;
    }
    free_client(client);
}

/* ---- For a standby ---- */

static void image_trainer(PsImage *image, PsUnaryClient *client, uint64_t *sessionp)
{
    IMAGE_NUMBER(image, *sessionp);
    IMAGE_BELOW(image, client->rank, MAX_TRAINERS);
    image_rules(image, &client->rules);
}

static void save(void *object, uint32_t index, PsImage *image)
{
    PsUnaryClient *client = object;
    image_trainer(image, client, &(uint64_t){session_item_id(client->session)});
}

static void mark_attached(PsUnaryClient *client)
{
    static const PsItemOps item_ops = {.kind = ITEM_UNARY_TRAINER, .save = save};
    client->attached = true;
    if (client->is_trainer)
        item_add(&client->item, job_items(session_job(client->session)), &item_ops, client);
}

bool unary_clients_load(PsUnaryClients *unary_clients, PsReplica *replica)
{
    g_autoptr(GPtrArray) copies = replica_list(replica, ITEM_UNARY_TRAINER);
    bool has_trainer = false;
    LOCK(&unary_clients->lock);
    for (size_t i = copies->len; i-- > 0;) { /* of two under one rank, the older was about to be forgotten */
        PsUnaryClient loaded = {0};
        uint64_t id = 0;
        PsImage image = copy_image(copies->pdata[i], 0);
        image_trainer(&image, &loaded, &id);
        g_autoptr(PsSession) session = takeover_claim_session(replica, id);
        g_autofree char *key = session ? key_of(session_job_name(session), loaded.rank) : NULL;
        if (!key || g_hash_table_contains(unary_clients->by_key, key))
            continue;
        has_trainer |= session_is_trainer(session);
        mark_attached(add_client(unary_clients, g_steal_pointer(&session), &loaded.rules, loaded.rank));
    }
    return has_trainer;
}

/* ---- With the client locked ---- */

PsStatus unary_client_attach(PsUnaryClient *client, bool create, PsError *error)
{
    session_renew(client->session);
    if (client->attached)
        return PS_OK;
    PsAttach attach = {.create = create || client->is_trainer,
                       .rules = client->is_trainer ? &client->rules : NULL,
                       .rank = client->rank};
    PsAttachment attachment;
    bool is_follower = session_engine(client->session)->is_follower;
    TRY((is_follower ? serving_attach : session_attach)(client->session, &attach, &attachment, error));
    mark_attached(client);
    return PS_OK;
}

PsStatus unary_client_open(PsUnaryClient *client, const char *name, uint32_t *numberp, PsPart **partp,
                           PsError *error)
{
    uint32_t known = GPOINTER_TO_UINT(g_hash_table_lookup(client->numbers, name));
    *numberp = known ? known - 1 : client->n_numbers;
    PsFound found;
    TRY(session_open(client->session, *numberp, name, 0, &found, error));
    if (!known)
        g_hash_table_insert(client->numbers, g_strdup(name), GUINT_TO_POINTER(++client->n_numbers));
    *partp = found.part;
    return PS_OK;
}
