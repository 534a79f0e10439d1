/* Sync steps, with several trainers in this one process. */
#include "support/cluster.h"

TEST(steps_after_a_trainer_completes_are_averaged_over_the_others)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    const int n_steps[] = {10, 10, 7};
    const float gradients[] = {1, 2, 9};
    PsClient *clients[3];
    PsVariable *w[3];
    for (int rank = 0; rank < 3; rank++) {
        clients[rank] = cluster_connect(cluster, rank, 3);
        w[rank] = declare_vector(clients[rank], "w", 1, "sgd(lr=1)");
    }
    for (int step = 1; step <= 10; step++) {
        for (int rank = 0; rank < 3 && step <= n_steps[rank]; rank++) {
            ps_send(w[rank], &gradients[rank], 1, NULL);
            ps_step(clients[rank], NULL);
            CHECK_OK(step == n_steps[rank] ? ps_complete(clients[rank]) : ps_wait(clients[rank]));
        }
        float value = 0;
        ps_get(w[0], &value, 1, NULL);
        CHECK_OK(ps_wait(clients[0]));
        CHECK_NEAR(value, step <= 7 ? -4 * step : -28 - 1.5 * (step - 7), 0);
    }
    for (int rank = 0; rank < 3; rank++)
        CHECK_OK(ps_close(clients[rank]));
}
