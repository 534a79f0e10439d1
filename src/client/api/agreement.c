#include "client/api/agreement.h"

static PsStatus check_one_job(Ps__V1__Cut *const *cuts, uint32_t n_shards, const char *job, uint64_t identity,
                              PsError *error)
{
    bool has_variables = true;
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        if (!cuts[shard]->identity)
            return error_set(error, PS_BUSY, "shard %u has no job '%s'", shard, job);
        if (cuts[shard]->identity != cuts[0]->identity)
            return error_set(error, PS_BUSY, "the jobs '%s' of shards 0 and %u were created apart", job,
                             shard);
        has_variables &= cuts[shard]->variables > 0;
    }
    /* A trainer that has made the job anew must not take the last version's variables away before it declares
     * any. */
    if (!has_variables && cuts[0]->identity != identity)
        return error_set(error, PS_BUSY, "job '%s' has no variables yet", job);
    return PS_OK;
}

static bool needs_one_step(Ps__V1__Cut *const *cuts, uint32_t n_shards, bool has_version)
{
    bool is_wanted = false, is_one_checkpoint = cuts[0]->loaded;
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        if (cuts[shard]->agreement == PS__V1__CUT__AGREEMENT__AGREEMENT_REQUIRED)
            return true;
        is_wanted |= cuts[shard]->agreement == PS__V1__CUT__AGREEMENT__AGREEMENT_WANTED;
        is_one_checkpoint &= cuts[shard]->loaded == cuts[0]->loaded;
    }
    return is_wanted && has_version && !is_one_checkpoint;
}

PsStatus agreement_check(PsAim *aim, Ps__V1__Cut *const *cuts, uint32_t n_shards, const char *job,
                         uint64_t identity, PsError *error)
{
    TRY(check_one_job(cuts, n_shards, job, identity, error));
    uint32_t last = 0, first = 0;
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        if (cuts[shard]->step < 0 || cuts[shard]->step > MAX_STEP)
            return error_set(error, PS_PROTOCOL, "shard %u's step is out of range", shard);
        last = cuts[shard]->step < cuts[last]->step ? shard : last;
        first = cuts[shard]->step > cuts[first]->step ? shard : first;
    }
    int64_t highest = cuts[first]->step;
    if (cuts[last]->step == highest || !needs_one_step(cuts, n_shards, identity != 0))
        return PS_OK;
    if (aim->step)
        aim->lead = MIN(2 * (aim->lead + MAX(highest - aim->step, 0)), MAX_STEP);
    aim->step = highest + aim->lead;
    return error_set(error, PS_PENDING, "shard %u is at step %" PRId64 ", and shard %u at step %" PRId64,
                     last, cuts[last]->step, first, highest);
}
