/* Fashion-MNIST as a pipeline of two stages, each a trainer with one layer of the network.
 *
 *     psctl run -n 2 -s 2 -- pipeline [--epochs 5] [--data DIRECTORY]
 *
 * "bottom" puts its activations under the step's number. "top" takes them, and puts back their gradient. A
 * step goes through in parts, so that one stage works on a part while the other has the next. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network.h"

enum {
    BATCH = 128, /* images in a step */
    PART = 32,   /* and in one tensor */
    N_PARTS = BATCH / PART
};

typedef struct {
    const char *name, *init;
    int64_t shape[2];
    size_t n_dims;
    float *weights, *gradient;
    PsVariable *variable;
} Parameter;

static PsClient *ps;
static Network weights, gradients; /* a stage uses its own half of each */
static Images images, test;

static void check(PsStatus status)
{
    if (status == PS_OK)
        return;
    fprintf(stderr, "pipeline: %s\n", ps_error_message());
    exit(1);
}

/* ---- Between the stages ---- */

/* Returns at once. The rows must stay as they are until the next ps_wait(). */
static void put_rows(const char *key, int64_t number, float (*rows)[HIDDEN], int n_rows)
{
    PsTensor tensor = {sizeof tensor, PS_FLOAT32, 2, {n_rows, HIDDEN}, rows};
    check(ps_put(ps, key, number, &tensor, NULL));
}

/* Waits until the other stage has put them. Free the parcel with ps_parcel_free(). */
static PsParcel *take_rows(const char *key, int64_t number, const float (**rowsp)[HIDDEN])
{
    PsParcel *parcel = NULL;
    PsFuture *future = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = &future;
    check(ps_take(ps, key, number, &parcel, &options));
    check(ps_future_wait(future, PS_FOREVER));
    ps_future_free(future);
    *rowsp = parcel->tensors[0]->values;
    return parcel;
}

/* ---- The bottom: from pixels to activations ---- */

static void train_bottom(int64_t step, const int *batch)
{
    static float hidden[BATCH][HIDDEN];
    for (int part = 0, first = 0; part < N_PARTS; part++, first += PART) {
        for (int i = first; i < first + PART; i++)
            bottom_forward(&weights, images_pixels(&images, batch[i]), hidden[i]);
        put_rows("activations", step * N_PARTS + part, &hidden[first], PART);
    }
    for (int part = 0, first = 0; part < N_PARTS; part++, first += PART) {
        const float(*errors)[HIDDEN] = NULL;
        PsParcel *parcel = take_rows("gradient", step * N_PARTS + part, &errors);
        for (int i = 0; i < PART; i++)
            bottom_backward(images_pixels(&images, batch[first + i]), errors[i], &gradients);
        ps_parcel_free(parcel);
    }
}

static void test_bottom(int epoch)
{
    float(*hidden)[HIDDEN] = calloc(test.count, sizeof *hidden);
    for (int i = 0; i < test.count; i++)
        bottom_forward(&weights, images_pixels(&test, i), hidden[i]);
    put_rows("test", epoch, hidden, test.count);
    check(ps_wait(ps));
    free(hidden);
}

/* ---- The top: from activations to the loss ---- */

static double accuracy;

static void train_top(int64_t step, const int *batch)
{
    static float errors[BATCH][HIDDEN];
    for (int part = 0, first = 0; part < N_PARTS; part++, first += PART) {
        const float(*hidden)[HIDDEN] = NULL;
        PsParcel *parcel = take_rows("activations", step * N_PARTS + part, &hidden);
        for (int i = 0; i < PART; i++)
            top_backward(&weights, hidden[i], images.labels[batch[first + i]], 1.0f / BATCH, &gradients,
                         errors[first + i]);
        ps_parcel_free(parcel);
        put_rows("gradient", step * N_PARTS + part, &errors[first], PART);
    }
}

static void test_top(int epoch)
{
    const float(*hidden)[HIDDEN] = NULL;
    PsParcel *parcel = take_rows("test", epoch, &hidden);
    int n_right = 0;
    for (int i = 0; i < test.count; i++) {
        float scores[CLASSES];
        n_right += top_forward(&weights, hidden[i], scores) == test.labels[i];
    }
    ps_parcel_free(parcel);
    accuracy = (double)n_right / test.count;
    printf("epoch %d: test accuracy %.4f\n", epoch, accuracy);
    fflush(stdout);
}

/* ---- What both do ---- */

typedef struct {
    void (*train)(int64_t step, const int *batch);
    void (*test)(int epoch);
    Parameter layer[2];
} Stage;

/* By rank. The layers start as torch.nn.Linear does: within 1 / sqrt(inputs). */
static Stage stages[] = {
    {train_bottom,
     test_bottom,
     {{"w1", "uniform(a=-0.0357, b=0.0357)", {PIXELS, HIDDEN}, 2, weights.w1[0], gradients.w1[0], NULL},
      {"b1", "uniform(a=-0.0357, b=0.0357)", {HIDDEN}, 1, weights.b1, gradients.b1, NULL}}},
    {train_top,
     test_top,
     {{"w2", "uniform(a=-0.0884, b=0.0884)", {HIDDEN, CLASSES}, 2, weights.w2[0], gradients.w2[0], NULL},
      {"b2", "uniform(a=-0.0884, b=0.0884)", {CLASSES}, 1, weights.b2, gradients.b2, NULL}}},
};

/* Each variable has one owner, so the shards apply its gradients as they come, and no ps_step() is needed. */
static void declare(Parameter *parameter)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.init = parameter->init;
    spec.optimizer = "adam(lr=1e-3)";
    spec.on_arrival = true;
    check(ps_declare_dense(ps, parameter->name, parameter->shape, parameter->n_dims, &spec,
                           &parameter->variable));
    check(ps_get(parameter->variable, parameter->weights, ps_info(parameter->variable)->n_elements, NULL));
}

static void update(const Parameter *parameter)
{
    size_t count = ps_info(parameter->variable)->n_elements;
    ps_send(parameter->variable, parameter->gradient, count, NULL);
    ps_get(parameter->variable, parameter->weights, count, NULL);
}

static void run(Stage *stage, int n_epochs)
{
    declare(&stage->layer[0]);
    declare(&stage->layer[1]);
    check(ps_wait(ps));
    int64_t step = 0;
    for (int epoch = 0; epoch < n_epochs; epoch++) {
        images_shuffle(&images, epoch); /* the same way in both stages, so no label has to travel */
        for (int first = 0; first + BATCH <= images.count; first += BATCH) {
            memset(&gradients, 0, sizeof gradients);
            stage->train(step++, images.order + first);
            update(&stage->layer[0]);
            update(&stage->layer[1]);
            check(ps_wait(ps));
        }
        stage->test(epoch + 1);
    }
}

static void fail_usage(const char *message)
{
    fprintf(stderr, "%s\nusage: psctl run -n 2 -- pipeline [--epochs N] [--data DIRECTORY]\n", message);
    exit(2);
}

/* Errors and psctl status show the names. They are given when connecting, so this takes the rank that psctl
 * run sets. Under another launcher, PS_NAME gives them. */
static void connect_stage(void)
{
    const char *rank = getenv("PS_RANK");
    PsOptions options = PS_OPTIONS_INIT;
    if (rank && (strcmp(rank, "0") == 0 || strcmp(rank, "1") == 0))
        options.name = *rank == '0' ? "bottom" : "top";
    check(ps_connect(&options, &ps));
    if (ps_trainers(ps) != 2) {
        ps_complete(ps);
        ps_close(ps);
        fail_usage("pipeline: it has two stages, so it needs exactly 2 trainers");
    }
}

int main(int argc, char **argv)
{
    int n_epochs = 5;
    const char *data = IMAGES_DIRECTORY;
    for (argv++; *argv; argv += 2) {
        char *end = NULL;
        if (strcmp(*argv, "--data") == 0 && argv[1])
            data = argv[1];
        else if (strcmp(*argv, "--epochs") != 0 || !argv[1] ||
                 (n_epochs = (int)strtol(argv[1], &end, 10)) < 1 || *end)
            fail_usage("pipeline: an unknown flag, or a bad value");
    }
    connect_stage();
    images = images_load(data, "train");
    test = images_load(data, "t10k");

    run(&stages[ps_rank(ps)], n_epochs);
    check(ps_join(ps, 0)); /* neither leaves while the other has something in flight */
    check(ps_complete(ps));
    if (ps_rank(ps) == 1)
        printf("accuracy %.4f\n", accuracy);
    check(ps_close(ps));

    images_free(&images);
    images_free(&test);
    return 0;
}
