#include "common/wire/rules.h"

PsStatus rules_parse_mode(PsRules *rules, const char *text, PsError *error)
{
    guint64 staleness = 0;
    if (g_str_equal(text, "sync"))
        rules->mode = MODE_SYNC;
    else if (g_str_equal(text, "async"))
        rules->mode = MODE_ASYNC;
    else if (g_str_has_prefix(text, "stale:") &&
             g_ascii_string_to_unsigned(text + strlen("stale:"), 10, 0, INT32_MAX, &staleness, NULL))
        rules->mode = MODE_STALE;
    else
        return error_set(error, PS_INVALID, "unknown mode '%s': use sync, stale:S (such as stale:4) or async",
                         text);
    rules->staleness = (uint32_t)staleness;
    return PS_OK;
}

PsShortText rules_mode_text(const PsRules *rules)
{
    PsShortText result;
    if (rules->mode == MODE_STALE)
        g_snprintf(result.text, sizeof result.text, "stale:%u", rules->staleness);
    else
        g_strlcpy(result.text, rules->mode == MODE_SYNC ? "sync" : "async", sizeof result.text);
    return result;
}

PsStatus rules_check(const PsRules *rules, int64_t rank, PsError *error)
{
    if (rules->n_trainers < 1 || rules->n_trainers > MAX_TRAINERS)
        return error_set(error, PS_INVALID, "a run has 1 to %d trainers, not %u", MAX_TRAINERS,
                         rules->n_trainers);
    uint32_t n_ranks = rules->elastic ? MAX_TRAINERS : rules->n_trainers;
    if (rank >= n_ranks)
        return error_set(error, PS_INVALID, "rank %" PRId64 " is outside this run, whose ranks are 0 to %u",
                         rank, n_ranks - 1);
    if (rules->quorum && rules->mode != MODE_SYNC)
        return error_set(error, PS_INVALID, "a quorum needs sync mode, not %s", rules_mode_text(rules).text);
    if (rules->quorum > rules->n_trainers)
        return error_set(error, PS_INVALID, "a quorum of %u is more than the %u trainers", rules->quorum,
                         rules->n_trainers);
    if (rules->lease < MIN_LEASE || rules->lease > MAX_LEASE)
        return error_set(error, PS_INVALID, "a lease is 0.5 to 86400 seconds");
    return PS_OK;
}

PsStatus rules_check_step(double weight, size_t state_size, PsError *error)
{
    if (!(weight >= 0 && weight <= 1e30))
        return error_set(error, PS_INVALID, "a step's weight is a number from 0 to 1e30");
    if (state_size > PS_MAX_STATE)
        return error_set(error, PS_INVALID, "a step's state has at most %d bytes, not %zu", PS_MAX_STATE,
                         state_size);
    return PS_OK;
}

char *rules_describe(const PsRules *rules)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%u trainer%s, %s", rules->n_trainers, rules->n_trainers == 1 ? "" : "s",
                    rules_mode_text(rules).text);
    if (rules->quorum)
        g_string_append_printf(text, ", quorum %u", rules->quorum);
    if (rules->elastic)
        g_string_append(text, ", elastic");
    return g_string_free(text, false);
}
