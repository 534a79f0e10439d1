/* The real client and server in one thread, on virtual time, under seeded faults.
 *
 *   SIMULATION_SEED=17           replays that schedule alone, and prints its events
 *   SIMULATION_SCHEDULES=100000  runs the seeds from 1 to that number */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "simulation/simulation.h"
#include "support/harness.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define N_SCHEDULES 1000
#else
#define N_SCHEDULES 4000
#endif

#define MAX_FAILURES_SHOWN 20
#define EXIT_SKIPPED 77

static char last_words[64];

static void say_last_words(void)
{
    ssize_t ignored G_GNUC_UNUSED = write(STDERR_FILENO, last_words, strlen(last_words));
}

static void on_crash(int number)
{
    say_last_words();
    raise(number);
}

static void log_only_bugs(const char *domain, GLogLevelFlags level, const char *message, void *unused)
{
    if (level & (G_LOG_LEVEL_ERROR | G_LOG_LEVEL_CRITICAL))
        g_log_default_handler(domain, level, message, NULL);
}

__attribute__((constructor)) static void set_up(void)
{
#ifdef __SANITIZE_THREAD__
    puts("skipped: the simulation has only one thread");
    exit(EXIT_SKIPPED);
#endif
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_RESETHAND};
    sigaction(SIGABRT, &action, NULL);
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_set_death_callback(say_last_words);
#else
    sigaction(SIGSEGV, &action, NULL);
#endif
    g_log_set_default_handler(log_only_bugs, NULL);
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
    g_unsetenv("PS_QUORUM"); /* no option says "none" */
}

static uint32_t setting(const char *name, uint32_t fallback)
{
    guint64 value = fallback;
    if (g_getenv(name) && !g_ascii_string_to_unsigned(g_getenv(name), 10, 1, INT32_MAX, &value, NULL))
        FAIL("%s is a whole number above 0", name);
    return (uint32_t)value;
}

static PsVerdict run_seed(uint32_t seed, bool traced)
{
    g_snprintf(last_words, sizeof last_words, "\nreplay this with SIMULATION_SEED=%u\n", seed);
    PsVerdict verdict = simulate(seed, traced);
    last_words[0] = '\0';
    return verdict;
}

/* A simulation that never met one of these would prove nothing about it. */
static const struct {
    const char *name;
    size_t offset;
} happenings[] = {
    {"events", offsetof(PsVerdict, n_events)},
    {"acknowledged sends", offsetof(PsVerdict, ledger.sends)},
    {"checked reads", offsetof(PsVerdict, ledger.reads)},
    {"dropped frames", offsetof(PsVerdict, network.drops)},
    {"duplicated frames", offsetof(PsVerdict, network.duplicates)},
    {"frames that came after the next connection", offsetof(PsVerdict, network.late_frames)},
    {"frames that another lane overtook", offsetof(PsVerdict, network.overtaken_frames)},
    {"timeouts", offsetof(PsVerdict, ledger.timeouts)},
    {"cancelled calls", offsetof(PsVerdict, ledger.cancels)},
    {"steps too late for a quorum", offsetof(PsVerdict, ledger.dropped_batches)},
    {"killed trainers", offsetof(PsVerdict, n_kills)},
    {"deaths between two shards of a step", offsetof(PsVerdict, network.split_steps)},
    {"PS_TRAINER_LOST", offsetof(PsVerdict, ledger.lost)},
    {"PS_EXPELLED", offsetof(PsVerdict, ledger.expelled)},
    {"PS_RESTARTED", offsetof(PsVerdict, ledger.restarted)},
    {"trainers that completed", offsetof(PsVerdict, n_completions)},
    {"of those, after a recovery or a late launch", offsetof(PsVerdict, n_comebacks)},
};

TEST(every_promise_holds_after_every_event_of_every_schedule)
{
    uint32_t replayed = setting("SIMULATION_SEED", 0), first = replayed ?: 1;
    uint32_t last = replayed ?: setting("SIMULATION_SCHEDULES", N_SCHEDULES);
    uint64_t totals[G_N_ELEMENTS(happenings)] = {0};
    unsigned n_failures = 0;
    puts("");
    for (uint32_t seed = first; seed <= last; seed++) {
        PsVerdict verdict = run_seed(seed, replayed);
        if (verdict.failure && n_failures++ < MAX_FAILURES_SHOWN)
            printf("SIMULATION_SEED=%u %s\n", seed, verdict.failure);
        g_free(verdict.failure);
        for (size_t i = 0; i < G_N_ELEMENTS(happenings); i++)
            totals[i] += G_STRUCT_MEMBER(uint64_t, &verdict, happenings[i].offset);
    }
    if (n_failures)
        FAIL("%u of %u schedules failed", n_failures, last - first + 1);
    if (last - first + 1 < N_SCHEDULES)
        return;
    printf("%10u schedules\n", last);
    for (size_t i = 0; i < G_N_ELEMENTS(happenings); i++) {
        printf("%10" PRIu64 " %s\n", totals[i], happenings[i].name);
        CHECK(totals[i] > 0);
    }
}

TEST(a_seed_gives_the_same_events_again_and_another_seed_others)
{
    uint64_t previous = 0;
    for (uint32_t seed = 1; seed <= 50; seed++) {
        PsVerdict first = run_seed(seed, false), second = run_seed(seed, false);
        g_free(first.failure);
        g_free(second.failure);
        CHECK(first.digest == second.digest);
        CHECK(first.digest != previous);
        previous = first.digest;
    }
}
