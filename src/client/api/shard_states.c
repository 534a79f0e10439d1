#include "client/api/shard_states.h"

#include "client/api/checkpoint.h"

#define NO_SHARD UINT32_MAX

PsStatus survey_ask(PsClient *client, uint32_t first, uint32_t end, const Ps__V1__Attach *request,
                    GPtrArray **answersp, PsError *error)
{
    return client_ask(client, call_new_control(OP_ATTACH, first, end, request), client_deadline(client),
                      &ps__v1__attachment__descriptor, answersp, error);
}

PsStatus survey_report_empty(const PsClient *client, uint32_t empty, uint32_t trained, PsError *error)
{
    return error_set(
        error, PS_CONFLICT,
        "shard %u at %s has nothing of job '%s', which shard %u has trained; it will not be filled "
        "with initial values, so give it its data directory, restore the job from a backup, or begin the job "
        "anew "
        "with psctl drop --all",
        empty, client->config.servers[empty], client->config.job, trained);
}

/* ---- Looking ---- */

static const Ps__V1__Attachment *look_of(const GPtrArray *looks, uint32_t shard)
{
    return looks->pdata[shard];
}

/* Replaces some shards' entries. */
static PsStatus look(PsClient *client, uint32_t first, uint32_t end, uint64_t ended, GPtrArray *looks,
                     PsError *error)
{
    Ps__V1__Attach request = PS__V1__ATTACH__INIT;
    request.look = true;
    request.ended = ended;
    g_autoptr(GPtrArray) answers = NULL;
    TRY(survey_ask(client, first, end, &request, &answers, error));
    for (uint32_t shard = first; shard < end; shard++) {
        void *old = looks->pdata[shard];
        looks->pdata[shard] = answers->pdata[shard];
        answers->pdata[shard] = old;
    }
    return PS_OK;
}

static GPtrArray *new_looks(const PsClient *client)
{
    GPtrArray *looks = g_ptr_array_new_with_free_func(message_free);
    g_ptr_array_set_size(looks, (int)client->n_shards);
    return looks;
}

PsStatus survey_look(PsClient *client, GPtrArray **looksp, PsError *error)
{
    return look(client, 0, client->n_shards, 0, *looksp = new_looks(client), error);
}

/* A run begins on shard 0. So one that is found elsewhere between two idle looks at shard 0 is over. */
static PsStatus look_between_runs(PsClient *client, GPtrArray *looks, uint64_t *generationp, PsError *error)
{
    TRY(look(client, 0, 1, 0, looks, error));
    *generationp = look_of(looks, 0)->generation;
    TRY(look(client, 1, looks->len, 0, looks, error));
    uint64_t left_over = 0;
    for (uint32_t shard = 1; shard < looks->len; shard++)
        if (look_of(looks, shard)->running)
            left_over = MAX(left_over, look_of(looks, shard)->run);
    if (!left_over || look_of(looks, 0)->running)
        return PS_OK;
    TRY(look(client, 0, 1, 0, looks, error));
    return look_of(looks, 0)->generation == *generationp
               ? look(client, 1, looks->len, left_over, looks, error)
               : PS_OK;
}

static uint64_t sum_starts(PsClient *client)
{
    LOCK(&client->lock);
    uint64_t sum = 0;
    for (uint32_t shard = 0; shard < client->n_shards; shard++)
        sum += client->schedule.callers[shard].start;
    return sum;
}

/* ---- Comparing ---- */

static int64_t highest_step(const GPtrArray *looks)
{
    int64_t highest = 0;
    for (uint32_t shard = 0; shard < looks->len; shard++)
        highest = MAX(highest, look_of(looks, shard)->step);
    return highest;
}

/* Unless its run was sync, a checkpoint may have another step on each shard. */
static bool are_of_one_checkpoint(const GPtrArray *looks)
{
    for (uint32_t shard = 0; shard < looks->len; shard++)
        if (!look_of(looks, shard)->loaded || look_of(looks, shard)->loaded != look_of(looks, 0)->loaded)
            return false;
    return true;
}

/* A shard that lacks a step; one that restarted, if there is such a one. */
static uint32_t find_behind(const GPtrArray *looks)
{
    uint32_t found = NO_SHARD;
    int64_t highest = highest_step(looks);
    for (uint32_t shard = are_of_one_checkpoint(looks) ? 0 : looks->len; shard-- > 0;) {
        const Ps__V1__Attachment *seen = look_of(looks, shard);
        /* Unless a run is sync, a step changes no value, and a trainer may die having told only some shards.
         */
        int64_t slack = seen->was_sync || seen->restarted || seen->loaded ? 0 : 1;
        bool behind = seen->lacks_step || seen->step + slack < highest;
        if (behind && (found == NO_SHARD || (seen->restarted && seen->trained)))
            found = shard;
    }
    return found;
}

/* A shard that came back with nothing of the job that `*trainedp` has had a run of. */
static uint32_t find_emptied(const GPtrArray *looks, uint32_t *trainedp)
{
    for (uint32_t trained = 0; trained < looks->len; trained++) {
        const Ps__V1__Attachment *full = look_of(looks, trained);
        if (!full->trained || !full->identity || !((full->run && full->opened) || full->step))
            continue;
        *trainedp = trained;
        for (uint32_t shard = 0; shard < looks->len; shard++)
            if (!look_of(looks, shard)->step && look_of(looks, shard)->identity != full->identity)
                return shard;
    }
    return NO_SHARD;
}

/* Returns one of the later shards that has trained the job, or 0. */
static uint32_t sum_up(const GPtrArray *looks, Ps__V1__Attach *request)
{
    uint32_t trained = 0;
    for (uint32_t shard = 1; shard < looks->len; shard++) {
        const Ps__V1__Attachment *seen = look_of(looks, shard);
        request->run = MAX(request->run, seen->run);
        request->step = MAX(request->step, seen->step);
        if (seen->trained && seen->identity && !trained && request->roll_back != CHECKPOINT_BEGINNING) {
            trained = shard;
            request->identity = seen->identity;
            request->create = false;
        }
    }
    return trained;
}

/* ---- Choosing ---- */

/* Whether the shards would keep checkpoints, and have never finished one. An emptied shard whose directory is
 * new to it may have left its saves on a volume that is not mounted. */
static bool are_before_first_checkpoint(const GPtrArray *listings, const GPtrArray *looks, uint32_t trained)
{
    for (uint32_t shard = 0; shard < listings->len; shard++) {
        const Ps__V1__CheckpointReply *listing = listings->pdata[shard];
        bool emptied = look_of(looks, shard)->identity != look_of(looks, trained)->identity;
        if (!listing->keeps_checkpoints ||
            (emptied && !listing->has_restarted && !look_of(looks, shard)->run))
            return false;
        for (size_t i = 0; i < listing->n_checkpoints; i++)
            if (listing->checkpoints[i]->state != PS__V1__CHECKPOINT_INFO__STATE__STATE_SAVED)
                return false;
    }
    return true;
}

/* Leaves `*idp` 0 if there is no checkpoint, unless one is `needed`. */
static PsStatus find_way_back(PsClient *client, const GPtrArray *looks, bool needed, uint64_t *idp,
                              PsError *error)
{
    g_autoptr(GPtrArray) listings = NULL;
    TRY(checkpoint_ask(client, PHASE(LIST), 0, &listings, error));
    *idp = checkpoint_choose_way_back(listings, look_of(looks, 0)->generation != 0);
    uint32_t trained = 0, emptied = find_emptied(looks, &trained);
    if (!*idp && emptied != NO_SHARD && are_before_first_checkpoint(listings, looks, trained))
        *idp = CHECKPOINT_BEGINNING;
    if (*idp || (!needed && emptied == NO_SHARD))
        return PS_OK;
    if (emptied == NO_SHARD)
        return error_set(
            error, PS_NOT_FOUND,
            "job '%s' has no checkpoint that all shards hold, so it cannot roll back; choose to continue",
            client->config.job);
    survey_report_empty(client, emptied, trained, error);
    error->status = PS_NOT_FOUND;
    return error_prefix(error, "there is no checkpoint that all shards hold");
}

/* For a run that this trainer may be the first of. */
static PsStatus choose(PsClient *client, const GPtrArray *looks, PsRecovery chosen, Ps__V1__Attach *request,
                       PsError *error)
{
    uint32_t behind = find_behind(looks);
    request->in_step = behind == NO_SHARD;
    PsRecovery recovery = chosen == PS_ROLL_BACK_IF_NEEDED ? PS_ROLL_BACK : chosen ?: client->config.recovery;
    chosen = chosen == PS_ROLL_BACK_IF_NEEDED ? PS_UNDECIDED : chosen;
    if (!chosen && request->in_step && find_emptied(looks, &(uint32_t){0}) == NO_SHARD)
        return PS_OK;
    const Ps__V1__Attachment *seen = request->in_step ? NULL : look_of(looks, behind);
    bool went_back = seen && seen->restarted && seen->trained;
    request->continues = recovery != PS_ROLL_BACK;
    if (recovery == PS_ROLL_BACK)
        return find_way_back(client, looks, went_back || (seen && chosen), &request->roll_back, error);
    if (recovery || !went_back)
        return PS_OK;
    return error_set(error, PS_RESTARTED,
                     "shard %u at %s restarted and went back to step %" PRId64
                     ", while another is at step %" PRId64 "; set PS_RECOVERY to continue or roll-back",
                     behind, client->config.servers[behind], seen->step, highest_step(looks));
}

static PsStatus survey_as_trainer(PsClient *client, GPtrArray *looks, PsRecovery recovery,
                                  Ps__V1__Attach *request, PsError *error)
{
    TRY(look_between_runs(client, looks, &request->generation, error));
    request->starts = sum_starts(client);
    request->roll_back = look_of(looks, 0)->rolled_back;
    if (look_of(looks, 0)->running || request->roll_back)
        return PS_OK;
    PsStatus status = choose(client, looks, recovery, request, error);
    if (status != PS_RESTARTED && status != PS_NOT_FOUND)
        return status;
    /* It may have seen the work of a trainer that came first. Shard 0 will then have it look again. */
    TRY(look(client, 0, 1, 0, looks, error));
    return look_of(looks, 0)->generation == request->generation ? status : PS_OK;
}

PsStatus survey_check_in_step(PsClient *client, PsError *error)
{
    g_autoptr(GPtrArray) looks = NULL;
    TRY(survey_look(client, &looks, error));
    uint32_t behind = find_behind(looks);
    for (uint32_t shard = 0; shard < looks->len; shard++)
        if (look_of(looks, shard)->running || !look_of(looks, shard)->generation)
            behind = NO_SHARD;
    if (behind == NO_SHARD)
        return PS_OK;
    return error_set(error, PS_CONFLICT,
                     "the shards are not in step: shard %u has %s %" PRId64
                     ", and the job is at step %" PRId64 "; psctl restore brings all to one checkpoint",
                     behind, look_of(looks, behind)->lacks_step ? "a part of step" : "the values of step",
                     look_of(looks, behind)->step, highest_step(looks));
}

PsStatus survey_take(PsClient *client, PsRecovery recovery, Ps__V1__Attach *request, uint32_t *trainedp,
                     PsError *error)
{
    g_autoptr(GPtrArray) looks = new_looks(client);
    TRY(request->rules ? survey_as_trainer(client, looks, recovery, request, error)
                       : look(client, 0, client->n_shards, 0, looks, error));
    *trainedp = sum_up(looks, request);
    if (request->roll_back)
        request->step = 0;
    return PS_OK;
}
