#include "server/engine/steps/run.h"

#include "server/engine/mail/collective.h"

PsRun *run_new(uint64_t number, const PsRules *rules, int64_t first_step, PsTime now)
{
    PsRun *run = g_new(PsRun, 1);
    *run = (PsRun){number, *rules, now, first_step, .n_members = rules->n_trainers, .version = 1};
    run->collectives = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)collective_free);
    run->members = g_new(PsMember, run->n_members);
    for (uint32_t rank = 0; rank < run->n_members; rank++)
        run->members[rank] = (PsMember){MEMBER_EXPECTED, first_step, .version = 1};
    return run;
}

void run_write_off(PsRun *run, const uint32_t *ranks, size_t n_ranks)
{
    for (size_t i = 0; i < n_ranks; i++)
        if (ranks[i] < run->n_members && run->members[ranks[i]].state == MEMBER_EXPECTED)
            run->members[ranks[i]].state = MEMBER_VACANT;
}

void run_free(PsRun *run)
{
    g_ptr_array_unref(run_take_contributions(run));
    g_clear_pointer(&run->mailbox, mailbox_free);
    g_hash_table_unref(run->collectives);
    g_free(run->members);
    g_free(run);
}

/* A run with other rules may be one whose trainers were all killed a moment ago. So an applicant is refused
 * only once there is a sign that the run will go on. */
static PsStatus check_rules(const PsRun *run, const PsApplicant *applicant, PsError *error)
{
    g_autofree char *ours = rules_describe(&run->rules);
    PsRules rules = applicant->rules;
    if (rules.elastic && run->rules.elastic)
        rules.n_trainers = run->rules.n_trainers; /* a later launcher counts those it adds */
    g_autofree char *theirs = rules_describe(&rules);
    if (g_str_equal(ours, theirs))
        return PS_OK;

    bool in_doubt = false;
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        const PsPresence *presence = run->members[rank].presence;
        in_doubt |= presence != NULL;
        if (presence && presence->heard_at > applicant->since) {
            in_doubt = false;
            break;
        }
    }
    if (in_doubt)
        return PS_PENDING;
    return error_set(error, PS_CONFLICT, "the run under way has %s, but this trainer came for %s", ours,
                     theirs);
}

static uint32_t first_free_rank(const PsRun *run)
{
    uint32_t fallback = run->rules.elastic ? MIN(run->n_members, MAX_TRAINERS - 1) : 0;
    for (uint32_t rank = run->n_members; rank-- > 0;)
        if (run->members[rank].state == MEMBER_LOST || run->members[rank].state == MEMBER_VACANT)
            fallback = rank;
    for (uint32_t rank = 0; rank < run->n_members; rank++)
        if (run->members[rank].state == MEMBER_EXPECTED)
            return rank;
    return fallback;
}

bool run_find_name(const PsRun *run, const char *name, uint32_t *rankp)
{
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        if (g_str_equal(run->members[rank].name, name)) {
            *rankp = rank;
            return true;
        }
    }
    return false;
}

/* One who has left gives its name up. One who has not may be dead, so it has to be heard from first. */
static PsStatus claim_name(PsRun *run, const PsApplicant *applicant, uint32_t rank, PsError *error)
{
    g_autofree char *name = peer_name(rank, applicant->name);
    uint32_t other = 0;
    PsMember *holder = !applicant->follows && run_find_name(run, name, &other) ? &run->members[other] : NULL;
    if (holder && holder->presence && holder->presence->heard_at <= applicant->since)
        return PS_PENDING;
    if (holder && holder->presence)
        return error_set(error, PS_CONFLICT, "the name '%s' is taken by rank %u", name, other);
    if (holder)
        *holder->name = '\0';
    g_strlcpy(run->members[rank].name, name, sizeof run->members[rank].name);
    return PS_OK;
}

PsStatus run_admit(PsRun *run, const PsApplicant *applicant, int64_t job_step, PsTime now, uint32_t *rankp,
                   PsError *error)
{
    TRY(check_rules(run, applicant, error));
    uint32_t rank = applicant->rank < 0 ? first_free_rank(run) : (uint32_t)applicant->rank;
    if (rank >= run->n_members)
        run->members = g_renew(PsMember, run->members, rank + 1);
    while (rank >= run->n_members)
        run->members[run->n_members++] = (PsMember){MEMBER_VACANT};

    PsMember *member = &run->members[rank];
    if (member->state == MEMBER_ACTIVE) {
        if (now - applicant->since <= member->presence->lease)
            return PS_PENDING; /* its holder may be dead */
        if (applicant->rank < 0)
            return error_set(
                error, PS_CONFLICT,
                "every rank of the run under way is taken; let it end, or choose another PS_JOB");
        return error_set(error, PS_CONFLICT, "rank %u is taken by a trainer that is still connected", rank);
    }
    if (member->state == MEMBER_COMPLETED && !run->rules.elastic)
        return PS_PENDING; /* it belongs to the next run */

    TRY(claim_name(run, applicant, rank, error));
    if (member->state != MEMBER_EXPECTED) {
        memcpy(member->rounds, run->rounds, sizeof run->rounds);
        member->barriers = run->barriers;
        member->step = MAX(member->step, job_step);
    }
    member->state = MEMBER_ACTIVE;
    member->presence = applicant->presence;
    member->pause = (PsPause){0};
    member->version = ++run->version;
    *rankp = rank;
    return PS_OK;
}

PsStatus run_check_present(const PsRun *run, uint32_t rank, PsError *error)
{
    const PsMember *member = rank < run->n_members ? &run->members[rank] : &(PsMember){MEMBER_VACANT};
    if (member->state == MEMBER_ACTIVE)
        return PS_OK;
    g_autofree char *who = peer_describe(rank, member->name);
    return error_set(error, PS_PEER_GONE, "%s %s", who,
                     member->state == MEMBER_COMPLETED ? "has completed"
                     : member->state == MEMBER_LOST    ? "was lost"
                                                       : "is not in the run");
}

static void forget_shares(PsRun *run, uint32_t rank)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, run->collectives);
    for (void *key = NULL, *collective = NULL; g_hash_table_iter_next(&iterator, &key, &collective);) {
        size_t series = GPOINTER_TO_SIZE(key) % N_SERIES, number = GPOINTER_TO_SIZE(key) / N_SERIES;
        collective_forget(collective, rank, (int64_t)number <= run->rounds[series]);
        if (collective_is_spent(collective))
            g_hash_table_iter_remove(&iterator);
    }
}

static void depart(PsRun *run, uint32_t rank, PsMemberState state)
{
    run->members[rank].state = state;
    run->members[rank].presence = NULL;
    run->members[rank].version = ++run->version;
    run->has_departure = true;
    forget_shares(run, rank);
    PsError why;
    if (run->mailbox && run->failure.status == PS_OK && run_check_present(run, rank, &why) != PS_OK)
        mailbox_forget(run->mailbox, rank, &why);
}

void run_complete(PsRun *run, uint32_t rank)
{
    depart(run, rank, MEMBER_COMPLETED);
}

static void eject(PsRun *run, uint32_t rank, const PsError *fate)
{
    if (run->members[rank].presence)
        presence_eject(run->members[rank].presence, fate);
    depart(run, rank, MEMBER_LOST);
}

void run_lose(PsRun *run, uint32_t rank, const char *why)
{
    PsError error;
    error_format(&error, PS_EXPELLED, "this trainer, rank %u, is no longer in the run: %s", rank, why);
    run->members[rank].cut_off = !run->rules.elastic;
    eject(run, rank, &error);
    g_autofree char *who = peer_describe(rank, run->members[rank].name);
    error_format(&error, PS_TRAINER_LOST, "%s was lost: %s", who, why);
    if (run->rules.elastic)
        g_warning("%s; the run goes on without it", error.message);
    else
        run_fail(run, &error);
}

void run_fail(PsRun *run, const PsError *failure)
{
    run->failure = *failure;
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        if (!member_is_awaited(&run->members[rank]))
            continue;
        run->members[rank].cut_off = true;
        eject(run, rank, failure);
    }
}

bool run_tick(PsRun *run, PsTime now)
{
    bool changed = false;
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        const PsMember *member = &run->members[rank];
        g_autofree char *why = NULL;
        if (member->presence && presence_has_lapsed(member->presence, now))
            why = g_strdup_printf("it was silent for its lease of %s s",
                                  text_of_double(time_to_seconds(member->presence->lease)).text);
        else if (member->state == MEMBER_EXPECTED && now - run->began > run->rules.join_timeout)
            why = g_strdup_printf("it did not connect within the join timeout of %s s",
                                  text_of_double(time_to_seconds(run->rules.join_timeout)).text);
        if (why)
            run_lose(run, rank, why);
        changed |= why != NULL;
    }
    return changed;
}

void run_excuse(PsRun *run, PsTime time)
{
    for (uint32_t rank = 0; time && rank < run->n_members; rank++)
        if (run->members[rank].presence)
            run->members[rank].presence->heard_at += time;
}

bool run_is_over(const PsRun *run)
{
    for (uint32_t rank = 0; rank < run->n_members; rank++)
        if (member_is_awaited(&run->members[rank]))
            return false;
    return true;
}

int64_t run_closable_step(const PsRun *run, int64_t job_step)
{
    if (run->rules.mode != MODE_SYNC)
        return job_step;
    uint32_t n_ahead = 0, n_behind = 0, n_contributions = 0;
    int64_t reached = INT64_MAX;
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        const PsMember *member = &run->members[rank];
        if (member->step > job_step) {
            n_ahead++;
            n_contributions += member->contribution != NULL;
            reached = MIN(reached, member->step);
        } else {
            n_behind += member_is_awaited(member) || member->cut_off;
        }
    }
    if (n_ahead && !n_behind)
        return reached;
    /* A straggler that has moved up to another shard's step does not count: that step's gradients are on
     * their way here too. */
    return job_step + (run->rules.quorum && n_contributions >= run->rules.quorum);
}

GPtrArray *run_take_contributions(PsRun *run)
{
    GPtrArray *contributions = g_ptr_array_new_with_free_func((GDestroyNotify)contribution_free);
    for (uint32_t rank = 0; rank < run->n_members; rank++)
        if (run->members[rank].contribution)
            g_ptr_array_add(contributions, g_steal_pointer(&run->members[rank].contribution));
    return contributions;
}

bool run_pass_barriers(PsRun *run)
{
    int64_t reached = INT64_MAX;
    for (uint32_t rank = 0; rank < run->n_members; rank++)
        if (member_is_awaited(&run->members[rank]))
            reached = MIN(reached, run->members[rank].barriers);
    if (reached == INT64_MAX || reached <= run->barriers)
        return false;
    run->barriers = reached;
    return true;
}

bool run_pass_rounds(PsRun *run)
{
    bool rose = false;
    for (PsSeries series = 0; series < N_SERIES; series++) {
        int64_t reached = INT64_MAX;
        for (uint32_t rank = 0; rank < run->n_members; rank++)
            if (member_is_awaited(&run->members[rank]))
                reached = MIN(reached, run->members[rank].rounds[series]);
        if (reached == INT64_MAX || reached <= run->rounds[series])
            continue;
        run->rounds[series] = reached;
        rose = true;
        /* One who has left cannot tell the others that it sent something first. */
        PsCollective *collective = g_hash_table_lookup(run->collectives, round_key(series, reached));
        if (series == SERIES_JOIN && run->has_departure && collective) {
            collective_add_news(collective);
            run->has_departure = false;
        }
    }
    return rose;
}
