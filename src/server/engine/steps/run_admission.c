/* Who may join a run, and under which rank and name.
 *
 * A trainer that stands in an applicant's way may have been killed a moment ago, with the applicant its
 * replacement. So the applicant is refused only once the other has been heard from since it applied. Until
 * then, or until the other's lease lapses, it is pending. */
#include "server/engine/steps/run_private.h"

static PsStatus check_rules(const PsRun *run, const PsApplicant *applicant, PsError *error)
{
    PsRules rules = applicant->rules;
    if (rules.elastic && run->info.rules.elastic)
        rules.n_trainers = run->info.rules.n_trainers; /* a later launcher counts those it adds */
    if (rules_equal(&run->info.rules, &rules))
        return PS_OK;

    bool is_alive = false;
    for (uint32_t rank = 0; rank < run->n_ranks && !is_alive; rank++)
        is_alive = run_member(run, rank)->lease && run_member(run, rank)->lease->heard_at > applicant->since;
    if (run->counts[MEMBER_ACTIVE] && !is_alive)
        return PS_PENDING;
    g_autofree char *ours = rules_describe(&run->info.rules), *theirs = rules_describe(&rules);
    return error_set(error, PS_CONFLICT, "the run under way has %s, but this trainer came for %s", ours,
                     theirs);
}

/* The lowest that is expected; else the lowest that was lost or is vacant; else a new one, if the run grows.
 */
static uint32_t choose_rank(PsRun *run)
{
    if (run->counts[MEMBER_EXPECTED]) {
        while (run_member(run, run->first_expected)->state != MEMBER_EXPECTED)
            run->first_expected++;
        return run->first_expected;
    }
    for (uint32_t rank = 0; run->counts[MEMBER_LOST] || run->counts[MEMBER_VACANT]; rank++)
        if (run_member(run, rank)->state == MEMBER_LOST || run_member(run, rank)->state == MEMBER_VACANT)
            return rank;
    return run->info.rules.elastic ? MIN(run->n_ranks, MAX_TRAINERS - 1) : 0;
}

bool run_find_name(const PsRun *run, const char *name, uint32_t *rankp)
{
    uint32_t found = GPOINTER_TO_UINT(g_hash_table_lookup(run->by_name, name));
    if (found)
        *rankp = found - 1;
    return found > 0;
}

static void give_up_name(PsRun *run, uint32_t rank)
{
    char *name = run->ranks[rank].member.name;
    uint32_t holder = 0;
    if (run_find_name(run, name, &holder) && holder == rank)
        g_hash_table_remove(run->by_name, name);
    *name = '\0';
    run_touch_member(run, rank);
}

/* Shard 0 sees to it that names are distinct. A trainer that has left gives its name up. */
static PsStatus claim_name(PsRun *run, const PsApplicant *applicant, uint32_t rank, PsError *error)
{
    g_autofree char *name = peer_name(rank, applicant->name);
    uint32_t holder = 0;
    if (!applicant->follows && run_find_name(run, name, &holder)) {
        const PsLease *lease = run_member(run, holder)->lease;
        if (lease && lease->heard_at <= applicant->since)
            return PS_PENDING;
        if (lease)
            return error_set(error, PS_CONFLICT, "the name '%s' is taken by rank %u", name, holder);
        give_up_name(run, holder);
    }
    give_up_name(run, rank);
    g_strlcpy(run->ranks[rank].member.name, name, sizeof run->ranks[rank].member.name);
    g_hash_table_insert(run->by_name, g_steal_pointer(&name), GUINT_TO_POINTER(rank + 1));
    return PS_OK;
}

static PsStatus check_rank(const PsRun *run, const PsApplicant *applicant, uint32_t rank, PsError *error)
{
    const PsMember *member = run_member(run, rank);
    if (member->state == MEMBER_COMPLETED && !run->info.rules.elastic)
        return PS_PENDING; /* the applicant belongs to the next run */
    if (member->state != MEMBER_ACTIVE)
        return PS_OK;
    /* A busy server may read a killed trainer's last frames only after its successor has applied. */
    PsTime lease = member->lease->duration;
    if (run->clock->now - applicant->since <= lease || member->lease->heard_at - applicant->since < lease / 2)
        return PS_PENDING;
    if (applicant->rank < 0)
        return error_set(error, PS_CONFLICT,
                         "every rank of the run under way is taken; let it end, or choose another PS_JOB");
    return error_set(error, PS_CONFLICT, "rank %u is taken by a trainer that is still connected", rank);
}

PsStatus run_admit(PsRun *run, const PsApplicant *applicant, int64_t job_step, uint32_t *rankp,
                   PsError *error)
{
    TRY(check_rules(run, applicant, error));
    uint32_t rank = applicant->rank < 0 ? choose_rank(run) : (uint32_t)applicant->rank;
    run_add_ranks(run, rank + 1, MEMBER_VACANT, 0);
    TRY(check_rank(run, applicant, rank, error));
    TRY(claim_name(run, applicant, rank, error));

    PsMember *member = &run->ranks[rank].member;
    if (member->state != MEMBER_EXPECTED) { /* the others went on without it, and it begins where they are */
        run_set_mark(run, rank, MARK_STEP, MAX(member->marks[MARK_STEP], job_step));
        for (PsMark mark = MARK_BARRIER; mark < N_MARKS; mark++)
            run_set_mark(run, rank, mark, run->passed[mark]);
    }
    member->lease = applicant->lease;
    member->pause = (PsPause){0};
    run_set_state(run, rank, MEMBER_ACTIVE);
    run_raise_version(run, rank);
    *rankp = rank;
    return PS_OK;
}

void run_write_off(PsRun *run, const uint32_t *ranks, size_t n_ranks)
{
    for (size_t i = 0; i < n_ranks; i++)
        if (ranks[i] < run->n_ranks && run_member(run, ranks[i])->state == MEMBER_EXPECTED)
            run_set_state(run, ranks[i], MEMBER_VACANT);
}
