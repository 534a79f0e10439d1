#include "client/api/pins.h"

#include "client/api/attach.h"
#include "client/api/control.h"
#include "client/core/public_struct.h"
#include "client/runtime/submit.h"

#define RELEASE_TIMEOUT (2 * SECOND)

typedef struct {
    unsigned depth;
    PsVersion version;
    PsTime asked_at; /* the version's age is as of then */
    int64_t tags[];  /* by shard */
} PsPin;

static void *this_thread(void)
{
    return GSIZE_TO_POINTER(pthread_self());
}

/* Only its own thread changes or frees a pin. */
static PsPin *find_pin(PsClient *client)
{
    if (G_LIKELY(!client->n_pins))
        return NULL;
    LOCK(&client->runtime.lock);
    return g_hash_table_lookup(client->pins, this_thread());
}

void pins_apply(PsClient *client, PsCall *call)
{
    const PsPin *pin = find_pin(client);
    for (PsLeg *leg = call->legs; pin && leg < call->legs + call->n_legs; leg++)
        leg->version = pin->tags[leg->link % client->n_shards];
}

/* Only ps_close() waits for it. A follower that never hears of it lets go after its --max-pin. */
static void release(PsClient *client, uint32_t shard, int64_t tag)
{
    Ps__V1__Pin request = PS__V1__PIN__INIT;
    request.releases = tag;
    PsCall *call = call_new_control(OP_PIN, shard, shard + 1, &request);
    PsTime now = runtime_now(&client->runtime);
    call->lazy = true;
    call->timeout = MIN(client->config.timeout, RELEASE_TIMEOUT);
    call->deadline = time_after(now, call->timeout);
    submit_call(&client->runtime, call, &(PsCallOptions){.detached = true}, now, &(PsError){0});
}

/* Fills in each shard's ps.v1.Version. If one fails, the others' pins are released. */
static PsStatus ask_each(PsClient *client, GPtrArray *versions, PsError *error)
{
    Ps__V1__Pin request = PS__V1__PIN__INIT;
    g_autofree PsPendingAsk *asks = g_new0(PsPendingAsk, client->n_shards);
    PsStatus status = PS_OK;
    for (uint32_t shard = 0; shard < client->n_shards && status == PS_OK; shard++) {
        PsCall *call = call_new_control(OP_PIN, shard, shard + 1, &request);
        call->unordered = true;
        status = client_ask_begin(client, call, client_deadline(client), &asks[shard], error);
    }
    for (uint32_t shard = 0; shard < client->n_shards && asks[shard].packed; shard++) {
        g_autoptr(GPtrArray) answers = NULL;
        PsError failure;
        if (client_ask_end(client, &asks[shard], &ps__v1__version__descriptor, &answers, &failure) == PS_OK)
            versions->pdata[shard] = g_steal_pointer(&answers->pdata[shard]);
        else if (status == PS_OK)
            status = (*error = failure).status;
    }
    for (uint32_t shard = 0; shard < client->n_shards && status != PS_OK; shard++)
        if (versions->pdata[shard])
            release(client, shard, ((const Ps__V1__Version *)versions->pdata[shard])->tag);
    return status;
}

static PsStatus take_pin(PsClient *client, PsPin **pinp, PsError *error)
{
    TRY(client_attach(client, false, error));
    PsTime asked_at = runtime_now(&client->runtime);
    g_autoptr(GPtrArray) answers = g_ptr_array_new_with_free_func(message_free);
    g_ptr_array_set_size(answers, (int)client->n_shards);
    TRY(ask_each(client, answers, error));
    PsPin *pin = *pinp = g_malloc(sizeof *pin + client->n_shards * sizeof *pin->tags);
    *pin = (PsPin){.version = {.size = sizeof(PsVersion), .step = INT64_MAX}, .asked_at = asked_at};
    for (uint32_t shard = 0; shard < client->n_shards; shard++) {
        const Ps__V1__Version *version = answers->pdata[shard];
        pin->tags[shard] = version->tag;
        pin->version.id = hash_mix(pin->version.id + (uint64_t)version->tag);
        pin->version.step = MIN(pin->version.step, version->step);
        pin->version.highest_step = MAX(pin->version.highest_step, version->highest_step);
        pin->version.age = MAX(pin->version.age, version->age);
    }
    LOCK(&client->runtime.lock);
    g_hash_table_insert(client->pins, this_thread(), pin);
    client->n_pins++;
    return PS_OK;
}

static PsStatus pin(PsClient *client, PsVersion *given, PsError *error)
{
    TRY(client_check(client, error));
    PsVersion version = PS_VERSION_INIT;
    TRY(public_struct_read(&version, given, "PsVersion", error));
    PsPin *held = find_pin(client);
    if (!held)
        TRY(take_pin(client, &held, error));
    held->depth++;
    version = held->version;
    version.age += time_to_seconds(runtime_now(&client->runtime) - held->asked_at);
    return given ? public_struct_write(given, &version, "PsVersion", error) : PS_OK;
}

PsStatus ps_pin(PsClient *client, PsVersion *version)
{
    PsError error;
    return api_return(pin(client, version, &error), &error);
}

static PsStatus unpin(PsClient *client, PsError *error)
{
    TRY(client_check(client, error));
    PsPin *held = find_pin(client);
    if (!held)
        return error_set(error, PS_MISUSE, "this thread has pinned no version");
    if (--held->depth)
        return PS_OK;
    for (uint32_t shard = 0; shard < client->n_shards; shard++)
        release(client, shard, held->tags[shard]);
    LOCK(&client->runtime.lock);
    g_hash_table_remove(client->pins, this_thread());
    client->n_pins--;
    return PS_OK;
}

PsStatus ps_unpin(PsClient *client)
{
    PsError error;
    return api_return(unpin(client, &error), &error);
}
