/* A variable beyond every 31-bit limit. It needs some 5.5 GiB of memory. */
#include "library/team.h"

/* No two elements of the variable are alike. */
static uint32_t pattern(size_t position)
{
    return (uint32_t)position * 2654435761u + 1;
}

TEST(two_and_a_half_gibibytes_go_there_and_back_intact)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, "--memory=3G");
    PsOptions options = cluster_options(cluster, 0, 1);
    options.timeout = 500;
    PsClient *ps = NULL;
    CHECK_OK(ps_connect(&options, &ps));
    const size_t count = 2560 * MIB / sizeof(float);
    PsVariable *variable = declare_vector(ps, "large", (int64_t)count, NULL);
    g_autofree uint32_t *bits = g_new(uint32_t, count);
    for (size_t i = 0; i < count; i++)
        bits[i] = pattern(i);
    ps_assign(variable, bits, count, NULL);
    CHECK_OK(ps_wait(ps));

    memset(bits, 0, count * sizeof *bits);
    read_all(variable, bits);
    size_t n_wrong = 0;
    for (size_t i = 0; i < count; i++)
        n_wrong += bits[i] != pattern(i);
    CHECK_INT(n_wrong, 0);
    leave(ps);
}
