#include "client/api/declare.h"

#include "client/api/alter.h"
#include "client/api/lookup.h"
#include "client/api/warnings.h"
#include "client/core/public_struct.h"

/* A trainer completes an alteration that some shards lack. Otherwise every later checkpoint would lack it
 * too. */
static PsStatus look_up(PsClient *client, PsLookup *lookups, size_t n_lookups, PsError *error)
{
    TRY(lookups_run(client, lookups, n_lookups, error));
    for (PsLookup *lookup = lookups; lookup < lookups + n_lookups; lookup++) {
        PsAlteration nothing = PS_ALTERATION_INIT;
        if (lookup->is_torn && ps_rank(client) >= 0 &&
            client_alter(client, lookup->definition.name, &nothing, &(PsAltered){0}, &(PsError){0}) ==
                PS_OK) {
            *lookup = (PsLookup){.definition = lookup->definition, .refreshed = lookup->refreshed};
            TRY(lookups_run(client, lookup, 1, error));
        }
        if (lookup->is_torn && lookup->error.status == PS_OK)
            api_warn("variable '%s': %s", lookup->definition.name, lookup->torn.message);
    }
    return PS_OK;
}

static PsStatus look_up_one(PsClient *client, PsLookup *lookup, PsVariable **variablep, PsError *error)
{
    REQUIRE(variablep);
    TRY(look_up(client, lookup, 1, error));
    if (lookup->error.status != PS_OK)
        return error_pass(error, &lookup->error);
    *variablep = lookup->variable;
    return PS_OK;
}

/* ---- Declaring ---- */

PsStatus client_declare(PsClient *client, const PsDefinition *definition, PsVariable **variablep,
                        PsError *error)
{
    return look_up_one(client, &(PsLookup){.definition = *definition, .declares = true}, variablep, error);
}

/* Checks the declaration in that place of the caller's array, whose items have the size of the first. */
static PsStatus read_declaration(const PsDeclaration *list, size_t index, PsLookup *lookup, PsDtype *wirep,
                                 PsError *error)
{
    PsDeclaration given = PS_DECLARATION_INIT;
    PsSpec spec = PS_SPEC_INIT;
    TRY(public_struct_read(&given, (const uint8_t *)list + index * list->size, "PsDeclaration", error));
    TRY(public_struct_read(&spec, given.spec, "PsSpec", error));
    *lookup = (PsLookup){.declares = true, .warns = true, .values = spec.values};
    TRY(definition_init(&lookup->definition, given.name, given.shape, given.n_dims, (int64_t)given.width,
                        &spec, error));
    if (given.width && spec.values)
        return error_set(error, PS_INVALID, "variable '%s': a table takes no initial values; assign its rows",
                         given.name);
    if (spec.wire != PS_FLOAT32 && (spec.wire != PS_BFLOAT16 || spec.dtype != PS_FLOAT32))
        return error_set(error, PS_INVALID,
                         "variable '%s': only float32 can travel as another dtype, bfloat16", given.name);
    *wirep = spec.wire;
    return PS_OK;
}

/* So that a bad argument creates nothing. */
static PsStatus check_all(const PsDeclaration *declarations, size_t count, PsError *error)
{
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < count; i++) {
        PsLookup lookup;
        TRY(read_declaration(declarations, i, &lookup, &(PsDtype){0}, error));
        if (!g_hash_table_add(names, g_strdup(lookup.definition.name)))
            return error_set(error, PS_INVALID, "variable '%s' is in the list twice", lookup.definition.name);
    }
    return PS_OK;
}

static PsStatus declare_some(PsClient *client, const PsDeclaration *declarations, size_t first, size_t count,
                             PsVariable **variables, PsError *error)
{
    g_autofree PsLookup *lookups = g_new(PsLookup, count);
    g_autofree PsDtype *wires = g_new(PsDtype, count);
    for (size_t i = 0; i < count; i++)
        TRY(read_declaration(declarations, first + i, &lookups[i], &wires[i], error));
    TRY(look_up(client, lookups, count, error));
    for (size_t i = 0; i < count; i++) {
        if (lookups[i].error.status != PS_OK)
            return error_pass(error, &lookups[i].error);
        lookups[i].variable->travels_narrow = wires[i] == PS_BFLOAT16;
        variables[first + i] = lookups[i].variable;
    }
    return PS_OK;
}

static PsStatus declare_many(PsClient *client, const PsDeclaration *declarations, size_t count,
                             PsVariable **variables, PsError *error)
{
    TRY(client_check(client, error));
    if (!count)
        return PS_OK;
    REQUIRE(declarations);
    REQUIRE(variables);
    TRY(check_all(declarations, count, error));
    g_autofree PsVariable **handles = g_new(PsVariable *, count);
    for (size_t first = 0; first < count; first += MAX_LOOKUPS)
        TRY(declare_some(client, declarations, first, MIN(count - first, MAX_LOOKUPS), handles, error));
    memcpy(variables, handles, count * sizeof(PsVariable *));
    return PS_OK;
}

static PsStatus declare_one(PsClient *client, PsDeclaration declaration, PsVariable **variablep,
                            PsError *error)
{
    REQUIRE(variablep);
    declaration.size = sizeof declaration;
    return declare_many(client, &declaration, 1, variablep, error);
}

PsStatus ps_declare_dense(PsClient *client, const char *name, const int64_t *shape, size_t n_dims,
                          const PsSpec *spec, PsVariable **variablep)
{
    PsError error;
    PsDeclaration dense = {.name = name, .shape = shape, .n_dims = n_dims, .spec = spec};
    return api_return(declare_one(client, dense, variablep, &error), &error);
}

PsStatus ps_declare_table(PsClient *client, const char *name, size_t width, const PsSpec *spec,
                          PsVariable **variablep)
{
    PsError error;
    if (!width)
        return api_return(error_set(&error, PS_INVALID, "a table's width is 1 to %zu, not 0", MAX_WIDTH),
                          &error);
    PsDeclaration table = {.name = name, .width = width, .spec = spec};
    return api_return(declare_one(client, table, variablep, &error), &error);
}

PsStatus ps_declare_many(PsClient *client, const PsDeclaration *declarations, size_t count,
                         PsVariable **variables)
{
    PsError error;
    return api_return(declare_many(client, declarations, count, variables, &error), &error);
}

/* ---- Opening ---- */

static void prepare_open(PsLookup *lookup, const char *name)
{
    *lookup = (PsLookup){0};
    g_strlcpy(lookup->definition.name, name, sizeof lookup->definition.name);
}

PsStatus client_open(PsClient *client, const char *name, PsVariable **variablep, PsError *error)
{
    TRY(client_check(client, error));
    TRY(text_check_name("variable", name, error));
    PsLookup lookup;
    prepare_open(&lookup, name);
    return look_up_one(client, &lookup, variablep, error);
}

PsStatus ps_open(PsClient *client, const char *name, PsVariable **variablep)
{
    PsError error;
    return api_return(client_open(client, name, variablep, &error), &error);
}

static void prepare_refresh(PsLookup *lookup, PsVariable *variable)
{
    prepare_open(lookup, variable->name);
    lookup->refreshed = variable;
}

/* Opens the handle again afterwards, which brings its description up to date. */
static PsStatus alter(PsVariable *variable, const PsAlteration *given, PsError *error)
{
    REQUIRE(variable);
    TRY(client_check(variable->client, error));
    PsAlteration alteration = PS_ALTERATION_INIT;
    TRY(public_struct_read(&alteration, given, "PsAlteration", error));
    TRY(client_alter(variable->client, variable->name, &alteration, &(PsAltered){0}, error));
    PsLookup lookup;
    prepare_refresh(&lookup, variable);
    return look_up_one(variable->client, &lookup, &variable, error);
}

PsStatus ps_alter(PsVariable *variable, const PsAlteration *alteration)
{
    PsError error;
    return api_return(alter(variable, alteration, &error), &error);
}

PsStatus client_reopen(PsClient *client, PsError *error)
{
    g_autofree PsLookup *lookups = g_new(PsLookup, MIN(client->variables->len, MAX_LOOKUPS));
    for (size_t number = 0; number < client->variables->len;) {
        size_t count = 0;
        for (; number < client->variables->len && count < MAX_LOOKUPS; number++)
            if (client->variables->pdata[number])
                prepare_refresh(&lookups[count++], client->variables->pdata[number]);
        PsStatus status = count ? look_up(client, lookups, count, error) : PS_OK;
        for (size_t i = 0; status == PS_OK && i < count; i++)
            if (lookups[i].error.status != PS_NOT_FOUND)
                status = error_pass(error, &lookups[i].error);
        if (status != PS_OK && status != PS_NOT_FOUND)
            return status;
    }
    return PS_OK;
}

const PsInfo *ps_info(const PsVariable *variable)
{
    return variable ? &variable->description->info : NULL;
}
