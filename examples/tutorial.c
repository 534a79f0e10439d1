/* Learns y = w[0] * x[0] + w[1] * x[1] + offset[user]. It is valid C11 and C++17. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCH 16
#define STEPS 300

static void check(PsStatus status)
{
    if (status != PS_OK) {
        fprintf(stderr, "tutorial: %s\n", ps_error_message());
        exit(1);
    }
}

/* From -1 to 1. */
static float draw(uint32_t *state)
{
    *state = *state * 1664525 + 1013904223;
    return (float)(*state >> 8) / (1 << 23) - 1;
}

int main(void)
{
    PsClient *ps;
    check(ps_connect(NULL, &ps));

    PsVariable *weights, *offsets;
    const int64_t shape[] = {2};
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd(lr=0.5)";
    check(ps_declare_dense(ps, "weights", shape, 1, &spec, &weights));
    check(ps_declare_table(ps, "offsets", 1, &spec, &offsets));

    uint32_t state = (uint32_t)ps_rank(ps); /* each trainer has data of its own */
    float w[2];
    for (int step = 0; step < STEPS; step++) {
        int64_t users[BATCH];
        float x[BATCH][2], y[BATCH], offset[BATCH];
        for (int i = 0; i < BATCH; i++) {
            users[i] = (int64_t)(4 + 4 * draw(&state));
            x[i][0] = draw(&state);
            x[i][1] = draw(&state);
            y[i] = 2 * x[i][0] - 3 * x[i][1] + (float)users[i];
        }

        ps_get(weights, w, 2, NULL);
        ps_prefetch(offsets, users, BATCH, offset, NULL);
        check(ps_wait(ps));

        float w_gradient[2] = {0, 0}, offset_gradient[BATCH];
        for (int i = 0; i < BATCH; i++) {
            float error = (w[0] * x[i][0] + w[1] * x[i][1] + offset[i] - y[i]) / BATCH;
            w_gradient[0] += error * x[i][0];
            w_gradient[1] += error * x[i][1];
            offset_gradient[i] = error;
        }

        ps_send(weights, w_gradient, 2, NULL);
        ps_send_rows(offsets, users, BATCH, offset_gradient, NULL);
        ps_step(ps, NULL);
        check(ps_wait(ps)); /* the gradients' buffers are ours again */
    }

    ps_get(weights, w, 2, NULL);
    check(ps_complete(ps));
    if (ps_rank(ps) == 0)
        printf("weights %.2f %.2f\n", w[0], w[1]);
    check(ps_close(ps));
    return 0;
}
