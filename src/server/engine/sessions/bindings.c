#include "server/engine/sessions/bindings.h"

struct PsBindings {
    GArray *by_number;
    PsCharge charge;
    char *awaited;
};

PsBindings *bindings_new(PsBudget *budget)
{
    PsBindings *bindings = g_new(PsBindings, 1);
    *bindings = (PsBindings){.by_number = g_array_new(false, true, sizeof(PsBinding)),
                             .charge = CHARGE(budget, MEMORY_CLIENTS)};
    g_array_set_clear_func(bindings->by_number, (GDestroyNotify)binding_clear);
    return bindings;
}

void bindings_free(PsBindings *bindings)
{
    g_array_unref(bindings->by_number);
    charge_release(&bindings->charge);
    g_free(bindings->awaited);
    g_free(bindings);
}

void bindings_empty(PsBindings *bindings)
{
    g_array_set_size(bindings->by_number, 0);
}

PsStatus bindings_reserve(PsBindings *bindings, uint32_t number, PsError *error)
{
    if (number >= MAX_VARIABLES)
        return error_set(error, PS_EXHAUSTED, "a client has at most %u variables", MAX_VARIABLES);
    if (number >= bindings->by_number->len) {
        TRY(charge_add(&bindings->charge, (number + 1 - bindings->by_number->len) * sizeof(PsBinding),
                       error));
        g_array_set_size(bindings->by_number, number + 1);
    }
    return PS_OK;
}

PsBinding *bindings_at(const PsBindings *bindings, uint32_t number)
{
    return number < bindings->by_number->len ? &g_array_index(bindings->by_number, PsBinding, number) : NULL;
}

void binding_clear(PsBinding *binding)
{
    g_clear_pointer(&binding->gradient, gradient_unref);
    g_clear_pointer(&binding->part, part_unref);
    g_clear_pointer(&binding->opened, part_unref);
    *binding = (PsBinding){0};
}

static PsStatus switch_to(PsBinding *binding, PsPart *part, bool is_sync, PsError *error)
{
    PsBinding fresh = {0};
    if (is_sync && part->optimizer.kind && !part->definition.on_arrival)
        TRY(gradient_new(part, &fresh.gradient, error));
    fresh.part = part_ref(part);
    fresh.opened = g_steal_pointer(&binding->opened) ?: g_steal_pointer(&binding->part);
    binding_clear(binding);
    *binding = fresh;
    return PS_OK;
}

PsStatus binding_bind(PsBinding *binding, PsPart *part, bool is_sync, PsError *error)
{
    if (binding->part != part) {
        binding_clear(binding); /* its room may be needed for the next */
        TRY(switch_to(binding, part, is_sync, error));
    }
    g_clear_pointer(&binding->opened, part_unref);
    return PS_OK;
}

PsStatus bindings_find(PsBindings *bindings, uint32_t number, bool is_sync, PsBinding **bindingp,
                       PsError *error)
{
    PsBinding *binding = *bindingp = bindings_at(bindings, number);
    if (!binding || !binding->part)
        return error_set(error, PS_NOT_FOUND, "no such variable has been declared or opened");
    while (G_UNLIKELY(part_successor(binding->part)))
        TRY(switch_to(binding, part_successor(binding->part), is_sync, error));
    return PS_OK;
}

const char *bindings_awaited(const PsBindings *bindings)
{
    return bindings->awaited;
}

void bindings_set_awaited(PsBindings *bindings, const char *name)
{
    g_free(bindings->awaited);
    bindings->awaited = g_strdup(name);
}
