/* A session's variables: declaring them, and the numbers by which it knows them. */
#include "server/engine/sessions/session_private.h"

void binding_clear(void *data)
{
    PsBinding *binding = data;
    g_clear_pointer(&binding->gradient, gradient_unref);
    g_clear_pointer(&binding->part, part_unref);
    g_clear_pointer(&binding->opened, part_unref);
    *binding = (PsBinding){0};
}

static PsStatus rebind(const PsSession *session, PsBinding *binding, PsPart *part, PsError *error)
{
    PsBinding fresh = {0};
    if (session_is_sync(session) && part->optimizer.kind && !part->definition.on_arrival)
        TRY(gradient_new(part, &fresh.gradient, error));
    fresh.part = part_ref(part);
    fresh.opened = g_steal_pointer(&binding->opened) ?: g_steal_pointer(&binding->part);
    binding_clear(binding);
    *binding = fresh;
    return PS_OK;
}

PsStatus session_miss_part(PsSession *session, const PsPart *part, PsError *error)
{
    LOCK(&session->job->lock);
    TRY(presence_check(&session->presence, error)); /* a restore may have just begun */
    if (part->discarded && !part->replaced)
        return error_set(error, PS_NOT_FOUND, "it has been dropped");
    return session->job->altering ? session_pend(session) : session_try_again(session);
}

PsStatus session_binding(PsSession *session, uint32_t number, PsBinding **bindingp, PsError *error)
{
    TRY(presence_check(&session->presence, error));
    if (number >= session->bindings->len || !g_array_index(session->bindings, PsBinding, number).part)
        return error_set(error, PS_NOT_FOUND, "no such variable has been declared or opened");
    PsBinding *binding = *bindingp = &g_array_index(session->bindings, PsBinding, number);
    while (G_UNLIKELY(binding->part->successor))
        TRY(rebind(session, binding, binding->part->successor, error));
    return PS_OK;
}

static PsStatus reserve(PsSession *session, uint32_t number, PsError *error)
{
    TRY(session_check(session, error));
    if (number >= MAX_VARIABLES)
        return error_set(error, PS_EXHAUSTED, "a client has at most %u variables", MAX_VARIABLES);
    if (number >= session->bindings->len) {
        TRY(charge_add(&session->charge, (number + 1 - session->bindings->len) * sizeof(PsBinding), error));
        g_array_set_size(session->bindings, number + 1);
    }
    return PS_OK;
}

/* `status` is that of looking for the entry. The job is locked. */
static PsStatus bind(PsSession *session, uint32_t number, const char *name, PsStatus status,
                     const PsEntry *entry, PsBound *bound, PsError *error)
{
    g_free(session->awaited_variable);
    session->awaited_variable = status == PS_PENDING ? g_strdup(name) : NULL;
    if (status != PS_OK)
        return status == PS_PENDING ? session_pend(session) : status;

    PsBinding *binding = &g_array_index(session->bindings, PsBinding, number);
    PsPart *part = entry->part;
    if (binding->part != part) {
        binding_clear(binding); /* its room may be needed for the next */
        TRY(rebind(session, binding, part, error));
    }
    g_clear_pointer(&binding->opened, part_unref);
    binding->filling = entry->held;
    session->job->opened |= session->spreads;
    bound->part = part;
    bound->token = entry->token;
    bound->held = entry->held;
    return PS_OK;
}

PsStatus session_declare(PsSession *session, uint32_t number, const PsDefinition *definition, bool hold,
                         uint64_t token, PsBound *bound, PsError *error)
{
    TRY(reserve(session, number, error));
    PsCatalog *catalog = &session->job->catalog;
    LOCK(&session->job->lock);
    if (session->job->keeping.holds) /* a checkpoint has a variable on all shards, or on none */
        return session_pend(session);
    if (!g_tree_lookup(catalog->entries, definition->name)) {
        const PsLimits *limits = &session->engine->limits;
        TRY(limit_check((uint64_t)g_tree_nnodes(catalog->entries), limits->variables, "variables in a job",
                        "max-variables", error));
        TRY(limit_check_name(limits, definition->name, error));
    }
    PsEntry *entry = NULL;
    PsStatus status = catalog_declare(catalog, definition, token, hold ? &session->presence : NULL, &entry,
                                      &bound->created, error);
    status = bind(session, number, definition->name, status, entry, bound, error);
    if (status != PS_OK && bound->created)
        catalog_abandon(catalog, &session->presence, definition->name);
    return status;
}

PsStatus session_open(PsSession *session, uint32_t number, const char *name, uint64_t token, PsBound *bound,
                      PsError *error)
{
    TRY(reserve(session, number, error));
    TRY(text_check_name("variable", name, error));
    PsJob *job = session->job;
    LOCK(&job->lock);
    uint32_t n_visible = job->catalog.n_visible;
    PsEntry *entry = NULL;
    bound->created = false;
    PsStatus status = catalog_open(&job->catalog, name, token, &entry, error);
    status = bind(session, number, name, status, entry, bound, error);
    if (job->catalog.n_visible != n_visible)
        job_settle(job);
    return status;
}

void session_abandon(PsSession *session, uint32_t number)
{
    PsBinding *binding = NULL;
    PsError error;
    if (session_binding(session, number, &binding, &error) != PS_OK || !binding->filling)
        return;
    LOCK(&session->job->lock);
    catalog_abandon(&session->job->catalog, &session->presence, binding->part->definition.name);
    binding_clear(binding);
    job_settle(session->job);
}

PsStatus session_drop(PsSession *session, const char *name, PsError *error)
{
    TRY(session_check(session, error));
    g_autoptr(GPtrArray) parts = NULL;
    {
        LOCK(&session->job->lock);
        if (session->job->keeping.busy || session->job->keeping.holds) /* a snapshot may have it */
            return session_pend(session);
        parts = catalog_remove(&session->job->catalog, name);
        job_settle(session->job);
    }
    if (parts->len)
        part_discard(parts->pdata[0]);
    return PS_OK;
}

PsStatus session_list(PsSession *session, const char *after, size_t limit, GPtrArray **partsp, PsError *error)
{
    TRY(session_check(session, error));
    LOCK(&session->job->lock);
    *partsp = catalog_list(&session->job->catalog, after, limit);
    return PS_OK;
}
